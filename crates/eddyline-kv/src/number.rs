//! Numbers as Redis reads and prints them.

use std::io::{Cursor, Write};

/// Reads an integer in its one canonical spelling: no `+`, space, leading zero or `-0`.
#[inline]
pub(crate) fn parse_integer(text: &[u8]) -> Option<i64> {
    let (negative, digits) = match text {
        [b'0'] => return Some(0),
        [b'-', digits @ ..] => (true, digits),
        digits => (false, digits),
    };
    // Nineteen digits cannot overflow a `u64`.
    if !matches!(digits, [b'1'..=b'9', ..]) || digits.len() > 19 {
        return None;
    }
    let magnitude =
        digits.iter().try_fold(0, |sum, byte| byte.is_ascii_digit().then(|| sum * 10 + u64::from(byte - b'0')))?;
    if negative { 0i64.checked_sub_unsigned(magnitude) } else { magnitude.try_into().ok() }
}

/// Reads a double, which may be `inf`. NaN is refused, and so is a number that overflows or underflows to zero.
pub(crate) fn parse_float(text: &[u8]) -> Option<f64> {
    let value: f64 = str::from_utf8(text).ok()?.parse().ok()?;
    let mut mantissa = text.iter().take_while(|byte| !byte.eq_ignore_ascii_case(&b'e'));
    let out_of_range = (value.is_infinite() || value == 0.0) && mantissa.any(|byte| matches!(byte, b'1'..=b'9'));
    (!value.is_nan() && !out_of_range).then_some(value)
}

/// Room to print one double.
#[derive(Debug)]
pub(crate) struct FloatBuffer([u8; 40]);

impl FloatBuffer {
    pub(crate) fn new() -> Self {
        Self([0; 40])
    }

    /// Prints the fewest digits that read back the same, with an exponent where Redis 7.2 uses one.
    pub(crate) fn format(&mut self, value: f64) -> &[u8] {
        let whole = value as i64;
        let len = if whole as f64 == value && whole != 0 && whole.unsigned_abs() <= 1 << 62 {
            let mut digits = itoa::Buffer::new();
            let digits = digits.format(whole).as_bytes();
            self.0[..digits.len()].copy_from_slice(digits);
            digits.len()
        } else if value.is_nan() {
            self.print(format_args!("nan"))
        } else if value.is_infinite() || value == 0.0 || (1e-3..1e4).contains(&value.abs()) {
            self.print(format_args!("{value}"))
        } else {
            self.print_large_or_small(value)
        };
        &self.0[..len]
    }

    fn print_large_or_small(&mut self, value: f64) -> usize {
        let len = self.print(format_args!("{value:e}"));
        let marker = memchr::memchr(b'e', &self.0[..len]).expect("the format has an exponent");
        let exponent = parse_integer(&self.0[marker + 1..len]).expect("an exponent is an integer");
        let digits = self.0[..marker].iter().filter(|byte| byte.is_ascii_digit()).count() as i64;
        let trailing_zeros = exponent + 1 - digits;
        if (-6..8).contains(&trailing_zeros) {
            return self.print(format_args!("{value}"));
        }
        let mantissa = self.0;
        let mantissa = str::from_utf8(&mantissa[..marker]).expect("digits are ASCII");
        self.print(format_args!("{mantissa}e{exponent:+}"))
    }

    fn print(&mut self, text: std::fmt::Arguments<'_>) -> usize {
        let mut cursor = Cursor::new(&mut self.0[..]);
        cursor.write_fmt(text).expect("no double needs more than 26 bytes");
        cursor.position() as usize
    }
}

/// Two lower-case digits for each byte.
pub(crate) fn hexadecimal(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits.map(|digit| char::from(b"0123456789abcdef"[usize::from(digit)])).collect()
}
