//! Between Lua's values and RESP, by the rules of Redis.

use std::io::Write;

use super::fault::{Fault, Result};
use super::stack::{Index, Item, Stack};
use crate::number::{FloatBuffer, parse_integer};
use crate::resp::{Queue, Writer};

/// Tables can hold themselves.
const MAX_DEPTH: usize = 100;
/// The digits that Lua's `tostring` gives a number.
pub(super) const LUA_DIGITS: usize = 14;

/// Makes a command of the arguments of `redis.call`, or says why they do not make one.
pub(super) fn command(stack: &Stack<'_>, command: &mut Queue) -> std::result::Result<(), &'static str> {
    if stack.arguments() == 0 {
        return Err("ERR Please specify at least one argument for this redis lib call");
    }
    command.clear();
    for index in 1..=stack.arguments() {
        match stack.argument(index) {
            Item::Text(text) => command.push_word(text),
            Item::Number(0.0) => command.push_word(b"0"),
            Item::Number(number) => command.push_word(FloatBuffer::new().format(number)),
            _ => return Err("ERR Lua redis lib command arguments must be strings or integers"),
        }
        // Lua holds a string once, however many arguments it is.
        if command.memory_bytes() > stack.host().memory_limit {
            return Err("ERR the command is larger than lua-memory-limit");
        }
    }
    command.end_command();
    Ok(())
}

/// Pushes the first value of a reply that the server has written, and moves `reply` past it.
pub(super) fn push_reply(stack: &mut Stack<'_>, reply: &mut &[u8]) -> Result {
    let end =
        reply.iter().position(|&byte| byte == b'\r').ok_or_else(|| Fault::message("the command gave no reply"))?;
    let (marker, line) = (reply[0], &reply[1..end]);
    *reply = &reply[end + 2..];
    let number = || parse_integer(line).unwrap_or(0);
    let mut take_string = || {
        let (string, rest) = reply.split_at(number() as usize);
        *reply = &rest[2..];
        string
    };
    match marker {
        b'$' | b'*' if line == b"-1" => stack.push_boolean(false),
        b'$' => stack.push_text(take_string()),
        b':' => stack.push_number(number() as f64),
        b'+' => push_tagged(stack, "ok", |stack| stack.push_text(line)),
        b'-' => push_tagged(stack, "err", |stack| stack.push_text(line)),
        b'#' => stack.push_boolean(line == b"t"),
        b'(' => push_tagged(stack, "big_number", |stack| stack.push_text(line)),
        b',' => push_tagged(stack, "double", |stack| {
            stack.push_number(String::from_utf8_lossy(line).parse().unwrap_or(f64::NAN))
        }),
        b'=' => push_tagged(stack, "verbatim_string", |stack| {
            let (text, table) = (take_string(), stack.push_table(0, 2)?);
            stack.set_field(table, "format", |stack| stack.push_text(&text[..3]))?;
            stack.set_field(table, "string", |stack| stack.push_text(&text[4..]))
        }),
        b'*' | b'>' => {
            let len = number() as usize;
            let table = stack.push_table(len, 0)?;
            (1..=len).try_for_each(|position| {
                push_reply(stack, reply)?;
                stack.set_element(table, position)
            })
        }
        b'%' | b'~' => push_tagged(stack, if marker == b'%' { "map" } else { "set" }, |stack| {
            let table = stack.push_table(0, number() as usize)?;
            (0..number()).try_for_each(|_| {
                push_reply(stack, reply)?;
                if marker == b'%' { push_reply(stack, reply) } else { stack.push_boolean(true) }?;
                stack.set_pair(table)
            })
        }),
        _ => stack.push_nil(),
    }
}

/// Pushes a table whose one field says what its value means.
fn push_tagged<'a>(stack: &mut Stack<'a>, tag: &str, push: impl FnOnce(&mut Stack<'a>) -> Result) -> Result {
    let table = stack.push_table(0, 1)?;
    stack.set_field(table, tag, push)
}

/// Writes what a script returned. It reads tables raw, so no Lua code runs.
pub(super) struct Encoder<'a> {
    pub(super) reply: &'a mut Writer,
    /// The script chose RESP3, so its booleans do not stand for 1 and null.
    pub(super) has_booleans: bool,
}

