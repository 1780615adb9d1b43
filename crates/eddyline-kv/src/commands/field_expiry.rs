//! Setting and reading the time that the fields of a hash have to live, as in Redis 7.4, and `HSETEX` of Redis 8.

use super::at_least;
use super::expiry::{Clock, invalid_time};
use crate::call::{Arg, Args, Call};
use crate::error::{Error, Result};
use crate::keyspace::{Edit, Fields};
use crate::table::{Command, GROW, Keys, READ, WRITE};
use crate::value::{Hash, Object};

pub(super) const COMMANDS: &[Command] = &[
    Command::new("hexpire", -6, GROW, Keys::ONE, |call, args| expire(call, args, Clock::SECONDS)).fast(),
    Command::new("hexpireat", -6, GROW, Keys::ONE, |call, args| expire(call, args, Clock::UNIX_SECONDS)).fast(),
    Command::new("hexpiretime", -5, READ, Keys::ONE, |call, args| ttl(call, args, Clock::UNIX_SECONDS)).fast(),
    Command::new("hpersist", -5, WRITE, Keys::ONE, persist).fast(),
    Command::new("hpexpire", -6, GROW, Keys::ONE, |call, args| expire(call, args, Clock::MILLISECONDS)).fast(),
    Command::new("hpexpireat", -6, GROW, Keys::ONE, |call, args| expire(call, args, Clock::UNIX_MILLISECONDS)).fast(),
    Command::new("hpexpiretime", -5, READ, Keys::ONE, |call, args| ttl(call, args, Clock::UNIX_MILLISECONDS)).fast(),
    Command::new("hpttl", -5, READ, Keys::ONE, |call, args| ttl(call, args, Clock::MILLISECONDS)).fast(),
    Command::new("hsetex", -6, GROW, Keys::ONE, set).fast(),
    Command::new("httl", -5, READ, Keys::ONE, |call, args| ttl(call, args, Clock::SECONDS)).fast(),
];

/// The latest deadline that Redis accepts, in the year 4199.
const MAX_DEADLINE: i64 = (1 << 46) - 1;
pub(super) const BAD_COUNT: &str = "ERR Number of fields must be a positive integer";

/// The replies for one field.
const NO_FIELD: i64 = -2;
const NO_DEADLINE: i64 = -1;
const REFUSED: i64 = 0;
const CHANGED: i64 = 1;
const DELETED: i64 = 2;

/// Whether a field with some old deadline, or none, may have a new one.
type Condition = fn(Option<i64>, i64) -> bool;

const CONDITIONS: [(&str, Condition); 4] = [
    ("nx", |old, _| old.is_none()),
    ("xx", |old, _| old.is_some()),
    ("gt", |old, new| old.is_some_and(|old| new > old)),
    ("lt", |old, new| old.is_none_or(|old| new < old)),
];

/// Reads `FIELDS`, a count and that many fields. `bad_count` is the error for a count that is not positive.
pub(super) fn parse_fields<'a>(words: Args<'a>, bad_count: &'static str) -> Result<Args<'a>> {
    let (count, fields) = match words {
        [keyword, count, fields @ ..] if keyword.is("fields") => (at_least(1, count, bad_count)?, fields),
        _ => return Err("ERR Mandatory argument FIELDS is missing or not at the right position".into()),
    };
    if count != fields.len() {
        return Err("ERR The `numfields` parameter must match the number of arguments".into());
    }
    Ok(fields)
}

/// A key of the wrong type is reported before a wrong argument.
pub(super) fn check_type(call: &Call<'_>, args: Args<'_>, error: Error) -> Error {
    call.keyspace.peek(call.key(args, 1)).and_then(|entry| Hash::of(entry).err()).unwrap_or(error)
}

fn parse_deadline(amount: &[u8], args: Args<'_>, clock: Clock, now: i64) -> Result<i64> {
    let amount @ 0.. = amount.integer()? else { return Err("ERR invalid expire time, must be >= 0".into()) };
    Some(clock.deadline(amount, args, now)?)
        .filter(|deadline| *deadline <= MAX_DEADLINE)
        .ok_or_else(|| invalid_time(args))
}

