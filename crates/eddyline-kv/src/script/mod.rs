//! The Lua 5.1 interpreter behind `EVAL` and `FCALL`.
//!
//! It runs on a fiber, which is a stack of its own, and stops whenever a script wants a command run, and every so many
//! instructions. So it never borrows the engine, and a script that overstays can be set aside while the loop serves
//! `SCRIPT KILL`. Lua's own coroutines would not do: in 5.1 they cannot yield from inside `pcall`.

mod bit;
mod cache;
mod convert;
mod fault;
mod flags;
mod functions;
mod host;
mod json;
mod library;
mod msgpack;
mod pattern;
mod random;
mod stack;
mod strings;
mod structs;

use std::cell::{Cell, RefCell, RefMut};
use std::rc::Rc;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult};

pub(crate) use self::cache::Cache;
pub(crate) use self::flags::{ScriptFlags, read_shebang};
pub(crate) use self::functions::{Libraries, Library};
use self::host::Host;
use crate::call::Args;
use crate::effects::Readers;
use crate::error::Result;
use crate::resp::{Protocol, Queue, Writer};

/// Address space only: pages are used as a script goes deeper.
const STACK_BYTES: usize = 32 << 20;
pub(crate) const KILLED: &str = "ERR Script killed by user with SCRIPT KILL...";

/// The two kinds of code, which have an interpreter each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    /// They find their operands in `KEYS` and `ARGV`.
    Scripts,
    /// A library registers them, and they take their operands as arguments.
    Functions,
}

/// A compiled script or function.
#[derive(Debug)]
pub(crate) struct Script {
    /// A script's SHA-1, or a function's name.
    pub(crate) name: String,
    /// `None` for a script without a `#!lua` line.
    pub(crate) flags: Option<ScriptFlags>,
    slot: usize,
    exchange: Rc<RefCell<Exchange>>,
}

impl Drop for Script {
    fn drop(&mut self) {
        self.exchange.borrow_mut().slots.released.push(self.slot);
    }
}

/// Why a script has stopped.
#[derive(Debug)]
pub(crate) enum Step {
    /// It wants [`Exchange::command`] run, with the answer left in [`Exchange::reply`].
    Call,
    /// It asks whether its user may run [`Exchange::command`]. The answer is left in the same place.
    CheckAccess,
    /// It has been computing for a while.
    Tick,
    Done(Outcome),
}

/// How a script ended.
#[derive(Debug)]
pub(crate) struct Outcome(std::result::Result<(), Failure>);

#[derive(Debug)]
struct Failure {
    message: String,
    line: Option<usize>,
}

/// What a stopped script shares with the engine.
#[derive(Debug, Default)]
pub(crate) struct Exchange {
    pub(crate) command: Queue,
    /// Its protocol is the one that the script chose with `redis.setresp`.
    pub(crate) reply: Writer,
    /// Makes the script fail with this error as soon as it is resumed.
    pub(crate) kill: Option<&'static str>,
    /// Who gets the script's effects, as it chose with `redis.set_repl`.
    pub(crate) readers: Readers,
    slots: Slots,
    registered: Vec<Registration>,
    used_memory: usize,
}

/// The positions in the Lua table that holds compiled functions.
#[derive(Debug, Default)]
struct Slots {
    len: usize,
    free: Vec<usize>,
    /// Lua still holds the functions there.
    released: Vec<usize>,
}

impl Slots {
    fn allocate(&mut self) -> usize {
        self.free.pop().unwrap_or_else(|| {
            self.len += 1;
            self.len
        })
    }

    fn take_released(&mut self) -> Option<usize> {
        self.released.pop().inspect(|slot| self.free.push(*slot))
    }
}

/// One call of `redis.register_function`.
#[derive(Debug)]
struct Registration {
    name: String,
    description: Option<Vec<u8>>,
    flags: ScriptFlags,
    slot: usize,
}

/// An order's words are in [`Exchange::command`].
#[derive(Clone, Copy)]
enum Order {
    Compile { slot: usize },
    LoadLibrary,
    Run { slot: usize, keys: usize, protocol: Protocol },
    Resume,
    Quit,
}

/// One Lua state, which runs one script at a time.
pub(crate) struct Interpreter {
    dialect: Dialect,
    exchange: Rc<RefCell<Exchange>>,
    fiber: Coroutine<Order, Step, ()>,
    next: Order,
    /// A script has started and not ended.
    is_running: bool,
    memory_limit: usize,
}