impl Encoder<'_> {
    /// Writes the value on top of the stack. An error reply is returned instead.
    pub(super) fn reply(&mut self, stack: &mut Stack<'_>) -> Result {
        self.value(stack, stack.top(), 0)?;
        error_text(self.reply).map_or(Ok(()), |text| Err(Fault::reply(text)))
    }

    fn value(&mut self, stack: &mut Stack<'_>, index: Index, depth: usize) -> Result {
        match stack.get(index) {
            Item::Text(text) => self.reply.bulk(text),
            Item::Number(number) => self.reply.integer(number as i64),
            Item::Boolean(value) if self.has_booleans => self.reply.boolean(value),
            Item::Boolean(true) => self.reply.integer(1),
            Item::Table if depth == MAX_DEPTH => self.reply.error("ERR reached lua stack limit"),
            Item::Table => {
                let top = stack.top();
                self.table(stack, index, depth + 1)?;
                stack.truncate(top);
            }
            _ => self.reply.null(),
        }
        // A table that holds another many times over is far larger written out than in memory.
        if self.reply.len() > stack.host().memory_limit {
            return Err(Fault::reply("ERR the script's reply is larger than lua-memory-limit"));
        }
        Ok(())
    }

    fn table(&mut self, stack: &mut Stack<'_>, table: Index, depth: usize) -> Result {
        if let Item::Text(text) = stack.push_field(table, "err")? {
            self.reply.error(text);
        } else if let Item::Text(text) = stack.push_field(table, "ok")? {
            self.reply.simple(text);
        } else if let Item::Number(number) = stack.push_field(table, "double")? {
            self.reply.double(number);
        } else if let Item::Text(digits) = stack.push_field(table, "big_number")? {
            let blank = |byte: &u8| if matches!(byte, b'\r' | b'\n') { b' ' } else { *byte };
            self.reply.big_number(digits.iter().map(blank).collect::<Vec<_>>());
        } else if stack.push_field(table, "verbatim_string")? == Item::Table
            && let Item::Text(text) = stack.push_field(stack.top(), "string")?
        {
            self.reply.verbatim(text);
        } else if stack.push_field(table, "map")? == Item::Table {
            self.reply.map(count_pairs(stack, stack.top())?);
            stack.walk(stack.top(), |stack, key| {
                self.value(stack, key, depth)?;
                self.value(stack, key + 1, depth).map(|()| true)
            })?;
        } else if stack.push_field(table, "set")? == Item::Table {
            self.reply.set(count_pairs(stack, stack.top())?);
            stack.walk(stack.top(), |stack, key| self.value(stack, key, depth).map(|()| true))?;
        } else {
            let (array, mut len) = (self.reply.defer(), 0);
            while stack.push_element(table, len + 1)? != Item::Nil {
                self.value(stack, stack.top(), depth)?;
                stack.pop();
                len += 1;
            }
            self.reply.finish_array(array, len);
        }
        Ok(())
    }
}

/// The text of a reply that is an error.
pub(super) fn error_text(reply: &Writer) -> Option<String> {
    Some(String::from_utf8_lossy(reply.as_bytes().strip_prefix(b"-")?.strip_suffix(b"\r\n")?).into_owned())
}

pub(super) fn count_pairs(stack: &mut Stack<'_>, table: Index) -> Result<usize> {
    let mut count = 0;
    stack.walk(table, |_, _| {
        count += 1;
        Ok(true)
    })?;
    Ok(count)
}

/// How many entries a table has and its highest key, if every key is a positive integer.
pub(super) fn sequence_shape(stack: &mut Stack<'_>, table: Index) -> Result<Option<(usize, usize)>> {
    let mut shape = Some((0, 0));
    stack.walk(table, |stack, key| {
        shape = match (stack.get(key), shape) {
            (Item::Number(key), Some((count, highest))) if key >= 1.0 && key == key as usize as f64 => {
                Some((count + 1, highest.max(key as usize)))
            }
            _ => None,
        };
        Ok(shape.is_some())
    })?;
    Ok(shape)
}

/// What Lua's `tostring` gives, without the addresses of objects.
pub(super) fn to_string(item: Item<'_>) -> String {
    match item {
        Item::Text(text) => String::from_utf8_lossy(text).into_owned(),
        Item::Boolean(value) => value.to_string(),
        Item::Number(number) => {
            let mut text = Vec::new();
            write_number(&mut text, number, LUA_DIGITS);
            to_string(Item::Text(&text))
        }
        other => other.type_name().to_owned(),
    }
}

/// Writes a number as C's `%g` does, with up to 14 significant `digits`.
pub(super) fn write_number(text: &mut Vec<u8>, number: f64, digits: usize) {
    let whole = number as i64;
    if (whole as f64).to_bits() == number.to_bits() && whole.unsigned_abs() < 10u64.pow(digits as u32) {
        return text.extend_from_slice(itoa::Buffer::new().format(whole).as_bytes());
    }
    if number.is_sign_negative() && !number.is_nan() {
        text.push(b'-');
    }
    if !number.is_finite() {
        return text.extend_from_slice(if number.is_nan() { b"nan" } else { b"inf" });
    }
    // The shortest form is far quicker to find, and is the rounded one too if it is short enough.
    let start = text.len();
    _ = write!(text, "{:e}", number.abs());
    if memchr::memchr(b'e', &text[start..]) > Some(digits + 1) || number.is_subnormal() {
        text.truncate(start);
        _ = write!(text, "{:.*e}", digits - 1, number.abs());
    }
    let marker = start + memchr::memchr(b'e', &text[start..]).expect("the format has an exponent");
    let exponent = parse_integer(&text[marker + 1..]).expect("an exponent is an integer");
    text.truncate(marker);
    if text.len() > start + 1 {
        text.remove(start + 1);
    }
    while text.len() > start + 1 && text.pop_if(|digit| *digit == b'0').is_some() {}
    let is_scientific = !(-4..digits as i64).contains(&exponent);
    let leading_zeros = if is_scientific { 0 } else { (-exponent).max(0) as usize };
    text.splice(start..start, std::iter::repeat_n(b'0', leading_zeros));
    let point = start + 1 + if is_scientific { 0 } else { exponent.max(0) as usize };
    if point < text.len() {
        text.insert(point, b'.')
    } else {
        text.resize(point, b'0')
    }
    if is_scientific {
        _ = write!(text, "e{exponent:+03}");
    }
}