fn parse_expiry(args: Args<'_>, clock: Clock, now: i64) -> Result<(i64, Condition, Args<'_>)> {
    let deadline = parse_deadline(args[2], args, clock, now)?;
    let named = |word: &[u8]| CONDITIONS.iter().find(|(name, _)| word.is(name)).map(|(_, condition)| *condition);
    let (condition, words) = match &args[3..] {
        [first, rest @ ..] if named(first).is_some() => (named(first), rest),
        // Redis 8.4 also takes the condition after the fields, and passes it on to replicas there.
        [_, count, fields @ .., last] if named(last).is_some() && count.integer() == Ok(fields.len() as i64) => {
            (named(last), &args[3..args.len() - 1])
        }
        words => (None, words),
    };
    let fields = parse_fields(words, "ERR Parameter `numFields` should be greater than 0")?;
    Ok((deadline, condition.unwrap_or(|_, _| true), fields))
}

/// Replies with what `change` returns for each field that exists, given its deadline. Returns the fields that it
/// changed or deleted, after reporting `event` if there are any.
fn change_each<'a>(
    call: &mut Call<'_>,
    args: Args<'_>,
    fields: Args<'a>,
    event: &'static str,
    change: impl Fn(&mut Edit<'_, Hash>, &[u8], Option<i64>) -> i64,
) -> Result<Vec<&'a [u8]>> {
    let (key, mut changed) = (call.key(args, 1), Vec::new());
    let mut hash = call.keyspace.slot(key).without_expired(Fields::Named(fields)).edit::<Hash>()?;
    call.reply.array(fields.len());
    for &field in fields {
        let found = hash.as_mut().and_then(|hash| Some((hash.get_with_deadline(field)?.1, hash)));
        let outcome = found.map_or(NO_FIELD, |(deadline, hash)| change(hash, field, deadline));
        changed.extend((outcome >= CHANGED).then_some(field));
        call.reply.integer(outcome);
    }
    if let Some(hash) = hash.as_mut().filter(|_| !changed.is_empty()) {
        hash.changed(event);
    }
    Ok(changed)
}

fn expire(call: &mut Call<'_>, args: Args<'_>, clock: Clock) -> Result {
    let now = call.keyspace.now();
    let (deadline, allows, fields) = parse_expiry(args, clock, now).map_err(|error| check_type(call, args, error))?;
    let has_passed = deadline <= call.keyspace.expiry_time();
    let changed = change_each(call, args, fields, if has_passed { "hdel" } else { "hexpire" }, |hash, field, old| {
        if !allows(old, deadline) {
            REFUSED
        } else if has_passed {
            hash.remove(field);
            DELETED
        } else {
            hash.set_field_deadline(field, deadline);
            CHANGED
        }
    })?;
    match changed.len() {
        0 => {}
        _ if has_passed => _ = call.effects.command("HDEL").word(args[1]).words(&changed),
        _ => state_deadline(call, args[1], deadline, &changed),
    }
    Ok(())
}

/// States as an effect that fields have a deadline.
pub(super) fn state_deadline(call: &mut Call<'_>, key: &[u8], deadline: i64, fields: Args<'_>) {
    call.effects.command("HPEXPIREAT").word(key).integer(deadline).word("FIELDS").integer(fields.len()).words(fields);
}

/// What `HSETEX` does about the deadlines of its fields.
#[derive(Clone, Copy, PartialEq)]
enum Lifetime {
    Unlimited,
    Kept,
    Until(i64),
}

/// The options of `HSETEX`.
struct Assignment<'a> {
    /// Whether all the fields must exist, or none may.
    must_exist: Option<bool>,
    lifetime: Lifetime,
    pairs: &'a [[&'a [u8]; 2]],
}

