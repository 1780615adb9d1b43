//! `cjson.encode`.

use std::io::Write;

use super::{MAX_DEPTH, Setting, push_settings};
use crate::script::convert::{sequence_shape, write_number};
use crate::script::fault::{Fault, Result};
use crate::script::stack::{Index, Item, Stack};

pub(super) fn encode(stack: &mut Stack<'_>) -> Result<usize> {
    push_settings(stack)?;
    let (max_depth, digits) = (Setting::EncodeDepth.number(stack)?.min(MAX_DEPTH), Setting::Precision.number(stack)?);
    let mut encoder = Encoder { text: Vec::with_capacity(256), max_depth, digits };
    encoder.value(stack, 1, 1)?;
    stack.push_text(encoder.text).map(|()| 1)
}

struct Encoder {
    text: Vec<u8>,
    max_depth: usize,
    digits: usize,
}

fn cannot_encode(item: Item<'_>, why: &str) -> Fault {
    Fault::message(format!("Cannot serialise {}: {why}", item.type_name()))
}

impl Encoder {
    fn value(&mut self, stack: &mut Stack<'_>, index: Index, depth: usize) -> Result {
        let item = stack.get(index);
        stack.host().count_work(item)?;
        match item {
            Item::Text(text) => self.string(text),
            Item::Number(number) => self.number(stack, number)?,
            Item::Boolean(true) => self.text.extend_from_slice(b"true"),
            Item::Boolean(false) => self.text.extend_from_slice(b"false"),
            Item::Nil | Item::Null => self.text.extend_from_slice(b"null"),
            Item::Table if depth > self.max_depth => {
                return Err(Fault::message(format!("Cannot serialise, excessive nesting ({depth})")));
            }
            Item::Table => match array_len(stack, index)? {
                0 => self.object(stack, index, depth)?,
                len => self.array(stack, index, len, depth)?,
            },
            other => return Err(cannot_encode(other, "type not supported")),
        }
        stack.host().limit_result(self.text.len())
    }

    fn number(&mut self, stack: &mut Stack<'_>, number: f64) -> Result {
        if !number.is_finite() {
            match Setting::EncodesInvalidNumbers
                .read(stack, |item| item.is_true().then(|| item != Item::Boolean(true)))?
            {
                None => return Err(cannot_encode(Item::Number(number), "must not be NaN or Inf")),
                Some(is_null) if is_null => {
                    self.text.extend_from_slice(b"null");
                    return Ok(());
                }
                Some(_) => {}
            }
        }
        write_number(&mut self.text, number, self.digits);
        Ok(())
    }

    fn string(&mut self, mut bytes: &[u8]) {
        const NEEDS_ESCAPE: [bool; 256] = {
            let (mut table, mut byte) = ([false; 256], 0);
            while byte < 0x80 {
                table[byte] = matches!(byte as u8, ..0x20 | b'"' | b'\\' | b'/' | 0x7f);
                byte += 1;
            }
            table
        };
        self.text.push(b'"');
        while let Some(plain) = bytes.iter().position(|&byte| NEEDS_ESCAPE[usize::from(byte)]) {
            self.text.extend_from_slice(&bytes[..plain]);
            match bytes[plain] {
                byte @ (b'"' | b'\\' | b'/') => self.text.extend([b'\\', byte]),
                0x08 => self.text.extend(b"\\b"),
                0x0c => self.text.extend(b"\\f"),
                b'\n' => self.text.extend(b"\\n"),
                b'\r' => self.text.extend(b"\\r"),
                b'\t' => self.text.extend(b"\\t"),
                byte => _ = write!(self.text, "\\u{byte:04x}"),
            }
            bytes = &bytes[plain + 1..];
        }
        self.text.extend_from_slice(bytes);
        self.text.push(b'"');
    }

    fn array(&mut self, stack: &mut Stack<'_>, table: Index, len: usize, depth: usize) -> Result {
        for position in 1..=len {
            self.text.push(if position == 1 { b'[' } else { b',' });
            stack.push_element(table, position)?;
            self.value(stack, stack.top(), depth + 1)?;
            stack.pop();
        }
        self.text.push(b']');
        Ok(())
    }

    fn object(&mut self, stack: &mut Stack<'_>, table: Index, depth: usize) -> Result {
        self.text.push(b'{');
        stack.walk(table, |stack, key| {
            match stack.get(key) {
                Item::Text(text) => self.string(text),
                Item::Number(number) => {
                    self.text.push(b'"');
                    self.number(stack, number)?;
                    self.text.push(b'"');
                }
                other => return Err(cannot_encode(other, "table key must be a number or string")),
            }
            self.text.push(b':');
            self.value(stack, key + 1, depth + 1)?;
            self.text.push(b',');
            Ok(true)
        })?;
        self.text.pop_if(|last| *last == b',');
        self.text.push(b'}');
        Ok(())
    }
}

/// A table is an array if all its keys are positive integers. Zero means that it is an object.
fn array_len(stack: &mut Stack<'_>, table: Index) -> Result<usize> {
    let Some((members, len)) = sequence_shape(stack, table)? else { return Ok(0) };
    if len == members {
        return Ok(len);
    }
    let ratio = Setting::SparseRatio.number(stack)?;
    if ratio == 0 || len <= members * ratio || len <= Setting::SafeSparseLen.number(stack)? {
        Ok(len)
    } else if Setting::ConvertsSparseArrays.is_on(stack)? {
        Ok(0)
    } else {
        Err(cannot_encode(Item::Table, "excessively sparse array"))
    }
}
