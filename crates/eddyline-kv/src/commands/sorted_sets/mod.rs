//! Sorted sets: adding, looking up and popping here, ranges and set algebra in the modules below.

mod algebra;
mod ranges;

use self::algebra::Operation::{Difference, Intersection, Union};
use self::algebra::{combine, combine_into, zintercard};
use self::ranges::By::{Lex, Rank, Score};
use self::ranges::{count, range, remove_range, reply_range, zrange, zrangestore};
use super::members::{self, Listing};
use super::pops::{self, Pop};
use super::{optional_count, remove_members, reply_len, scan};
use crate::call::{Arg, Args, Call};
use crate::error::{Error, Result};
use crate::keyspace::Edit;
use crate::resp::Writer;
use crate::table::{Command, GROW, Keys, READ, WRITE};
use crate::value::End::{self, Back, Front};
use crate::value::SortedSet;

const STORED: Keys = Keys::DestinationAndCounted;

pub(super) const COMMANDS: &[Command] = &[
    Command::new("bzmpop", -5, WRITE, Keys::Counted(2), pops::blocking_multiple::<SortedSet>).blocking(),
    Command::new("bzpopmax", -3, WRITE, pops::KEYS, |call, args| blocking_pop(call, args, Back)).blocking().fast(),
    Command::new("bzpopmin", -3, WRITE, pops::KEYS, |call, args| blocking_pop(call, args, Front)).blocking().fast(),
    Command::new("zadd", -4, GROW, Keys::ONE, |call, args| add(call, args, false)).fast(),
    Command::new("zcard", 2, READ, Keys::ONE, |call, args| reply_len(call, args, SortedSet::len)).fast(),
    Command::new("zcount", 4, READ, Keys::ONE, |call, args| count(call, args, Score)).fast(),
    Command::new("zdiff", -3, READ, Keys::Counted(1), |call, args| combine(call, args, Difference)),
    Command::new("zdiffstore", -4, GROW, STORED, |call, args| combine_into(call, args, Difference, "zdiffstore")),
    Command::new("zincrby", 4, GROW, Keys::ONE, |call, args| add(call, args, true)).fast(),
    Command::new("zinter", -3, READ, Keys::Counted(1), |call, args| combine(call, args, Intersection)),
    Command::new("zintercard", -3, READ, Keys::Counted(1), zintercard),
    Command::new("zinterstore", -4, GROW, STORED, |call, args| combine_into(call, args, Intersection, "zinterstore")),
    Command::new("zlexcount", 4, READ, Keys::ONE, |call, args| count(call, args, Lex)).fast(),
    Command::new("zmpop", -4, WRITE, Keys::Counted(1), pops::multiple::<SortedSet>),
    Command::new("zmscore", -3, READ, Keys::ONE, zmscore).fast(),
    Command::new("zpopmax", -2, WRITE, Keys::ONE, |call, args| pop(call, args, Back)).fast(),
    Command::new("zpopmin", -2, WRITE, Keys::ONE, |call, args| pop(call, args, Front)).fast(),
    Command::new("zrandmember", -2, READ, Keys::ONE, members::random::<SortedSet>),
    Command::new("zrange", -4, READ, Keys::ONE, zrange),
    Command::new("zrangebylex", -4, READ, Keys::ONE, |call, args| range(call, args, Lex, Front)),
    Command::new("zrangebyscore", -4, READ, Keys::ONE, |call, args| range(call, args, Score, Front)),
    Command::new("zrangestore", -5, GROW, Keys::TWO, zrangestore),
    Command::new("zrank", -3, READ, Keys::ONE, |call, args| rank(call, args, Front)).fast(),
    Command::new("zrem", -3, WRITE, Keys::ONE, zrem).fast(),
    Command::new("zremrangebylex", 4, WRITE, Keys::ONE, |call, args| remove_range(call, args, Lex)),
    Command::new("zremrangebyrank", 4, WRITE, Keys::ONE, |call, args| remove_range(call, args, Rank)),
    Command::new("zremrangebyscore", 4, WRITE, Keys::ONE, |call, args| remove_range(call, args, Score)),
    Command::new("zrevrange", -4, READ, Keys::ONE, |call, args| range(call, args, Rank, Back)),
    Command::new("zrevrangebylex", -4, READ, Keys::ONE, |call, args| range(call, args, Lex, Back)),
    Command::new("zrevrangebyscore", -4, READ, Keys::ONE, |call, args| range(call, args, Score, Back)),
    Command::new("zrevrank", -3, READ, Keys::ONE, |call, args| rank(call, args, Back)).fast(),
    Command::new("zscan", -3, READ, Keys::ONE, scan::members::<SortedSet>),
    Command::new("zscore", 3, READ, Keys::ONE, zscore).fast(),
    Command::new("zunion", -3, READ, Keys::Counted(1), |call, args| combine(call, args, Union)),
    Command::new("zunionstore", -4, GROW, STORED, |call, args| combine_into(call, args, Union, "zunionstore")),
];

