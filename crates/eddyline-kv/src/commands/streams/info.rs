//! `XINFO` and `XPENDING`.

use super::ids::{parse_end, parse_start};
use super::{count_or_all, no_group, no_key_or_group, reply_each, reply_entries, reply_entry, subcommand_syntax};
use crate::call::{Arg, Args, Call};
use crate::error::{Error, Result};
use crate::keyspace::Keyspace;
use crate::resp::Writer;
use crate::value::stream::{Delivery, Group, Id, Log, Stream};

/// How many entries `XINFO STREAM FULL` lists of each kind, unless it is told.
const DEFAULT_COUNT: usize = 10;

/// Writes a map's key, and returns the writer for its value.
fn field<'a>(reply: &'a mut Writer, name: &str) -> &'a mut Writer {
    reply.bulk(name);
    reply
}

fn optional_integer(reply: &mut Writer, integer: Option<i64>) {
    match integer {
        Some(integer) => reply.integer(integer),
        None => reply.null(),
    }
}

fn subject<'a>(keyspace: &'a mut Keyspace, db: usize, args: Args<'_>) -> Result<&'a Stream> {
    keyspace.get(keyspace.key(db, args[2]))?.ok_or(Error::NO_SUCH_KEY)
}

pub(super) fn consumers(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let (now, reply) = (call.keyspace.now(), &mut *call.reply);
    let group = subject(call.keyspace, call.db, args)?.group(args[3]).ok_or_else(|| no_group(args[2], args[3]))?;
    reply.array(group.consumers().len());
    for consumer in group.consumers() {
        reply.map(4);
        field(reply, "name").bulk(&consumer.name);
        field(reply, "pending").count(consumer.pending().len());
        field(reply, "idle").integer((now - consumer.seen_at).max(0));
        field(reply, "inactive").integer(consumer.active_at.map_or(-1, |at| (now - at).max(0)));
    }
    Ok(())
}

pub(super) fn groups(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let (stream, reply) = (subject(call.keyspace, call.db, args)?, &mut *call.reply);
    reply.array(stream.groups().len());
    for (name, group) in stream.groups() {
        reply.map(6);
        field(reply, "name").bulk(name);
        field(reply, "consumers").count(group.consumers().len());
        field(reply, "pending").count(group.pending().len());
        reply_progress(reply, group, &stream.log);
    }
    Ok(())
}

fn reply_progress(reply: &mut Writer, group: &Group, log: &Log) {
    field(reply, "last-delivered-id").bulk(group.last_id.text());
    optional_integer(field(reply, "entries-read"), group.entries_read.map(|read| read as i64));
    optional_integer(field(reply, "lag"), group.lag(log));
}

pub(super) fn stream(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let (stream, reply) = (subject(call.keyspace, call.db, args)?, &mut *call.reply);
    let full_count = match args[3..] {
        [] => None,
        [full] if full.is("full") => Some(DEFAULT_COUNT),
        [full, name, count] if full.is("full") && name.is("count") => match count.integer()? {
            ..0 => Some(DEFAULT_COUNT),
            count => Some(count_or_all(count)),
        },
        _ => return Err(subcommand_syntax(args)),
    };
    let log = &stream.log;
    reply.map(if full_count.is_some() { 9 } else { 10 });
    field(reply, "length").count(log.len());
    // There is no radix tree, but clients expect these two. Redis has a key in its tree for each chunk.
    field(reply, "radix-tree-keys").count(log.chunk_count());
    field(reply, "radix-tree-nodes").count(log.chunk_count() + 1);
    field(reply, "last-generated-id").bulk(log.last_id.text());
    field(reply, "max-deleted-entry-id").bulk(log.max_deleted_id.text());
    field(reply, "entries-added").integer(log.entries_added as i64);
    field(reply, "recorded-first-entry-id").bulk(log.first_id().text());
    if let Some(count) = full_count {
        reply_entries(field(reply, "entries"), log.entries_from(Id::ZERO).take(count));
        field(reply, "groups").array(stream.groups().len());
        stream.groups().for_each(|(name, group)| reply_full_group(reply, name, group, log, count));
        return Ok(());
    }
    field(reply, "groups").count(stream.groups().len());
    let (first, last) = (log.entries_from(Id::ZERO).next(), log.entries_back_from(Id::MAX).next());
    for (name, entry) in [("first-entry", first), ("last-entry", last)] {
        match entry {
            Some(entry) => reply_entry(field(reply, name), &entry),
            None => field(reply, name).null(),
        }
    }
    Ok(())
}

