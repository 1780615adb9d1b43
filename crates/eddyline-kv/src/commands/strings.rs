//! Strings and counters.

use std::iter;

use super::comparison::{Comparison, digest_of};
use super::expiry::{Clock, state_deadline};
use super::extended_float::ExtendedFloat;
use super::{OVERFLOW, at_least, for_each_key, string_range};
use crate::call::{Arg, Args, Call};
use crate::error::{Error, Result};
use crate::keyspace::{Class, Slot};
use crate::resp::SharedWords;
use crate::table::{Command, GROW, Keys, READ, WRITE};

pub(super) const COMMANDS: &[Command] = &[
    Command::new("append", 3, GROW, Keys::ONE, append).fast(),
    Command::new("decr", 2, GROW, Keys::ONE, |call, args| increment(call, args, -1)).fast(),
    Command::new("decrby", 3, GROW, Keys::ONE, decrby).fast(),
    Command::new("delex", -2, WRITE, Keys::ONE, delex).fast(),
    Command::new("digest", 2, READ, Keys::ONE, digest).fast(),
    Command::new("get", 2, READ, Keys::ONE, get).fast(),
    Command::new("getdel", 2, WRITE, Keys::ONE, getdel).fast(),
    Command::new("getex", -2, WRITE, Keys::ONE, getex).fast(),
    Command::new("getrange", 4, READ, Keys::ONE, getrange),
    Command::new("getset", 3, GROW, Keys::ONE, getset).fast(),
    Command::new("incr", 2, GROW, Keys::ONE, |call, args| increment(call, args, 1)).fast(),
    Command::new("incrby", 3, GROW, Keys::ONE, |call, args| increment(call, args, args[2].integer()?)).fast(),
    Command::new("incrbyfloat", 3, GROW, Keys::ONE, incrbyfloat).fast(),
    Command::new("mget", -2, READ, Keys::ALL, mget).fast(),
    Command::new("mset", -3, GROW, Keys::range(1, -1, 2), mset),
    Command::new("msetex", -4, GROW, Keys::CountedPairs, msetex),
    Command::new("msetnx", -3, GROW, Keys::range(1, -1, 2), msetnx),
    Command::new("psetex", 4, GROW, Keys::ONE, |call, args| setex(call, args, Clock::MILLISECONDS)),
    Command::new("set", -3, GROW, Keys::ONE, set),
    Command::new("setex", 4, GROW, Keys::ONE, |call, args| setex(call, args, Clock::SECONDS)),
    Command::new("setnx", 3, GROW, Keys::ONE, setnx).fast(),
    Command::new("setrange", 4, GROW, Keys::ONE, setrange),
    Command::new("strlen", 2, READ, Keys::ONE, strlen).fast(),
    Command::new("substr", 4, READ, Keys::ONE, getrange),
];

/// The options of `SET`, `MSETEX` and `GETEX`.
#[derive(Default)]
struct Options<'a> {
    /// Whether the key must exist, or must not.
    must_exist: Option<bool>,
    comparison: Option<Comparison<'a>>,
    get: bool,
    /// `KEEPTTL` for `SET`; `PERSIST` for `GETEX`.
    untimed: bool,
    expiry: Option<(Clock, &'a [u8])>,
}

impl<'a> Options<'a> {
    fn parse(words: Args<'a>, untimed_keyword: &str) -> Result<Self> {
        let mut options = Self::default();
        let mut words = words.iter();
        while let Some(word) = words.next() {
            if let Some(clock) = Clock::named(word)
                && !options.untimed
                && options.expiry.is_none_or(|(earlier, _)| earlier == clock)
            {
                options.expiry = Some((clock, words.next().ok_or(Error::SYNTAX)?));
            } else if word.is("nx") && options.must_exist != Some(true) {
                options.must_exist = Some(false);
            } else if word.is("xx") && options.must_exist != Some(false) {
                options.must_exist = Some(true);
            } else if word.is("get") {
                options.get = true;
            } else if word.is(untimed_keyword) && options.expiry.is_none() {
                options.untimed = true;
            } else {
                let comparison = words.next().and_then(|operand| Comparison::parse(word, operand));
                let is_first_condition = options.comparison.is_none() && options.must_exist.is_none();
                options.comparison = Some(comparison.filter(|_| is_first_condition).ok_or(Error::SYNTAX)?);
            }
        }
        Ok(options)
    }

    fn deadline(&self, args: Args<'_>, now: i64) -> Result<Option<i64>> {
        self.expiry.map(|(clock, amount)| clock.positive_deadline(amount, args, now)).transpose()
    }
}

#[inline]
fn assign(slot: &mut Slot<'_>, string: &[u8], shared: &SharedWords, deadline: Option<i64>) {
    match shared.find(string) {
        Some(string) => slot.set_shared(string.clone(), deadline),
        None => slot.set_string(string, deadline),
    }
    slot.changed(Class::String, "set");
}

