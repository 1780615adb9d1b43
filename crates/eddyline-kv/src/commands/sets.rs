//! Sets.

use std::ops::ControlFlow::{Break, Continue};

use super::operand::{self, Operand};
use super::{cardinality_limit, key_count, members, optional_count, read_keys, remove_members, reply_len, scan, store};
use crate::call::{Arg, Args, Call};
use crate::error::{Error, Result};
use crate::keyspace::{Edit, Key, Keyspace};
use crate::table::{Command, GROW, Keys, READ, WRITE};
use crate::value::{Format, Membership, Object, Set, SetBuilder};

pub(super) const COMMANDS: &[Command] = &[
    Command::new("sadd", -3, GROW, Keys::ONE, sadd).fast(),
    Command::new("scard", 2, READ, Keys::ONE, |call, args| reply_len(call, args, Set::len)).fast(),
    Command::new("sdiff", -2, READ, Keys::ALL, |call, args| combine(call, args, difference)),
    Command::new("sdiffstore", -3, GROW, Keys::ALL, |call, args| combine_into(call, args, difference, "sdiffstore")),
    Command::new("sinter", -2, READ, Keys::ALL, |call, args| combine(call, args, common)),
    Command::new("sintercard", -3, READ, Keys::Counted(1), sintercard),
    Command::new("sinterstore", -3, GROW, Keys::ALL, |call, args| combine_into(call, args, common, "sinterstore")),
    Command::new("sismember", 3, READ, Keys::ONE, sismember).fast(),
    Command::new("smembers", 2, READ, Keys::ONE, smembers),
    Command::new("smismember", -3, READ, Keys::ONE, smismember).fast(),
    Command::new("smove", 4, WRITE, Keys::TWO, smove).fast(),
    Command::new("spop", -2, WRITE, Keys::ONE, spop).fast(),
    Command::new("srandmember", -2, READ, Keys::ONE, members::random::<Set>),
    Command::new("srem", -3, WRITE, Keys::ONE, |call, args| remove_members(call, args, Set::remove, "srem")).fast(),
    Command::new("sscan", -3, READ, Keys::ONE, scan::members::<Set>),
    Command::new("sunion", -2, READ, Keys::ALL, |call, args| combine(call, args, union)),
    Command::new("sunionstore", -3, GROW, Keys::ALL, |call, args| combine_into(call, args, union, "sunionstore")),
];

