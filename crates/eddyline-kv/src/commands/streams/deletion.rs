//! Removing entries with regard to the groups that refer to them, as in Redis 8.2: `XDELEX`, `XACKDEL`, and trimming.
//!
//! The effects are stated as `XACK`, `XDEL` and `XTRIM`, which a replica knows even if it is an older Redis.

use super::ids::parse_ids;
use crate::call::{Arg, Args, Call};
use crate::commands::at_least;
use crate::effects::Effects;
use crate::error::{Error, Result};
use crate::keyspace::Edit;
use crate::value::stream::{Id, Retention, Stream};

/// The replies for one ID.
const NOT_FOUND: i64 = -1;
const REMOVED: i64 = 1;
const STILL_NEEDED: i64 = 2;

/// What becomes of an entry that a group *refers* to: one that it has pending, or has not read yet.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum References {
    /// `KEEPREF`: it is removed, and stays pending.
    #[default]
    Keep,
    /// `DELREF`: it is removed, and is no longer pending.
    Delete,
    /// `ACKED`: it stays.
    Respect,
}

impl References {
    #[inline]
    pub(super) fn named(word: &[u8]) -> Option<Self> {
        let all = [("keepref", Self::Keep), ("delref", Self::Delete), ("acked", Self::Respect)];
        all.into_iter().find(|(name, _)| word.is(name)).map(|(_, references)| references)
    }

    /// Returns whether an entry may be removed, and if so readies the groups for that.
    fn release(self, stream: &mut Stream, key: &[u8], id: Id, effects: &mut Effects) -> bool {
        if self == Self::Delete {
            let holders = stream.groups().filter(|(_, group)| group.pending().get(id).is_some());
            for name in holders.map(|(name, _)| name.to_vec()).collect::<Vec<_>>() {
                acknowledge(stream, key, &name, id, effects);
            }
        }
        self != Self::Respect || !is_referred_to(stream, id)
    }
}

fn is_referred_to(stream: &Stream, id: Id) -> bool {
    stream.groups().any(|(_, group)| group.last_id < id || group.pending().get(id).is_some())
}

/// Returns whether the entry was pending in the group.
fn acknowledge(stream: &mut Stream, key: &[u8], group: &[u8], id: Id, effects: &mut Effects) -> bool {
    let was_pending = stream.edit_group(group, |group, _| group.acknowledge(id)) == Some(true);
    if was_pending {
        effects.count_change().command("XACK").word(key).word(group).word(id.text());
    }
    was_pending
}

/// Returns whether the entry was there.
fn remove(stream: &mut Stream, key: &[u8], id: Id, effects: &mut Effects) -> bool {
    let was_there = stream.log.remove(id);
    if was_there {
        effects.command("XDEL").word(key).word(id.text());
    }
    was_there
}

fn parse(mut words: Args<'_>) -> Result<(References, Args<'_>)> {
    let (mut references, mut ids) = (None, None);
    while let Some(word) = words.split_off_first() {
        match References::named(word) {
            Some(named) if references.is_none() => references = Some(named),
            None if word.is("ids")
                && let Some(count) = words.split_off_first() =>
            {
                let count = at_least(1, count, "ERR Number of IDs must be a positive integer")?;
                ids = Some(
                    words.split_off(..count).ok_or("ERR The `numids` parameter must match the number of arguments")?,
                );
            }
            _ => return Err(Error::SYNTAX),
        }
    }
    Ok((references.unwrap_or_default(), ids.ok_or("ERR IDS option is required")?))
}

/// `XDELEX`, or with a `group`, `XACKDEL`, which removes only the entries that were pending there.
pub(super) fn delete(call: &mut Call<'_>, args: Args<'_>, group: Option<&[u8]>) -> Result {
    let key = call.key(args, 1);
    let stream = call.keyspace.slot(key).edit::<Stream>()?;
    let (references, ids) = parse(&args[2 + usize::from(group.is_some())..])?;
    call.reply.array(ids.len());
    let Some(mut stream) = stream.filter(|stream| group.is_none_or(|name| stream.group(name).is_some())) else {
        ids.iter().for_each(|_| call.reply.integer(NOT_FOUND));
        return Ok(());
    };
    let old_len = stream.len();
    for id in parse_ids(ids)? {
        let outcome = if group.is_some_and(|group| !acknowledge(&mut stream, key.name, group, id, call.effects)) {
            NOT_FOUND
        } else if !references.release(&mut stream, key.name, id, call.effects) {
            STILL_NEEDED
        } else if remove(&mut stream, key.name, id, call.effects) || group.is_some() {
            REMOVED
        } else {
            NOT_FOUND
        };
        call.reply.integer(outcome);
    }
    if stream.len() < old_len {
        stream.changed("xdel");
    }
    Ok(())
}

/// Trims an entry at a time, looking at `limit` entries at most. Returns how many it removed.
pub(super) fn trim(
    stream: &mut Edit<'_, Stream>,
    key: &[u8],
    (retention, references): (Retention, References),
    limit: usize,
    effects: &mut Effects,
) -> usize {
    let respected = stream.groups().filter(|_| references == References::Respect);
    let last_read = respected.map(|(_, group)| group.last_id).min().unwrap_or(Id::MAX);
    let (excess, first_kept) = match retention {
        Retention::MaxLen(len) => (stream.len().saturating_sub(len), None),
        Retention::MinId(id) => (usize::MAX, Some(id)),
    };
    let oldest = || stream.log.entries_from(Id::ZERO).map(|entry| entry.id);
    let unwanted: Vec<_> = oldest()
        .take(limit)
        .take_while(|id| *id <= last_read && first_kept.is_none_or(|first| *id < first))
        .filter(|id| references != References::Respect || !is_referred_to(stream, *id))
        .take(excess)
        .collect();
    // An entry that goes from behind one that stays leaves a gap, as `XDEL` does.
    let leading = oldest().zip(&unwanted).take_while(|(old, unwanted)| old == *unwanted).count();
    unwanted.iter().for_each(|id| _ = references.release(stream, key, *id, effects));
    if leading > 0 {
        let len = stream.len() - leading;
        stream.log.trim(Retention::MaxLen(len));
        effects.command("XTRIM").word(key).word("MAXLEN").integer(len);
    }
    unwanted[leading..].iter().for_each(|id| _ = remove(stream, key, *id, effects));
    unwanted.len()
}
