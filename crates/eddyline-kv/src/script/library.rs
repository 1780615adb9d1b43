//! The Rust functions from which `sandbox.lua` builds what scripts see.

use std::cell::RefCell;
use std::rc::Rc;

use mlua::{Error, Lua, LuaString, Result, Table, Value, Variadic};

use super::cache::sha1_hex;
use super::{Exchange, KILLED, bit, json, msgpack, structs};
use crate::resp::Protocol;
use crate::{REDIS_VERSION, REDIS_VERSION_NUMBER};

/// As in Redis, `redis.log` cuts a longer message short.
const MAX_LOGGED_BYTES: usize = 1024;

/// An error whose text starts with its own code, so it goes to the client as it is.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct ReplyError(String);

pub(super) fn reply_error(text: impl Into<String>) -> Error {
    Error::external(ReplyError(text.into()))
}

/// Bounds a text that is being made outside Lua's heap, from values that may hold the same string many times.
pub(super) fn limit_result(len: usize, max_len: usize) -> Result<()> {
    if len > max_len { Err(Error::runtime("the result is larger than lua-memory-limit")) } else { Ok(()) }
}

/// An error's own words, without mlua's prefixes and traceback.
pub(super) fn describe(error: &Error) -> String {
    match root_cause(error) {
        Error::RuntimeError(message) | Error::MemoryError(message) | Error::SyntaxError { message, .. } => {
            message.clone()
        }
        other => other.to_string(),
    }
}

fn root_cause(error: &Error) -> &Error {
    match error {
        Error::CallbackError { cause, .. } => root_cause(cause),
        other => other,
    }
}

pub(super) fn host(lua: &Lua, exchange: &Rc<RefCell<Exchange>>, memory_limit: usize) -> Result<Table> {
    let host = lua.create_table()?;
    host.set("version", REDIS_VERSION)?;
    host.set("version_number", REDIS_VERSION_NUMBER)?;
    host.set("bit", bit::library(lua)?)?;
    host.set("cjson", json::library(lua, memory_limit)?)?;
    host.set("cmsgpack", msgpack::library(lua, memory_limit)?)?;
    host.set("struct", structs::library(lua, memory_limit)?)?;
    host.set("log", lua.create_function(log)?)?;
    host.set("current_line", lua.create_function(current_line)?)?;

    let sha1hex = |_: &Lua, text: Option<LuaString>| match text {
        Some(text) => Ok(sha1_hex(&text.as_bytes())),
        None => Err(Error::runtime("wrong number of arguments")),
    };
    host.set("sha1hex", lua.create_function(sha1hex)?)?;

    let describe = |_: &Lua, failure: Value| match failure {
        Value::Error(error) => Ok((describe(&error), root_cause(&error).downcast_ref::<ReplyError>().is_some())),
        other => Ok((other.type_name().to_owned(), false)),
    };
    host.set("describe", lua.create_function(describe)?)?;

    let shared = exchange.clone();
    let rethrow_if_killed = move |_: &Lua, ()| if shared.borrow().killed { Err(reply_error(KILLED)) } else { Ok(()) };
    host.set("rethrow_if_killed", lua.create_function(rethrow_if_killed)?)?;

    let shared = exchange.clone();
    let setresp = move |_: &Lua, version: i64| {
        let protocol = Protocol::numbered(version).ok_or_else(|| Error::runtime("RESP version must be 2 or 3."))?;
        shared.borrow_mut().reply.set_protocol(protocol);
        Ok(())
    };
    host.set("setresp", lua.create_function(setresp)?)?;
    Ok(host)
}

/// The line of the user's script that is running. Only the sandbox's few frames can be above it.
fn current_line(lua: &Lua, (): ()) -> Result<Option<usize>> {
    Ok((1..8).find_map(|level| {
        lua.inspect_stack(level, |frame| {
            frame.current_line().filter(|_| frame.source().source.as_deref() == Some("@user_script"))
        })?
    }))
}

fn log(_: &Lua, (level, words): (i64, Variadic<LuaString>)) -> Result<()> {
    let mut line = Vec::new();
    for word in words.iter() {
        line.extend(word.as_bytes().iter().chain(b" ").take(MAX_LOGGED_BYTES - line.len()));
    }
    let text = String::from_utf8_lossy(line.trim_ascii_end());
    match level {
        0 => tracing::trace!(?text, "script"),
        1 => tracing::debug!(?text, "script"),
        2 => tracing::info!(?text, "script"),
        3 => tracing::warn!(?text, "script"),
        _ => return Err(Error::runtime("Invalid debug level.")),
    }
    Ok(())
}
