//! Streams: adding, removing and ranges here; reading, groups and inspection in the modules below.

mod claims;
mod consumer;
mod deletion;
mod groups;
mod ids;
mod info;
mod read;
#[cfg(test)]
mod tests;
mod trimming;

use self::ids::{NewId, parse_end, parse_id, parse_ids, parse_start};
use self::trimming::TrimOptions;
use super::{SUBCOMMAND_KEY, reply_len};
use crate::call::{Arg, Args, Call};
use crate::error::{Error, Result};
use crate::resp::Writer;
use crate::table::{Command, GROW, Keys, READ, WRITE};
use crate::value::End::{self, Back, Front};
use crate::value::stream::{Id, Stream, StreamEntry};

pub(super) const COMMANDS: &[Command] = &[
    Command::new("xack", -4, WRITE, Keys::ONE, groups::xack).fast(),
    Command::new("xackdel", -6, WRITE, Keys::ONE, |call, args| deletion::delete(call, args, Some(args[2]))).fast(),
    Command::new("xadd", -5, GROW, Keys::ONE, xadd).fast(),
    Command::new("xautoclaim", -6, WRITE, Keys::ONE, claims::xautoclaim).fast(),
    Command::new("xclaim", -6, WRITE, Keys::ONE, claims::xclaim).fast(),
    Command::new("xdel", -3, WRITE, Keys::ONE, xdel).fast(),
    Command::new("xdelex", -5, WRITE, Keys::ONE, |call, args| deletion::delete(call, args, None)).fast(),
    Command::new("xgroup|create", -5, GROW, SUBCOMMAND_KEY, groups::create),
    Command::new("xgroup|createconsumer", 5, GROW, SUBCOMMAND_KEY, groups::create_consumer),
    Command::new("xgroup|delconsumer", 5, WRITE, SUBCOMMAND_KEY, groups::delete_consumer),
    Command::new("xgroup|destroy", 4, WRITE, SUBCOMMAND_KEY, groups::destroy),
    Command::new("xgroup|setid", -5, WRITE, SUBCOMMAND_KEY, groups::set_id),
    Command::new("xinfo|consumers", 4, READ, SUBCOMMAND_KEY, info::consumers),
    Command::new("xinfo|groups", 3, READ, SUBCOMMAND_KEY, info::groups),
    Command::new("xinfo|stream", -3, READ, SUBCOMMAND_KEY, info::stream),
    Command::new("xlen", 2, READ, Keys::ONE, |call, args| reply_len(call, args, Stream::len)).fast(),
    Command::new("xpending", -3, READ, Keys::ONE, info::xpending),
    Command::new("xrange", -4, READ, Keys::ONE, |call, args| range(call, args, Front)),
    Command::new("xread", -4, READ, Keys::Streams, read::xread).blocking(),
    Command::new("xreadgroup", -7, WRITE, Keys::Streams, read::xreadgroup).blocking(),
    Command::new("xrevrange", -4, READ, Keys::ONE, |call, args| range(call, args, Back)),
    Command::new("xsetid", -3, GROW, Keys::ONE, xsetid).fast(),
    Command::new("xtrim", -4, WRITE, Keys::ONE, trimming::xtrim),
];

/// The most that the fields and values of one entry may take together.
const MAX_ENTRY_BYTES: usize = 1 << 30;

fn xadd(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let (mut options, mut creates, mut words) = (TrimOptions::default(), true, &args[2..]);
    let mut new_id = None;
    while let (None, [word, rest @ ..]) = (new_id, words) {
        words = match options.parse(word, rest)? {
            Some(rest) => rest,
            None if word.is("nomkstream") => {
                creates = false;
                rest
            }
            None => {
                new_id = Some(NewId::parse(word)?);
                rest
            }
        };
    }
    let trim = options.finish(call.keyspace)?;
    let (Some(new_id), (pairs @ [_, ..], [])) = (new_id, words.as_chunks()) else { return Err(Error::Arity) };
    if new_id == NewId::Exactly(Id::ZERO) {
        return Err("ERR The ID specified in XADD must be greater than 0-0".into());
    }
    if words.iter().map(|word| word.len()).sum::<usize>() > MAX_ENTRY_BYTES {
        return Err("ERR Elements are too large to be stored".into());
    }
    let (key, now) = (call.key(args, 1), call.keyspace.now());
    let slot = call.keyspace.slot(key);
    if !creates && !slot.exists() {
        call.reply.null();
        return Ok(());
    }
    let mut edit = slot.edit_or_create::<Stream>()?;
    let (stream, format) = edit.parts();
    let id = new_id.after(stream.log.last_id, now)?;
    stream.log.append(id, pairs, format.packing);
    edit.changed("xadd");
    let is_trimmed = trim.is_some_and(|trim| trim.is_plain() && trim.apply(&mut edit) > 0);
    let id = id.text();
    call.reply.bulk(id);

    // What approximate trimming removes depends on the chunks, which a replica's need not match.
    let effect = call.effects.command("XADD").word(key.name);
    if is_trimmed {
        effect.word("MAXLEN").integer(edit.len());
    }
    effect.word(id).words(words);
    if let Some(trim) = trim.filter(|trim| !trim.is_plain()) {
        trim.apply_and_state(&mut edit, key.name, call.effects);
    }
    Ok(())
}