/// Visits each member of its result once.
type Operation = fn(&[Operand<'_>], Format<'_>, &mut dyn FnMut(&[u8]));

/// Returns how many of the members are new.
#[inline]
fn add(mut edit: Edit<'_, Set>, members: Args<'_>) -> usize {
    let (set, format) = edit.parts();
    let added = members.iter().filter(|member| set.insert(member, format)).count();
    if added > 0 {
        edit.changed("sadd");
    }
    added
}

fn sadd(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let added = add(call.slot(args, 1).edit_or_create()?, &args[2..]);
    call.reply.count(added);
    Ok(())
}

fn sismember(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let key = call.key(args, 1);
    let set = call.keyspace.get::<Set>(key)?;
    args[2..].iter().for_each(|member| call.reply.count(set.is_some_and(|set| set.contains(member)).into()));
    Ok(())
}

fn smismember(call: &mut Call<'_>, args: Args<'_>) -> Result {
    call.reply.array(args.len() - 2);
    sismember(call, args)
}

fn smembers(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let key = call.key(args, 1);
    let set = call.keyspace.get::<Set>(key)?;
    call.reply.set(set.map_or(0, Set::len));
    set.inspect(|set| set.for_each(|member| call.reply.bulk(member)));
    Ok(())
}

fn smove(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let found = call.slot(args, 1).edit::<Set>()?.map(|source| source.contains(args[3]));
    if found.is_some() {
        // A destination of the wrong type must fail before the source changes.
        call.slot(args, 2).edit::<Set>()?;
    }
    let found = found == Some(true);
    if found && args[1] != args[2] {
        if let Some(mut source) = call.slot(args, 1).edit::<Set>()? {
            source.remove(args[3]);
            source.changed("srem");
        }
        add(call.slot(args, 2).edit_or_create()?, &args[3..]);
    }
    call.reply.count(found.into());
    Ok(())
}

fn spop(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let count = optional_count(args, Error::SYNTAX)?;
    let (key, mut rng) = (call.key(args, 1), call.keyspace.rng());
    let set = call.keyspace.slot(key).edit::<Set>()?;
    let popped = set.as_ref().map_or(0, |set| set.len().min(count.unwrap_or(1)));
    match count {
        Some(_) => call.reply.set(popped),
        None if popped == 0 => call.reply.null(),
        None => {}
    }
    if let Some(mut set) = set.filter(|_| popped > 0) {
        call.effects.command("SREM").word(args[1]);
        for _ in 0..popped {
            set.pop(&mut rng, |member| {
                call.effects.word(member);
                call.reply.bulk(member);
            });
        }
        set.changed("spop");
    }
    Ok(())
}

fn operands<'a>(keyspace: &'a Keyspace, keys: &[Key<'_>]) -> Result<Vec<Operand<'a>>> {
    keys.iter()
        .map(|&key| keyspace.peek(key).map_or(Ok(Operand::Missing), |entry| Set::of(entry).map(Operand::Plain)))
        .collect()
}

fn combine(call: &mut Call<'_>, args: Args<'_>, operation: Operation) -> Result {
    let keys = read_keys(call, &args[1..]);
    let (reply, mut len) = (call.reply.defer(), 0);
    operation(&operands(call.keyspace, &keys)?, call.keyspace.format(), &mut |member| {
        call.reply.bulk(member);
        len += 1;
    });
    call.reply.finish_set(reply, len);
    Ok(())
}

fn combine_into(call: &mut Call<'_>, args: Args<'_>, operation: Operation, event: &'static str) -> Result {
    let (keys, mut members) = (read_keys(call, &args[2..]), SetBuilder::default());
    operation(&operands(call.keyspace, &keys)?, call.keyspace.format(), &mut |member| members.push(member));
    let result = members.finish(call.keyspace.format());
    call.reply.count(result.len());
    store(call, args, result, event);
    Ok(())
}

fn sintercard(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let (names, options) = args[2..]
        .split_at_checked(key_count(args[1])?)
        .ok_or("ERR Number of keys can't be greater than number of args")?;
    let limit = options.chunks(2).try_fold(usize::MAX, |_, option| match option {
        [name, limit] if name.is("limit") => cardinality_limit(limit),
        _ => Err(Error::SYNTAX),
    })?;
    let keys = read_keys(call, names);
    call.reply.count(intersect(&operands(call.keyspace, &keys)?, limit, |_| {}));
    Ok(())
}

/// Visits up to `limit` of the members that are in every set, and returns how many.
fn intersect(sets: &[Operand<'_>], limit: usize, mut visit: impl FnMut(&[u8])) -> usize {
    let mut sets = sets.to_vec();
    sets.sort_by_key(|set| set.len());
    let mut count = 0;
    let mut check_the_rest = |member: &[u8], _| {
        if sets.iter().skip(2).all(|set| set.score(member).is_some()) {
            visit(member);
            count += 1;
        }
        if count < limit { Continue(()) } else { Break(()) }
    };
    match sets.get(1) {
        Some(&second) => sets[0].try_for_each_against(second, Membership::Common, &mut check_the_rest),
        None => sets[0].try_for_each(&mut check_the_rest),
    }
    count
}

fn common(sets: &[Operand<'_>], _: Format<'_>, visit: &mut dyn FnMut(&[u8])) {
    intersect(sets, usize::MAX, visit);
}

/// The largest set, and then what the others add to it. Only those others are ever copied.
fn union(sets: &[Operand<'_>], format: Format<'_>, visit: &mut dyn FnMut(&[u8])) {
    let (mut others, mut merged) = (sets.to_vec(), Set::default());
    others.sort_by_key(|set| set.len());
    let largest = others.pop().expect("the command has a key");
    let rest = if let [only] = others[..] {
        only
    } else {
        others.iter().for_each(|set| set.for_each(|member, _| _ = merged.insert(member, format)));
        Operand::Plain(&merged)
    };
    largest.for_each(|member, _| visit(member));
    difference(&[rest, largest], format, visit);
}

fn difference(sets: &[Operand<'_>], format: Format<'_>, visit: &mut dyn FnMut(&[u8])) {
    operand::difference(sets, format, |member, _| visit(member));
}
