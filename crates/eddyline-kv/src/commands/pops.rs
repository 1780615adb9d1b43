//! Popping from the first of several keys that has anything, as lists and sorted sets both do.

use std::ops::Range;

use super::{at_least, key_count};
use crate::call::{Arg, Args, Call};
use crate::error::{Error, Result};
use crate::keyspace::Edit;
use crate::resp::Writer;
use crate::table::Keys;
use crate::value::{End, Object};

/// Every argument but the timeout.
pub(super) const KEYS: Keys = Keys::range(1, -2, 1);

/// A collection with two ends.
pub(super) trait Pop: Object {
    /// What the front and the back are called in arguments.
    const ENDS: [&str; 2];
    /// The commands that pop from the front and from the back of one key.
    const POPS: [&str; 2];

    /// Pops one element, and writes it as the rest of an array that starts with `key`.
    fn pop_one(edit: &mut Edit<'_, Self>, end: End, key: &[u8], reply: &mut Writer);
    /// Pops up to `count` elements, and writes them as an array.
    fn pop_many(edit: &mut Edit<'_, Self>, end: End, count: usize, reply: &mut Writer);

    fn parse_end(word: &[u8]) -> Result<End> {
        match Self::ENDS.map(|name| word.is(name)) {
            [true, _] => Ok(End::Front),
            [_, true] => Ok(End::Back),
            _ => Err(Error::SYNTAX),
        }
    }
}

/// `BLPOP`, `BRPOP`, `BZPOPMIN` and `BZPOPMAX`.
pub(super) fn blocking<T: Pop>(call: &mut Call<'_>, args: Args<'_>, end: End) -> Result {
    let timeout_ms = args[args.len() - 1].timeout_ms()?;
    first_of(call, args, 1..args.len() - 1, Some(timeout_ms), (end, 1), |edit, key, reply| {
        T::pop_one(edit, end, key, reply)
    })
}

/// `LMPOP` and `ZMPOP`.
pub(super) fn multiple<T: Pop>(call: &mut Call<'_>, args: Args<'_>) -> Result {
    multiple_from::<T>(call, args, 1, None)
}

/// `BLMPOP` and `BZMPOP`.
pub(super) fn blocking_multiple<T: Pop>(call: &mut Call<'_>, args: Args<'_>) -> Result {
    multiple_from::<T>(call, args, 2, Some(args[1]))
}

fn multiple_from<T: Pop>(call: &mut Call<'_>, args: Args<'_>, count_at: usize, timeout: Option<&[u8]>) -> Result {
    let keys = count_at + 1..count_at + 1 + key_count(args[count_at])?;
    let Some([end, options @ ..]) = args.get(keys.end..) else { return Err(Error::SYNTAX) };
    let end = T::parse_end(end)?;
    let count = match options {
        [] => 1,
        [name, count, ..] if name.is("count") => at_least(1, count, "ERR count should be greater than 0")?,
        _ => return Err(Error::SYNTAX),
    };
    if options.len() > 2 {
        return Err(Error::SYNTAX);
    }
    first_of(call, args, keys, timeout.map(Arg::timeout_ms).transpose()?, (end, count), |edit, key, reply| {
        reply.array(2);
        reply.bulk(key);
        T::pop_many(edit, end, count, reply);
    })
}

fn first_of<T: Pop>(
    call: &mut Call<'_>,
    args: Args<'_>,
    keys: Range<usize>,
    timeout_ms: Option<u64>,
    (end, count): (End, usize),
    pop: impl FnOnce(&mut Edit<'_, T>, &[u8], &mut Writer),
) -> Result {
    for position in keys.clone() {
        let key = call.key(args, position);
        if let Some(mut edit) = call.keyspace.slot(key).edit::<T>()? {
            pop(&mut edit, key.name, call.reply);
            call.effects.command(T::POPS[usize::from(end == End::Back)]).word(key.name).integer(count);
            return Ok(());
        }
    }
    if let Some(timeout_ms) = timeout_ms {
        return call.block(keys, T::KIND, timeout_ms);
    }
    call.reply.null_array();
    Ok(())
}
