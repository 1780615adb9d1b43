//! The native functions from which `sandbox.lua` builds what scripts see, and those of the `redis` table.

use super::cache::sha1_hex;
use super::fault::{Fault, Result};
use super::stack::{Item, Native, Stack};
use super::{ScriptFlags, Step, bit, convert, json, msgpack, random, strings, structs};
use crate::effects::Readers;
use crate::resp::Protocol;
use crate::{REDIS_VERSION, REDIS_VERSION_NUMBER};

/// As in Redis, `redis.log` cuts a longer message short.
const MAX_LOGGED_BYTES: usize = 1024;

/// Functions and their names.
pub(super) type Library = &'static [(&'static str, Native)];

const REDIS: Library = &[
    ("call", |stack| call(stack, Step::Call, true)),
    ("pcall", |stack| call(stack, Step::Call, false)),
    ("acl_check_cmd", acl_check_cmd),
    ("log", log),
    ("set_repl", set_repl),
    ("setresp", setresp),
    ("sha1hex", sha1hex),
];

/// Pushes the table that `sandbox.lua` is given.
pub(super) fn push(stack: &mut Stack<'_>) -> Result {
    let host = stack.push_table(0, 0)?;
    let libraries = [
        ("redis", REDIS),
        ("bit", bit::LIBRARY),
        ("cmsgpack", msgpack::LIBRARY),
        ("math", random::LIBRARY),
        ("string", strings::LIBRARY),
        ("struct", structs::LIBRARY),
    ];
    for (name, library) in libraries {
        stack.set_field(host, name, |stack| {
            let table = stack.push_table(0, library.len())?;
            library.iter().try_for_each(|&(name, native)| stack.set_field(table, name, |it| it.push_native(native, 0)))
        })?;
    }
    stack.set_field(host, "version", |stack| stack.push_text(REDIS_VERSION))?;
    stack.set_field(host, "version_number", |stack| stack.push_number(REDIS_VERSION_NUMBER.into()))?;
    stack.set_field(host, "flags", |stack| stack.push_text(ScriptFlags::NAMES.join(" ")))?;
    stack.set_field(host, "null", Stack::push_null)?;
    stack.set_field(host, "pcall", Stack::push_protected_call)?;
    stack.set_field(host, "unpack", Stack::push_unpack)?;
    stack.set_field(host, "insert", Stack::push_insert)?;
    stack.set_field(host, "remove", Stack::push_remove)?;
    stack.set_field(host, "divert", Stack::push_divert)?;
    stack.set_field(host, "json", |stack| stack.push_native(json::bind, 0))?;
    stack.set_field(host, "rethrow_if_killed", |stack| {
        stack.push_native(|stack| stack.host().check_killed().map(|()| 0), 0)
    })?;
    stack.set_field(host, "make_cjson", |stack| {
        stack.push_chunk(include_bytes!("json/settings.lua"), c"=cjson", None)
    })?;
    stack
        .set_field(host, "make_registrar", |stack| stack.push_chunk(include_bytes!("register.lua"), c"=register", None))
}

/// Hands the arguments to the engine as a command, and returns its answer. With `raise`, an error reply is raised.
#[inline]
fn call(stack: &mut Stack<'_>, step: Step, raise: bool) -> Result<usize> {
    let host = stack.host();
    let mut exchange = host.exchange.borrow_mut();
    exchange.reply.clear();
    match convert::command(stack, &mut exchange.command) {
        Err(problem) => exchange.reply.error(problem),
        Ok(()) => {
            drop(exchange);
            host.stop(step)?;
            exchange = host.exchange.borrow_mut();
        }
    }
    match convert::error_text(&exchange.reply) {
        Some(text) if raise => Err(Fault::reply(text)),
        _ => convert::push_reply(stack, &mut exchange.reply.as_bytes()).map(|()| 1),
    }
}

fn acl_check_cmd(stack: &mut Stack<'_>) -> Result<usize> {
    call(stack, Step::CheckAccess, true)?;
    stack.push_boolean(stack.last() == Item::Number(1.0)).map(|()| 1)
}

fn sha1hex(stack: &mut Stack<'_>) -> Result<usize> {
    if stack.arguments() != 1 {
        return Err(Fault::reply("ERR wrong number of arguments"));
    }
    let text = stack.text_argument(1).unwrap_or_default();
    stack.push_text(sha1_hex(text)).map(|()| 1)
}

fn set_repl(stack: &mut Stack<'_>) -> Result<usize> {
    const INVALID: &str = "ERR Invalid replication flags. Use REPL_AOF, REPL_REPLICA, REPL_ALL or REPL_NONE.";
    if stack.arguments() != 1 {
        return Err(Fault::reply("ERR redis.set_repl() requires two arguments."));
    }
    let readers = u8::try_from(stack.number_argument(1).unwrap_or(0.0) as i64).ok().and_then(Readers::from_bits);
    stack.host().exchange.borrow_mut().readers = readers.ok_or_else(|| Fault::reply(INVALID))?;
    Ok(0)
}

fn setresp(stack: &mut Stack<'_>) -> Result<usize> {
    if stack.arguments() != 1 {
        return Err(Fault::reply("ERR redis.setresp() requires one argument."));
    }
    let protocol = stack.number_argument(1).ok().and_then(|version| Protocol::numbered(version as i64));
    let protocol = protocol.ok_or_else(|| Fault::reply("ERR RESP version must be 2 or 3."))?;
    stack.host().exchange.borrow_mut().reply.set_protocol(protocol);
    Ok(0)
}

/// Arguments that are neither strings nor numbers are left out.
fn log(stack: &mut Stack<'_>) -> Result<usize> {
    if stack.arguments() < 2 {
        return Err(Fault::reply("ERR redis.log() requires two arguments or more."));
    }
    let level =
        stack.number_argument(1).map_err(|_| Fault::reply("ERR First argument must be a number (log level)."))?;
    let mut line = Vec::new();
    for word in (2..=stack.arguments()).filter_map(|index| stack.text_argument(index).ok()) {
        line.extend(word.iter().chain(b" ").take(MAX_LOGGED_BYTES - line.len()));
    }
    let text = String::from_utf8_lossy(line.trim_ascii_end());
    match level as i64 {
        0 => tracing::trace!(?text, "script"),
        1 => tracing::debug!(?text, "script"),
        2 => tracing::info!(?text, "script"),
        3 => tracing::warn!(?text, "script"),
        _ => return Err(Fault::reply("ERR Invalid debug level.")),
    }
    Ok(0)
}
