//! Between Lua's values and RESP, by the rules of Redis.

use mlua::{Lua, MultiValue, Table, Value as LuaValue};

use super::library::reply_error;
use super::{Exchange, OBJECT_BYTES, with_room};
use crate::error::Result;
use crate::number::FloatBuffer;
use crate::resp::{Limits, Protocol, Value, ValueParser, Writer};

/// Tables can hold themselves.
const MAX_DEPTH: usize = 100;

/// Makes a command of the arguments of `redis.call`. If they do not make one, writes the answer and returns false.
pub(super) fn command(words: &MultiValue, max_bytes: usize, Exchange { command, reply, .. }: &mut Exchange) -> bool {
    command.clear();
    reply.clear();
    for word in words {
        match word {
            LuaValue::String(text) => command.push_word(&text.as_bytes()),
            LuaValue::Integer(number) => command.push_word(itoa::Buffer::new().format(*number).as_bytes()),
            LuaValue::Number(number) => command.push_word(FloatBuffer::new().format(*number)),
            _ => {
                reply.error("ERR Lua redis lib command arguments must be strings or integers");
                return false;
            }
        }
        // Lua holds a string once, however many arguments it is.
        if command.memory_bytes() > max_bytes {
            reply.error("ERR the command is larger than lua-memory-limit");
            return false;
        }
    }
    command.end_command();
    if words.is_empty() {
        reply.error("ERR Please specify at least one argument for this redis lib call");
    }
    !words.is_empty()
}

/// What `redis.call` returns for a reply. With `raise`, an error reply is raised instead.
pub(super) fn answer(lua: &Lua, reply: &mut Writer, raise: bool) -> mlua::Result<LuaValue> {
    let mut parser = ValueParser::default();
    parser.limits = Limits { bulk_bytes: isize::MAX as usize, message_bytes: usize::MAX, ..Limits::default() };
    match parser.parse(reply.as_bytes()).map_err(mlua::Error::external)? {
        Some((Value::Error(text), _)) if raise => Err(reply_error(String::from_utf8_lossy(&text))),
        // No value takes fewer than three bytes of RESP.
        Some((value, len)) => with_room(lua, len / 3 * OBJECT_BYTES, || to_lua(lua, &value, reply.protocol())),
        None => Err(mlua::Error::runtime("the command gave no reply")),
    }
}

fn to_lua(lua: &Lua, value: &Value<'_>, protocol: Protocol) -> mlua::Result<LuaValue> {
    let string = |bytes: &[u8]| lua.create_string(bytes).map(LuaValue::String);
    let tagged = |tag: &str, value: LuaValue| lua.create_table_from([(tag, value)]).map(LuaValue::Table);
    let member = |value| to_lua(lua, value, protocol);
    match value {
        Value::Null if protocol == Protocol::Resp2 => Ok(LuaValue::Boolean(false)),
        Value::Null => Ok(LuaValue::Nil),
        Value::Boolean(value) => Ok(LuaValue::Boolean(*value)),
        Value::Integer(value) => Ok(LuaValue::Number(*value as f64)),
        Value::Bulk(bytes) => string(bytes),
        Value::Simple(text) => tagged("ok", string(text)?),
        Value::Error(text) => tagged("err", string(text)?),
        Value::Double(value) => tagged("double", LuaValue::Number(*value)),
        Value::BigNumber(digits) => tagged("big_number", string(digits)?),
        Value::Verbatim(text) => {
            let fields = lua.create_table_from([("format", string(b"txt")?), ("string", string(text)?)])?;
            tagged("verbatim_string", LuaValue::Table(fields))
        }
        Value::Array(values) | Value::Push(values) => {
            let table = lua.create_table_with_capacity(values.len(), 0)?;
            values.iter().enumerate().try_for_each(|(index, value)| table.raw_seti(index + 1, member(value)?))?;
            Ok(LuaValue::Table(table))
        }
        Value::Map(pairs) => {
            let table = lua.create_table()?;
            pairs.iter().try_for_each(|(key, value)| table.raw_set(member(key)?, member(value)?))?;
            tagged("map", LuaValue::Table(table))
        }
        Value::Set(values) => {
            let table = lua.create_table()?;
            values.iter().try_for_each(|value| table.raw_set(member(value)?, true))?;
            tagged("set", LuaValue::Table(table))
        }
    }
}

