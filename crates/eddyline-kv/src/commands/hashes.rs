//! Hashes.

use super::extended_float::ExtendedFloat;
use super::field_expiry::{BAD_COUNT, check_type, parse_fields, state_deadline};
use super::{OVERFLOW, members, remove_members, reply_len, scan};
use crate::call::{Arg, Args, Call};
use crate::error::{Error, Result};
use crate::keyspace::Fields;
use crate::number::parse_integer;
use crate::resp::Writer;
use crate::table::{Command, GROW, Keys, READ, WRITE};
use crate::value::{Hash, Text};

pub(super) const COMMANDS: &[Command] = &[
    Command::new("hdel", -3, WRITE, Keys::ONE, |call, args| remove_members(call, args, Hash::remove, "hdel")).fast(),
    Command::new("hexists", 3, READ, Keys::ONE, hexists).fast(),
    Command::new("hget", 3, READ, Keys::ONE, hget).fast(),
    Command::new("hgetall", 2, READ, Keys::ONE, hgetall),
    Command::new("hgetdel", -5, WRITE, Keys::ONE, hgetdel).fast(),
    Command::new("hincrby", 4, GROW, Keys::ONE, hincrby).fast(),
    Command::new("hincrbyfloat", 4, GROW, Keys::ONE, hincrbyfloat).fast(),
    Command::new("hkeys", 2, READ, Keys::ONE, hkeys),
    Command::new("hlen", 2, READ, Keys::ONE, |call, args| reply_len(call, args, Hash::len)).fast(),
    Command::new("hmget", -3, READ, Keys::ONE, hmget).fast(),
    Command::new("hmset", -4, GROW, Keys::ONE, |call, args| set_fields(call, args).map(|_| call.reply.ok())).fast(),
    Command::new("hrandfield", -2, READ, Keys::ONE, members::random::<Hash>),
    Command::new("hscan", -3, READ, Keys::ONE, scan::members::<Hash>),
    Command::new("hset", -4, GROW, Keys::ONE, |call, args| set_fields(call, args).map(|n| call.reply.count(n))).fast(),
    Command::new("hsetnx", 4, GROW, Keys::ONE, hsetnx).fast(),
    Command::new("hstrlen", 3, READ, Keys::ONE, hstrlen).fast(),
    Command::new("hvals", 2, READ, Keys::ONE, hvals),
];

/// Returns how many of the fields are new.
fn set_fields(call: &mut Call<'_>, args: Args<'_>) -> Result<usize> {
    let (pairs, []) = args[2..].as_chunks() else { return Err(Error::Arity) };
    let mut edit = call.slot(args, 1).without_expired(Fields::Paired(pairs)).edit_or_create::<Hash>()?;
    let (hash, format) = edit.parts();
    let added = pairs.iter().filter(|[field, value]| hash.set(field, value, None, format)).count();
    edit.changed("hset");
    Ok(added)
}

fn hsetnx(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let slot = call.slot(args, 1).without_expired(Fields::Named(&args[2..3]));
    let absent = slot.edit::<Hash>()?.is_none_or(|hash| hash.get(args[2]).is_none());
    let added = if absent { set_fields(call, args)? } else { 0 };
    call.reply.count(added);
    Ok(())
}

