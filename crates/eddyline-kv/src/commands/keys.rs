//! Commands on keys of any type.

use super::{SUBCOMMAND_KEY, for_each_key, scan};
use crate::call::{Arg, Args, Call};
use crate::error::{Error, Result};
use crate::glob;
use crate::keyspace::{Class, Entry, Key, Keyspace, database};
use crate::number::parse_integer;
use crate::table::{Command, GROW, Keys, READ, WRITE};

pub(super) const COMMANDS: &[Command] = &[
    Command::new("copy", -3, GROW, Keys::TWO, copy),
    Command::new("dbsize", 1, READ, Keys::None, dbsize).fast(),
    Command::new("del", -2, WRITE, Keys::ALL, del),
    Command::new("exists", -2, READ, Keys::ALL, exists).fast(),
    Command::new("keys", 2, READ, Keys::None, keys),
    Command::new("memory|usage", -3, READ, SUBCOMMAND_KEY, memory_usage),
    Command::new("move", 3, WRITE, Keys::ONE, move_to_database).fast(),
    Command::new("object|encoding", 3, READ, SUBCOMMAND_KEY, object_encoding),
    Command::new("object|freq", 3, READ, SUBCOMMAND_KEY, object_freq),
    Command::new("object|idletime", 3, READ, SUBCOMMAND_KEY, object_idletime),
    Command::new("object|refcount", 3, READ, SUBCOMMAND_KEY, |call, args| measure(call, args, |_, _| Ok(1))),
    Command::new("randomkey", 1, READ, Keys::None, randomkey),
    Command::new("rename", 3, WRITE, Keys::TWO, rename),
    Command::new("renamenx", 3, WRITE, Keys::TWO, renamenx).fast(),
    Command::new("scan", -2, READ, Keys::None, scan::keys),
    Command::new("touch", -2, READ, Keys::ALL, touch).fast(),
    Command::new("type", 2, READ, Keys::ONE, type_of).fast(),
    Command::new("unlink", -2, WRITE, Keys::ALL, del).fast(),
];

const SAME_KEY: Error = Error::fixed("ERR source and destination objects are the same");
const POLICY_NOTE: &str =
    "Please note that when switching between policies at runtime LRU and LFU data will take some time to adjust.";
/// The longest string that Redis calls `embstr`.
const EMBEDDED_BYTES: usize = 44;