/// The options of `ZADD`.
#[derive(Default)]
struct AddOptions {
    nx: bool,
    xx: bool,
    gt: bool,
    lt: bool,
    ch: bool,
    incr: bool,
}

impl AddOptions {
    /// Returns the options, and the scores and members that follow them.
    fn parse(mut words: Args<'_>, incr: bool) -> Result<(Self, &[[&[u8]; 2]])> {
        let mut options = Self { incr, ..Self::default() };
        while let [word, rest @ ..] = words {
            *match word {
                _ if word.is("nx") => &mut options.nx,
                _ if word.is("xx") => &mut options.xx,
                _ if word.is("gt") => &mut options.gt,
                _ if word.is("lt") => &mut options.lt,
                _ if word.is("ch") => &mut options.ch,
                _ if word.is("incr") => &mut options.incr,
                _ => break,
            } = true;
            words = rest;
        }
        let (pairs @ [_, ..], []) = words.as_chunks() else { return Err(Error::SYNTAX) };
        if options.nx && options.xx {
            Err("ERR XX and NX options at the same time are not compatible".into())
        } else if u8::from(options.nx) + u8::from(options.gt) + u8::from(options.lt) > 1 {
            Err("ERR GT, LT, and/or NX options at the same time are not compatible".into())
        } else if options.incr && pairs.len() > 1 {
            Err("ERR INCR option supports a single increment-element pair".into())
        } else {
            Ok((options, pairs))
        }
    }

    /// The score that a member should have, unless the options say to leave it.
    fn apply(&self, old: Option<f64>, given: f64) -> Result<Option<f64>> {
        let Some(old) = old else { return Ok((!self.xx).then_some(given)) };
        let new = if self.incr { old + given } else { given };
        if new.is_nan() && !self.nx {
            return Err("ERR resulting score is not a number (NaN)".into());
        }
        let refused = self.nx || (self.gt && new <= old) || (self.lt && new >= old);
        Ok((!refused).then_some(new))
    }
}

pub(super) fn add(call: &mut Call<'_>, args: Args<'_>, incr: bool) -> Result {
    let (options, pairs) = AddOptions::parse(&args[2..], incr)?;
    // Every score is read before anything changes. The usual single one needs no allocation.
    let first_score = pairs[0][0].float()?;
    let more_scores = pairs[1..].iter().map(|[score, _]| score.float()).collect::<Result<Vec<_>>>()?;
    let slot = call.slot(args, 1);
    let (mut added, mut updated, mut last_score) = (0, 0, None);
    if let Some(mut edit) = if options.xx { slot.edit::<SortedSet>()? } else { Some(slot.edit_or_create()?) } {
        let (set, format) = edit.parts();
        for (given, [_, member]) in [first_score].into_iter().chain(more_scores).zip(pairs) {
            let old = set.score(member);
            last_score = options.apply(old, given)?;
            if let Some(score) = last_score.filter(|&score| old != Some(score)) {
                set.set(member, old, score, format);
                *if old.is_some() { &mut updated } else { &mut added } += 1;
            }
        }
        if added + updated > 0 {
            edit.changed(if options.incr { "zincr" } else { "zadd" });
        }
    }
    if options.incr {
        reply_score(call.reply, last_score);
    } else {
        call.reply.count(if options.ch { added + updated } else { added });
    }
    Ok(())
}

