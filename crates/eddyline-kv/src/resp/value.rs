//! Whole RESP values, as a client reads them.

use std::borrow::Cow;

use super::line::LineFinder;
use super::{Limits, ProtocolError, Writer};
use crate::number::parse_integer;

const MAX_DEPTH: usize = 128;

/// One value of RESP2 or RESP3. Attributes are left out, and both of RESP2's nulls are [`Value::Null`].
#[derive(Clone, Debug, PartialEq)]
pub enum Value<'a> {
    /// Nothing.
    Null,
    /// A status, such as `OK`.
    Simple(Cow<'a, [u8]>),
    /// An error, whose first word is its code.
    Error(Cow<'a, [u8]>),
    /// A signed integer.
    Integer(i64),
    /// A binary-safe string.
    Bulk(Cow<'a, [u8]>),
    /// A list of values.
    Array(Vec<Value<'a>>),
    /// True or false.
    Boolean(bool),
    /// A floating-point number.
    Double(f64),
    /// The digits of an integer of any size.
    BigNumber(Cow<'a, [u8]>),
    /// Text to be shown as it is.
    Verbatim(Cow<'a, [u8]>),
    /// Keys with their values.
    Map(Vec<(Value<'a>, Value<'a>)>),
    /// Values in no order.
    Set(Vec<Value<'a>>),
    /// A message that answers no command.
    Push(Vec<Value<'a>>),
}

impl<'a> Value<'a> {
    /// A command: an array of strings.
    pub fn command<W: AsRef<[u8]> + ?Sized + 'a>(words: impl IntoIterator<Item = &'a W>) -> Self {
        Self::Array(words.into_iter().map(|word| Self::Bulk(word.as_ref().into())).collect())
    }

    /// About how much memory the value holds.
    pub(super) fn memory_bytes(&self) -> usize {
        let held = match self {
            Self::Null | Self::Integer(_) | Self::Boolean(_) | Self::Double(_) => 0,
            Self::Simple(text)
            | Self::Error(text)
            | Self::Bulk(text)
            | Self::BigNumber(text)
            | Self::Verbatim(text) => text.len(),
            Self::Array(values) | Self::Set(values) | Self::Push(values) => values.iter().map(Self::memory_bytes).sum(),
            Self::Map(pairs) => pairs.iter().map(|(key, value)| key.memory_bytes() + value.memory_bytes()).sum(),
        };
        size_of::<Self>() + held
    }

    /// Copies what is borrowed, so that the value can be kept.
    pub fn into_owned(self) -> Value<'static> {
        let bytes = |bytes: Cow<'_, [u8]>| Cow::Owned(bytes.into_owned());
        let all = |values: Vec<Self>| values.into_iter().map(Self::into_owned).collect();
        match self {
            Self::Null => Value::Null,
            Self::Simple(text) => Value::Simple(bytes(text)),
            Self::Error(text) => Value::Error(bytes(text)),
            Self::Integer(value) => Value::Integer(value),
            Self::Bulk(text) => Value::Bulk(bytes(text)),
            Self::Array(values) => Value::Array(all(values)),
            Self::Boolean(value) => Value::Boolean(value),
            Self::Double(value) => Value::Double(value),
            Self::BigNumber(digits) => Value::BigNumber(bytes(digits)),
            Self::Verbatim(text) => Value::Verbatim(bytes(text)),
            Self::Map(pairs) => {
                Value::Map(pairs.into_iter().map(|(key, value)| (key.into_owned(), value.into_owned())).collect())
            }
            Self::Set(values) => Value::Set(all(values)),
            Self::Push(values) => Value::Push(all(values)),
        }
    }
}

impl Writer {
    /// Writes a whole value.
    pub fn value(&mut self, value: &Value<'_>) {
        let mut aggregate = |start: fn(&mut Self, usize), values: &[Value<'_>]| {
            start(self, values.len());
            values.iter().for_each(|value| self.value(value));
        };
        match value {
            Value::Array(values) => aggregate(Self::array, values),
            Value::Set(values) => aggregate(Self::set, values),
            Value::Push(values) => aggregate(Self::push, values),
            Value::Map(pairs) => {
                self.map(pairs.len());
                pairs.iter().flat_map(|(key, value)| [key, value]).for_each(|value| self.value(value));
            }
            Value::Null => self.null(),
            Value::Simple(text) => self.simple(text),
            Value::Error(text) => self.error(text),
            Value::Integer(value) => self.integer(*value),
            Value::Bulk(bytes) => self.bulk(bytes),
            Value::Boolean(value) => self.boolean(*value),
            Value::Double(value) => self.double(*value),
            Value::BigNumber(digits) => self.big_number(digits),
            Value::Verbatim(text) => self.verbatim(text),
        }
    }
}

/// Finds values in a stream, in place. It does no I/O and keeps none of the input.
#[derive(Debug, Default)]
pub struct ValueParser {
    /// What one value may hold. They can be changed between calls.
    pub limits: Limits,
    lines: LineFinder,
    /// How far an incomplete value has been checked, so that a long one is not read again for every packet.
    checked: usize,
    /// How many values each unfinished aggregate still lacks.
    open: Vec<usize>,
}

/// A value without members, or the header of one with them.
enum Token<'a> {
    Scalar(Value<'a>),
    Aggregate { marker: u8, members: usize },
}

impl ValueParser {
    /// The value at the start of `input` and its length, once it is whole. Until then, each call's input must start
    /// with the same bytes.
    ///
    /// # Errors
    ///
    /// If the value is malformed or exceeds the limits.
    pub fn parse<'a>(&mut self, input: &'a [u8]) -> Result<Option<(Value<'a>, usize)>, ProtocolError> {
        loop {
            let Some((token, len)) = self.token(&input[self.checked..])? else {
                return self.limits.check_message(input.len()).map(|()| None);
            };
            self.limits.check_message(self.checked + len)?;
            match token {
                Token::Scalar(value) if self.checked == 0 => return Ok(Some((value, len))),
                Token::Aggregate { .. } if self.open.len() == MAX_DEPTH => return Err(ProtocolError::TooDeep),
                Token::Aggregate { members: members @ 1.., .. } => self.open.push(members),
                _ => self.count_member(),
            }
            self.checked += len;
            if self.open.is_empty() {
                let len = std::mem::take(&mut self.checked);
                return Ok(Some((self.build(&mut &input[..len]), len)));
            }
        }
    }

    fn count_member(&mut self) {
        while self.open.pop_if(|lacking| *lacking == 1).is_some() {}
        if let Some(lacking) = self.open.last_mut() {
            *lacking -= 1;
        }
    }

    /// Takes a value from bytes that are known to hold a whole one.
    fn build<'a>(&mut self, input: &mut &'a [u8]) -> Value<'a> {
        let Ok(Some((token, len))) = self.token(input) else { unreachable!("the value has been checked") };
        *input = &input[len..];
        let (marker, members) = match token {
            Token::Scalar(value) => return value,
            Token::Aggregate { marker, members } => (marker, members),
        };
        if marker == b'%' {
            return Value::Map((0..members / 2).map(|_| (self.build(input), self.build(input))).collect());
        }
        let mut values: Vec<_> = (0..members).map(|_| self.build(input)).collect();
        match marker {
            b'~' => Value::Set(values),
            b'>' => Value::Push(values),
            b'|' => values.pop().expect("the described value is counted as a member"),
            _ => Value::Array(values),
        }
    }

    fn token<'a>(&mut self, input: &'a [u8]) -> Result<Option<(Token<'a>, usize)>, ProtocolError> {
        let Some((line, mut len)) = self.lines.find(input, "reply line")? else { return Ok(None) };
        let (marker, text) = (input[0], line.get(1..).unwrap_or_default());
        let invalid = ProtocolError::Value(marker);
        let length = |max| parse_integer(text).and_then(|len| usize::try_from(len).ok()).filter(|len| *len <= max);
        let value = match (marker, text) {
            (b'_', b"") | (b'$' | b'*', b"-1") => Value::Null,
            (b'+', _) => Value::Simple(text.into()),
            (b'-', _) => Value::Error(text.into()),
            (b':', _) => Value::Integer(parse_text(text).ok_or(invalid)?),
            (b',', _) => Value::Double(parse_text(text).ok_or(invalid)?),
            (b'(', _) => Value::BigNumber(text.into()),
            (b'#', b"t" | b"f") => Value::Boolean(text == b"t"),
            (b'$' | b'!' | b'=', _) => {
                let end = len + length(self.limits.bulk_bytes).ok_or(ProtocolError::BulkLength)?;
                let Some(body) = input.get(len..end + 2) else { return Ok(None) };
                len = end + 2;
                match (marker, body.strip_suffix(b"\r\n").ok_or(invalid)?) {
                    (b'$', body) => Value::Bulk(body.into()),
                    (b'!', body) => Value::Error(body.into()),
                    (_, [_, _, _, b':', text @ ..]) => Value::Verbatim(text.into()),
                    _ => return Err(invalid),
                }
            }
            (b'*' | b'~' | b'>' | b'%' | b'|', _) => {
                let count = length(self.limits.array_len).ok_or(ProtocolError::ArrayLength)?;
                let members = match marker {
                    b'%' => count * 2,
                    b'|' => count * 2 + 1,
                    _ => count,
                };
                return Ok(Some((Token::Aggregate { marker, members }, len)));
            }
            _ => return Err(invalid),
        };
        Ok(Some((Token::Scalar(value), len)))
    }
}

fn parse_text<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}