/// Assigns with a new deadline, or with none, or with the old one if that is to be kept. Returns which it has.
#[inline]
fn assign_until(
    slot: &mut Slot<'_>,
    string: &[u8],
    shared: &SharedWords,
    deadline: Option<i64>,
    keeps_deadline: bool,
) -> Option<i64> {
    let kept = slot.deadline().filter(|_| keeps_deadline);
    assign(slot, string, shared, deadline.or(kept));
    if deadline.is_some() {
        slot.changed(Class::Generic, "expire");
    }
    deadline.or(kept)
}

#[inline]
fn state_assignment(call: &mut Call<'_>, key: &[u8], string: &[u8], deadline: Option<i64>) {
    let effect = call.effects.command("SET").word(key).word(string);
    if let Some(deadline) = deadline {
        effect.word("PXAT").integer(deadline);
    }
}

fn get(call: &mut Call<'_>, args: Args<'_>) -> Result {
    call.reply_with_string(call.key(args, 1))
}

fn set(call: &mut Call<'_>, args: Args<'_>) -> Result {
    if args.len() > 3 {
        return set_with(call, args, args[2], &Options::parse(&args[3..], "keepttl")?);
    }
    let shared = call.shared;
    assign(&mut call.slot(args, 1), args[2], shared, None);
    call.reply.ok();
    Ok(())
}

fn setex(call: &mut Call<'_>, args: Args<'_>, clock: Clock) -> Result {
    set_with(call, args, args[3], &Options { expiry: Some((clock, args[2])), ..Options::default() })
}

fn getset(call: &mut Call<'_>, args: Args<'_>) -> Result {
    set_with(call, args, args[2], &Options { get: true, ..Options::default() })
}

fn set_with(call: &mut Call<'_>, args: Args<'_>, string: &[u8], options: &Options<'_>) -> Result {
    let deadline = options.deadline(args, call.keyspace.now())?;
    if options.get {
        get(call, args)?;
    }
    let (shared, mut slot) = (call.shared, call.slot(args, 1));
    let allowed = options.must_exist.is_none_or(|must_exist| must_exist == slot.exists())
        && options.comparison.map_or(Ok(true), |comparison| comparison.holds_for(slot.string()?))?;
    if allowed {
        let deadline = assign_until(&mut slot, string, shared, deadline, options.untimed);
        // A plain `SET` is its own effect.
        if args.len() > 3 || options.get {
            state_assignment(call, args[1], string, deadline);
        }
    }
    match (options.get, allowed) {
        (true, _) => {}
        (false, true) => call.reply.ok(),
        (false, false) => call.reply.null(),
    }
    Ok(())
}

fn setnx(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let (shared, mut slot) = (call.shared, call.slot(args, 1));
    let absent = !slot.exists();
    if absent {
        assign(&mut slot, args[2], shared, None);
    }
    call.reply.count(absent.into());
    Ok(())
}

fn getdel(call: &mut Call<'_>, args: Args<'_>) -> Result {
    get(call, args)?;
    if call.slot(args, 1).delete() {
        call.effects.command("DEL").word(args[1]);
    }
    Ok(())
}

fn delex(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let mut slot = call.slot(args, 1);
    let is_allowed = match args[2..] {
        [] => true,
        [_, _] if !slot.exists() => false,
        [keyword, operand] => {
            let string = slot.string().or(Err("ERR Key should be of string type if conditions are specified"))?;
            let comparison = Comparison::parse(keyword, operand);
            comparison.ok_or("ERR Invalid condition. Use IFEQ, IFNE, IFDEQ, or IFDNE")?.holds_for(string)?
        }
        _ => return Err(Error::Arity),
    };
    let is_deleted = is_allowed && slot.delete();
    if is_deleted {
        call.effects.command("DEL").word(args[1]);
    }
    call.reply.count(is_deleted.into());
    Ok(())
}

fn digest(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let key = call.key(args, 1);
    call.reply.optional_bulk(call.keyspace.string(key)?.map(digest_of));
    Ok(())
}

fn getex(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let options = Options::parse(&args[2..], "persist")?;
    if options.get || options.must_exist.is_some() || options.comparison.is_some() {
        return Err(Error::SYNTAX);
    }
    get(call, args)?;
    let now = call.keyspace.now();
    let mut slot = call.slot(args, 1);
    if !slot.exists() {
        return Ok(());
    }
    if let Some(deadline) = options.deadline(args, now)? {
        slot.expire_at(deadline);
        state_deadline(call, args[1], deadline);
    } else if options.untimed && slot.persist() {
        call.effects.command("PERSIST").word(args[1]);
    }
    Ok(())
}

fn mget(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let allowance = call.allowance();
    call.reply.array(args.len() - 1);
    for_each_key(call, &args[1..], 1, |call, key, _| {
        if allowance.check(call.reply).is_ok() {
            // A key of another type counts as missing.
            call.reply_with_string(key).unwrap_or_else(|_| call.reply.null());
        }
    });
    allowance.check(call.reply)
}

