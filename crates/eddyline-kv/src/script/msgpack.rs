//! The `cmsgpack` library: MessagePack for Lua values.

use rmp::{Marker, encode};

use super::convert::{count_pairs, sequence_shape};
use super::fault::{Fault, Result};
use super::library::Library;
use super::stack::{Index, Item, Stack};

/// As in Redis, tables deeper than this are packed as nil.
const MAX_PACKED_DEPTH: usize = 16;
const MAX_UNPACKED_DEPTH: usize = 1000;

pub(super) const LIBRARY: Library = &[
    ("pack", pack),
    ("unpack", |stack| unpack(stack, usize::MAX, 0).map(|(values, _)| values)),
    ("unpack_one", |stack| unpack_some(stack, 1, 2)),
    ("unpack_limit", |stack| unpack_some(stack, stack.number_argument(2)? as i64, 3)),
];

fn pack(stack: &mut Stack<'_>) -> Result<usize> {
    if stack.arguments() == 0 {
        return Err(Fault::argument(0, "MessagePack pack needs input."));
    }
    let mut bytes = Vec::with_capacity(256);
    (1..=stack.arguments()).try_for_each(|index| write_value(stack, index, &mut bytes, 0))?;
    stack.push_text(bytes).map(|()| 1)
}

// Writing to a vector cannot fail, so the results of `encode` are dropped.
fn write_value(stack: &mut Stack<'_>, index: Index, bytes: &mut Vec<u8>, depth: usize) -> Result {
    let item = stack.get(index);
    stack.host().count_work(item)?;
    match item {
        Item::Boolean(value) => _ = encode::write_bool(bytes, value),
        Item::Number(number) if number as i64 as f64 == number && number < i64::MAX as f64 => {
            _ = encode::write_sint(bytes, number as i64);
        }
        Item::Number(number) if f64::from(number as f32) == number => _ = encode::write_f32(bytes, number as f32),
        Item::Number(number) => _ = encode::write_f64(bytes, number),
        Item::Text(text) => {
            _ = encode::write_str_len(bytes, text.len() as u32);
            bytes.extend_from_slice(text);
        }
        Item::Table if depth < MAX_PACKED_DEPTH => write_table(stack, index, bytes, depth + 1)?,
        _ => _ = encode::write_nil(bytes),
    }
    stack.host().limit_result(bytes.len())
}

fn write_table(stack: &mut Stack<'_>, table: Index, bytes: &mut Vec<u8>, depth: usize) -> Result {
    if let Some((len, _)) = sequence_shape(stack, table)?.filter(|(members, highest)| members == highest) {
        _ = encode::write_array_len(bytes, len as u32);
        return (1..=len).try_for_each(|position| {
            stack.push_element(table, position)?;
            write_value(stack, stack.top(), bytes, depth).map(|()| stack.pop())
        });
    }
    _ = encode::write_map_len(bytes, count_pairs(stack, table)? as u32);
    stack.walk(table, |stack, key| {
        write_value(stack, key, bytes, depth)?;
        write_value(stack, key + 1, bytes, depth).map(|()| true)
    })
}

/// Returns the offset of what follows, or -1 at the end, and then up to `limit` values.
fn unpack_some(stack: &mut Stack<'_>, limit: i64, offset_argument: Index) -> Result<usize> {
    let offset = stack.optional_integer(offset_argument)?.unwrap_or(0);
    let (Ok(limit), Ok(offset)) = (usize::try_from(limit), usize::try_from(offset)) else {
        return Err(Fault::message(format!("Invalid request to unpack with offset of {offset} and limit of {limit}.")));
    };
    let (values, next) = unpack(stack, limit, offset)?;
    let first = stack.top() + 1 - values;
    stack.push_number(next.map_or(-1.0, |next| next as f64))?;
    (first..first + values).try_for_each(|index| stack.push_copy(index))?;
    Ok(values + 1)
}

/// Pushes up to `limit` values. Returns how many, and the offset of what follows if anything does.
fn unpack(stack: &mut Stack<'_>, limit: usize, offset: usize) -> Result<(usize, Option<usize>)> {
    let bytes = stack.text_argument(1)?;
    let past_end = || Fault::message(format!("Start offset {offset} greater than input length {}.", bytes.len()));
    let (mut reader, mut values) = (Reader(bytes.get(offset..).ok_or_else(past_end)?), 0);
    while !reader.0.is_empty() && values < limit {
        reader.push_value(stack, 0)?;
        values += 1;
    }
    Ok((values, (!reader.0.is_empty()).then(|| bytes.len() - reader.0.len())))
}

/// What is left of the input.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn push_value(&mut self, stack: &mut Stack<'_>, depth: usize) -> Result {
        let number = match Marker::from_u8(self.unsigned(1)? as u8) {
            Marker::FixPos(number) => number.into(),
            Marker::FixNeg(number) => number.into(),
            Marker::U8 => self.unsigned(1)? as f64,
            Marker::U16 => self.unsigned(2)? as f64,
            Marker::U32 => self.unsigned(4)? as f64,
            Marker::U64 => self.unsigned(8)? as f64,
            Marker::I8 => (self.unsigned(1)? as i8).into(),
            Marker::I16 => (self.unsigned(2)? as i16).into(),
            Marker::I32 => (self.unsigned(4)? as i32).into(),
            Marker::I64 => self.unsigned(8)? as i64 as f64,
            Marker::F32 => f32::from_bits(self.unsigned(4)? as u32).into(),
            Marker::F64 => f64::from_bits(self.unsigned(8)?),
            Marker::Null => return stack.push_nil(),
            Marker::True => return stack.push_boolean(true),
            Marker::False => return stack.push_boolean(false),
            marker => return self.push_sized(stack, marker, depth),
        };
        stack.push_number(number)
    }

    /// Pushes a string, an array or a map.
    fn push_sized(&mut self, stack: &mut Stack<'_>, marker: Marker, depth: usize) -> Result {
        let len = match marker {
            _ if depth > MAX_UNPACKED_DEPTH => None,
            Marker::FixStr(len) | Marker::FixArray(len) | Marker::FixMap(len) => Some(len.into()),
            Marker::Str8 | Marker::Bin8 => Some(self.unsigned(1)?),
            Marker::Str16 | Marker::Bin16 | Marker::Array16 | Marker::Map16 => Some(self.unsigned(2)?),
            Marker::Str32 | Marker::Bin32 | Marker::Array32 | Marker::Map32 => Some(self.unsigned(4)?),
            _ => None,
        };
        let len = len.ok_or_else(|| Fault::message("Bad data format in input."))? as usize;
        // The length is only a claim until the values have been read.
        let room = len.min(self.0.len()).min(1024);
        match marker {
            Marker::FixArray(_) | Marker::Array16 | Marker::Array32 => {
                let table = stack.push_table(room, 0)?;
                (1..=len).try_for_each(|position| {
                    self.push_value(stack, depth + 1)?;
                    stack.set_element(table, position)
                })
            }
            Marker::FixMap(_) | Marker::Map16 | Marker::Map32 => {
                let table = stack.push_table(0, room)?;
                (0..len).try_for_each(|_| {
                    self.push_value(stack, depth + 1)?;
                    self.push_value(stack, depth + 1)?;
                    stack.set_pair(table)
                })
            }
            _ => stack.push_text(self.take(len)?),
        }
    }

    fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        self.0.split_off(..len).ok_or_else(|| Fault::message("Missing bytes in input."))
    }

    fn unsigned(&mut self, len: usize) -> Result<u64> {
        Ok(self.take(len)?.iter().fold(0, |bits, &byte| bits << 8 | u64::from(byte)))
    }
}
