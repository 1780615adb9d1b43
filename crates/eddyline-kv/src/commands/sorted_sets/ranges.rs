//! Ranges of a sorted set. However a range is given, it is first turned into ranks.

use std::cmp::Ordering;
use std::ops::Range;

use crate::call::{Arg, Args, Call};
use crate::commands::members::{Detail, Listing};
use crate::commands::{index_range, store};
use crate::error::{Error, Result};
use crate::resp::Writer;
use crate::value::End::{self, Back, Front};
use crate::value::{Item, Object, SortedSet, SortedSetBuilder};

/// What the ends of a range are compared with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum By {
    Rank,
    Score,
    Lex,
}

/// One end of a range of scores or members.
#[derive(Clone, Copy)]
struct Bound<'a> {
    limit: Limit<'a>,
    exclusive: bool,
}

#[derive(Clone, Copy)]
enum Limit<'a> {
    Score(f64),
    Member(&'a [u8]),
    Lowest,
    Highest,
}

impl<'a> Bound<'a> {
    fn score(word: &[u8]) -> Result<Self> {
        let number = word.strip_prefix(b"(").unwrap_or(word);
        // As C's `strtod`, which Redis uses here without its usual checks.
        let score =
            if number.is_empty() { Some(0.0) } else { str::from_utf8(number).ok().and_then(|n| n.parse().ok()) };
        let score = score.filter(|score: &f64| !score.is_nan()).ok_or("ERR min or max is not a float")?;
        Ok(Self { limit: Limit::Score(score), exclusive: number.len() < word.len() })
    }

    fn member(word: &'a [u8]) -> Result<Self> {
        let limit = match word {
            b"-" => Limit::Lowest,
            b"+" => Limit::Highest,
            [b'(' | b'[', member @ ..] => Limit::Member(member),
            _ => return Err("ERR min or max not valid string range item".into()),
        };
        Ok(Self { limit, exclusive: word[0] == b'(' })
    }

    /// The number of items below the limit, and those at it too if `and_equal`.
    fn rank(self, set: &SortedSet, and_equal: bool) -> usize {
        let is_before = |order: Ordering| order.is_lt() || (and_equal && order.is_eq());
        match self.limit {
            Limit::Score(score) => set.count_scores_while(|other| other.partial_cmp(&score).is_some_and(is_before)),
            Limit::Member(member) => set.count_members_while(|other| is_before(other.cmp(member))),
            Limit::Lowest => 0,
            Limit::Highest => set.len(),
        }
    }
}

#[derive(Clone, Copy)]
enum Span<'a> {
    Ranks(i64, i64),
    Between(Bound<'a>, Bound<'a>),
}

impl<'a> Span<'a> {
    fn parse(by: By, low: &'a [u8], high: &'a [u8]) -> Result<Self> {
        Ok(match by {
            By::Rank => Self::Ranks(low.integer()?, high.integer()?),
            By::Score => Self::Between(Bound::score(low)?, Bound::score(high)?),
            By::Lex => Self::Between(Bound::member(low)?, Bound::member(high)?),
        })
    }

    fn ranks(self, set: &SortedSet) -> Range<usize> {
        match self {
            Self::Ranks(first, last) => index_range(first, last, set.len()),
            Self::Between(low, high) => {
                let start = low.rank(set, low.exclusive);
                start..high.rank(set, !high.exclusive).max(start)
            }
        }
    }
}

/// The arguments of `ZRANGE` and its relatives, after the key.
struct Query<'a> {
    span: Span<'a>,
    from: End,
    offset: i64,
    /// Negative for no limit.
    limit: i64,
    with_scores: bool,
}