/// Replies with the number of keys for which `test` holds.
#[inline]
fn count_keys(call: &mut Call<'_>, args: Args<'_>, test: impl Fn(&mut Keyspace, Key<'_>) -> bool) -> Result {
    let first = call.key(args, 1);
    let mut count = usize::from(test(call.keyspace, first));
    for_each_key(call, &args[2..], 1, |call, key, _| count += usize::from(test(call.keyspace, key)));
    call.reply.count(count);
    Ok(())
}

fn del(call: &mut Call<'_>, args: Args<'_>) -> Result {
    count_keys(call, args, |keyspace, key| keyspace.slot(key).delete())
}

fn exists(call: &mut Call<'_>, args: Args<'_>) -> Result {
    count_keys(call, args, |keyspace, key| keyspace.inspect(key).is_some())
}

fn touch(call: &mut Call<'_>, args: Args<'_>) -> Result {
    // Even under `CLIENT NO-TOUCH`.
    call.keyspace.records_uses = true;
    count_keys(call, args, |keyspace, key| keyspace.read(key).is_some())
}

fn type_of(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let key = call.key(args, 1);
    call.reply.simple(call.keyspace.inspect(key).map_or("none", |entry| entry.kind().name()));
    Ok(())
}

fn dbsize(call: &mut Call<'_>, _: Args<'_>) -> Result {
    call.reply.count(call.keyspace.summary(call.db).keys);
    Ok(())
}

fn randomkey(call: &mut Call<'_>, _: Args<'_>) -> Result {
    call.reply.optional_bulk(call.keyspace.random_key(call.db));
    Ok(())
}

fn keys(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let (array, mut len) = (call.reply.defer(), 0);
    call.keyspace.entries(call.db).map(Entry::key).filter(|key| glob::matches(args[1], key)).for_each(|key| {
        call.reply.bulk(key);
        len += 1;
    });
    call.reply.finish_array(array, len);
    Ok(())
}

fn rename(call: &mut Call<'_>, args: Args<'_>) -> Result {
    rename_if(call, args, |_| args[1] != args[2])?;
    call.reply.ok();
    Ok(())
}

fn renamenx(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let renamed = rename_if(call, args, |call| !call.slot(args, 2).exists())?;
    call.reply.count(renamed.into());
    Ok(())
}

fn rename_if(call: &mut Call<'_>, args: Args<'_>, allowed: impl FnOnce(&mut Call<'_>) -> bool) -> Result<bool> {
    if !call.slot(args, 1).exists() {
        return Err(Error::NO_SUCH_KEY);
    }
    let (from, to) = (call.key(args, 1), call.key(args, 2));
    Ok(allowed(call) && transfer(call.keyspace, from, to, ["rename_from", "rename_to"]))
}

fn move_to_database(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let from = call.key(args, 1);
    let to = Key { db: database(args[2].integer()?)?, ..from };
    if from.db == to.db {
        return Err(SAME_KEY);
    }
    let moved = !call.keyspace.slot(to).exists() && transfer(call.keyspace, from, to, ["move_from", "move_to"]);
    call.reply.count(moved.into());
    Ok(())
}

/// Returns whether there was anything to move.
fn transfer(keyspace: &mut Keyspace, from: Key<'_>, to: Key<'_>, [left, arrived]: [&'static str; 2]) -> bool {
    let Some(entry) = keyspace.slot(from).take() else { return false };
    keyspace.slot(to).adopt(entry);
    keyspace.slot(from).changed(Class::Generic, left);
    keyspace.slot(to).changed(Class::Generic, arrived);
    true
}

fn copy(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let (from, mut to, mut replace) = (call.key(args, 1), call.key(args, 2), false);
    let mut words = args[3..].iter();
    while let Some(word) = words.next() {
        match word {
            _ if word.is("replace") => replace = true,
            _ if word.is("db") => to.db = database(words.next().ok_or(Error::SYNTAX)?.integer()?)?,
            _ => return Err(Error::SYNTAX),
        }
    }
    if (from.db, from.name) == (to.db, to.name) {
        return Err(SAME_KEY);
    }
    let allowed = replace || !call.keyspace.slot(to).exists();
    let copy = call.keyspace.read(from).filter(|_| allowed).cloned();
    call.reply.count(copy.is_some().into());
    if let Some(copy) = copy {
        let mut slot = call.keyspace.slot(to);
        slot.adopt(copy);
        slot.changed(Class::Generic, "copy_to");
    }
    Ok(())
}

fn object_encoding(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let key = call.key(args, 2);
    call.reply.optional_bulk(call.keyspace.inspect(key).map(|entry| match entry.object() {
        Some(object) => object.encoding(),
        None if parse_integer(entry.inline()).is_some() => "int",
        None if entry.inline().len() <= EMBEDDED_BYTES => "embstr",
        None => "raw",
    }));
    Ok(())
}

fn object_freq(call: &mut Call<'_>, args: Args<'_>) -> Result {
    measure(call, args, |keyspace, entry| match keyspace.settings.policy.counts_uses() {
        true => Ok(keyspace.frequency(entry).into()),
        false => {
            Err(format!("ERR An LFU maxmemory policy is not selected, access frequency not tracked. {POLICY_NOTE}")
                .into())
        }
    })
}

fn object_idletime(call: &mut Call<'_>, args: Args<'_>) -> Result {
    measure(call, args, |keyspace, entry| match keyspace.settings.policy.counts_uses() {
        true => Err(format!("ERR An LFU maxmemory policy is selected, idle time not tracked. {POLICY_NOTE}").into()),
        false => Ok(keyspace.idle_seconds(entry) as usize),
    })
}

/// Every value knows its size, so `SAMPLES` is checked and has no effect.
fn memory_usage(call: &mut Call<'_>, args: Args<'_>) -> Result {
    for option in args[3..].chunks(2) {
        if !matches!(option, [name, samples] if name.is("samples") && samples.integer()? >= 0) {
            return Err(Error::SYNTAX);
        }
    }
    measure(call, args, |_, entry| Ok(entry.footprint() + size_of::<Entry>()))
}

/// Replies with a number about a subcommand's key, or null if there is no such key.
fn measure(call: &mut Call<'_>, args: Args<'_>, of: impl FnOnce(&Keyspace, &Entry) -> Result<usize>) -> Result {
    let key = call.key(args, 2);
    call.keyspace.inspect(key);
    match call.keyspace.peek(key) {
        Some(entry) => call.reply.count(of(call.keyspace, entry)?),
        None => call.reply.null(),
    }
    Ok(())
}
