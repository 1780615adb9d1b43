//! `string.find`, `match`, `gmatch` and `gsub`, on a matcher that `SCRIPT KILL` can stop, and `string.rep`.

use std::ops::Range;

use super::convert::{LUA_DIGITS, write_number};
use super::fault::{Fault, Result};
use super::library::Library;
use super::pattern::{Capture, Matcher};
use super::stack::{Index, Item, Stack};

/// These replace Lua's own.
pub(super) const LIBRARY: Library =
    &[("find", find), ("match", match_once), ("gmatch", gmatch), ("gfind", gmatch), ("gsub", gsub), ("rep", repeat)];

/// Lua's own takes a step for each copy, even of an empty string, and finds out last that the result is too large.
fn repeat(stack: &mut Stack<'_>) -> Result<usize> {
    let (text, count) = (stack.text_argument(1)?, stack.number_argument(2)? as usize);
    if text.len().saturating_mul(count) > stack.host().memory_limit {
        return Err(Fault::OutOfMemory);
    }
    stack.push_text(text.repeat(count))?;
    stack.host().count_work(stack.last()).map(|()| 1)
}

fn find(stack: &mut Stack<'_>) -> Result<usize> {
    let (text, pattern) = (stack.text_argument(1)?, stack.text_argument(2)?);
    let from = start(stack, text)?;
    let mut matcher = Matcher::new(text, stack.host());
    let is_special = |byte: &u8| matches!(byte, b'^' | b'$' | b'*' | b'+' | b'?' | b'.' | b'(' | b'[' | b'%' | b'-');
    let found = if !stack.argument(4).is_true() && before_zero(pattern).iter().any(is_special) {
        matcher.search(before_zero(pattern), from)?
    } else {
        memchr::memmem::find(&text[from..], pattern).map(|skipped| from + skipped..from + skipped + pattern.len())
    };
    let Some(found) = found else { return stack.push_nil().map(|()| 1) };
    stack.push_number((found.start + 1) as f64)?;
    stack.push_number(found.end as f64)?;
    matcher.captures.iter().try_for_each(|capture| push_capture(stack, text, capture))?;
    Ok(2 + matcher.captures.len())
}

fn match_once(stack: &mut Stack<'_>) -> Result<usize> {
    let (text, pattern) = (stack.text_argument(1)?, stack.text_argument(2)?);
    let mut matcher = Matcher::new(text, stack.host());
    match matcher.search(before_zero(pattern), start(stack, text)?)? {
        Some(found) => push_captures(stack, &matcher, found),
        None => stack.push_nil().map(|()| 1),
    }
}

fn gmatch(stack: &mut Stack<'_>) -> Result<usize> {
    for argument in [1, 2] {
        stack.text_argument(argument)?;
        stack.push_copy(argument)?;
    }
    stack.push_number(0.0)?;
    stack.push_native(next_match, 3).map(|()| 1)
}

/// The iterator of `gmatch`, in which `^` is no anchor.
fn next_match(stack: &mut Stack<'_>) -> Result<usize> {
    let [Item::Text(text), Item::Text(pattern), Item::Number(from)] = [1, 2, 3].map(|number| stack.upvalue(number))
    else {
        unreachable!("these are the upvalues that gmatch gives it");
    };
    let mut matcher = Matcher::new(text, stack.host());
    let Some(found) = matcher.search_onwards(before_zero(pattern), from as usize)? else { return Ok(0) };
    stack.set_upvalue(3, found.end.max(found.start + 1) as f64)?;
    push_captures(stack, &matcher, found)
}

fn gsub(stack: &mut Stack<'_>) -> Result<usize> {
    const REPLACEMENT: Index = 3;
    let (text, pattern) = (stack.text_argument(1)?, before_zero(stack.text_argument(2)?));
    let most = stack.optional_integer(4)?.unwrap_or(i64::MAX).min(if pattern.starts_with(b"^") { 1 } else { i64::MAX });
    let template = match stack.argument(REPLACEMENT) {
        Item::Text(_) | Item::Number(_) => Some(stack.text_argument(REPLACEMENT)?),
        Item::Function | Item::Table => None,
        _ => return Err(Fault::argument(REPLACEMENT, "string/function/table expected")),
    };
    let mut matcher = Matcher::new(text, stack.host());
    let (mut result, mut count, mut copied, mut from) = (Vec::new(), 0, 0, 0);
    while count < most
        && let Some(found) = matcher.search(pattern, from)?
    {
        if count == 0 {
            result = Vec::with_capacity(text.len() + 16);
        }
        result.extend_from_slice(&text[copied..found.start]);
        match template {
            Some(template) => expand(template, &matcher, &found, &mut result, stack)?,
            None => look_up(stack, REPLACEMENT, &matcher, &found, &mut result)?,
        }
        stack.host().limit_result(result.len())?;
        (count, copied, from) = (count + 1, found.end, found.end.max(found.start + 1));
    }
    if count == 0 {
        stack.push_copy(1)?;
    } else {
        result.extend_from_slice(&text[copied..]);
        stack.push_text(result)?;
    }
    stack.push_number(count as f64).map(|()| 2)
}

