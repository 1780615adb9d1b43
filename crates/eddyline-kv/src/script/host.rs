//! The interpreter's side of the fiber: it builds the sandbox, and then carries out one order after another.

use std::cell::{Cell, RefCell};
use std::ffi::CStr;

use corosensei::Yielder;

use super::fault::{Fault, NOT_ENOUGH_MEMORY, Result};
use super::stack::{Index, Item, Stack};
use super::{Dialect, Exchange, Failure, Order, Outcome, Registration, ScriptFlags, Step, convert, library};
use crate::resp::Protocol;

// What stays on the stack of `serve`. The sandbox returns a table that has the others, in this order.
const SANDBOX: Index = 1;
const ENVIRONMENT: Index = 2;
/// The real table behind the read-only environment.
const GLOBALS: Index = 3;
/// Runs a library's body, and returns what it registered.
const LOAD_LIBRARY: Index = 4;
/// The environment's metatable, whose `__index` says which globals are seen.
const ACCESS: Index = 5;
/// The compiled functions, by their handles' numbers.
const FUNCTIONS: Index = 6;
const LOCATE_ERROR: Index = 7;

/// A native function lets the engine look at the clock after this many values, or as many times `BYTES_PER_VALUE`.
const VALUES_PER_TICK: usize = 10_000;
/// Copying this much text takes about as long as handling one value.
const BYTES_PER_VALUE: usize = 64;

/// What native functions know of the world outside Lua.
pub(super) struct Host<'a> {
    pub(super) dialect: Dialect,
    /// It bounds the Lua heap, and also any one command, reply or encoded text that is made from it.
    pub(super) memory_limit: usize,
    pub(super) exchange: &'a RefCell<Exchange>,
    pub(super) yielder: &'a Yielder<Order, Step>,
    /// Where the last error that nothing caught was raised.
    pub(super) error_line: Cell<Option<usize>>,
    /// What [`Self::count_work`] has counted since it last stopped the script.
    pub(super) work: Cell<usize>,
}

impl Host<'_> {
    /// Stops the script until the engine resumes it.
    #[inline]
    pub(super) fn stop(&self, step: Step) -> Result {
        self.yielder.suspend(step);
        self.check_killed()
    }

    #[inline]
    pub(super) fn check_killed(&self) -> Result {
        self.exchange.borrow().kill.map_or(Ok(()), |reason| Err(Fault::reply(reason)))
    }

    /// Counts a value that a native function handles, since Lua counts the whole call as one instruction.
    #[inline]
    pub(super) fn count_work(&self, value: Item<'_>) -> Result {
        let text_len = if let Item::Text(text) = value { text.len() } else { 0 };
        self.work.set(self.work.get() + 1 + text_len / BYTES_PER_VALUE);
        if self.work.get() < VALUES_PER_TICK {
            return Ok(());
        }
        self.work.set(0);
        self.stop(Step::Tick)
    }

    /// Bounds a text that is being made outside Lua's heap, from values that may hold the same string many times.
    #[inline]
    pub(super) fn limit_result(&self, len: usize) -> Result {
        if len > self.memory_limit { Err(Fault::message("the result is larger than lua-memory-limit")) } else { Ok(()) }
    }

    fn chunk_name(&self) -> &'static CStr {
        match self.dialect {
            Dialect::Scripts => c"@user_script",
            Dialect::Functions => c"@user_function",
        }
    }
}

/// Runs every so many instructions.
pub(super) fn interrupt(stack: &mut Stack<'_>) -> Result<usize> {
    pace_collector(stack);
    stack.host().stop(Step::Tick).map(|()| 0)
}

/// Garbage counts against the memory limit, so a large heap is collected sooner than Lua would do it.
fn pace_collector(stack: &mut Stack<'_>) {
    let is_small = stack.used_memory() < stack.host().memory_limit / 32;
    stack.set_collector_pause(if is_small { 250 } else { 140 });
}

/// The life of the fiber.
pub(super) fn serve(stack: &mut Stack<'_>) -> Result<usize> {
    let host = stack.host();
    stack.push_chunk(include_bytes!("sandbox.lua"), c"=sandbox", None)?;
    library::push(stack)?;
    stack.call(1, None)?;
    for index in ENVIRONMENT..=FUNCTIONS {
        stack.push_element(SANDBOX, index - SANDBOX)?;
    }
    stack.push_native(locate_error, 0)?;
    let (mut outcome, mut live_bytes) = (Ok(()), 0);
    loop {
        host.exchange.borrow_mut().used_memory = stack.used_memory();
        let order = host.yielder.suspend(Step::Done(Outcome(outcome)));
        stack.start_afresh();
        host.error_line.set(None);
        let done = make_room(stack, &mut live_bytes).and_then(|()| match order {
            Order::Compile { slot } => compile(stack, slot),
            Order::LoadLibrary => load_library(stack),
            Order::Run { slot, keys, protocol } => run(stack, slot, keys, protocol),
            Order::Resume | Order::Quit => Ok(()),
        });
        if matches!(order, Order::Quit) {
            return Ok(0);
        }
        outcome = done.map_err(|fault| describe(stack, fault));
        stack.truncate(LOCATE_ERROR);
    }
}

