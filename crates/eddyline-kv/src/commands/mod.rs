//! The commands on data, one module for each family.
//!
//! Each checks its arguments and looks up its keys in the same order as Redis 7.2, so that a command with two faults
//! gets the same error.

mod bitfield;
mod bitmaps;
mod bitop;
mod comparison;
mod dump;
mod expiry;
mod extended_float;
mod field_expiry;
mod geo;
mod hashes;
mod hyperloglog;
mod keys;
mod lcs;
mod lists;
mod members;
mod operand;
mod popcount;
mod pops;
mod scan;
mod sets;
mod sort;
mod sorted_sets;
mod streams;
mod strings;
#[cfg(test)]
mod tests;

use std::ops::Range;

pub(crate) use self::sort::sort_lookup;
use crate::call::{Arg, Args, Call};
use crate::error::{Error, Result};
use crate::keyspace::{Class, Fields, Key};
use crate::number::parse_integer;
use crate::table::{Command, Keys};
use crate::value::Object;

/// Each family's rows, under the category that `COMMAND` reports for it.
pub(crate) const FAMILIES: &[(&str, &[Command])] = &[
    ("string", strings::COMMANDS),
    ("bitmap", bitmaps::COMMANDS),
    ("keyspace", keys::COMMANDS),
    ("keyspace", dump::COMMANDS),
    ("keyspace", expiry::COMMANDS),
    ("hash", hashes::COMMANDS),
    ("hash", field_expiry::COMMANDS),
    ("list", lists::COMMANDS),
    ("set", sets::COMMANDS),
    ("sortedset", sorted_sets::COMMANDS),
    ("geo", geo::COMMANDS),
    ("hyperloglog", hyperloglog::COMMANDS),
    ("string", lcs::COMMANDS),
    ("list", sort::COMMANDS),
    ("stream", streams::COMMANDS),
];

/// The key that follows a subcommand's name.
const SUBCOMMAND_KEY: Keys = Keys::range(2, 2, 1);
const OVERFLOW: Error = Error::fixed("ERR increment or decrement would overflow");

/// Visits the key at the start of each group of `step` words, prefetching the keys a batch at a time.
fn for_each_key<'a>(
    call: &mut Call<'_>,
    words: Args<'a>,
    step: usize,
    mut visit: impl FnMut(&mut Call<'_>, Key<'a>, Args<'a>),
) {
    const BATCH: usize = 32;
    let mut hashes = [0; BATCH];
    for batch in words.chunks(BATCH * step) {
        let hashes = &mut hashes[..batch.len() / step];
        hashes.iter_mut().zip(batch.chunks(step)).for_each(|(hash, group)| *hash = call.keyspace.hash(group[0]));
        call.keyspace.prefetch(call.db, hashes);
        for (&hash, group) in hashes.iter().zip(batch.chunks(step)) {
            visit(call, Key { db: call.db, name: group[0], hash }, group);
        }
    }
}

/// Counts each key as read, so that the caller can then hold them all with `peek`.
fn read_keys<'a>(call: &mut Call<'_>, names: Args<'a>) -> Vec<Key<'a>> {
    let mut keys = Vec::with_capacity(names.len());
    for_each_key(call, names, 1, |call, key, _| {
        call.keyspace.read(key);
        keys.push(key);
    });
    keys
}

/// Replies with a collection's length, which is zero for a missing key.
#[inline]
fn reply_len<T: Object>(call: &mut Call<'_>, args: Args<'_>, len: fn(&T) -> usize) -> Result {
    let key = call.key(args, 1);
    call.reply.count(call.keyspace.get(key)?.map_or(0, len));
    Ok(())
}

/// Removes the members named after the key, and replies with how many were there.
#[inline]
fn remove_members<T: Object>(
    call: &mut Call<'_>,
    args: Args<'_>,
    remove: fn(&mut T, &[u8]) -> bool,
    event: &'static str,
) -> Result {
    let mut removed = 0;
    if let Some(mut collection) = call.slot(args, 1).without_expired(Fields::Named(&args[2..])).edit::<T>()? {
        removed = args[2..].iter().filter(|member| remove(&mut collection, member)).count();
        if removed > 0 {
            collection.changed(event);
        }
    }
    call.reply.count(removed);
    Ok(())
}

/// Stores a computed collection under the first key, or deletes that key if the collection is empty.
fn store<T: Object>(call: &mut Call<'_>, args: Args<'_>, collection: T, event: &'static str) {
    let mut slot = call.slot(args, 1);
    if collection.is_empty_collection() {
        slot.delete();
    } else {
        slot.set_object(collection.into_value(), None);
        slot.changed(Class::of(T::KIND), event);
    }
}

/// The positions from `first` to `last` inclusive, where a negative one counts from the end.
fn index_range(first: i64, last: i64, len: usize) -> Range<usize> {
    let resolve = |index: i64| if index < 0 { index + len as i64 } else { index };
    let end = resolve(last).saturating_add(1).clamp(0, len as i64);
    resolve(first).clamp(0, end) as usize..end as usize
}

/// [`index_range`] as the string commands have it: a `last` before the start of the string means its first unit.
fn string_range(first: i64, last: i64, len: usize) -> Range<usize> {
    index_range(first, last.max(-(len as i64)), len)
}

/// An integer whose negation is one too.
fn signed_count(word: &[u8]) -> Result<i64> {
    match word.integer()? {
        i64::MIN => Err(format!("ERR value is out of range, value must between {} and {}", -i64::MAX, i64::MAX).into()),
        count => Ok(count),
    }
}

/// An integer of at least `min`. Anything else is `complaint`.
fn at_least(min: usize, word: &[u8], complaint: &'static str) -> Result<usize> {
    let count = parse_integer(word).and_then(|count| usize::try_from(count).ok());
    count.filter(|&count| count >= min).ok_or(Error::fixed(complaint))
}

fn key_count(word: &[u8]) -> Result<usize> {
    at_least(1, word, "ERR numkeys should be greater than 0")
}

/// The `LIMIT` of an intersection's size, where zero means none.
fn cardinality_limit(word: &[u8]) -> Result<usize> {
    at_least(0, word, "ERR LIMIT can't be negative").map(|limit| if limit == 0 { usize::MAX } else { limit })
}

/// The one optional count after a key.
fn optional_count(args: Args<'_>, too_many: Error) -> Result<Option<usize>> {
    match args[2..] {
        [] => Ok(None),
        [count] => count.count().map(Some),
        _ => Err(too_many),
    }
}

/// The command's name, for an error.
fn name_of(args: Args<'_>) -> String {
    args[0].quoted().to_ascii_lowercase()
}
