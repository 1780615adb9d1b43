//! `XTRIM`, and the same options of `XADD`.

use super::count_or_all;
use super::deletion::{self, References};
use super::ids::parse_id;
use crate::call::{Arg, Args, Call};
use crate::effects::Effects;
use crate::error::{Error, Result};
use crate::keyspace::{Edit, Keyspace};
use crate::value::stream::{Retention, Stream};

/// The options, while they are being read.
#[derive(Default)]
pub(super) struct TrimOptions {
    retention: Option<Retention>,
    is_approximate: bool,
    limit: Option<i64>,
    references: Option<References>,
}

impl TrimOptions {
    /// If `word` starts one of the options, reads it and returns the words after it.
    #[inline]
    pub(super) fn parse<'a>(&mut self, word: &[u8], rest: Args<'a>) -> Result<Option<Args<'a>>> {
        match rest {
            [limit, rest @ ..] if word.is("limit") => {
                self.limit = Some(not_negative(limit, "ERR The LIMIT argument must be >= 0.")?);
                Ok(Some(rest))
            }
            [_, ..] if word.is("maxlen") || word.is("minid") => {
                if self.retention.is_some() {
                    return Err("ERR syntax error, MAXLEN and MINID options at the same time are not compatible".into());
                }
                let has_operator = matches!(rest, [b"~" | b"=", _, ..]);
                self.is_approximate = has_operator && rest[0] == b"~";
                let rest = &rest[has_operator.into()..];
                self.retention = Some(match word.is("maxlen") {
                    true => Retention::MaxLen(not_negative(rest[0], "ERR The MAXLEN argument must be >= 0.")? as usize),
                    false => Retention::MinId(parse_id(rest[0])?),
                });
                Ok(Some(&rest[1..]))
            }
            _ if self.references.is_none() => {
                self.references = References::named(word);
                Ok(self.references.map(|_| rest))
            }
            _ => Ok(None),
        }
    }

    /// The trimming that was asked for, if any.
    #[inline]
    pub(super) fn finish(self, keyspace: &Keyspace) -> Result<Option<Trim>> {
        if self.retention.is_none() && self.limit.is_some_and(|limit| limit > 0) {
            return Err("ERR syntax error, LIMIT cannot be used without specifying a trimming strategy".into());
        }
        // Redis logs approximate trimming as exact, and leaves the limit in.
        if self.limit.is_some() && !self.is_approximate && !keyspace.is_replaying() {
            return Err("ERR syntax error, LIMIT cannot be used without the special ~ option".into());
        }
        let hundred_chunks = match keyspace.settings.packing.stream_entries {
            0 => 10_000,
            entries => entries.min(10_000) * 100,
        };
        let limit = self.is_approximate.then(|| self.limit.map_or(hundred_chunks, count_or_all));
        Ok(self.retention.map(|retention| Trim { retention, limit, references: self.references.unwrap_or_default() }))
    }
}

fn not_negative(word: &[u8], complaint: &'static str) -> Result<i64> {
    Some(word.integer()?).filter(|&number| number >= 0).ok_or(Error::fixed(complaint))
}

#[derive(Clone, Copy)]
pub(super) struct Trim {
    retention: Retention,
    /// For approximate trimming, which removes only whole chunks: the most entries to remove.
    limit: Option<usize>,
    references: References,
}

impl Trim {
    /// Whether it takes no notice of groups.
    pub(super) fn is_plain(self) -> bool {
        self.references == References::Keep
    }

    /// Trims, and states that as an effect of its own. Returns how many entries were removed.
    pub(super) fn apply_and_state(self, stream: &mut Edit<'_, Stream>, key: &[u8], effects: &mut Effects) -> usize {
        if self.is_plain() {
            let removed = self.apply(stream);
            if removed > 0 {
                effects.command("XTRIM").word(key).word("MAXLEN").integer(stream.len());
            }
            return removed;
        }
        let limit = self.limit.unwrap_or(usize::MAX);
        let removed = deletion::trim(stream, key, (self.retention, self.references), limit, effects);
        if removed > 0 {
            stream.changed("xtrim");
        }
        removed
    }

    /// Applies a plain trim. Returns how many entries were removed.
    pub(super) fn apply(self, stream: &mut Edit<'_, Stream>) -> usize {
        let removed = match self.limit {
            Some(limit) => stream.log.trim_chunks(self.retention, limit),
            None => stream.log.trim(self.retention),
        };
        if removed > 0 {
            stream.changed("xtrim");
        }
        removed
    }
}

pub(super) fn xtrim(call: &mut Call<'_>, args: Args<'_>) -> Result {
    const NO_STRATEGY: Error = Error::fixed("ERR syntax error, XTRIM must be called with a trimming strategy");
    let (mut options, mut words) = (TrimOptions::default(), &args[2..]);
    while let [word, rest @ ..] = words {
        words = options.parse(word, rest)?.ok_or(Error::SYNTAX)?;
    }
    if options.retention.is_none() && options.limit == Some(0) {
        return Err(NO_STRATEGY);
    }
    let trim = options.finish(call.keyspace)?.ok_or(NO_STRATEGY)?;
    let (key, mut removed) = (call.key(args, 1), 0);
    if let Some(mut stream) = call.keyspace.slot(key).edit::<Stream>()? {
        removed = trim.apply_and_state(&mut stream, key.name, call.effects);
    }
    call.reply.count(removed);
    Ok(())
}
