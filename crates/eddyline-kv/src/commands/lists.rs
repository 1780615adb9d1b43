//! Lists.

use super::pops::{self, Pop};
use super::{at_least, index_range, optional_count, reply_len, signed_count};
use crate::call::{Arg, Args, Call};
use crate::error::{Error, Result};
use crate::keyspace::{Edit, Kind};
use crate::resp::Writer;
use crate::table::{Command, GROW, Keys, READ, WRITE};
use crate::value::End::{self, Back, Front};
use crate::value::List;

pub(super) const COMMANDS: &[Command] = &[
    Command::new("blmove", 6, GROW, Keys::TWO, lmove).blocking(),
    Command::new("blmpop", -5, WRITE, Keys::Counted(2), pops::blocking_multiple::<List>).blocking(),
    Command::new("blpop", -3, WRITE, pops::KEYS, |call, args| pops::blocking::<List>(call, args, Front)).blocking(),
    Command::new("brpop", -3, WRITE, pops::KEYS, |call, args| pops::blocking::<List>(call, args, Back)).blocking(),
    Command::new("brpoplpush", 4, GROW, Keys::TWO, rpoplpush).blocking(),
    Command::new("lindex", 3, READ, Keys::ONE, lindex),
    Command::new("linsert", 5, GROW, Keys::ONE, linsert),
    Command::new("llen", 2, READ, Keys::ONE, |call, args| reply_len(call, args, List::len)).fast(),
    Command::new("lmove", 5, GROW, Keys::TWO, lmove),
    Command::new("lmpop", -4, WRITE, Keys::Counted(1), pops::multiple::<List>),
    Command::new("lpop", -2, WRITE, Keys::ONE, |call, args| pop(call, args, Front)).fast(),
    Command::new("lpos", -3, READ, Keys::ONE, lpos),
    Command::new("lpush", -3, GROW, Keys::ONE, |call, args| push(call, args, Front)).fast(),
    Command::new("lpushx", -3, GROW, Keys::ONE, |call, args| push_if_exists(call, args, Front)).fast(),
    Command::new("lrange", 4, READ, Keys::ONE, lrange),
    Command::new("lrem", 4, WRITE, Keys::ONE, lrem),
    Command::new("lset", 4, GROW, Keys::ONE, lset),
    Command::new("ltrim", 4, WRITE, Keys::ONE, ltrim),
    Command::new("rpop", -2, WRITE, Keys::ONE, |call, args| pop(call, args, Back)).fast(),
    Command::new("rpoplpush", 3, GROW, Keys::TWO, rpoplpush),
    Command::new("rpush", -3, GROW, Keys::ONE, |call, args| push(call, args, Back)).fast(),
    Command::new("rpushx", -3, GROW, Keys::ONE, |call, args| push_if_exists(call, args, Back)).fast(),
];

impl Pop for List {
    const ENDS: [&str; 2] = ["left", "right"];
    const POPS: [&str; 2] = ["LPOP", "RPOP"];

    fn pop_one(list: &mut Edit<'_, Self>, end: End, key: &[u8], reply: &mut Writer) {
        reply.array(2);
        reply.bulk(key);
        pop_each(list, end, 1, |element| reply.bulk(element));
    }

    fn pop_many(list: &mut Edit<'_, Self>, end: End, count: usize, reply: &mut Writer) {
        let count = count.min(list.len());
        reply.array(count);
        pop_each(list, end, count, |element| reply.bulk(element));
    }
}

#[inline]
fn pop_each(list: &mut Edit<'_, List>, end: End, count: usize, mut take: impl FnMut(&[u8])) {
    for _ in 0..count {
        list.pop(end, &mut take);
    }
    if count > 0 {
        list.changed(if end == Front { "lpop" } else { "rpop" });
    }
}

/// Returns the new length.
#[inline]
fn push_each(mut edit: Edit<'_, List>, end: End, elements: Args<'_>) -> usize {
    edit.changed(if end == Front { "lpush" } else { "rpush" });
    let (list, format) = edit.parts();
    elements.iter().for_each(|element| list.push(end, element, format));
    list.len()
}

fn push(call: &mut Call<'_>, args: Args<'_>, end: End) -> Result {
    let len = push_each(call.slot(args, 1).edit_or_create()?, end, &args[2..]);
    call.reply.count(len);
    Ok(())
}

fn push_if_exists(call: &mut Call<'_>, args: Args<'_>, end: End) -> Result {
    let len = call.slot(args, 1).edit()?.map_or(0, |list| push_each(list, end, &args[2..]));
    call.reply.count(len);
    Ok(())
}

fn pop(call: &mut Call<'_>, args: Args<'_>, end: End) -> Result {
    let count = optional_count(args, Error::Arity)?;
    let key = call.key(args, 1);
    match (call.keyspace.slot(key).edit::<List>()?, count) {
        (None, None) => call.reply.null(),
        (None, Some(_)) => call.reply.null_array(),
        (Some(mut list), None) => pop_each(&mut list, end, 1, |element| call.reply.bulk(element)),
        (Some(mut list), Some(count)) => List::pop_many(&mut list, end, count, call.reply),
    }
    Ok(())
}

fn lmove(call: &mut Call<'_>, args: Args<'_>) -> Result {
    move_element(call, args, List::parse_end(args[3])?, List::parse_end(args[4])?, args.get(5).copied())
}

fn rpoplpush(call: &mut Call<'_>, args: Args<'_>) -> Result {
    move_element(call, args, Back, Front, args.get(3).copied())
}