fn reply_full_group(reply: &mut Writer, name: &[u8], group: &Group, log: &Log, count: usize) {
    reply.map(7);
    field(reply, "name").bulk(name);
    reply_progress(reply, group, log);
    field(reply, "pel-count").count(group.pending().len());
    reply_each(field(reply, "pending"), group.pending().iter().take(count), |reply, (id, delivery)| {
        reply_delivery(reply, group, id, delivery, delivery.at);
    });
    field(reply, "consumers").array(group.consumers().len());
    for consumer in group.consumers() {
        reply.map(5);
        field(reply, "name").bulk(&consumer.name);
        field(reply, "seen-time").integer(consumer.seen_at);
        field(reply, "active-time").integer(consumer.active_at.unwrap_or(-1));
        field(reply, "pel-count").count(consumer.pending().len());
        reply_each(field(reply, "pending"), consumer.pending().ids().take(count), |reply, id| {
            let delivery = &group.pending()[id];
            reply.array(3);
            reply.bulk(id.text());
            reply.integer(delivery.at);
            reply.integer(delivery.count);
        });
    }
}

/// `time` is that of the delivery, in whichever way the command gives it.
fn reply_delivery(reply: &mut Writer, group: &Group, id: Id, delivery: &Delivery, time: i64) {
    reply.array(4);
    reply.bulk(id.text());
    reply.bulk(&group.consumer(delivery.consumer).name);
    reply.integer(time);
    reply.integer(delivery.count);
}

/// The pending entries that `XPENDING` is asked to list.
struct Selection<'a> {
    min_idle_ms: i64,
    count: usize,
    first: Id,
    last: Id,
    consumer: Option<&'a [u8]>,
}

impl<'a> Selection<'a> {
    fn parse(words: Args<'a>) -> Result<Self> {
        let (min_idle_ms, words) = match *words {
            _ if !(3..=6).contains(&words.len()) => return Err(Error::SYNTAX),
            [name, idle, ref rest @ ..] if name.is("idle") => (idle.integer()?, rest),
            _ => (0, words),
        };
        let [first, last, count, rest @ ..] = words else { return Err(Error::SYNTAX) };
        let count = count.integer()?.max(0) as usize;
        Ok(Self {
            min_idle_ms,
            count,
            first: parse_start(first)?,
            last: parse_end(last)?,
            consumer: rest.first().copied(),
        })
    }

    fn reply<'g>(
        &self,
        reply: &mut Writer,
        group: &Group,
        now: i64,
        from_first: impl Iterator<Item = (Id, &'g Delivery)>,
    ) {
        let idle_ms = |delivery: &Delivery| (now - delivery.at).max(0);
        let in_range = from_first.take_while(|(id, _)| *id <= self.last);
        let listed = in_range.filter(|(_, delivery)| idle_ms(delivery) >= self.min_idle_ms).take(self.count);
        reply_each(reply, listed, |reply, (id, delivery)| {
            reply_delivery(reply, group, id, delivery, idle_ms(delivery))
        });
    }
}

pub(super) fn xpending(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let selection = (args.len() > 3).then(|| Selection::parse(&args[3..])).transpose()?;
    let (key, now, reply) = (call.key(args, 1), call.keyspace.now(), &mut *call.reply);
    let group = call.keyspace.get::<Stream>(key)?.and_then(|stream| stream.group(args[2]));
    let group = group.ok_or_else(|| no_key_or_group(args[1], args[2], ""))?;
    let Some(selection) = selection else {
        reply_summary(reply, group);
        return Ok(());
    };
    match selection.consumer.map(|name| group.find_consumer(name)) {
        None => selection.reply(reply, group, now, group.pending().iter_from(selection.first)),
        Some(None) => reply.array(0),
        Some(Some(consumer)) => {
            let ids = group.consumer(consumer).pending().ids_from(selection.first);
            selection.reply(reply, group, now, ids.map(|id| (id, &group.pending()[id])));
        }
    }
    Ok(())
}

fn reply_summary(reply: &mut Writer, group: &Group) {
    let pending = group.pending();
    reply.array(4);
    reply.count(pending.len());
    for end in [pending.ids().next(), pending.last_id()] {
        reply.optional_bulk(end.map(|id| id.text()));
    }
    if pending.is_empty() {
        return reply.null_array();
    }
    reply_each(reply, group.consumers().filter(|consumer| !consumer.pending().is_empty()), |reply, consumer| {
        reply.array(2);
        reply.bulk(&consumer.name);
        reply.bulk_integer(consumer.pending().len());
    });
}