/// Lua 5.1 does not collect garbage when an allocation fails, so what one script leaves could make the next fail.
/// This collects once garbage and the order's words could take a quarter of the room.
fn make_room(stack: &mut Stack<'_>, live_bytes: &mut usize) -> Result {
    let host = stack.host();
    let mut exchange = host.exchange.borrow_mut();
    while let Some(slot) = exchange.slots.take_released() {
        stack.push_boolean(false)?;
        stack.set_element(FUNCTIONS, slot)?;
    }
    *live_bytes = stack.used_memory().min(*live_bytes);
    let wanted = stack.used_memory() + exchange.command.memory_bytes();
    if wanted > *live_bytes + host.memory_limit.saturating_sub(*live_bytes) / 4 {
        stack.collect_garbage();
        *live_bytes = stack.used_memory();
    }
    pace_collector(stack);
    Ok(())
}

/// Pushes the function that the order's one word compiles to.
fn push_source(stack: &mut Stack<'_>) -> Result {
    let host = stack.host();
    let compiled = {
        let exchange = host.exchange.borrow();
        stack.push_chunk(exchange.command.words(0).next().unwrap_or_default(), host.chunk_name(), Some(ENVIRONMENT))
    };
    let what = if host.dialect == Dialect::Scripts { "script (new function)" } else { "function" };
    compiled.map_err(|fault| {
        let message = describe(stack, fault).message;
        Fault::reply(format!("ERR Error compiling {what}: {}", message.trim_start_matches("ERR ")))
    })
}

fn compile(stack: &mut Stack<'_>, slot: usize) -> Result {
    push_source(stack)?;
    stack.set_element(FUNCTIONS, slot)
}

fn load_library(stack: &mut Stack<'_>) -> Result {
    stack.push_copy(LOAD_LIBRARY)?;
    push_source(stack)?;
    let loaded = stack.call(1, None);
    // Lua code could be killed before it had put the usual globals back.
    stack.replace_field(ACCESS, "__index", GLOBALS)?;
    loaded.map_err(|fault| {
        Fault::reply(format!("ERR Error registering functions: {}", describe(stack, fault).message))
    })?;
    let registered = stack.top();
    for position in 1.. {
        if stack.push_element(registered, position)? != Item::Table {
            break;
        }
        let mut text = |name| match stack.push_field(registered + 1, name)? {
            Item::Text(text) => Ok(Some(text.to_vec())),
            _ => Ok(None),
        };
        let (name, description, flags) = (text("name")?.unwrap_or_default(), text("description")?, text("flags")?);
        let flags = flags.unwrap_or_default().split(|byte| *byte == b',').filter_map(ScriptFlags::named).collect();
        let mut exchange = stack.host().exchange.borrow_mut();
        let slot = exchange.slots.allocate();
        exchange.registered.push(Registration {
            name: String::from_utf8_lossy(&name).into(),
            description,
            flags,
            slot,
        });
        stack.push_field(registered + 1, "callback")?;
        stack.set_element(FUNCTIONS, slot)?;
        stack.truncate(registered);
    }
    Ok(())
}

/// Runs a function on the order's words, of which the first are keys, and leaves its reply in the exchange.
fn run(stack: &mut Stack<'_>, slot: usize, keys: usize, protocol: Protocol) -> Result {
    let host = stack.host();
    stack.push_element(FUNCTIONS, slot)?;
    {
        let exchange = host.exchange.borrow();
        let (mut words, len) = (exchange.command.words(0), exchange.command.words(0).size_hint().0);
        for (name, len) in [("KEYS", keys), ("ARGV", len - keys)] {
            let mut push_words = |stack: &mut Stack<'_>| {
                let table = stack.push_table(len, 0)?;
                words.by_ref().take(len).zip(1..).try_for_each(|(word, position)| {
                    stack.push_text(word)?;
                    stack.set_element(table, position)
                })
            };
            match host.dialect {
                Dialect::Scripts => stack.set_field(GLOBALS, name, push_words)?,
                Dialect::Functions => push_words(stack)?,
            }
        }
    }
    stack.call(if host.dialect == Dialect::Scripts { 0 } else { 2 }, Some(LOCATE_ERROR))?;
    let reply = &mut host.exchange.borrow_mut().reply;
    let has_booleans = reply.is_resp3();
    reply.clear();
    reply.set_protocol(protocol);
    convert::Encoder { reply, has_booleans }.reply(stack)
}

/// The message handler, which runs before the stack is unwound.
fn locate_error(stack: &mut Stack<'_>) -> Result<usize> {
    stack.host().error_line.set(stack.line_in(stack.host().chunk_name()));
    Ok(1)
}

fn describe(stack: &mut Stack<'_>, fault: Fault) -> Failure {
    let host = stack.host();
    let message = match (fault, stack.last()) {
        (Fault::Reply(text), _) => text.into(),
        (Fault::Message(text) | Fault::Argument(_, text), _) => format!("ERR {text}"),
        (Fault::Raised, Item::Table) => match stack.push_field(stack.top(), "err") {
            Ok(Item::Text(text)) => String::from_utf8_lossy(text).into(),
            _ => "ERR unknown error".into(),
        },
        (Fault::Raised, value) if value != Item::Text(NOT_ENOUGH_MEMORY.as_bytes()) => {
            format!("ERR {}", convert::to_string(value))
        }
        (Fault::Raised | Fault::OutOfMemory, _) => {
            format!("ERR {NOT_ENOUGH_MEMORY}: scripts may use {} bytes; see lua-memory-limit", host.memory_limit)
        }
    };
    Failure { message, line: host.error_line.take() }
}
