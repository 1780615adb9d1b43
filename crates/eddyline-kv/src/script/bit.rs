//! The `bit` library: operations on 32-bit integers, since Lua 5.1 has none.

use super::fault::Result;
use super::library::Library;
use super::stack::{Index, Stack};

pub(super) const LIBRARY: Library = &[
    ("tobit", |stack| unary(stack, |value| value)),
    ("bnot", |stack| unary(stack, |value| !value)),
    ("bswap", |stack| unary(stack, i32::swap_bytes)),
    ("band", |stack| fold(stack, stack.arguments(), |left, right| left & right)),
    ("bor", |stack| fold(stack, stack.arguments(), |left, right| left | right)),
    ("bxor", |stack| fold(stack, stack.arguments(), |left, right| left ^ right)),
    ("lshift", |stack| fold(stack, 2, |value, by| value.wrapping_shl(by as u32))),
    ("rshift", |stack| fold(stack, 2, |value, by| (value as u32).wrapping_shr(by as u32) as i32)),
    ("arshift", |stack| fold(stack, 2, |value, by| value.wrapping_shr(by as u32))),
    ("rol", |stack| fold(stack, 2, |value, by| value.rotate_left(by as u32))),
    ("ror", |stack| fold(stack, 2, |value, by| value.rotate_right(by as u32))),
    ("tohex", tohex),
];

fn bits(stack: &Stack<'_>, argument: Index) -> Result<i32> {
    // Adding this rounds a number to an integer, which it leaves in the low bits. A call to round it costs much more.
    const ROUNDER: f64 = (3u64 << 51) as f64;
    Ok((stack.number_argument(argument)? + ROUNDER).to_bits() as i32)
}

fn unary(stack: &mut Stack<'_>, apply: fn(i32) -> i32) -> Result<usize> {
    stack.push_number(apply(bits(stack, 1)?).into()).map(|()| 1)
}

/// Combines the arguments up to `last`.
fn fold(stack: &mut Stack<'_>, last: Index, apply: fn(i32, i32) -> i32) -> Result<usize> {
    let value =
        (2..=last).try_fold(bits(stack, 1)?, |value, argument| bits(stack, argument).map(|it| apply(value, it)))?;
    stack.push_number(value.into()).map(|()| 1)
}

/// A negative number of digits asks for capitals.
fn tohex(stack: &mut Stack<'_>) -> Result<usize> {
    let digits = if stack.arguments() < 2 { 8 } else { bits(stack, 2)? };
    let text = format!("{:08x}", bits(stack, 1)?).split_off(8 - digits.unsigned_abs().min(8) as usize);
    stack.push_text(if digits < 0 { text.to_uppercase() } else { text }).map(|()| 1)
}