impl<'a> Query<'a> {
    /// `fixed` is what the command's name settles. Without it, options may.
    fn parse(words: Args<'a>, fixed: Option<(By, End)>, takes_scores: bool) -> Result<Self> {
        let (mut by, mut from) = fixed.unzip();
        let (mut offset, mut limit, mut with_scores) = (0, -1, false);
        let mut options = &words[2..];
        while let [option, rest @ ..] = options {
            options = rest;
            match rest {
                _ if option.is("withscores") && takes_scores => with_scores = true,
                [skipped, kept, rest @ ..] if option.is("limit") => {
                    (offset, limit, options) = (skipped.integer()?, kept.integer()?, rest);
                }
                _ if option.is("rev") && from.is_none() => from = Some(Back),
                _ if option.is("bylex") && by.is_none() => by = Some(By::Lex),
                _ if option.is("byscore") && by.is_none() => by = Some(By::Score),
                _ => return Err(Error::SYNTAX),
            }
        }
        let (by, from) = (by.unwrap_or(By::Rank), from.unwrap_or(Front));
        if by == By::Rank && limit != -1 {
            return Err("ERR syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX".into());
        }
        if by == By::Lex && with_scores {
            return Err("ERR syntax error, WITHSCORES not supported in combination with BYLEX".into());
        }
        let (low, high) = if from == Back && by != By::Rank { (words[1], words[0]) } else { (words[0], words[1]) };
        Ok(Self { span: Span::parse(by, low, high)?, from, offset, limit, with_scores })
    }

    fn ranks(&self, set: &SortedSet) -> Range<usize> {
        let ranks = self.span.ranks(set);
        if let Span::Ranks(..) = self.span {
            return if self.from == Front { ranks } else { set.len() - ranks.end..set.len() - ranks.start };
        }
        let at_most = |count: i64, most: usize| usize::try_from(count).map_or(most, |count| count.min(most));
        let skipped = at_most(self.offset, ranks.len());
        let len = at_most(self.limit, ranks.len() - skipped);
        let start = if self.from == Front { ranks.start + skipped } else { ranks.end - skipped - len };
        start..start + len
    }

    fn reply(&self, call: &mut Call<'_>, args: Args<'_>) -> Result {
        let (key, listing) = (call.key(args, 1), Listing::new(self.with_scores, call.reply));
        let Some(set) = call.keyspace.get::<SortedSet>(key)? else {
            call.reply.array(0);
            return Ok(());
        };
        let ranks = self.ranks(set);
        listing.start(call.reply, ranks.len());
        reply_range(set, ranks, self.from, listing, call.reply);
        Ok(())
    }
}

/// Writes the items that have these ranks, starting from one end.
pub(super) fn reply_range(set: &SortedSet, ranks: Range<usize>, from: End, listing: Listing, reply: &mut Writer) {
    let write = |item: Item<'_>| listing.write(reply, item.member(), Detail::Score(item.score));
    match from {
        Back if ranks.len() > 1 => set.range(ranks).rev().for_each(write),
        _ => set.range(ranks).for_each(write),
    }
}

pub(super) fn zrange(call: &mut Call<'_>, args: Args<'_>) -> Result {
    Query::parse(&args[2..], None, true)?.reply(call, args)
}

pub(super) fn range(call: &mut Call<'_>, args: Args<'_>, by: By, from: End) -> Result {
    Query::parse(&args[2..], Some((by, from)), true)?.reply(call, args)
}

pub(super) fn zrangestore(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let query = Query::parse(&args[3..], None, false)?;
    let key = call.key(args, 2);
    call.keyspace.read(key);
    let mut result = SortedSet::default();
    if let Some(source) = call.keyspace.peek(key).map(SortedSet::of).transpose()? {
        let ranks = query.ranks(source);
        let mut builder = SortedSetBuilder::new(ranks.len(), call.keyspace.format());
        source.range(ranks).for_each(|item| builder.update(item.member(), |_| item.score));
        result = builder.finish();
    }
    call.reply.count(result.len());
    store(call, args, result, "zrangestore");
    Ok(())
}

pub(super) fn count(call: &mut Call<'_>, args: Args<'_>, by: By) -> Result {
    let span = Span::parse(by, args[2], args[3])?;
    let key = call.key(args, 1);
    call.reply.count(call.keyspace.get(key)?.map_or(0, |set| span.ranks(set).len()));
    Ok(())
}

pub(super) fn remove_range(call: &mut Call<'_>, args: Args<'_>, by: By) -> Result {
    let span = Span::parse(by, args[2], args[3])?;
    let mut removed = 0;
    if let Some(mut set) = call.slot(args, 1).edit::<SortedSet>()? {
        let ranks = span.ranks(&set);
        removed = ranks.len();
        if removed > 0 {
            set.remove_range(ranks);
            set.changed(match by {
                By::Rank => "zremrangebyrank",
                By::Score => "zremrangebyscore",
                By::Lex => "zremrangebylex",
            });
        }
    }
    call.reply.count(removed);
    Ok(())
}
