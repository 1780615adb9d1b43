//! Lua 5.1's patterns. Lua's own matcher can backtrack for years without a pause, where `SCRIPT KILL` cannot reach it,
//! and recurses without a limit.

use std::ops::{Range, RangeInclusive};

use smallvec::SmallVec;

use super::Step;
use super::fault::{Fault, Result};
use super::host::Host;

/// How many captures and repeated or optional items may be in the middle of a match.
const MAX_DEPTH: usize = 5000;
const MAX_CAPTURES: usize = 32;
/// About how many bytes are compared between pauses.
const WORK_PER_PAUSE: usize = 100_000;
/// A set of up to this size takes about as long to test as a class.
const SHORT_SET_BYTES: usize = 12;

#[derive(Clone, Debug)]
pub(super) enum Capture {
    /// Its `)` has not been reached.
    Open(usize),
    Text(Range<usize>),
    /// `()`.
    Position(usize),
}

/// Searches of one text. It stops the script every so often, and fails if the script has been killed.
pub(super) struct Matcher<'a> {
    pub(super) text: &'a [u8],
    /// Those of the last match.
    pub(super) captures: SmallVec<[Capture; 4]>,
    host: &'a Host<'a>,
    work: usize,
}

impl<'a> Matcher<'a> {
    pub(super) fn new(text: &'a [u8], host: &'a Host<'a>) -> Self {
        Self { text, captures: SmallVec::new(), host, work: 0 }
    }

    /// The first match at or after `from`, or only at `from` if the pattern starts with `^`.
    #[inline]
    pub(super) fn search(&mut self, pattern: &[u8], from: usize) -> Result<Option<Range<usize>>> {
        let Some(anchored) = pattern.strip_prefix(b"^") else { return self.search_onwards(pattern, from) };
        self.captures.clear();
        Ok(self.end_of(anchored, from, 0)?.map(|end| from..end))
    }

    pub(super) fn search_onwards(&mut self, pattern: &[u8], mut from: usize) -> Result<Option<Range<usize>>> {
        self.captures.clear();
        let first = first_required_item(pattern);
        while from <= self.text.len() {
            if let Some(item) = first {
                from += self.run_len(item, false, from, usize::MAX)?;
                if from == self.text.len() {
                    break;
                } else if item.len() == pattern.len() {
                    return Ok(Some(from..from + 1));
                } else if pattern.len() == item.len() + 1 && pattern[0] != b'(' && pattern.ends_with(b"+") {
                    // This is how scripts split a text into words.
                    return Ok(Some(from..from + 1 + self.run_len(item, true, from + 1, usize::MAX)?));
                }
            }
            if let Some(end) = self.end_of(pattern, from, 0)? {
                return Ok(Some(from..end));
            }
            from += 1;
        }
        Ok(None)
    }

    /// How many bytes from `at` on, up to `most`, fit `item`. Or with `wanted` false, how many do not.
    #[inline(always)]
    fn run_len(&mut self, item: &[u8], wanted: bool, at: usize, most: usize) -> Result<usize> {
        let text = &self.text[at..][..most.min(self.text.len() - at)];
        let end = match *item {
            [b'.'] => (!wanted).then_some(0),
            [literal] if text.len() < 16 => text.iter().position(|&byte| (byte == literal) != wanted),
            [literal] if !wanted => memchr::memchr(literal, text),
            [b'[', b'^', literal, b']'] if wanted => memchr::memchr(literal, text),
            [b'%', class] => text.iter().position(|&byte| is_of_class(class, byte) != wanted),
            [b'[', b'^', ref members @ .., _] if members.len() <= SHORT_SET_BYTES => {
                text.iter().position(|&byte| is_among(members, byte) == wanted)
            }
            [b'[', ref members @ .., _] if members.len() <= SHORT_SET_BYTES => {
                text.iter().position(|&byte| is_among(members, byte) != wanted)
            }
            // Other sets may be very long, so the work is counted as it is done.
            _ => {
                let mut len = 0;
                while len < text.len() && self.fits_at(item, at + len)? == wanted {
                    len += 1;
                }
                return Ok(len);
            }
        };
        let len = end.unwrap_or(text.len());
        self.spend(len).map(|()| len)
    }

