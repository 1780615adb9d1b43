//! The encoding of a score in a packed sorted set. Most scores are integers or short decimals, and take few bytes.
//!
//! ```text
//! first byte   what it is
//! 0 to 231     that integer
//! 232 to 239   an integer in the next 1 to 8 bytes
//! 240 to 247   thousandths, in the next 1 to 8 bytes
//! 255          a double in the next 8 bytes
//! ```

use bytes::BufMut;

use crate::value::element::{integer_width, read_integer};

const INTEGER: u8 = 232;
const THOUSANDTHS: u8 = 240;
const DOUBLE: u8 = 255;

#[derive(Clone, Copy)]
pub(in crate::value) struct Encoded {
    tag: u8,
    payload: i64,
}

impl Encoded {
    #[inline]
    pub(in crate::value) fn new(score: f64) -> Self {
        let wide = |first_tag: u8, payload: i64| Self { tag: first_tag + (integer_width(payload) - 1) as u8, payload };
        let (whole, thousandths) = (score as i64, (score * 1000.0 + 0.5f64.copysign(score)) as i64);
        if whole as f64 == score {
            if (0..INTEGER.into()).contains(&whole) {
                Self { tag: whole as u8, payload: 0 }
            } else {
                wide(INTEGER, whole)
            }
        } else if thousandths as f64 / 1000.0 == score {
            wide(THOUSANDTHS, thousandths)
        } else {
            Self { tag: DOUBLE, payload: score.to_bits() as i64 }
        }
    }

    #[inline]
    pub(super) fn size(self) -> usize {
        1 + payload_width(self.tag)
    }

    #[inline]
    pub(in crate::value) fn write(self, buffer: &mut impl BufMut) {
        buffer.put_u8(self.tag);
        buffer.put_slice(&self.payload.to_le_bytes()[..payload_width(self.tag)]);
    }
}

#[inline]
fn payload_width(tag: u8) -> usize {
    if tag < INTEGER { 0 } else { usize::from(tag % 8) + 1 }
}

/// Takes a score off the front of `bytes`.
#[inline(always)]
pub(super) fn read(bytes: &mut &[u8]) -> f64 {
    let (tag, payload) = (bytes[0], &bytes[1..]);
    skip(bytes);
    match tag {
        ..INTEGER => tag.into(),
        INTEGER..THOUSANDTHS => read_integer(payload, payload_width(tag)) as f64,
        DOUBLE => f64::from_bits(read_integer(payload, 8) as u64),
        _ => read_integer(payload, payload_width(tag)) as f64 / 1000.0,
    }
}

#[inline(always)]
pub(super) fn skip(bytes: &mut &[u8]) {
    *bytes = &bytes[1 + payload_width(bytes[0])..];
}
