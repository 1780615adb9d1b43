//! The encoding of one string among many in a buffer. A string that spells an integer is stored as that integer.
//!
//! ```text
//! first byte   what it is
//! 0 to 127     a string of that length, which follows
//! 128 to 245   an integer from 0 to 117
//! 246 to 253   an integer in the next 1 to 8 bytes
//! 254, 255     a string whose length is in the next 2 or 4 bytes
//! ```

use std::ops::Deref;

use bytes::BufMut;

use super::same;
use crate::number::parse_integer;

const SMALL_INTEGER: u8 = 128;
const WIDE_INTEGER: u8 = 246;
const MEDIUM_STRING: u8 = 254;
const LONG_STRING: u8 = 255;
const SMALL_INTEGERS: i64 = (WIDE_INTEGER - SMALL_INTEGER) as i64;

/// A string in the form that it is stored in. Equal strings give equal elements.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Element<'a> {
    String(&'a [u8]),
    Integer(i64),
}

impl<'a> Element<'a> {
    #[inline]
    pub(super) fn new(string: &'a [u8]) -> Self {
        parse_integer(string).map_or(Self::String(string), Self::Integer)
    }

    /// Takes an element off the front of `bytes`.
    #[inline(always)]
    pub(super) fn read(bytes: &mut &'a [u8]) -> Self {
        let (tag, rest) = (bytes[0], &bytes[1..]);
        let (start, len) = match tag {
            ..SMALL_INTEGER => (0, usize::from(tag)),
            SMALL_INTEGER..WIDE_INTEGER => {
                *bytes = rest;
                return Self::Integer((tag - SMALL_INTEGER).into());
            }
            WIDE_INTEGER..MEDIUM_STRING => {
                let width = usize::from(tag - WIDE_INTEGER) + 1;
                *bytes = &rest[width..];
                return Self::Integer(read_integer(rest, width));
            }
            MEDIUM_STRING => (2, u16::from_le_bytes([rest[0], rest[1]]).into()),
            LONG_STRING => (4, u32::from_le_bytes([rest[0], rest[1], rest[2], rest[3]]) as usize),
        };
        let (string, rest) = rest[start..].split_at(len);
        *bytes = rest;
        Self::String(string)
    }

    /// The bytes that it takes in a buffer.
    #[inline]
    pub(super) fn size(self) -> usize {
        1 + match self {
            Self::Integer(0..SMALL_INTEGERS) => 0,
            Self::Integer(integer) => integer_width(integer),
            Self::String(string) => length_width(string) + string.len(),
        }
    }

    #[inline]
    pub(super) fn write(self, buffer: &mut impl BufMut) {
        match self {
            Self::Integer(integer @ 0..SMALL_INTEGERS) => buffer.put_u8(SMALL_INTEGER + integer as u8),
            Self::Integer(integer) => {
                let width = integer_width(integer);
                buffer.put_u8(WIDE_INTEGER + (width - 1) as u8);
                buffer.put_slice(&integer.to_le_bytes()[..width]);
            }
            Self::String(string) => {
                let len = u32::try_from(string.len()).expect("arguments are under 4 GiB");
                let [a, b, c, d] = len.to_le_bytes();
                match length_width(string) {
                    0 => buffer.put_u8(a),
                    2 => buffer.put_slice(&[MEDIUM_STRING, a, b]),
                    _ => buffer.put_slice(&[LONG_STRING, a, b, c, d]),
                }
                buffer.put_slice(string);
            }
        }
    }

    #[inline]
    pub(super) fn integer(self) -> Option<i64> {
        if let Self::Integer(integer) = self { Some(integer) } else { None }
    }

    #[inline]
    pub(crate) fn text(self) -> Text<'a> {
        match self {
            Self::String(string) => Text::from(string),
            Self::Integer(integer) => Text::from(integer),
        }
    }
}

impl PartialEq for Element<'_> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::String(first), Self::String(second)) => same(first, second),
            (Self::Integer(first), Self::Integer(second)) => first == second,
            _ => false,
        }
    }
}

/// The bytes that a string's length takes after the first byte.
#[inline]
fn length_width(string: &[u8]) -> usize {
    match string.len() {
        ..0x80 => 0,
        0x80..0x1_0000 => 2,
        _ => 4,
    }
}

/// The fewest bytes that hold an integer with its sign.
#[inline]
pub(super) fn integer_width(integer: i64) -> usize {
    (72 - (integer ^ (integer >> 63)).leading_zeros() as usize) / 8
}

/// The signed, little-endian integer in the first `width` bytes.
#[inline]
pub(crate) fn read_integer(bytes: &[u8], width: usize) -> i64 {
    let word = match bytes.first_chunk() {
        Some(word) => i64::from_le_bytes(*word),
        None => bytes.iter().rev().fold(0, |word, &byte| word << 8 | i64::from(byte)),
    };
    let unused = 64 - 8 * width;
    word << unused >> unused
}

/// The elements of a buffer that holds nothing else.
#[derive(Clone, Debug)]
pub(super) struct Elements<'a>(pub(super) &'a [u8]);

impl<'a> Iterator for Elements<'a> {
    type Item = Element<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Element<'a>> {
        (!self.0.is_empty()).then(|| Element::read(&mut self.0))
    }
}

/// A stored string, as bytes: borrowed, or spelled out from the integer that it was stored as.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Text<'a> {
    Borrowed(&'a [u8]),
    Digits { len: u8, digits: [u8; 20] },
}

impl<'a> From<&'a [u8]> for Text<'a> {
    #[inline]
    fn from(string: &'a [u8]) -> Self {
        Self::Borrowed(string)
    }
}

impl From<i64> for Text<'_> {
    #[inline]
    fn from(integer: i64) -> Self {
        let (mut digits, mut buffer) = ([0; 20], itoa::Buffer::new());
        let spelled = buffer.format(integer).as_bytes();
        digits[..spelled.len()].copy_from_slice(spelled);
        Self::Digits { len: spelled.len() as u8, digits }
    }
}

impl Deref for Text<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Borrowed(string) => string,
            Self::Digits { len, digits } => &digits[..usize::from(*len)],
        }
    }
}

impl AsRef<[u8]> for Text<'_> {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}
