//! Numbers as Redis reads and prints them.

use std::iter::repeat_n;

use smallvec::SmallVec;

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
pub(crate) struct FloatBuffer(SmallVec<[u8; 32]>);

impl FloatBuffer {
    pub(crate) fn new() -> Self {
        Self(SmallVec::new())
    }

    /// Prints the fewest digits that read back the same, with an exponent where Redis 7.2 uses one.
    pub(crate) fn format(&mut self, value: f64) -> &[u8] {
        self.0.clear();
        let whole = value as i64;
        if whole as f64 == value && whole != 0 && whole.unsigned_abs() <= 1 << 62 {
            self.push(itoa::Buffer::new().format(whole));
        } else if value.is_nan() {
            self.push("nan");
        } else {
            self.0.extend(value.is_sign_negative().then_some(b'-'));
            match value.abs() {
                0.0 => self.push("0"),
                f64::INFINITY => self.push("inf"),
                magnitude => self.push_magnitude(magnitude),
            }
        }
        &self.0
    }

    fn push_magnitude(&mut self, value: f64) {
        let mut shortest = zmij::Buffer::new();
        let text = shortest.format_finite(value);
        // Within this range both Redis and zmij write a plain fraction.
        if (1e-3..1e4).contains(&value) {
            return self.push(text);
        }
        let (mantissa, exponent) = text.split_once('e').unwrap_or((text, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let mut all = SmallVec::<[u8; 32]>::from_slice(whole.as_bytes());
        all.extend_from_slice(fraction.as_bytes());
        let is_significant = |digit: &u8| *digit != b'0';
        let (first, last) =
            all.iter().position(is_significant).zip(all.iter().rposition(is_significant)).expect("it is not zero");
        let digits = &all[first..=last];
        // How many places after the first digit's start the decimal point is.
        let point =
            whole.len() as isize - first as isize + exponent.parse::<isize>().expect("an exponent is an integer");
        match point - digits.len() as isize {
            zeros @ 0..8 => {
                self.push(digits);
                self.0.extend(repeat_n(b'0', zeros as usize));
            }
            -6..0 => {
                let (whole, fraction) = digits.split_at(point.max(0) as usize);
                self.push(if whole.is_empty() { b"0" } else { whole });
                self.push(".");
                self.0.extend(repeat_n(b'0', point.min(0).unsigned_abs()));
                self.push(fraction);
            }
            _ => {
                self.push(&digits[..1]);
                self.0.extend((digits.len() > 1).then_some(b'.'));
                self.push(&digits[1..]);
                self.push(if point > 0 { "e+" } else { "e" });
                self.push(itoa::Buffer::new().format(point - 1));
            }
        }
    }

    #[inline]
    fn push(&mut self, text: impl AsRef<[u8]>) {
        self.0.extend_from_slice(text.as_ref());
    }
}

/// Two lower-case digits for each byte.
pub(crate) fn hexadecimal(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits.map(|digit| char::from(b"0123456789abcdef"[usize::from(digit)])).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn printed(value: f64) -> String {
        String::from_utf8(FloatBuffer::new().format(value).to_vec()).unwrap()
    }

    #[test]
    fn doubles_have_an_exponent_only_where_redis_gives_them_one() {
        let plain =
            "0 -0 inf -inf 0.5 -1234.5678901234 0.001234567891 0.000001 0.00025 12345.678901 9223372036854776000";
        let with_exponent = "1e-7 2.5e-6 1.23456789012e+4 -1.5e+300 1e+19 5e-324 1.7976931348623157e+308";
        for text in plain.split(' ').chain(with_exponent.split(' ')) {
            assert_eq!(printed(text.parse().unwrap()), text);
        }
    }

    #[test]
    fn every_double_reads_back_the_same() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let short = f64::from(rng.i32(..) >> rng.u32(..32)) * 10f64.powi(rng.i32(-15..25));
            for value in [f64::from_bits(rng.u64(..)), short].into_iter().filter(|value| !value.is_nan()) {
                assert_eq!(printed(value).parse::<f64>().unwrap().to_bits(), value.to_bits());
            }
        }
    }
}
