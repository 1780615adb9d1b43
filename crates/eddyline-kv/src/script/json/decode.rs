//! `cjson.decode`. Its errors have cjson's words, since scripts pass them on.

use super::{MAX_DEPTH, Setting, push_settings};
use crate::number::parse_integer;
use crate::script::fault::{Fault, Result};
use crate::script::stack::Stack;

pub(super) fn decode(stack: &mut Stack<'_>) -> Result<usize> {
    push_settings(stack)?;
    let (text, max_depth) = (stack.text_argument(1)?, Setting::DecodeDepth.number(stack)?.min(MAX_DEPTH));
    let mut decoder = Decoder { text, at: 0, max_depth, unescaped: Vec::new() };
    decoder.value(stack, 1)?;
    if decoder.peek().is_some() { Err(decoder.expected("the end")) } else { Ok(1) }
}

struct Decoder<'a> {
    text: &'a [u8],
    at: usize,
    max_depth: usize,
    unescaped: Vec<u8>,
}

impl Decoder<'_> {
    /// Pushes the next value.
    fn value(&mut self, stack: &mut Stack<'_>, depth: usize) -> Result {
        match self.peek() {
            Some(b'"') => self.string(stack, "value"),
            Some(b'{' | b'[') if depth > self.max_depth => Err(Fault::message(format!(
                "Found too many nested data structures ({depth}) at character {}",
                self.at + 1
            ))),
            Some(b'[') => self.array(stack, depth),
            Some(b'{') => self.object(stack, depth),
            Some(b'n') if self.take_word(b"null") => stack.push_null(),
            Some(b't') if self.take_word(b"true") => stack.push_boolean(true),
            Some(b'f') if self.take_word(b"false") => stack.push_boolean(false),
            _ => self.number(stack),
        }
    }

    // A table that starts with room for a few entries is spared the first three times that Lua would regrow it.
    fn array(&mut self, stack: &mut Stack<'_>, depth: usize) -> Result {
        self.at += 1;
        let mut has_ended = self.take(b']');
        let (table, mut len) = (stack.push_table(if has_ended { 0 } else { 4 }, 0)?, 0);
        while !has_ended {
            self.value(stack, depth + 1)?;
            len += 1;
            stack.set_element(table, len)?;
            has_ended = self.ends_with(b']', "comma or array end")?;
        }
        Ok(())
    }

    fn object(&mut self, stack: &mut Stack<'_>, depth: usize) -> Result {
        self.at += 1;
        let mut has_ended = self.take(b'}');
        let table = stack.push_table(0, if has_ended { 0 } else { 4 })?;
        while !has_ended {
            self.string(stack, "object key string")?;
            if !self.take(b':') {
                return Err(self.expected("colon"));
            }
            self.value(stack, depth + 1)?;
            stack.set_pair(table)?;
            has_ended = self.ends_with(b'}', "comma or object end")?;
        }
        Ok(())
    }

    /// Takes a comma or `end`, and says which.
    fn ends_with(&mut self, end: u8, wanted: &str) -> Result<bool> {
        if self.take(b',') {
            Ok(false)
        } else if self.take(end) {
            Ok(true)
        } else {
            Err(self.expected(wanted))
        }
    }

    fn number(&mut self, stack: &mut Stack<'_>) -> Result {
        let rest = &self.text[self.at..];
        let len =
            rest.iter().take_while(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'-' | b'.')).count();
        let word = &rest[..len];
        let number = match (parse_integer(word), word.strip_prefix(b"-").unwrap_or(word)) {
            (Some(integer), _) => Some(integer as f64),
            (_, [b'1'..=b'9', ..] | [b'0'] | [b'0', b'.' | b'e' | b'E', ..]) => parse_number(word),
            (_, [b'+' | b'0' | b'i' | b'I' | b'n' | b'N', ..]) if Setting::DecodesInvalidNumbers.is_on(stack)? => {
                parse_number(word)
            }
            _ => None,
        };
        stack.push_number(number.ok_or_else(|| self.expected("value"))?)?;
        self.at += len;
        Ok(())
    }

    fn string(&mut self, stack: &mut Stack<'_>, wanted: &str) -> Result {
        if !self.take(b'"') {
            return Err(self.expected(wanted));
        }
        self.unescaped.clear();
        loop {
            let rest = &self.text[self.at..];
            let plain = memchr::memchr2(b'"', b'\\', rest).unwrap_or(rest.len());
            self.at += plain;
            if rest.get(plain) == Some(&b'"') && self.unescaped.is_empty() {
                self.at += 1;
                return stack.push_text(&rest[..plain]);
            }
            self.unescaped.extend_from_slice(&rest[..plain]);
            let byte = match rest[plain..] {
                [] => return Err(self.found(wanted, "unexpected end of string")),
                [b'"', ..] => break,
                [_, b'u', ..] => {
                    let character =
                        self.character().ok_or_else(|| self.found(wanted, "invalid unicode escape code"))?;
                    self.unescaped.extend(character.encode_utf8(&mut [0; 4]).as_bytes());
                    continue;
                }
                [_, byte @ (b'"' | b'\\' | b'/'), ..] => byte,
                [_, b'b', ..] => 0x08,
                [_, b'f', ..] => 0x0c,
                [_, b'n', ..] => b'\n',
                [_, b'r', ..] => b'\r',
                [_, b't', ..] => b'\t',
                _ => return Err(self.found(wanted, "invalid escape code")),
            };
            self.unescaped.push(byte);
            self.at += 2;
        }
        self.at += 1;
        stack.push_text(&self.unescaped)
    }

    /// One `\uXXXX`, or two that make a surrogate pair.
    fn character(&mut self) -> Option<char> {
        let mut at = self.at;
        let units = std::iter::from_fn(|| {
            let digits = self.text.get(at..at + 6)?.strip_prefix(b"\\u")?;
            at += 6;
            digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
        });
        let character = char::decode_utf16(units).next()?.ok()?;
        self.at = at;
        Some(character)
    }

    #[inline]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match self.text.get(self.at) {
                Some(b' ' | b'\t' | b'\n' | b'\r') => self.at += 1,
                next => return next.copied(),
            }
        }
    }

    #[inline]
    fn take(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        self.at += usize::from(is_next);
        is_next
    }

    fn take_word(&mut self, word: &[u8]) -> bool {
        let is_next = self.text[self.at..].starts_with(word);
        self.at += if is_next { word.len() } else { 0 };
        is_next
    }

    #[cold]
    fn expected(&self, wanted: &str) -> Fault {
        let token = match self.text[self.at..] {
            [] => "T_END",
            [b'{', ..] => "T_OBJ_BEGIN",
            [b'}', ..] => "T_OBJ_END",
            [b'[', ..] => "T_ARR_BEGIN",
            [b']', ..] => "T_ARR_END",
            [b',', ..] => "T_COMMA",
            [b':', ..] => "T_COLON",
            [b'"', ..] => "T_STRING",
            [b'-' | b'0'..=b'9', ..] if wanted == "value" => "invalid number",
            [b'-' | b'0'..=b'9', ..] => "T_NUMBER",
            [b't', b'r', b'u', b'e', ..] | [b'f', b'a', b'l', b's', b'e', ..] => "T_BOOLEAN",
            [b'n', b'u', b'l', b'l', ..] => "T_NULL",
            _ => "invalid token",
        };
        self.found(wanted, token)
    }

    fn found(&self, wanted: &str, found: &str) -> Fault {
        Fault::message(format!("Expected {wanted} but found {found} at character {}", self.at + 1))
    }
}

fn parse_number(word: &[u8]) -> Option<f64> {
    let word = str::from_utf8(word).ok()?;
    match word.split_once(['x', 'X']) {
        Some((sign @ ("0" | "+0" | "-0"), digits)) => {
            Some((u64::from_str_radix(digits, 16).ok()? as f64).copysign(if sign == "-0" { -1.0 } else { 1.0 }))
        }
        _ => word.parse().ok(),
    }
}
