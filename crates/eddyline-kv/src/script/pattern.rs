//! Lua 5.1's patterns. Lua's own matcher can backtrack for years without a pause, where `SCRIPT KILL` cannot reach it,
//! and recurses without a limit.

use std::ops::{Range, RangeInclusive};

use mlua::{Error, Result};
use smallvec::SmallVec;

/// How many captures and repeated or optional items may be in the middle of a match.
const MAX_DEPTH: usize = 5000;
const MAX_CAPTURES: usize = 32;
/// About how many bytes are compared between pauses.
const WORK_PER_PAUSE: usize = 100_000;

#[derive(Clone, Debug)]
pub(super) enum Capture {
    /// Its `)` has not been reached.
    Open(usize),
    Text(Range<usize>),
    /// `()`.
    Position(usize),
}

/// One search of one text.
pub(super) struct Matcher<'a> {
    text: &'a [u8],
    pub(super) captures: SmallVec<[Capture; 4]>,
    pause: &'a dyn Fn() -> Result<()>,
    work: usize,
}

impl<'a> Matcher<'a> {
    /// `pause` is called every so often, and ends the search if it fails.
    pub(super) fn new(text: &'a [u8], pause: &'a dyn Fn() -> Result<()>) -> Self {
        Self { text, captures: SmallVec::new(), pause, work: 0 }
    }

    /// The first match at or after `from`.
    pub(super) fn search(&mut self, pattern: &[u8], from: usize) -> Result<Option<Range<usize>>> {
        let (pattern, last) = pattern.strip_prefix(b"^").map_or((pattern, self.text.len()), |rest| (rest, from));
        for start in from..=last {
            if let Some(end) = self.end_of(pattern, start, 0)? {
                return Ok(Some(start..end));
            }
        }
        Ok(None)
    }

    /// Where a match of `pattern` that starts at `at` ends.
    fn end_of(&mut self, mut pattern: &[u8], mut at: usize, depth: usize) -> Result<Option<usize>> {
        if depth > MAX_DEPTH {
            return Err(Error::runtime("pattern too complex"));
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
                [b'%', b'b', ..] => return Err(Error::runtime("unbalanced pattern")),
                [b'%', b'f', b'[', ..] => {
                    let (set, rest) = split_item(&pattern[2..])?;
                    (self.is_frontier(set, at)?.then_some(0), rest)
                }
                [b'%', b'f', ..] => return Err(Error::runtime("missing '[' after '%f' in pattern")),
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
        let mut most = 0;
        while most < *times.end() && self.fits_at(item, at + most)? {
            most += 1;
        }
        (*times.start()..=most).rev().find_map(|len| self.end_of(rest, at + len, depth + 1).transpose()).transpose()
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
            return Err(Error::runtime("too many captures"));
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
            return Err(Error::runtime("invalid pattern capture"));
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
            Some(Capture::Open(_)) | None => return Err(Error::runtime("invalid capture index")),
        };
        self.spend(earlier.len())?;
        Ok(self.text[at..].starts_with(earlier).then_some(earlier.len()))
    }

    #[inline]
    fn fits_at(&mut self, item: &[u8], at: usize) -> Result<bool> {
        self.spend(item.len())?;
        Ok(self.text.get(at).is_some_and(|&byte| fits(item, byte)))
    }

    #[inline]
    fn spend(&mut self, work: usize) -> Result<()> {
        self.work += work;
        if self.work < WORK_PER_PAUSE {
            return Ok(());
        }
        self.work = 0;
        (self.pause)()
    }
}

/// The first item of a pattern, which stands for one byte, and the rest.
#[inline]
fn split_item(pattern: &[u8]) -> Result<(&[u8], &[u8])> {
    let mut unread = match pattern {
        [b'%'] => return Err(Error::runtime("malformed pattern (ends with '%')")),
        [b'%', ..] => return Ok(pattern.split_at(2)),
        [b'[', b'^', members @ ..] | [b'[', members @ ..] => members,
        _ => return Ok(pattern.split_at(1)),
    };
    // The first member may be a `]`.
    loop {
        unread = match unread {
            [b'%', _, rest @ ..] | [_, rest @ ..] => rest,
            [] => return Err(Error::runtime("malformed pattern (missing ']')")),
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

/// A capital letter stands for the opposite, and what is no class for itself.
fn is_of_class(class: u8, byte: u8) -> bool {
    let belongs = match class.to_ascii_lowercase() {
        b'a' => byte.is_ascii_alphabetic(),
        b'c' => byte.is_ascii_control(),
        b'd' => byte.is_ascii_digit(),
        b'l' => byte.is_ascii_lowercase(),
        b'p' => byte.is_ascii_punctuation(),
        b's' => matches!(byte, b' ' | b'\t'..=b'\r'),
        b'u' => byte.is_ascii_uppercase(),
        b'w' => byte.is_ascii_alphanumeric(),
        b'x' => byte.is_ascii_hexdigit(),
        b'z' => byte == 0,
        _ => return class == byte,
    };
    belongs == class.is_ascii_lowercase()
}
