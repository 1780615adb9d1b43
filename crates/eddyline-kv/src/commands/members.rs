//! What hashes, sets and sorted sets have in common, and the commands that pick their members at random.

use std::collections::HashSet;

use fastrand::Rng;

use super::signed_count;
use crate::call::{Allowance, Arg, Args, Call};
use crate::error::{Error, Result};
use crate::keyspace::{Fields, Key, Keyspace};
use crate::resp::Writer;
use crate::value::{Hash, Object, Set, SortedSet};

/// A negative count allows repeats, so a few bytes can ask for any amount of reply. These bound it.
const MAX_REPEATED_PICKS: usize = 10_000_000;
const MAX_REPEATED_BYTES: usize = 512 << 20;
/// Encoding every member of a packed collection once costs about as much as this many walks to a random one.
const MAX_WALKS: usize = 8;
const OUT_OF_RANGE: Error = Error::fixed("ERR value is out of range");

/// What goes with a member.
#[derive(Clone, Copy, Debug)]
pub(super) enum Detail<'a> {
    None,
    Value(&'a [u8]),
    Score(f64),
}

/// A collection of distinct members.
pub(super) trait Members: Object {
    /// The option that asks for each member's detail.
    const WITH_DETAILS: Option<&str>;

    /// Looks a key up for a reader that may look at any member.
    fn read<'a>(keyspace: &'a mut Keyspace, key: Key<'_>) -> Result<Option<&'a Self>> {
        keyspace.get(key)
    }