/// Replies about the value of the field named after the key.
#[inline]
fn reply_field(call: &mut Call<'_>, args: Args<'_>, write: impl Fn(&mut Writer, Option<Text<'_>>)) -> Result {
    let key = call.key(args, 1);
    let hash = call.keyspace.get_hash(key, Fields::Named(&args[2..]))?;
    write(call.reply, hash.and_then(|hash| hash.get(args[2])));
    Ok(())
}

fn hget(call: &mut Call<'_>, args: Args<'_>) -> Result {
    reply_field(call, args, |reply, value| reply.optional_bulk(value))
}

fn hmget(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let (key, allowance) = (call.key(args, 1), call.allowance());
    let hash = call.keyspace.get_hash(key, Fields::Named(&args[2..]))?;
    call.reply.array(args.len() - 2);
    args[2..].iter().try_for_each(|field| {
        call.reply.optional_bulk(hash.and_then(|hash| hash.get(field)));
        allowance.check(call.reply)
    })
}

fn hgetdel(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let fields = parse_fields(&args[2..], BAD_COUNT).map_err(|error| check_type(call, args, error))?;
    let (key, mut has_removed) = (call.key(args, 1), false);
    let mut hash = call.keyspace.slot(key).without_expired(Fields::Named(fields)).edit::<Hash>()?;
    call.reply.array(fields.len());
    for field in fields {
        call.reply.optional_bulk(hash.as_ref().and_then(|hash| hash.get(field)));
        has_removed |= hash.as_mut().is_some_and(|hash| hash.remove(field));
    }
    if let Some(hash) = hash.as_mut().filter(|_| has_removed) {
        hash.changed("hdel");
        call.effects.command("HDEL").word(key.name).words(fields);
    }
    Ok(())
}

fn hexists(call: &mut Call<'_>, args: Args<'_>) -> Result {
    reply_field(call, args, |reply, value| reply.count(value.is_some().into()))
}

fn hstrlen(call: &mut Call<'_>, args: Args<'_>) -> Result {
    reply_field(call, args, |reply, value| reply.count(value.map_or(0, |value| value.len())))
}

fn reply_all(
    call: &mut Call<'_>,
    args: Args<'_>,
    start: fn(&mut Writer, usize),
    write: impl Fn(&mut Writer, &[u8], &[u8]),
) -> Result {
    let key = call.key(args, 1);
    let hash = call.keyspace.get_hash(key, Fields::All)?;
    start(call.reply, hash.map_or(0, Hash::len));
    if let Some(hash) = hash {
        hash.for_each(|field, value| write(call.reply, field, value));
    }
    Ok(())
}

fn hgetall(call: &mut Call<'_>, args: Args<'_>) -> Result {
    reply_all(call, args, Writer::map, |reply, field, value| {
        reply.bulk(field);
        reply.bulk(value);
    })
}

fn hkeys(call: &mut Call<'_>, args: Args<'_>) -> Result {
    reply_all(call, args, Writer::array, |reply, field, _| reply.bulk(field))
}

fn hvals(call: &mut Call<'_>, args: Args<'_>) -> Result {
    reply_all(call, args, Writer::array, |reply, _, value| reply.bulk(value))
}

fn hincrby(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let amount = args[3].integer()?;
    let key = call.key(args, 1);
    let mut edit = call.keyspace.slot(key).without_expired(Fields::Named(&args[2..3])).edit_or_create::<Hash>()?;
    let (hash, format) = edit.parts();
    let (old, deadline) =
        hash.get_with_deadline(args[2]).map_or((Some(0), None), |(old, at)| (parse_integer(&old), at));
    let sum = old.ok_or("ERR hash value is not an integer")?.checked_add(amount).ok_or(OVERFLOW)?;
    hash.set(args[2], itoa::Buffer::new().format(sum).as_bytes(), deadline, format);
    edit.changed("hincrby");
    call.reply.integer(sum);
    Ok(())
}

fn hincrbyfloat(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let amount = ExtendedFloat::parse(args[3]).ok_or(Error::NOT_FLOAT)?;
    if !amount.is_finite() {
        return Err("ERR value is NaN or Infinity".into());
    }
    let key = call.key(args, 1);
    let mut edit = call.keyspace.slot(key).without_expired(Fields::Named(&args[2..3])).edit_or_create::<Hash>()?;
    let (hash, format) = edit.parts();
    let found = hash.get_with_deadline(args[2]);
    let (old, deadline) = found.map_or((Some(ExtendedFloat::ZERO), None), |(old, at)| (ExtendedFloat::parse(&old), at));
    let sum = old.ok_or("ERR hash value is not a float")?.add_and_print(amount)?;
    hash.set(args[2], sum.as_bytes(), deadline, format);
    edit.changed("hincrbyfloat");
    call.effects.command("HSET").word(args[1]).word(args[2]).word(&sum);
    drop(edit);
    if let Some(deadline) = deadline {
        state_deadline(call, args[1], deadline, &args[2..3]);
    }
    call.reply.bulk(sum);
    Ok(())
}
