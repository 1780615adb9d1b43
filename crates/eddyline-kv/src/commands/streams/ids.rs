//! The ways to write an entry's ID in an argument.

use smallvec::SmallVec;

use crate::call::Args;
use crate::error::{Error, Result};
use crate::value::stream::Id;

const INVALID: Error = Error::fixed("ERR Invalid stream ID specified as stream command argument");
const MAX_ID_BYTES: usize = 127;

/// The ID that `XADD` is asked to give an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum NewId {
    /// `*`
    Automatic,
    /// `ms-*`
    InMillisecond(u64),
    Exactly(Id),
}

impl NewId {
    pub(super) fn parse(word: &[u8]) -> Result<Self> {
        match word {
            b"*" => Ok(Self::Automatic),
            [ms @ .., b'-', b'*'] => parse_number(ms).map(Self::InMillisecond),
            _ => parse_id(word).map(Self::Exactly),
        }
    }

    /// The ID of an entry that follows `last`.
    pub(super) fn after(self, last: Id, now: i64) -> Result<Id> {
        let next = last.next().ok_or("ERR The stream has exhausted the last possible ID, unable to add more items")?;
        let id = match self {
            Self::Automatic => next.max(Id { ms: now.max(0) as u64, seq: 0 }),
            Self::InMillisecond(ms) if ms == next.ms => next,
            Self::InMillisecond(ms) => Id { ms, seq: 0 },
            Self::Exactly(id) => id,
        };
        if id < next {
            return Err("ERR The ID specified in XADD is equal or smaller than the target stream top item".into());
        }
        Ok(id)
    }
}

/// `ms-seq`, or `ms` for `ms-0`.
pub(super) fn parse_id(word: &[u8]) -> Result<Id> {
    parse_with_default(word, 0)
}

/// Reads every ID before the command acts on any.
pub(super) fn parse_ids(words: Args<'_>) -> Result<SmallVec<[Id; 8]>> {
    words.iter().map(|word| parse_id(word)).collect()
}

/// An ID, or `-` or `+` for the lowest or highest.
pub(super) fn parse_limit(word: &[u8], default_seq: u64) -> Result<Id> {
    match word {
        b"-" => Ok(Id::ZERO),
        b"+" => Ok(Id::MAX),
        _ => parse_with_default(word, default_seq),
    }
}

/// The first ID in a range. After `(`, the ID given is left out.
pub(super) fn parse_start(word: &[u8]) -> Result<Id> {
    match word.strip_prefix(b"(") {
        Some(id) => parse_id(id)?.next().ok_or("ERR invalid start ID for the interval".into()),
        None => parse_limit(word, 0),
    }
}

/// The last ID in a range. A millisecond alone stands for its last entry.
pub(super) fn parse_end(word: &[u8]) -> Result<Id> {
    match word.strip_prefix(b"(") {
        Some(id) => parse_with_default(id, u64::MAX)?.previous().ok_or("ERR invalid end ID for the interval".into()),
        None => parse_limit(word, u64::MAX),
    }
}

fn parse_with_default(word: &[u8], default_seq: u64) -> Result<Id> {
    if word.len() > MAX_ID_BYTES {
        return Err(INVALID);
    }
    match word.iter().position(|&byte| byte == b'-') {
        Some(dash) => Ok(Id { ms: parse_number(&word[..dash])?, seq: parse_number(&word[dash + 1..])? }),
        None => Ok(Id { ms: parse_number(word)?, seq: default_seq }),
    }
}

/// As in Redis, leading spaces and zeros and a `+` are allowed.
fn parse_number(digits: &[u8]) -> Result<u64> {
    str::from_utf8(digits.trim_ascii_start()).ok().and_then(|digits| digits.parse().ok()).ok_or(INVALID)
}
