//! The `cjson` library.
//!
//! Lua's strings are bytes, and cjson passes any of them through, which JSON libraries for Rust refuse to do.

use std::cell::Cell;
use std::io::Write;
use std::rc::Rc;

use mlua::{Error, FromLua, IntoLua, Lua, LuaString, Result, Table, Value};

use super::convert::as_number;
use super::library::limit_result;

const MAX_DEPTH: usize = 1000;

/// What scripts can change. As in Redis, a change lasts until `SCRIPT FLUSH`.
#[derive(Clone, Copy)]
struct Settings {
    encode_depth: usize,
    decode_depth: usize,
    encodes_invalid_numbers: bool,
}

pub(super) fn library(lua: &Lua, max_len: usize) -> Result<Table> {
    let defaults = Settings { encode_depth: MAX_DEPTH, decode_depth: MAX_DEPTH, encodes_invalid_numbers: false };
    let settings = Rc::new(Cell::new(defaults));
    let library = lua.create_table()?;
    add_setting(lua, &library, "encode_max_depth", &settings, |all| &mut all.encode_depth)?;
    add_setting(lua, &library, "decode_max_depth", &settings, |all| &mut all.decode_depth)?;
    add_setting(lua, &library, "encode_invalid_numbers", &settings, |all| &mut all.encodes_invalid_numbers)?;
    // It tunes memory use and changes no result.
    library.set("encode_keep_buffer", lua.create_function(|_, ()| Ok(false))?)?;

    let shared = settings.clone();
    let encode = move |lua: &Lua, value: Value| {
        let mut encoder = Encoder { lua, text: Vec::new(), max_len, settings: shared.get() };
        encoder.value(&value, 1)?;
        lua.create_string(encoder.text)
    };
    let decode = move |lua: &Lua, text: LuaString| {
        let mut decoder = Decoder { lua, text: &text.as_bytes(), at: 0, max_depth: settings.get().decode_depth };
        let value = decoder.value(1)?;
        if decoder.peek().is_some() { Err(decoder.expected("the end")) } else { Ok(value) }
    };
    library.set("encode", lua.create_function(encode)?)?;
    library.set("decode", lua.create_function(decode)?)?;
    library.set("null", Value::NULL)?;
    Ok(library)
}

/// A function that returns a setting, after changing it if it is given a value.
fn add_setting<T: FromLua + IntoLua + Copy + 'static>(
    lua: &Lua,
    library: &Table,
    name: &str,
    settings: &Rc<Cell<Settings>>,
    field: fn(&mut Settings) -> &mut T,
) -> Result<()> {
    let settings = settings.clone();
    let access = move |_: &Lua, value: Option<T>| {
        let mut all = settings.get();
        *field(&mut all) = value.unwrap_or(*field(&mut all));
        settings.set(all);
        Ok(*field(&mut all))
    };
    library.set(name, lua.create_function(access)?)
}

struct Encoder<'a> {
    settings: Settings,
    lua: &'a Lua,
    text: Vec<u8>,
    max_len: usize,
}

fn cannot_encode(what: &str, why: &str) -> Error {
    Error::runtime(format!("Cannot serialise {what}: {why}"))
}

impl Encoder<'_> {
    fn value(&mut self, value: &Value, depth: usize) -> Result<()> {
        match value {
            Value::Nil | Value::LightUserData(_) => self.text.extend(b"null"),
            Value::Boolean(value) => write!(self.text, "{value}")?,
            Value::Integer(_) | Value::Number(_) => self.number(value)?,
            Value::String(text) => self.string(&text.as_bytes())?,
            Value::Table(_) if depth > self.settings.encode_depth.min(MAX_DEPTH) => {
                return Err(Error::runtime(format!("Cannot serialise, excessive nesting ({depth})")));
            }
            Value::Table(table) => match array_len(table)? {
                Some(len) => self.array(table, len, depth)?,
                None => self.object(table, depth)?,
            },
            other => return Err(cannot_encode(other.type_name(), "type not supported")),
        }
        limit_result(self.text.len(), self.max_len)
    }

    /// Lua's own conversion is `%.14g`, as cjson's is.
    fn number(&mut self, value: &Value) -> Result<()> {
        let is_allowed = self.settings.encodes_invalid_numbers || as_number(value).is_some_and(f64::is_finite);
        match self.lua.coerce_string(value.clone())? {
            Some(digits) if is_allowed => self.text.extend(&*digits.as_bytes()),
            _ => return Err(cannot_encode("number", "must not be NaN or Inf")),
        }
        Ok(())
    }

    fn string(&mut self, bytes: &[u8]) -> Result<()> {
        self.text.push(b'"');
        for &byte in bytes {
            match byte {
                b'"' | b'\\' | b'/' => self.text.extend([b'\\', byte]),
                0x08 => self.text.extend(b"\\b"),
                0x0c => self.text.extend(b"\\f"),
                b'\n' => self.text.extend(b"\\n"),
                b'\r' => self.text.extend(b"\\r"),
                b'\t' => self.text.extend(b"\\t"),
                ..0x20 | 0x7f => write!(self.text, "\\u{byte:04x}")?,
                _ => self.text.push(byte),
            }
        }
        self.text.push(b'"');
        Ok(())
    }

    fn array(&mut self, table: &Table, len: i64, depth: usize) -> Result<()> {
        for index in 1..=len {
            self.text.push(if index == 1 { b'[' } else { b',' });
            self.value(&table.raw_get(index)?, depth + 1)?;
        }
        self.text.push(b']');
        Ok(())
    }

    fn object(&mut self, table: &Table, depth: usize) -> Result<()> {
        self.text.push(b'{');
        table.for_each(|key: Value, value: Value| {
            let kind = key.type_name();
            let key = self.lua.coerce_string(key)?;
            let key = key.ok_or_else(|| cannot_encode(kind, "table key must be a number or string"))?;
            self.string(&key.as_bytes())?;
            self.text.push(b':');
            self.value(&value, depth + 1)?;
            self.text.push(b',');
            Ok(())
        })?;
        self.text.pop_if(|last| *last == b',');
        self.text.push(b'}');
        Ok(())
    }
}