fn move_element(call: &mut Call<'_>, args: Args<'_>, from: End, to: End, timeout: Option<&[u8]>) -> Result {
    let timeout_ms = timeout.map(Arg::timeout_ms).transpose()?;
    let Some(element) = call.slot(args, 1).edit::<List>()?.and_then(|list| list.peek(from).map(<[u8]>::to_vec)) else {
        match timeout_ms {
            Some(timeout_ms) if !call.is_nested => return call.block(1..2, Kind::List, timeout_ms),
            _ => call.reply.null(),
        }
        return Ok(());
    };
    // Pushing first loses nothing to a destination of the wrong type, and never empties a list that rotates.
    push_each(call.slot(args, 2).edit_or_create()?, to, &[&element]);
    if let Some(mut source) = call.slot(args, 1).edit()? {
        pop_each(&mut source, from, 1, |_| {});
    }
    let name = |end| List::ENDS[usize::from(end == Back)];
    call.effects.command("LMOVE").word(args[1]).word(args[2]).word(name(from)).word(name(to));
    call.reply.bulk(element);
    Ok(())
}

/// The position that an index, which may count from the end, names in a list.
fn position(word: &[u8], list: &List) -> Result<Option<usize>> {
    let index = word.integer()?;
    Ok(index_range(index, index, list.len()).next())
}

fn lindex(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let key = call.key(args, 1);
    let element = match call.keyspace.get::<List>(key)? {
        Some(list) => position(args[2], list)?.and_then(|index| list.iter_from(index).next()),
        None => None,
    };
    call.reply.optional_bulk(element);
    Ok(())
}

fn lset(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let key = call.key(args, 1);
    let mut edit = call.keyspace.slot(key).edit::<List>()?.ok_or(Error::NO_SUCH_KEY)?;
    let (list, format) = edit.parts();
    list.set(position(args[2], list)?.ok_or("ERR index out of range")?, args[3], format);
    edit.changed("lset");
    call.reply.ok();
    Ok(())
}

fn lrange(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let (first, last) = (args[2].integer()?, args[3].integer()?);
    let key = call.key(args, 1);
    let list = call.keyspace.get::<List>(key)?;
    let range = index_range(first, last, list.map_or(0, List::len));
    call.reply.array(range.len());
    if let Some(list) = list.filter(|_| !range.is_empty()) {
        list.iter_from(range.start).take(range.len()).for_each(|element| call.reply.bulk(element));
    }
    Ok(())
}

fn ltrim(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let (first, last) = (args[2].integer()?, args[3].integer()?);
    if let Some(mut list) = call.slot(args, 1).edit::<List>()? {
        let kept = index_range(first, last, list.len());
        list.trim(kept);
        list.changed("ltrim");
    }
    call.reply.ok();
    Ok(())
}

fn linsert(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let shift = ["before", "after"].iter().position(|side| args[2].is(side)).ok_or(Error::SYNTAX)?;
    let len = call.slot(args, 1).edit::<List>()?.map_or(0, |mut edit| {
        let (list, format) = edit.parts();
        let Some(pivot) = list.iter().position(|element| element == args[3]) else { return -1 };
        list.insert(pivot + shift, args[4], format);
        edit.changed("linsert");
        edit.len() as i64
    });
    call.reply.integer(len);
    Ok(())
}

fn lrem(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let count = args[2].integer()?;
    let limit = if count == 0 { usize::MAX } else { count.unsigned_abs() as usize };
    let mut removed = 0;
    if let Some(mut edit) = call.slot(args, 1).edit::<List>()? {
        let (list, format) = edit.parts();
        removed = list.remove(args[3], if count < 0 { Back } else { Front }, limit, format);
        if removed > 0 {
            edit.changed("lrem");
        }
    }
    call.reply.count(removed);
    Ok(())
}

fn lpos(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let (mut rank, mut count, mut max_len) = (1, None, 0);
    for option in args[3..].chunks(2) {
        match option {
            [name, value] if name.is("rank") => rank = signed_count(value)?,
            [name, value] if name.is("count") => count = Some(at_least(0, value, "ERR COUNT can't be negative")?),
            [name, value] if name.is("maxlen") => max_len = at_least(0, value, "ERR MAXLEN can't be negative")?,
            _ => return Err(Error::SYNTAX),
        }
        if rank == 0 {
            return Err("ERR RANK can't be zero: use 1 to start from the first match, 2 from the second ... \
                        or use negative to start from the end of the list"
                .into());
        }
    }
    let unless_zero = |limit| if limit == 0 { usize::MAX } else { limit };
    let search = |elements: &mut dyn Iterator<Item = (usize, &[u8])>| -> Vec<usize> {
        let matches = elements.take(unless_zero(max_len)).filter(|&(_, element)| element == args[2]);
        let wanted = matches.skip(rank.unsigned_abs() as usize - 1).take(count.map_or(1, unless_zero));
        wanted.map(|(index, _)| index).collect()
    };
    let key = call.key(args, 1);
    let found = match call.keyspace.get::<List>(key)? {
        None => Vec::new(),
        Some(list) if rank > 0 => search(&mut list.iter().enumerate()),
        Some(list) => search(&mut (0..list.len()).rev().zip(list.iter().rev())),
    };
    match count {
        Some(_) => call.reply.array(found.len()),
        None if found.is_empty() => call.reply.null(),
        None => {}
    }
    found.into_iter().for_each(|index| call.reply.count(index));
    Ok(())
}