    /// Where a match of `pattern` that starts at `at` ends.
    fn end_of(&mut self, mut pattern: &[u8], mut at: usize, depth: usize) -> Result<Option<usize>> {
        if depth > MAX_DEPTH {
            return Err(Fault::message("pattern too complex"));
        }
        loop {
            self.spend(1)?;
            let (taken, rest) = match pattern {
                [] => return Ok(Some(at)),
                [b'$'] => return Ok((at == self.text.len()).then_some(at)),
                [b'(', b')', rest @ ..] => return self.open(Capture::Position(at), rest, at, depth),
                [b'(', rest @ ..] => return self.open(Capture::Open(at), rest, at, depth),
                [b')', rest @ ..] => return self.close(rest, at, depth),
                [b'%', b'b', open, close, rest @ ..] => (self.balanced(*open, *close, at)?, rest),
                [b'%', b'b', ..] => return Err(Fault::message("unbalanced pattern")),
                [b'%', b'f', b'[', ..] => {
                    let (set, rest) = split_item(&pattern[2..])?;
                    (self.is_frontier(set, at)?.then_some(0), rest)
                }
                [b'%', b'f', ..] => return Err(Fault::message("missing '[' after '%f' in pattern")),
                [b'%', digit @ b'0'..=b'9', rest @ ..] => (self.repeat_of(digit - b'0', at)?, rest),
                _ => match split_item(pattern)? {
                    (item, [b'?', rest @ ..]) => return self.longest(item, 0..=1, rest, at, depth),
                    (item, [b'*', rest @ ..]) => return self.longest(item, 0..=usize::MAX, rest, at, depth),
                    (item, [b'+', rest @ ..]) => return self.longest(item, 1..=usize::MAX, rest, at, depth),
                    (item, [b'-', rest @ ..]) => return self.shortest(item, rest, at, depth),
                    (item, rest) => (self.fits_at(item, at)?.then_some(1), rest),
                },
            };
            let Some(taken) = taken else { return Ok(None) };
            (pattern, at) = (rest, at + taken);
        }
    }

    fn longest(
        &mut self,
        item: &[u8],
        times: RangeInclusive<usize>,
        rest: &[u8],
        at: usize,
        depth: usize,
    ) -> Result<Option<usize>> {
        let most = self.run_len(item, true, at, *times.end())?;
        // Most places can be ruled out by the one byte that must follow.
        let next = first_required_item(rest).filter(|item| item.len() <= 2);
        for end in (at + times.start()..at + most + 1).rev() {
            if rest.is_empty() {
                return Ok(Some(end));
            }
            if next.is_none_or(|item| self.text.get(end).is_some_and(|&byte| fits(item, byte)))
                && let Some(end) = self.end_of(rest, end, depth + 1)?
            {
                return Ok(Some(end));
            }
        }
        Ok(None)
    }

    fn shortest(&mut self, item: &[u8], rest: &[u8], mut at: usize, depth: usize) -> Result<Option<usize>> {
        loop {
            let end = self.end_of(rest, at, depth + 1)?;
            if end.is_some() || !self.fits_at(item, at)? {
                return Ok(end);
            }
            at += 1;
        }
    }

    fn open(&mut self, capture: Capture, rest: &[u8], at: usize, depth: usize) -> Result<Option<usize>> {
        if self.captures.len() == MAX_CAPTURES {
            return Err(Fault::message("too many captures"));
        }
        self.captures.push(capture);
        let end = self.end_of(rest, at, depth + 1)?;
        if end.is_none() {
            self.captures.pop();
        }
        Ok(end)
    }

    fn close(&mut self, rest: &[u8], at: usize, depth: usize) -> Result<Option<usize>> {
        let innermost = self.captures.iter().enumerate().rfind(|(_, capture)| matches!(capture, Capture::Open(_)));
        let Some((index, &Capture::Open(start))) = innermost else {
            return Err(Fault::message("invalid pattern capture"));
        };
        self.captures[index] = Capture::Text(start..at);
        let end = self.end_of(rest, at, depth + 1)?;
        if end.is_none() {
            self.captures[index] = Capture::Open(start);
        }
        Ok(end)
    }

    /// The length of the text from an `open` at `at` to the `close` that balances it.
    fn balanced(&mut self, open: u8, close: u8, at: usize) -> Result<Option<usize>> {
        let Some(inside) = self.text[at..].strip_prefix(&[open]) else { return Ok(None) };
        let mut unclosed = 1usize;
        let end = inside.iter().position(|&byte| {
            unclosed = if byte == close { unclosed - 1 } else { unclosed + usize::from(byte == open) };
            unclosed == 0
        });
        self.spend(end.unwrap_or(inside.len()))?;
        Ok(end.map(|end| end + 2))
    }

    /// The text counts as having a zero byte at each end.
    fn is_frontier(&mut self, set: &[u8], at: usize) -> Result<bool> {
        self.spend(set.len())?;
        let byte = |at: usize| self.text.get(at).copied().unwrap_or(0);
        Ok(!fits(set, byte(at.wrapping_sub(1))) && fits(set, byte(at)))
    }

