//! The Lua 5.1 interpreter behind `EVAL`.
//!
//! Scripts run on a stack of their own and stop whenever they want a command run, and every so many instructions.
//! So the interpreter never borrows the engine, and a script that overstays can be set aside while the loop serves
//! `SCRIPT KILL`. Lua's own coroutines would not do: in 5.1 they cannot yield from inside `pcall`.

mod bit;
mod cache;
mod convert;
mod json;
mod library;
mod msgpack;
mod pattern;
mod strings;
mod structs;

use std::cell::{RefCell, RefMut};
use std::rc::Rc;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use mlua::{Function, HookTriggers, Lua, LuaOptions, MultiValue, RegistryKey, StdLib, Table, Value, VmState};

pub(crate) use self::cache::{Cache, Script, read_shebang};
use crate::call::Args;
use crate::error::{Error, Result};
use crate::resp::{Protocol, Queue, Writer};

/// Address space only: pages are used as a script goes deeper.
const STACK_BYTES: usize = 32 << 20;
const INSTRUCTIONS_PER_STEP: u32 = 10_000;
/// More than Lua needs for a table or a string, beside its contents.
const OBJECT_BYTES: usize = 128;
const KILLED: &str = "ERR Script killed by user with SCRIPT KILL...";

/// Why a script has stopped.
#[derive(Debug)]
pub(crate) enum Step {
    /// It wants [`Exchange::command`] run, with the answer left in [`Exchange::reply`].
    Call,
    /// It has been computing for a while.
    Tick,
    Done(Outcome),
}

/// What a script returned or raised.
#[derive(Debug)]
pub(crate) struct Outcome(mlua::Result<(bool, Value)>);

/// What a stopped script shares with the engine.
#[derive(Debug, Default)]
pub(crate) struct Exchange {
    pub(crate) command: Queue,
    /// Its protocol is the one that the script chose with `redis.setresp`.
    pub(crate) reply: Writer,
    /// Makes the script fail as soon as it is resumed.
    pub(crate) killed: bool,
}

enum Order {
    Start(Function, Table, Table),
    Resume,
    Quit,
}

/// One Lua state, which runs one script at a time.
pub(crate) struct Interpreter {
    lua: Lua,
    /// The read-only globals that scripts see.
    environment: Table,
    exchange: Rc<RefCell<Exchange>>,
    fiber: Coroutine<Order, Step, mlua::Result<()>>,
    next: Order,
    /// A script has started and not ended.
    is_running: bool,
    memory_limit: usize,
    /// What the last full collection left.
    live_bytes: usize,
}

impl Interpreter {
    /// `memory_limit` bounds the Lua heap, and also any one command, reply or encoded text that is made from it.
    pub(crate) fn new(memory_limit: usize) -> Result<Self> {
        let lua = Lua::new_with(StdLib::TABLE | StdLib::STRING | StdLib::MATH, LuaOptions::new())?;
        let exchange = Rc::<RefCell<Exchange>>::default();
        let stack = DefaultStack::new(STACK_BYTES).map_err(|error| format!("ERR no stack for scripts: {error}"))?;
        let environment = lua.create_table()?;
        let shared = (lua.clone(), environment.clone(), exchange.clone());
        let mut fiber = Coroutine::with_stack(stack, move |yielder, _| {
            serve(&shared.0, &shared.1, &shared.2, memory_limit, yielder)
        });
        if let CoroutineResult::Return(failure) = fiber.resume(Order::Resume) {
            failure?;
        }
        lua.set_memory_limit(memory_limit)?;
        Ok(Self {
            lua,
            environment,
            exchange,
            fiber,
            next: Order::Resume,
            is_running: false,
            memory_limit,
            live_bytes: 0,
        })
    }

    pub(crate) fn used_memory(&self) -> usize {
        self.lua.used_memory()
    }

    /// Kills the script that has stopped, if there is one. Returns whether others can still be run.
    pub(crate) fn abandon_script(&mut self) -> bool {
        while self.is_running && !self.fiber.done() {
            self.exchange().killed = true;
            self.step();
        }
        !self.fiber.done()
    }

    fn compile(&mut self, source: &[u8]) -> Result<RegistryKey> {
        self.lua.expire_registry_values();
        self.make_room(source.len())?;
        let chunk = self.lua.load(source).set_name("@user_script").set_mode(mlua::chunk::ChunkMode::Text);
        let function = chunk.set_environment(self.environment.clone()).into_function();
        function
            .and_then(|function| self.lua.create_registry_value(function))
            .map_err(|error| format!("ERR Error compiling script (new function): {}", library::describe(&error)).into())
    }

    /// Makes `script` the one that [`Self::step`] runs.
    pub(crate) fn start(&mut self, script: &Script, keys: Args<'_>, arguments: Args<'_>) -> Result {
        let bytes = keys.iter().chain(arguments).map(|word| word.len() + OBJECT_BYTES).sum();
        self.make_room(bytes)?;
        let table = |words: Args<'_>| self.lua.create_sequence_from(words.iter().map(mlua::LuaString::wrap));
        self.next = with_room(&self.lua, bytes, || {
            Ok(Order::Start(self.lua.registry_value(&script.function)?, table(keys)?, table(arguments)?))
        })?;
        self.is_running = true;
        let mut exchange = self.exchange();
        exchange.killed = false;
        exchange.reply.set_protocol(Protocol::Resp2);
        Ok(())
    }