fn xdel(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let mut removed = 0;
    if let Some(mut stream) = call.slot(args, 1).edit::<Stream>()? {
        removed = parse_ids(&args[2..])?.into_iter().filter(|&id| stream.log.remove(id)).count();
        if removed > 0 {
            stream.changed("xdel");
        }
    }
    call.reply.count(removed);
    Ok(())
}

fn xsetid(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let too_low = |than: &str| Err(format!("ERR The ID specified in XSETID is smaller than {than}").into());
    let (id, mut entries_added, mut max_deleted_id) = (parse_id(args[2])?, None, Id::ZERO);
    for option in args[3..].chunks(2) {
        match option {
            [name, count] if name.is("entriesadded") => {
                entries_added = Some(u64::try_from(count.integer()?).or(Err("ERR entries_added must be positive"))?);
            }
            [name, deleted] if name.is("maxdeletedid") => max_deleted_id = parse_id(deleted)?,
            _ => return Err(Error::SYNTAX),
        }
        if id < max_deleted_id {
            return too_low("the provided max_deleted_entry_id");
        }
    }
    let key = call.key(args, 1);
    let mut stream = call.keyspace.slot(key).edit::<Stream>()?.ok_or(Error::NO_SUCH_KEY)?;
    let log = &mut stream.log;
    if id < log.max_deleted_id {
        return too_low("current max_deleted_entry_id");
    }
    if log.entries_back_from(Id::MAX).next().is_some_and(|last| id < last.id) {
        return too_low("the target stream top item");
    }
    if entries_added.is_some_and(|added| added < log.len() as u64) {
        return Err("ERR The entries_added specified in XSETID is smaller than the target stream length".into());
    }
    log.set_last_id(id);
    log.entries_added = entries_added.unwrap_or(log.entries_added);
    if max_deleted_id != Id::ZERO {
        log.max_deleted_id = max_deleted_id;
    }
    stream.changed("xsetid");
    call.reply.ok();
    Ok(())
}

/// `XRANGE` and `XREVRANGE`.
fn range(call: &mut Call<'_>, args: Args<'_>, from: End) -> Result {
    let (first, last) = if from == Front { (args[2], args[3]) } else { (args[3], args[2]) };
    let ids = parse_start(first)?..=parse_end(last)?;
    let count = args[4..].chunks(2).try_fold(usize::MAX, |_, option| match option {
        [name, count] if name.is("count") => Ok(count.integer()?.max(0) as usize),
        _ => Err(Error::SYNTAX),
    })?;
    let (key, is_wanted) = (call.key(args, 1), |entry: &StreamEntry<'_>| ids.contains(&entry.id));
    match (call.keyspace.get::<Stream>(key)?.map(|stream| &stream.log), from) {
        (None, _) => call.reply.array(0),
        _ if count == 0 => call.reply.null_array(),
        (Some(log), Front) => {
            reply_entries(call.reply, log.entries_from(*ids.start()).take(count).take_while(is_wanted))
        }
        (Some(log), Back) => {
            reply_entries(call.reply, log.entries_back_from(*ids.end()).take(count).take_while(is_wanted))
        }
    }
    Ok(())
}

fn reply_entries<'a>(reply: &mut Writer, entries: impl Iterator<Item = StreamEntry<'a>>) {
    reply_each(reply, entries, |reply, entry| reply_entry(reply, &entry));
}

/// Writes an array with one value for each item.
#[inline]
fn reply_each<T>(reply: &mut Writer, items: impl Iterator<Item = T>, mut write: impl FnMut(&mut Writer, T)) {
    let array = reply.defer();
    let len = items.map(|item| write(reply, item)).count();
    reply.finish_array(array, len);
}

fn reply_entry(reply: &mut Writer, entry: &StreamEntry<'_>) {
    let (count, pairs) = entry.pairs();
    reply.array(2);
    reply.bulk(entry.id.text());
    reply.array(count * 2);
    for (field, value) in pairs {
        reply.bulk(field);
        reply.bulk(value);
    }
}

fn no_key_or_group(key: &[u8], group: &[u8], context: &str) -> Error {
    format!("NOGROUP No such key '{}' or consumer group '{}'{context}", key.quoted(), group.quoted()).into()
}

fn no_group(key: &[u8], group: &[u8]) -> Error {
    format!("NOGROUP No such consumer group '{}' for key name '{}'", group.quoted(), key.quoted()).into()
}

fn subcommand_syntax(args: Args<'_>) -> Error {
    let (container, subcommand) = (args[0].quoted().to_uppercase(), args[1].quoted());
    format!("ERR unknown subcommand or wrong number of arguments for '{subcommand}'. Try {container} HELP.").into()
}

/// A `COUNT` for which zero or less means no limit.
fn count_or_all(count: i64) -> usize {
    if count > 0 { count as usize } else { usize::MAX }
}