fn mset(call: &mut Call<'_>, args: Args<'_>) -> Result {
    assign_pairs(call, pairs_of(args)?);
    call.reply.ok();
    Ok(())
}

fn msetnx(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let pairs = pairs_of(args)?;
    let mut all_absent = true;
    for_each_key(call, pairs, 2, |call, key, _| all_absent &= !call.keyspace.slot(key).exists());
    if all_absent {
        assign_pairs(call, pairs);
    }
    call.reply.count(all_absent.into());
    Ok(())
}

/// Its effect is a `SET` for each key, which a replica knows even if it is an older Redis.
fn msetex(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let count = at_least(1, args[1], "ERR invalid numkeys value")?;
    let split = args[2..].split_at_checked(count.saturating_mul(2));
    let (pairs, options) = split.ok_or("ERR wrong number of key-value pairs")?;
    let options = Options::parse(options, "keepttl")?;
    if options.get || options.comparison.is_some() {
        return Err(Error::SYNTAX);
    }
    let (deadline, mut is_allowed) = (options.deadline(args, call.keyspace.now())?, true);
    if let Some(must_exist) = options.must_exist {
        for_each_key(call, pairs, 2, |call, key, _| is_allowed &= call.keyspace.slot(key).exists() == must_exist);
    }
    if is_allowed {
        for_each_key(call, pairs, 2, |call, key, pair| {
            let lifetime = assign_until(&mut call.keyspace.slot(key), pair[1], call.shared, deadline, options.untimed);
            state_assignment(call, key.name, pair[1], lifetime);
        });
    }
    call.reply.count(is_allowed.into());
    Ok(())
}

fn pairs_of(args: Args<'_>) -> Result<Args<'_>> {
    if args.len().is_multiple_of(2) { Err(Error::Arity) } else { Ok(&args[1..]) }
}

fn assign_pairs(call: &mut Call<'_>, pairs: Args<'_>) {
    for_each_key(call, pairs, 2, |call, key, pair| assign(&mut call.keyspace.slot(key), pair[1], call.shared, None));
}

fn strlen(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let key = call.key(args, 1);
    call.reply.count(call.keyspace.string(key)?.map_or(0, <[u8]>::len));
    Ok(())
}

fn getrange(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let (first, last) = (args[2].integer()?, args[3].integer()?);
    let key = call.key(args, 1);
    let string = call.keyspace.string(key)?.unwrap_or_default();
    let backwards = last < first && first < 0;
    call.reply.bulk(if backwards { &[] } else { &string[string_range(first, last, string.len())] });
    Ok(())
}

fn append(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let mut slot = call.slot(args, 1);
    let old_len = slot.string()?.map(<[u8]>::len);
    let len = old_len.unwrap_or(0) + args[2].len();
    match old_len {
        Some(old_len) => slot.bytes_mut_within(len, iter::empty())?[old_len..].copy_from_slice(args[2]),
        None => slot.set_string(args[2], None),
    }
    slot.changed(Class::String, "append");
    call.reply.count(len);
    Ok(())
}

fn setrange(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let offset = usize::try_from(args[2].integer()?).map_err(|_| "ERR offset is out of range")?;
    let patch = args[3];
    let mut slot = call.slot(args, 1);
    if !patch.is_empty() {
        let part = offset..offset + patch.len();
        slot.bytes_mut_within(part.end, iter::once(part.clone()))?[part].copy_from_slice(patch);
        slot.changed(Class::String, "setrange");
    }
    let len = slot.string()?.map_or(0, <[u8]>::len);
    call.reply.count(len);
    Ok(())
}

fn decrby(call: &mut Call<'_>, args: Args<'_>) -> Result {
    increment(call, args, args[2].integer()?.checked_neg().ok_or("ERR decrement would overflow")?)
}

fn increment(call: &mut Call<'_>, args: Args<'_>, amount: i64) -> Result {
    let mut slot = call.slot(args, 1);
    let sum = slot.string()?.map_or(Ok(0), Arg::integer)?.checked_add(amount).ok_or(OVERFLOW)?;
    slot.set_string(itoa::Buffer::new().format(sum).as_bytes(), slot.deadline());
    slot.changed(Class::String, "incrby");
    call.reply.integer(sum);
    Ok(())
}

fn incrbyfloat(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let mut slot = call.slot(args, 1);
    let old = slot.string()?.map_or(Some(ExtendedFloat::ZERO), ExtendedFloat::parse).ok_or(Error::NOT_FLOAT)?;
    let sum = old.add_and_print(ExtendedFloat::parse(args[2]).ok_or(Error::NOT_FLOAT)?)?;
    slot.set_string(sum.as_bytes(), slot.deadline());
    slot.changed(Class::String, "incrbyfloat");
    call.effects.command("SET").word(args[1]).word(&sum).word("KEEPTTL");
    call.reply.bulk(sum);
    Ok(())
}