    /// Runs the script until it next stops.
    pub(crate) fn step(&mut self) -> Step {
        let order = std::mem::replace(&mut self.next, Order::Resume);
        let step = self.fiber.resume(order).as_yield().expect("the fiber returns only when told to");
        self.is_running = !matches!(step, Step::Done(_));
        step
    }

    pub(crate) fn exchange(&self) -> RefMut<'_, Exchange> {
        self.exchange.borrow_mut()
    }

    /// Turns the end of `script` into its reply.
    pub(crate) fn finish(&self, script: &Script, Outcome(outcome): Outcome, reply: &mut Writer) -> Result {
        let failure = match outcome? {
            (true, value) => {
                let protocol = self.exchange().reply.protocol();
                let max_len = reply.len() + self.memory_limit;
                return convert::Encoder { reply, protocol, max_len }.reply(&value);
            }
            (false, Value::Table(failure)) => failure,
            // Lua runs no message handler when it is out of memory.
            (false, _) => {
                self.lua.gc_collect()?;
                return Err(self.out_of_memory());
            }
        };
        let message = failure.raw_get::<mlua::LuaString>("message")?.to_string_lossy();
        Err(match failure.raw_get::<Option<usize>>("line")? {
            Some(line) => format!("{message} script: {}, on @user_script:{line}.", script.sha).into(),
            None => message.into(),
        })
    }

    fn out_of_memory(&self) -> Error {
        format!("ERR not enough memory: scripts may use {} bytes; see lua-memory-limit", self.memory_limit).into()
    }

    /// Lua 5.1 does not collect garbage when an allocation fails, so what one script leaves could make the next fail.
    /// This collects once garbage and `wanted_bytes` could take a quarter of the room.
    fn make_room(&mut self, wanted_bytes: usize) -> Result {
        if self.lua.used_memory() + wanted_bytes
            > self.live_bytes + self.memory_limit.saturating_sub(self.live_bytes) / 4
        {
            self.lua.gc_collect()?;
            self.live_bytes = self.lua.used_memory();
        }
        Ok(())
    }
}

impl Drop for Interpreter {
    /// Lets a stopped script fail in Lua's own way, since unwinding its stack would cross C frames.
    fn drop(&mut self) {
        self.exchange().killed = true;
        while !self.fiber.done() {
            self.fiber.resume(Order::Quit);
        }
    }
}

impl From<mlua::Error> for Error {
    fn from(error: mlua::Error) -> Self {
        format!("ERR {}", library::describe(&error)).into()
    }
}

/// Runs `make`, which allocates about `bytes` and runs no Lua code. Under a memory limit mlua wraps each allocation in
/// a protected call, which costs several times as much, so the limit is lifted meanwhile if there is room.
#[inline]
fn with_room<T>(lua: &Lua, bytes: usize, make: impl FnOnce() -> mlua::Result<T>) -> mlua::Result<T> {
    let limit = lua.set_memory_limit(0)?;
    if lua.used_memory() + bytes + OBJECT_BYTES > limit {
        lua.set_memory_limit(limit)?;
    }
    let made = make();
    lua.set_memory_limit(limit)?;
    made
}

/// Stops the script with [`Step::Tick`]. Hooks and libraries may borrow nothing, so they reach the fiber through a
/// function that may.
fn tick(lua: &Lua) -> mlua::Result<()> {
    lua.named_registry_value::<Function>("tick")?.call(())
}

/// The life of the fiber: builds the sandbox, then runs scripts as they are ordered.
fn serve(
    lua: &Lua,
    environment: &Table,
    exchange: &Rc<RefCell<Exchange>>,
    memory_limit: usize,
    yielder: &Yielder<Order, Step>,
) -> mlua::Result<()> {
    let stop = |step| {
        yielder.suspend(step);
        if exchange.borrow().killed { Err(library::reply_error(KILLED)) } else { Ok(()) }
    };
    let call = |lua: &Lua, words: MultiValue, raise: bool| {
        let sent = convert::command(&words, memory_limit, &mut exchange.borrow_mut());
        if sent {
            stop(Step::Call)?;
        }
        convert::answer(lua, &mut exchange.borrow_mut().reply, raise)
    };
    lua.scope(|scope| {
        let host = library::host(lua, exchange, memory_limit)?;
        host.set("call", scope.create_function(|lua, words| call(lua, words, true))?)?;
        host.set("pcall", scope.create_function(|lua, words| call(lua, words, false))?)?;
        lua.set_named_registry_value("tick", scope.create_function(|_, ()| stop(Step::Tick))?)?;
        lua.set_global_hook(HookTriggers::new().every_nth_instruction(INSTRUCTIONS_PER_STEP), |lua, _| {
            tick(lua).map(|()| VmState::Continue)
        })?;
        strings::install(lua)?;
        let run: Function = lua.load(include_str!("sandbox.lua")).set_name("=sandbox").call((environment, host))?;
        let mut order = yielder.suspend(Step::Tick);
        while let Order::Start(function, keys, arguments) = order {
            order = yielder.suspend(Step::Done(Outcome(run.call((function, keys, arguments)))));
        }
        Ok(())
    })
}