/// A table is an array if it has keys, and all of them are positive integers.
fn array_len(table: &Table) -> Result<Option<i64>> {
    let (mut len, mut members) = (0, 0);
    for pair in table.pairs::<Value, Value>() {
        let Value::Integer(index @ 1..) = pair?.0 else { return Ok(None) };
        (len, members) = (len.max(index), members + 1);
    }
    if len > members * 2 && len > 10 {
        return Err(cannot_encode("table", "excessively sparse array"));
    }
    Ok((len > 0).then_some(len))
}

struct Decoder<'a> {
    lua: &'a Lua,
    text: &'a [u8],
    at: usize,
    max_depth: usize,
}

impl Decoder<'_> {
    fn value(&mut self, depth: usize) -> Result<Value> {
        match self.peek() {
            Some(b'{' | b'[') if depth > self.max_depth.min(MAX_DEPTH) => {
                Err(Error::runtime(format!("Found too many nested data structures ({depth})")))
            }
            Some(b'[') => {
                self.members(b"]", "comma or array end", |decoder, table| table.raw_push(decoder.value(depth + 1)?))
            }
            Some(b'{') => self.members(b"}", "comma or object end", |decoder, table| {
                let key = decoder.string()?;
                if !decoder.take(b":") {
                    return Err(decoder.expected("colon"));
                }
                table.raw_set(key, decoder.value(depth + 1)?)
            }),
            Some(b'"') => self.string().map(Value::String),
            _ if self.take(b"null") => Ok(Value::NULL),
            _ if self.take(b"true") => Ok(Value::Boolean(true)),
            _ if self.take(b"false") => Ok(Value::Boolean(false)),
            _ => self.number(),
        }
    }

    fn members(
        &mut self,
        end: &[u8],
        separator: &str,
        member: impl Fn(&mut Self, &Table) -> Result<()>,
    ) -> Result<Value> {
        let table = self.lua.create_table()?;
        self.at += 1;
        let mut is_first = true;
        while !self.take(end) {
            if !std::mem::take(&mut is_first) && !self.take(b",") {
                return Err(self.expected(separator));
            }
            member(self, &table)?;
        }
        Ok(Value::Table(table))
    }

    fn number(&mut self) -> Result<Value> {
        let rest = &self.text[self.at..];
        let len = rest.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte)).count();
        let number = String::from_utf8_lossy(&rest[..len]).parse().map_err(|_| self.expected("value"))?;
        self.at += len;
        Ok(Value::Number(number))
    }

    fn string(&mut self) -> Result<LuaString> {
        if !self.take(b"\"") {
            return Err(self.expected("object key string"));
        }
        let mut bytes = Vec::new();
        loop {
            let rest = &self.text[self.at..];
            let plain = memchr::memchr2(b'"', b'\\', rest).ok_or_else(|| self.expected("the end of the string"))?;
            bytes.extend(&rest[..plain]);
            self.at += plain;
            match rest[plain..] {
                [b'"', ..] => break,
                [_, b'u', ..] => {
                    let character = self.character().ok_or_else(|| self.expected("a valid unicode escape"))?;
                    bytes.extend(character.encode_utf8(&mut [0; 4]).as_bytes());
                    continue;
                }
                [_, byte @ (b'"' | b'\\' | b'/'), ..] => bytes.push(byte),
                [_, b'b', ..] => bytes.push(0x08),
                [_, b'f', ..] => bytes.push(0x0c),
                [_, b'n', ..] => bytes.push(b'\n'),
                [_, b'r', ..] => bytes.push(b'\r'),
                [_, b't', ..] => bytes.push(b'\t'),
                _ => return Err(self.expected("a valid escape")),
            }
            self.at += 2;
        }
        self.at += 1;
        self.lua.create_string(bytes)
    }

    /// One `\uXXXX`, or two that make a surrogate pair.
    fn character(&mut self) -> Option<char> {
        let units = std::iter::from_fn(|| {
            let digits = self.text.get(self.at..self.at + 6)?.strip_prefix(b"\\u")?;
            self.at += 6;
            u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
        });
        char::decode_utf16(units).next()?.ok()
    }

    fn peek(&mut self) -> Option<u8> {
        self.at = self.text.len() - self.text[self.at..].trim_ascii_start().len();
        self.text.get(self.at).copied()
    }

    fn take(&mut self, token: &[u8]) -> bool {
        let found = self.peek().is_some() && self.text[self.at..].starts_with(token);
        self.at += if found { token.len() } else { 0 };
        found
    }

    fn expected(&self, what: &str) -> Error {
        Error::runtime(format!("Expected {what} but found invalid token at character {}", self.at + 1))
    }
}