/// Writes what a script returned. It reads tables raw, so no Lua code runs.
pub(super) struct Encoder<'a> {
    pub(super) reply: &'a mut Writer,
    /// The protocol that the script chose, which decides what its booleans mean.
    pub(super) protocol: Protocol,
    /// A table that holds another many times over is far larger written out than in memory.
    pub(super) max_len: usize,
}

impl Encoder<'_> {
    pub(super) fn reply(&mut self, value: &LuaValue) -> Result {
        if let LuaValue::Table(table) = value
            && let LuaValue::String(text) = table.raw_get("err")?
        {
            return Err(text.to_string_lossy().into());
        }
        self.value(value, 0)
    }

    fn value(&mut self, value: &LuaValue, depth: usize) -> Result {
        match value {
            LuaValue::String(text) => self.reply.bulk(text.as_bytes()),
            LuaValue::Integer(number) => self.reply.integer(*number),
            LuaValue::Number(number) => self.reply.integer(*number as i64),
            LuaValue::Boolean(value) if self.protocol == Protocol::Resp3 => self.reply.boolean(*value),
            LuaValue::Boolean(true) => self.reply.integer(1),
            LuaValue::Table(_) if depth == MAX_DEPTH => self.reply.error("ERR reached lua stack limit"),
            LuaValue::Table(table) => self.table(table, depth + 1)?,
            _ => self.reply.null(),
        }
        if self.reply.len() > self.max_len {
            return Err("ERR the script's reply is larger than lua-memory-limit".into());
        }
        Ok(())
    }

    fn table(&mut self, table: &Table, depth: usize) -> Result {
        if let LuaValue::String(text) = table.raw_get("err")? {
            self.reply.error(text.as_bytes());
        } else if let LuaValue::String(text) = table.raw_get("ok")? {
            self.reply.simple(text.as_bytes());
        } else if let Some(number) = as_number(&table.raw_get("double")?) {
            self.reply.double(number);
        } else if let LuaValue::String(digits) = table.raw_get("big_number")? {
            let blank = |byte: &u8| if matches!(byte, b'\r' | b'\n') { b' ' } else { *byte };
            self.reply.big_number(digits.as_bytes().iter().map(blank).collect::<Vec<_>>());
        } else if let LuaValue::Table(fields) = table.raw_get("verbatim_string")?
            && let LuaValue::String(text) = fields.raw_get("string")?
        {
            self.reply.verbatim(text.as_bytes());
        } else if let LuaValue::Table(map) = table.raw_get("map")? {
            self.reply.map(map.pairs::<LuaValue, LuaValue>().count());
            for pair in map.pairs() {
                let (key, value) = pair?;
                self.value(&key, depth)?;
                self.value(&value, depth)?;
            }
        } else if let LuaValue::Table(set) = table.raw_get("set")? {
            self.reply.set(set.pairs::<LuaValue, LuaValue>().count());
            set.pairs::<LuaValue, LuaValue>().try_for_each(|pair| self.value(&pair?.0, depth))?;
        } else {
            let (array, mut len) = (self.reply.defer(), 0);
            for value in table.sequence_values() {
                self.value(&value?, depth)?;
                len += 1;
            }
            self.reply.finish_array(array, len);
        }
        Ok(())
    }
}

pub(super) fn as_number(value: &LuaValue) -> Option<f64> {
    value.as_number().or(value.as_integer().map(|number| number as f64))
}