impl Interpreter {
    /// `memory_limit` bounds the Lua heap, and also any one command, reply or encoded text that is made from it.
    pub(crate) fn new(dialect: Dialect, memory_limit: usize) -> Result<Self> {
        let exchange = Rc::<RefCell<Exchange>>::default();
        let stack = DefaultStack::new(STACK_BYTES).map_err(|error| format!("ERR no stack for scripts: {error}"))?;
        let shared = exchange.clone();
        let mut fiber = Coroutine::with_stack(stack, move |yielder, _| {
            let host = Host {
                dialect,
                memory_limit,
                exchange: &shared,
                yielder,
                error_line: Cell::new(None),
                work: Default::default(),
            };
            stack::run(&host, host::serve);
        });
        loop {
            match fiber.resume(Order::Resume) {
                CoroutineResult::Yield(Step::Done(_)) => break,
                CoroutineResult::Yield(_) => {}
                CoroutineResult::Return(()) => return Err("ERR cannot start Lua".into()),
            }
        }
        Ok(Self { dialect, exchange, fiber, next: Order::Resume, is_running: false, memory_limit })
    }

    /// The size of Lua's heap when the last script ended.
    pub(crate) fn used_memory(&self) -> usize {
        self.exchange().used_memory
    }

    /// Kills the script that has stopped, if there is one. Returns whether others can still be run.
    pub(crate) fn abandon_script(&mut self) -> bool {
        while self.is_running && !self.fiber.done() {
            self.exchange().kill = Some(KILLED);
            self.step();
        }
        !self.fiber.done()
    }

    fn compile(&mut self, name: String, flags: Option<ScriptFlags>, source: &[u8]) -> Result<Script> {
        let slot = self.exchange().slots.allocate();
        let script = Script { name, flags, slot, exchange: self.exchange.clone() };
        self.order(Order::Compile { slot }, [source]);
        loop {
            if let Step::Done(Outcome(outcome)) = self.step() {
                return outcome.map(|()| script).map_err(|failure| failure.message.into());
            }
        }
    }

    /// Makes `script` the one that [`Self::step`] runs. Its reply will be in `protocol`.
    pub(crate) fn start(&mut self, script: &Script, keys: Args<'_>, arguments: Args<'_>, protocol: Protocol) {
        self.order(Order::Run { slot: script.slot, keys: keys.len(), protocol }, keys.iter().chain(arguments).copied());
    }

    fn order<'a>(&mut self, order: Order, words: impl IntoIterator<Item = &'a [u8]>) {
        (self.next, self.is_running) = (order, true);
        let mut exchange = self.exchange();
        (exchange.kill, exchange.readers) = (None, Readers::all());
        exchange.reply.set_protocol(Protocol::Resp2);
        exchange.command.clear();
        words.into_iter().for_each(|word| exchange.command.push_word(word));
        exchange.command.end_command();
    }

    /// Runs the script until it next stops.
    #[inline]
    pub(crate) fn step(&mut self) -> Step {
        let order = std::mem::replace(&mut self.next, Order::Resume);
        let step = self.fiber.resume(order).as_yield().expect("the fiber returns only when told to");
        self.is_running = !matches!(step, Step::Done(_));
        step
    }

    #[inline]
    pub(crate) fn exchange(&self) -> RefMut<'_, Exchange> {
        self.exchange.borrow_mut()
    }

    /// Turns the end of `script` into its reply.
    pub(crate) fn finish(&self, script: &Script, Outcome(outcome): Outcome, reply: &mut Writer) -> Result {
        let mut exchange = self.exchange();
        if outcome.is_ok() {
            reply.encoded(exchange.reply.as_bytes());
        }
        exchange.reply.clear();
        exchange.command.clear();
        let chunk = if self.dialect == Dialect::Scripts { "@user_script" } else { "@user_function" };
        outcome.map_err(|Failure { message, line }| match line {
            Some(line) => format!("{message} script: {}, on {chunk}:{line}.", script.name).into(),
            None => message.into(),
        })
    }
}

impl Drop for Interpreter {
    /// Lets a stopped script fail in Lua's own way, since unwinding its stack would cross C frames.
    fn drop(&mut self) {
        self.exchange().kill = Some(KILLED);
        while !self.fiber.done() {
            self.fiber.resume(Order::Quit);
        }
    }
}