fn zrem(call: &mut Call<'_>, args: Args<'_>) -> Result {
    remove_members(call, args, SortedSet::remove, "zrem")
}

fn reply_score(reply: &mut Writer, score: Option<f64>) {
    match score {
        Some(score) => reply.double(score),
        None => reply.null(),
    }
}

fn zscore(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let key = call.key(args, 1);
    let set = call.keyspace.get::<SortedSet>(key)?;
    args[2..].iter().for_each(|member| reply_score(call.reply, set.and_then(|set| set.score(member))));
    Ok(())
}

fn zmscore(call: &mut Call<'_>, args: Args<'_>) -> Result {
    call.reply.array(args.len() - 2);
    zscore(call, args)
}

fn rank(call: &mut Call<'_>, args: Args<'_>, from: End) -> Result {
    let with_score = match args[3..] {
        [] => false,
        [option] if option.is("withscore") => true,
        [_] => return Err(Error::SYNTAX),
        _ => return Err(Error::Arity),
    };
    let key = call.key(args, 1);
    let found = call.keyspace.get::<SortedSet>(key)?.and_then(|set| {
        let (rank, score) = set.rank(args[2])?;
        Some((if from == Front { rank } else { set.len() - 1 - rank }, score))
    });
    match (found, with_score) {
        (None, false) => call.reply.null(),
        (None, true) => call.reply.null_array(),
        (Some((rank, _)), false) => call.reply.count(rank),
        (Some((rank, score)), true) => {
            call.reply.array(2);
            call.reply.count(rank);
            call.reply.double(score);
        }
    }
    Ok(())
}

impl Pop for SortedSet {
    const ENDS: [&str; 2] = ["min", "max"];
    const POPS: [&str; 2] = ["ZPOPMIN", "ZPOPMAX"];

    fn pop_one(set: &mut Edit<'_, Self>, end: End, key: &[u8], reply: &mut Writer) {
        reply.array(3);
        reply.bulk(key);
        pop_each(set, end, 1, Listing::Flat, reply);
    }

    fn pop_many(set: &mut Edit<'_, Self>, end: End, count: usize, reply: &mut Writer) {
        let count = count.min(set.len());
        reply.array(count);
        pop_each(set, end, count, Listing::Pairs, reply);
    }
}

fn pop_each(edit: &mut Edit<'_, SortedSet>, end: End, count: usize, listing: Listing, reply: &mut Writer) {
    let set = &mut **edit;
    let ranks = if end == Front { 0..count } else { set.len() - count..set.len() };
    reply_range(set, ranks.clone(), end, listing, reply);
    if count > 0 {
        set.remove_range(ranks);
        edit.changed(if end == Front { "zpopmin" } else { "zpopmax" });
    }
}

fn pop(call: &mut Call<'_>, args: Args<'_>, end: End) -> Result {
    let count = optional_count(args, Error::SYNTAX)?;
    let listing = if count.is_some() { Listing::new(true, call.reply) } else { Listing::Flat };
    let key = call.key(args, 1);
    let set = call.keyspace.slot(key).edit::<SortedSet>()?;
    let count = set.as_ref().map_or(0, |set| set.len().min(count.unwrap_or(1)));
    listing.start(call.reply, count);
    if let Some(mut set) = set {
        pop_each(&mut set, end, count, listing, call.reply);
    }
    Ok(())
}

fn blocking_pop(call: &mut Call<'_>, args: Args<'_>, end: End) -> Result {
    pops::blocking::<SortedSet>(call, args, end)
}