    fn len(&self) -> usize;
    fn for_each(&self, visit: impl FnMut(&[u8], Detail<'_>));
    /// Leaves out the members that have expired by `now`.
    fn scan(&self, cursor: u64, count: usize, now: i64, visit: impl FnMut(&[u8], Detail<'_>)) -> u64;
    fn random(&self, rng: &mut Rng, visit: impl FnOnce(&[u8], Detail<'_>));
    /// Whether [`Members::random`] has to pass over all the members before the one that it picks.
    fn walks_to_pick(&self) -> bool;
}

impl Members for Hash {
    const WITH_DETAILS: Option<&str> = Some("withvalues");

    fn read<'a>(keyspace: &'a mut Keyspace, key: Key<'_>) -> Result<Option<&'a Self>> {
        keyspace.get_hash(key, Fields::All)
    }

    fn len(&self) -> usize {
        self.len()
    }

    fn for_each(&self, mut visit: impl FnMut(&[u8], Detail<'_>)) {
        self.for_each(|field, value| visit(field, Detail::Value(value)));
    }

    fn scan(&self, cursor: u64, count: usize, now: i64, mut visit: impl FnMut(&[u8], Detail<'_>)) -> u64 {
        self.scan(cursor, count, |field, value, deadline| {
            if deadline.is_none_or(|deadline| deadline >= now) {
                visit(field, Detail::Value(value));
            }
        })
    }

    fn random(&self, rng: &mut Rng, visit: impl FnOnce(&[u8], Detail<'_>)) {
        if let Some((field, value)) = self.random(rng) {
            visit(&field, Detail::Value(&value));
        }
    }

    fn walks_to_pick(&self) -> bool {
        matches!(self, Self::Packed(_))
    }
}

impl Members for Set {
    const WITH_DETAILS: Option<&str> = None;

    fn len(&self) -> usize {
        self.len()
    }

    fn for_each(&self, mut visit: impl FnMut(&[u8], Detail<'_>)) {
        self.for_each(|member| visit(member, Detail::None));
    }

    fn scan(&self, cursor: u64, count: usize, _: i64, mut visit: impl FnMut(&[u8], Detail<'_>)) -> u64 {
        self.scan(cursor, count, |member| visit(member, Detail::None))
    }

    fn random(&self, rng: &mut Rng, visit: impl FnOnce(&[u8], Detail<'_>)) {
        if let Some(member) = self.random(rng) {
            visit(&member, Detail::None);
        }
    }

    fn walks_to_pick(&self) -> bool {
        self.is_packed_strings()
    }
}

impl Members for SortedSet {
    const WITH_DETAILS: Option<&str> = Some("withscores");

    fn len(&self) -> usize {
        self.len()
    }

    fn for_each(&self, mut visit: impl FnMut(&[u8], Detail<'_>)) {
        self.iter().for_each(|item| visit(item.member(), Detail::Score(item.score)));
    }

    fn scan(&self, cursor: u64, count: usize, _: i64, mut visit: impl FnMut(&[u8], Detail<'_>)) -> u64 {
        self.scan(cursor, count, |member, score| visit(member, Detail::Score(score)))
    }

    fn random(&self, rng: &mut Rng, visit: impl FnOnce(&[u8], Detail<'_>)) {
        if let Some(item) = self.random(rng) {
            visit(item.member(), Detail::Score(item.score));
        }
    }

    fn walks_to_pick(&self) -> bool {
        matches!(self, Self::Packed(_))
    }
}

/// How an array of members is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Listing {
    Bare,
    /// Each member, then its detail.
    Flat,
    /// An array of two for each member.
    Pairs,
}

impl Listing {
    pub(super) fn new(with_details: bool, reply: &Writer) -> Self {
        match (with_details, reply.is_resp3()) {
            (false, _) => Self::Bare,
            (true, false) => Self::Flat,
            (true, true) => Self::Pairs,
        }
    }

    pub(super) fn start(self, reply: &mut Writer, members: usize) {
        reply.array(self.array_len(members));
    }

    pub(super) fn array_len(self, members: usize) -> usize {
        if self == Self::Flat { members * 2 } else { members }
    }

    #[inline]
    pub(super) fn write(self, reply: &mut Writer, member: &[u8], detail: Detail<'_>) {
        if self == Self::Pairs {
            reply.array(2);
        }
        reply.bulk(member);
        match detail {
            Detail::Value(value) if self != Self::Bare => reply.bulk(value),
            Detail::Score(score) if self != Self::Bare => reply.double(score),
            _ => {}
        }
    }
}

/// `HRANDFIELD`, `SRANDMEMBER` and `ZRANDMEMBER`.
pub(super) fn random<T: Members>(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let (key, mut rng) = (call.key(args, 1), call.keyspace.rng());
    let [count, options @ ..] = &args[2..] else {
        match T::read(call.keyspace, key)? {
            Some(collection) => collection.random(&mut rng, |member, _| call.reply.bulk(member)),
            None => call.reply.null(),
        }
        return Ok(());
    };
    let (count, with_details) = match (options, T::WITH_DETAILS) {
        ([], _) => (signed_count(count)?, false),
        (_, None) => return Err(Error::SYNTAX),
        (_, Some(keyword)) => match (signed_count(count)?, options) {
            (count, [option]) if option.is(keyword) => (count, true),
            _ => return Err(Error::SYNTAX),
        },
    };
    let picks = count.unsigned_abs() as usize;
    if with_details && picks > i64::MAX as usize / 2 {
        return Err(OUT_OF_RANGE);
    }
    let allowance = call.allowance();
    let (listing, reply) = (Listing::new(with_details, call.reply), &mut *call.reply);
    match T::read(call.keyspace, key)? {
        None => reply.array(0),
        Some(collection) if count >= 0 => {
            let picks = picks.min(collection.len());
            listing.start(reply, picks);
            let write = |member: &[u8], detail: Detail<'_>| listing.write(reply, member, detail);
            pick_distinct(collection, picks, &mut rng, write);
        }
        Some(collection) if picks > MAX_WALKS && collection.walks_to_pick() => {
            let (mut encoded, mut ends) = (Writer::new(reply.protocol()), Vec::with_capacity(collection.len() + 1));
            ends.push(0);
            collection.for_each(|member, detail| {
                listing.write(&mut encoded, member, detail);
                ends.push(encoded.len());
            });
            repeat_picks(reply, allowance, listing, picks, |reply| {
                let index = rng.usize(1..ends.len());
                reply.encoded(&encoded.as_bytes()[ends[index - 1]..ends[index]]);
            })?;
        }
        Some(collection) => repeat_picks(reply, allowance, listing, picks, |reply| {
            collection.random(&mut rng, |member, detail| listing.write(reply, member, detail));
        })?,
    }
    Ok(())
}

/// Writes an array of `picks` members, each of which `write_pick` chooses anew.
fn repeat_picks(
    reply: &mut Writer,
    allowance: Allowance,
    listing: Listing,
    picks: usize,
    mut write_pick: impl FnMut(&mut Writer),
) -> Result {
    let start = reply.len();
    listing.start(reply, picks);
    for _ in 0..picks {
        if picks > MAX_REPEATED_PICKS || reply.len() - start > MAX_REPEATED_BYTES {
            return Err("ERR value is out of range, a negative count may ask for 10 million members or 512 MiB".into());
        }
        write_pick(reply);
        allowance.check(reply)?;
    }
    Ok(())
}

/// Visits `wanted` members, which is at most all of them.
fn pick_distinct<T: Members>(
    collection: &T,
    mut wanted: usize,
    rng: &mut Rng,
    mut visit: impl FnMut(&[u8], Detail<'_>),
) {
    let mut remaining = collection.len();
    if wanted * 16 > remaining || (wanted > 3 && collection.walks_to_pick()) {
        // Repeats would be common or each pick is slow, so one pass is quicker than picking until there are enough.
        return collection.for_each(|member, detail| {
            if rng.usize(..remaining) < wanted {
                visit(member, detail);
                wanted -= 1;
            }
            remaining -= 1;
        });
    }
    let mut seen = HashSet::<Box<[u8]>>::with_capacity(wanted);
    while seen.len() < wanted {
        collection.random(rng, |member, detail| {
            if seen.insert(member.into()) {
                visit(member, detail);
            }
        });
    }
}