impl<'a> Assignment<'a> {
    fn parse(args: Args<'a>, now: i64) -> Result<Self> {
        let (mut must_exist, mut lifetime, mut pairs, mut words) = (None, Lifetime::Unlimited, None, &args[2..]);
        while let Some(word) = words.split_off_first() {
            let clock = Clock::named(word);
            if word.is("fnx") || word.is("fxx") {
                if must_exist.replace(word.is("fxx")).is_some() {
                    return Err("ERR Only one of FXX or FNX arguments can be specified".into());
                }
            } else if (clock.is_some() || word.is("keepttl")) && lifetime != Lifetime::Unlimited {
                return Err("ERR Only one of EX, PX, EXAT, PXAT or KEEPTTL arguments can be specified".into());
            } else if let Some(clock) = clock {
                let amount = words.split_off_first().ok_or("ERR missing expire time")?;
                lifetime = Lifetime::Until(parse_deadline(amount, args, clock, now)?);
            } else if word.is("keepttl") {
                lifetime = Lifetime::Kept;
            } else if word.is("fields") && pairs.is_none() {
                let count = at_least(1, words.split_off_first().ok_or(Error::Arity)?, "ERR invalid number of fields")?;
                pairs = Some(words.split_off(..count.saturating_mul(2)).ok_or(Error::Arity)?.as_chunks().0);
            } else {
                return Err(format!("ERR unknown argument: {}", word.quoted()).into());
            }
        }
        Ok(Self { must_exist, lifetime, pairs: pairs.ok_or("ERR missing FIELDS argument")? })
    }
}

/// Redis 8 also logs `HINCRBYFLOAT` as this. Its own effect is in older commands, which any replica knows.
fn set(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let Assignment { must_exist, lifetime, pairs } = Assignment::parse(args, call.keyspace.now())?;
    let (key, fields) = (call.key(args, 1), Vec::from_iter(pairs.iter().map(|[field, _]| *field)));
    let hash = call.keyspace.slot(key).without_expired(Fields::Named(&fields)).edit::<Hash>()?;
    let exists = |field: &&[u8]| hash.as_ref().is_some_and(|hash| hash.get(field).is_some());
    let is_allowed = must_exist.is_none_or(|must_exist| fields.iter().all(|field| exists(field) == must_exist));
    drop(hash);
    call.reply.count(is_allowed.into());
    if !is_allowed {
        return Ok(());
    }
    let has_passed = matches!(lifetime, Lifetime::Until(deadline) if deadline <= call.keyspace.expiry_time());
    let (mut edit, mut kept) = (call.keyspace.slot(key).edit_or_create::<Hash>()?, Vec::new());
    for [field, value] in pairs {
        let (hash, format) = edit.parts();
        let deadline = hash.get_with_deadline(field).filter(|_| lifetime == Lifetime::Kept).and_then(|(_, it)| it);
        hash.set(field, value, deadline, format);
        kept.extend(deadline.map(|deadline| (*field, deadline)));
    }
    edit.changed("hset");
    if has_passed {
        fields.iter().for_each(|field| _ = edit.remove(field));
        edit.changed("hdel");
        call.effects.command("HDEL").word(key.name).words(&fields);
        return Ok(());
    }
    call.effects.command("HSET").word(key.name).words(pairs.as_flattened());
    if let Lifetime::Until(deadline) = lifetime {
        fields.iter().for_each(|field| edit.set_field_deadline(field, deadline));
        edit.changed("hexpire");
    }
    drop(edit);
    match lifetime {
        Lifetime::Until(deadline) => state_deadline(call, key.name, deadline, &fields),
        _ => kept.into_iter().for_each(|(field, deadline)| state_deadline(call, key.name, deadline, &[field])),
    }
    Ok(())
}

fn persist(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let fields = parse_fields(&args[2..], BAD_COUNT).map_err(|error| check_type(call, args, error))?;
    let persist_one = |hash: &mut Edit<'_, Hash>, field: &[u8], deadline: Option<i64>| {
        deadline.map_or(NO_DEADLINE, |_| {
            hash.set_deadline(field, None);
            CHANGED
        })
    };
    change_each(call, args, fields, "hpersist", persist_one).map(drop)
}

fn ttl(call: &mut Call<'_>, args: Args<'_>, clock: Clock) -> Result {
    let fields = parse_fields(&args[2..], BAD_COUNT).map_err(|error| check_type(call, args, error))?;
    let (key, now) = (call.key(args, 1), call.keyspace.now());
    let hash = call.keyspace.get_hash(key, Fields::Named(fields))?;
    call.reply.array(fields.len());
    for field in fields {
        call.reply.integer(match hash.and_then(|hash| hash.get_with_deadline(field)) {
            None => NO_FIELD,
            Some((_, deadline)) => deadline.map_or(NO_DEADLINE, |deadline| clock.rounded_up(deadline, now)),
        });
    }
    Ok(())
}