    /// The length of an earlier capture, if it stands again at `at`.
    fn repeat_of(&mut self, number: u8, at: usize) -> Result<Option<usize>> {
        let earlier = match self.captures.get(usize::from(number).wrapping_sub(1)) {
            Some(Capture::Text(range)) => &self.text[range.clone()],
            Some(Capture::Position(_)) => return Ok(None),
            Some(Capture::Open(_)) | None => return Err(Fault::message("invalid capture index")),
        };
        self.spend(earlier.len())?;
        Ok(self.text[at..].starts_with(earlier).then_some(earlier.len()))
    }

    #[inline]
    fn fits_at(&mut self, item: &[u8], at: usize) -> Result<bool> {
        self.spend(item.len())?;
        Ok(self.text.get(at).is_some_and(|&byte| fits(item, byte)))
    }

    #[inline(always)]
    fn spend(&mut self, work: usize) -> Result<()> {
        self.work += work;
        if self.work < WORK_PER_PAUSE { Ok(()) } else { self.pause() }
    }

    #[cold]
    fn pause(&mut self) -> Result<()> {
        self.work = 0;
        self.host.stop(Step::Tick)
    }
}

/// The item that the first byte of every match must fit, if it is plain to see.
#[inline]
fn first_required_item(pattern: &[u8]) -> Option<&[u8]> {
    let pattern = pattern.strip_prefix(b"(").unwrap_or(pattern);
    if matches!(pattern, [] | [b'(' | b')' | b'$', ..] | [b'%', b'b' | b'f' | b'0'..=b'9', ..]) {
        return None;
    }
    let (item, rest) = split_item(pattern).ok()?;
    (!matches!(rest, [b'?' | b'*' | b'-', ..])).then_some(item)
}

/// The first item of a pattern, which stands for one byte, and the rest.
#[inline]
fn split_item(pattern: &[u8]) -> Result<(&[u8], &[u8])> {
    let mut unread = match pattern {
        [b'%'] => return Err(Fault::message("malformed pattern (ends with '%')")),
        [b'%', ..] => return Ok(pattern.split_at(2)),
        [b'[', b'^', members @ ..] | [b'[', members @ ..] => members,
        _ => return Ok(pattern.split_at(1)),
    };
    // The first member may be a `]`.
    loop {
        unread = match unread {
            [b'%', _, rest @ ..] | [_, rest @ ..] => rest,
            [] => return Err(Fault::message("malformed pattern (missing ']')")),
        };
        if let [b']', rest @ ..] = unread {
            return Ok(pattern.split_at(pattern.len() - rest.len()));
        }
    }
}

#[inline]
fn fits(item: &[u8], byte: u8) -> bool {
    match item {
        [b'.'] => true,
        [b'%', class] => is_of_class(*class, byte),
        [b'[', b'^', members @ .., _] => !is_among(members, byte),
        [b'[', members @ .., _] => is_among(members, byte),
        _ => item[0] == byte,
    }
}

#[inline]
fn is_among(mut members: &[u8], byte: u8) -> bool {
    loop {
        let (found, rest) = match members {
            [] => return false,
            [b'%', class, rest @ ..] => (is_of_class(*class, byte), rest),
            [from, b'-', to, rest @ ..] => ((*from..=*to).contains(&byte), rest),
            [member, rest @ ..] => (*member == byte, rest),
        };
        if found {
            return true;
        }
        members = rest;
    }
}

/// The letters that name classes. Each has one bit in [`CLASSES`].
const CLASS_LETTERS: &[u8; 10] = b"acdlpsuwxz";

/// For each byte: the classes that it belongs to, and the class that it names.
static CLASSES: [(u16, u16); 256] = {
    let (mut table, mut byte) = ([(0, 0); 256], 0u8);
    while byte < 0x80 {
        let belongs = [
            byte.is_ascii_alphabetic(),
            byte.is_ascii_control(),
            byte.is_ascii_digit(),
            byte.is_ascii_lowercase(),
            byte.is_ascii_punctuation(),
            matches!(byte, b' ' | b'\t'..=b'\r'),
            byte.is_ascii_uppercase(),
            byte.is_ascii_alphanumeric(),
            byte.is_ascii_hexdigit(),
            byte == 0,
        ];
        let mut class = 0;
        while class < CLASS_LETTERS.len() {
            table[byte as usize].0 |= (belongs[class] as u16) << class;
            table[byte as usize].1 |= ((byte.to_ascii_lowercase() == CLASS_LETTERS[class]) as u16) << class;
            class += 1;
        }
        byte += 1;
    }
    table
};

/// A capital letter stands for the opposite, and what is no class for itself.
#[inline]
fn is_of_class(class: u8, byte: u8) -> bool {
    match CLASSES[usize::from(class)].1 {
        0 => class == byte,
        bit => (CLASSES[usize::from(byte)].0 & bit != 0) == class.is_ascii_lowercase(),
    }
}
