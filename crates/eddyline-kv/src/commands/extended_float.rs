//! The arithmetic of `INCRBYFLOAT`, which Redis does in 80-bit floats. In doubles, 0.1 and 0.2 would not make 0.3.

use std::fmt::Write;

use rustc_apfloat::ieee::X87DoubleExtended;
use rustc_apfloat::{Float, Round, Status};

use crate::error::{Error, Result};

const MAX_TEXT_BYTES: usize = 5 * 1024;
const DECIMALS: usize = 17;
const DECIMAL_UNIT: u128 = 10u128.pow(DECIMALS as u32);

/// A float with a 64-bit significand, which is not NaN.
#[derive(Clone, Copy, Debug)]
pub(super) struct ExtendedFloat(X87DoubleExtended);

impl ExtendedFloat {
    pub(super) const ZERO: Self = Self(X87DoubleExtended::ZERO);

    /// Refuses NaN, and a number that overflows or underflows to zero.
    pub(super) fn parse(text: &[u8]) -> Option<Self> {
        Self::parse_plain(text).or_else(|| Self::parse_any(text))
    }

    /// Reads digits with at most 18 decimals, which is nearly every number, by one division of integers.
    fn parse_plain(text: &[u8]) -> Option<Self> {
        let unsigned = text.strip_prefix(b"-").unwrap_or(text);
        let point = unsigned.iter().position(|&byte| byte == b'.');
        let (whole, decimals) = point.map_or((unsigned, &[][..]), |at| (&unsigned[..at], &unsigned[at + 1..]));
        if whole.len() > 20 || decimals.len() > 18 {
            return None;
        }
        let append = |sum: u128, byte: &u8| byte.is_ascii_digit().then(|| sum * 10 + u128::from(byte - b'0'));
        let digits = whole.iter().chain(decimals).try_fold(0, append).filter(|digits| *digits > 0)?;
        let (shift, divisor) = (digits.leading_zeros(), 10u128.pow(decimals.len() as u32));
        // The quotient has at least 68 bits, so its lowest can stand for the remainder when it is rounded to 64.
        let quotient = ((digits << shift) / divisor) | u128::from(!(digits << shift).is_multiple_of(divisor));
        let magnitude = X87DoubleExtended::from_u128(quotient).value.scalbn(-(shift as i32));
        Some(Self(if unsigned.len() < text.len() { -magnitude } else { magnitude }))
    }

    fn parse_any(text: &[u8]) -> Option<Self> {
        let text = str::from_utf8(text).ok().filter(|text| text.len() < MAX_TEXT_BYTES)?;
        let rough = text.parse::<f64>().ok().filter(|rough| !rough.is_nan())?;
        if !text.bytes().any(|byte| byte.is_ascii_digit()) {
            return Some(Self(if rough < 0.0 { -X87DoubleExtended::INFINITY } else { X87DoubleExtended::INFINITY }));
        }
        let parsed = X87DoubleExtended::from_str_r(text, Round::NearestTiesToEven).ok()?;
        let underflowed = parsed.status.contains(Status::UNDERFLOW) && parsed.value.is_zero();
        (parsed.value.is_finite() && !underflowed).then_some(Self(parsed.value))
    }

    pub(super) fn is_finite(self) -> bool {
        self.0.is_finite()
    }

    /// The sum, rounded to 17 decimals, with no exponent and no trailing zero.
    pub(super) fn add_and_print(self, other: Self) -> Result<String> {
        let sum = (self.0 + other.0).value;
        if !sum.is_finite() {
            return Err(Error::fixed("ERR increment would produce NaN or Infinity"));
        }
        let bits = sum.to_bits();
        let (significand, exponent) = (bits as u64, ((bits >> 64) as i32 & 0x7fff) - 16383 - 63);
        let digits = match exponent {
            0.. => print_shifted_left(significand, exponent.unsigned_abs()),
            _ => print_shifted_right(significand, exponent.unsigned_abs()),
        };
        Ok(if sum.is_negative() && digits != "0" { format!("-{digits}") } else { digits })
    }
}

/// Prints a whole number of any size, by doubling in base 10^17.
fn print_shifted_left(significand: u64, mut shift: u32) -> String {
    let mut limbs = vec![u128::from(significand) % DECIMAL_UNIT, u128::from(significand) / DECIMAL_UNIT];
    while shift > 0 {
        let step = shift.min(48);
        let carry = limbs.iter_mut().fold(0, |carry, limb| {
            let shifted = (*limb << step) + carry;
            *limb = shifted % DECIMAL_UNIT;
            shifted / DECIMAL_UNIT
        });
        limbs.extend((carry > 0).then_some(carry));
        shift -= step;
    }
    let mut digits = String::new();
    limbs.iter().rev().for_each(|limb| _ = write!(digits, "{limb:0DECIMALS$}"));
    digits.trim_start_matches('0').to_owned()
}

fn print_shifted_right(significand: u64, shift: u32) -> String {
    // The product is below 2^121, so any longer shift also rounds to zero.
    let (scaled, shift) = (u128::from(significand) * DECIMAL_UNIT, shift.min(123));
    let odd = (scaled >> shift) & 1;
    let rounded = (scaled + (1 << (shift - 1)) - 1 + odd) >> shift;
    let digits = format!("{}.{:0DECIMALS$}", rounded / DECIMAL_UNIT, rounded % DECIMAL_UNIT);
    digits.trim_end_matches('0').trim_end_matches('.').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_numbers_are_rounded_as_the_general_parser_rounds_them() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let (sign, whole) = (if rng.bool() { "-" } else { "" }, (rng.u64(..) >> rng.u32(..64)).saturating_sub(1));
            let decimals: String = (0..rng.usize(..18)).map(|_| rng.digit(10)).collect();
            let text = format!("{sign}{whole}.{decimals}5");
            let [plain, any] =
                [ExtendedFloat::parse_plain, ExtendedFloat::parse_any].map(|parse| parse(text.as_bytes()).unwrap());
            assert!(plain.0.bitwise_eq(any.0), "{text}");
        }
    }
}
