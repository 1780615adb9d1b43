//! The format's lengths, strings and times.

use std::ops::Deref;

use super::error::{Cause, Result, Stop};
use super::lzf;
use crate::rdb::format::prefix;
use crate::value::Text;

/// Values count their bytes in 32 bits, and some of those are for their own headers.
const MAX_STRING_BYTES: usize = (u32::MAX - (4 << 20)) as usize;

/// Bytes of RDB that have yet to be read.
#[derive(Clone, Copy, Debug)]
pub(in crate::rdb) struct Input<'a> {
    pub(in crate::rdb) rest: &'a [u8],
    max_string_bytes: usize,
}

/// A string that has been read.
#[derive(Debug)]
pub(in crate::rdb) enum Decoded<'a> {
    Text(Text<'a>),
    Decompressed(Vec<u8>),
}

impl Deref for Decoded<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Text(text) => text,
            Self::Decompressed(bytes) => bytes,
        }
    }
}

impl Decoded<'_> {
    pub(in crate::rdb) fn into_vec(self) -> Vec<u8> {
        match self {
            Self::Text(text) => text.to_vec(),
            Self::Decompressed(bytes) => bytes,
        }
    }
}

impl<'a> Input<'a> {
    pub(in crate::rdb) fn new(bytes: &'a [u8], max_string_bytes: usize) -> Self {
        Self { rest: bytes, max_string_bytes: max_string_bytes.min(MAX_STRING_BYTES) }
    }

    #[inline]
    pub(super) fn bytes(&mut self, len: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..len).ok_or_else(|| Stop::Short(len - self.rest.len()))
    }

    #[inline]
    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.bytes(N)?.try_into().expect("the length is right"))
    }

    #[inline]
    pub(in crate::rdb) fn byte(&mut self) -> Result<u8> {
        self.array().map(|[byte]| byte)
    }

    /// In Unix milliseconds.
    #[inline]
    pub(super) fn time(&mut self) -> Result<i64> {
        self.array().map(i64::from_le_bytes)
    }

    /// The form of every number without a sign.
    #[inline]
    pub(super) fn number(&mut self) -> Result<u64> {
        let first = self.byte()?;
        self.number_after(first)
    }

    pub(super) fn skip_numbers(&mut self, count: usize) -> Result {
        (0..count).try_for_each(|_| self.number().map(drop))
    }

    #[inline(always)]
    pub(in crate::rdb) fn string(&mut self) -> Result<Decoded<'a>> {
        let integer = match self.byte()? {
            first @ ..prefix::INTEGER_8 => {
                let len = self.number_after(first).and_then(|len| self.string_length(len))?;
                return Ok(Decoded::Text(self.bytes(len)?.into()));
            }
            prefix::INTEGER_8 => i8::from_le_bytes(self.array()?).into(),
            prefix::INTEGER_16 => i16::from_le_bytes(self.array()?).into(),
            prefix::INTEGER_32 => i64::from(i32::from_le_bytes(self.array()?)),
            prefix::COMPRESSED => return self.compressed().map(Decoded::Decompressed),
            _ => return Err("a string has an unknown encoding".into()),
        };
        Ok(Decoded::Text(integer.into()))
    }

    fn compressed(&mut self) -> Result<Vec<u8>> {
        let (compressed_len, len) = (self.number()?, self.number()?);
        let (compressed_len, len) = (self.string_length(compressed_len)?, self.string_length(len)?);
        Ok(lzf::decompress(self.bytes(compressed_len)?, len).ok_or("a compressed string is malformed")?)
    }

    #[inline]
    fn string_length(&self, len: u64) -> Result<usize> {
        if len <= self.max_string_bytes as u64 { Ok(len as usize) } else { Err(Cause::LongString(len).into()) }
    }

    #[inline]
    fn number_after(&mut self, first: u8) -> Result<u64> {
        match first {
            ..0x40 => Ok(first.into()),
            0x40..0x80 => Ok(u16::from_be_bytes([first & 0x3f, self.byte()?]).into()),
            prefix::LENGTH_32 => Ok(u32::from_be_bytes(self.array()?).into()),
            prefix::LENGTH_64 => Ok(u64::from_be_bytes(self.array()?)),
            _ => Err("a length has an unknown encoding".into()),
        }
    }
}