/// Appends a template, in which `%0` stands for the match and `%1` to `%9` for its captures.
#[inline]
fn expand(
    mut template: &[u8],
    matcher: &Matcher<'_>,
    found: &Range<usize>,
    result: &mut Vec<u8>,
    stack: &Stack<'_>,
) -> Result {
    while let Some(plain) = template.iter().position(|&byte| byte == b'%') {
        result.extend_from_slice(&template[..plain]);
        let capture = |digit: u8| matcher.captures.get(usize::from(digit - b'1'));
        match template.get(plain + 1).copied().unwrap_or(0) {
            b'0' => result.extend_from_slice(&matcher.text[found.clone()]),
            b'1' if matcher.captures.is_empty() => result.extend_from_slice(&matcher.text[found.clone()]),
            digit @ b'1'..=b'9' => match capture(digit).ok_or_else(|| Fault::message("invalid capture index"))? {
                Capture::Text(range) => result.extend_from_slice(&matcher.text[range.clone()]),
                Capture::Position(at) => write_number(result, (at + 1) as f64, LUA_DIGITS),
                Capture::Open(_) => return Err(Fault::message("unfinished capture")),
            },
            other => result.push(other),
        }
        template = template.get(plain + 2..).unwrap_or_default();
        stack.host().limit_result(result.len())?;
    }
    result.extend_from_slice(template);
    Ok(())
}

/// Appends what a function or a table gives for a match.
fn look_up(
    stack: &mut Stack<'_>,
    replacement: Index,
    matcher: &Matcher<'_>,
    found: &Range<usize>,
    result: &mut Vec<u8>,
) -> Result {
    if stack.get(replacement) == Item::Function {
        stack.push_copy(replacement)?;
        let captures = push_captures(stack, matcher, found.clone())?;
        stack.call(captures, None)?;
    } else {
        let whole = Capture::Text(found.clone());
        push_capture(stack, matcher.text, matcher.captures.first().unwrap_or(&whole))?;
        stack.index(replacement)?;
    }
    match stack.last() {
        Item::Nil | Item::Boolean(false) => result.extend_from_slice(&matcher.text[found.clone()]),
        Item::Text(text) => result.extend_from_slice(text),
        Item::Number(number) => write_number(result, number, LUA_DIGITS),
        other => return Err(Fault::message(format!("invalid replacement value (a {})", other.type_name()))),
    }
    stack.pop();
    Ok(())
}

/// Pushes a match's captures, or its text if it has none, and returns how many values that makes.
fn push_captures(stack: &mut Stack<'_>, matcher: &Matcher<'_>, found: Range<usize>) -> Result<usize> {
    if matcher.captures.is_empty() {
        return stack.push_text(&matcher.text[found]).map(|()| 1);
    }
    matcher.captures.iter().try_for_each(|capture| push_capture(stack, matcher.text, capture))?;
    Ok(matcher.captures.len())
}

fn push_capture(stack: &mut Stack<'_>, text: &[u8], capture: &Capture) -> Result {
    match capture {
        Capture::Text(range) => stack.push_text(&text[range.clone()]),
        Capture::Position(at) => stack.push_number((at + 1) as f64),
        Capture::Open(_) => Err(Fault::message("unfinished capture")),
    }
}

/// In Lua 5.1 a zero byte ends a pattern.
fn before_zero(pattern: &[u8]) -> &[u8] {
    &pattern[..pattern.iter().position(|&byte| byte == 0).unwrap_or(pattern.len())]
}

/// The offset that the third argument names. Positions count from 1, or back from the end.
fn start(stack: &Stack<'_>, text: &[u8]) -> Result<usize> {
    let (position, len) = (stack.optional_integer(3)?.unwrap_or(1), text.len() as i64);
    Ok((if position < 0 { position + len } else { position - 1 }).clamp(0, len) as usize)
}
