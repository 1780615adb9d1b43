//! The format's lengths, strings and times.

use crate::number::parse_integer;
use crate::rdb::format::prefix;

/// Bytes of RDB.
#[derive(Debug, Default)]
pub(in crate::rdb) struct Output(pub(in crate::rdb) Vec<u8>);

impl Output {
    #[inline]
    pub(in crate::rdb) fn byte(&mut self, byte: u8) {
        self.0.push(byte);
    }

    #[inline]
    pub(in crate::rdb) fn bytes(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    /// The form of every number without a sign.
    #[inline]
    pub(super) fn number(&mut self, number: u64) {
        match number {
            ..0x40 => self.byte(number as u8),
            0x40..0x4000 => self.bytes(&(0x4000 | number as u16).to_be_bytes()),
            0x4000..0x1_0000_0000 => {
                self.byte(prefix::LENGTH_32);
                self.bytes(&(number as u32).to_be_bytes());
            }
            _ => {
                self.byte(prefix::LENGTH_64);
                self.bytes(&number.to_be_bytes());
            }
        }
    }

    #[inline]
    pub(super) fn length(&mut self, len: usize) {
        self.number(len as u64);
    }

    /// A string that spells an integer of up to 32 bits is written as that integer.
    #[inline]
    pub(in crate::rdb) fn string(&mut self, string: &[u8]) {
        let Some(integer) = parse_integer(string).and_then(|integer| i32::try_from(integer).ok()) else {
            self.length(string.len());
            return self.bytes(string);
        };
        let (prefix, width) = match integer {
            -0x80..0x80 => (prefix::INTEGER_8, 1),
            -0x8000..0x8000 => (prefix::INTEGER_16, 2),
            _ => (prefix::INTEGER_32, 4),
        };
        self.byte(prefix);
        self.bytes(&integer.to_le_bytes()[..width]);
    }

    #[inline]
    pub(super) fn time(&mut self, unix_ms: i64) {
        self.bytes(&unix_ms.to_le_bytes());
    }
}
