//! `XREAD` and `XREADGROUP`.

use std::ops::Range;

use smallvec::SmallVec;

use super::consumer::{Consuming, Names};
use super::ids::parse_id;
use super::{count_or_all, no_key_or_group, reply_each, reply_entries, reply_entry};
use crate::call::{Arg, Args, Call, Wait};
use crate::commands::name_of;
use crate::error::{Error, Result};
use crate::keyspace::{Key, Kind};
use crate::number::parse_integer;
use crate::resp::{Deferred, Queue, Writer};
use crate::value::Object;
use crate::value::stream::{Id, Stream};

/// How `XREADGROUP` holds `>`, which asks for the entries that no consumer has had.
const UNDELIVERED: Id = Id::MAX;

/// Each key, with the ID after which to read.
type Positions<'a> = SmallVec<[(Key<'a>, Id); 4]>;

struct Options<'a> {
    timeout_ms: Option<u64>,
    count: usize,
    /// The group and the consumer.
    reader: Option<(&'a [u8], &'a [u8])>,
    /// Whether entries count as acknowledged when they are delivered.
    no_ack: bool,
    /// The positions of the keys among the arguments. Their IDs follow them.
    keys: Range<usize>,
}

impl<'a> Options<'a> {
    fn parse(args: Args<'a>, in_group: bool, now: i64) -> Result<Self> {
        let mut options = Self { timeout_ms: None, count: usize::MAX, reader: None, no_ack: false, keys: 0..0 };
        let only_in_group = |name: &str| match in_group {
            true => Ok(()),
            false => Err(format!("ERR The {name} option is only supported by XREADGROUP. You called XREAD instead.")),
        };
        let mut words = &args[1..];
        loop {
            words = match *words {
                [name, _, ..] if name.is("streams") => break,
                [name, count, ref rest @ ..] if name.is("count") => {
                    options.count = count_or_all(count.integer()?);
                    rest
                }
                [name, timeout, ref rest @ ..] if name.is("block") => {
                    options.timeout_ms = Some(parse_timeout(timeout, now)?);
                    rest
                }
                [name, group, consumer, ref rest @ ..] if name.is("group") => {
                    only_in_group("GROUP")?;
                    options.reader = Some((group, consumer));
                    rest
                }
                [name, ref rest @ ..] if name.is("noack") => {
                    only_in_group("NOACK")?;
                    options.no_ack = true;
                    rest
                }
                _ => return Err(Error::SYNTAX),
            };
        }
        if words.len().is_multiple_of(2) {
            let (name, symbol) = (name_of(args), if in_group { '>' } else { '$' });
            let rule = format!("for each stream key an ID or '{symbol}' must be specified.");
            return Err(format!("ERR Unbalanced '{name}' list of streams: {rule}").into());
        }
        options.keys = args.len() - words.len() + 1..args.len() - words.len() / 2;
        Ok(options)
    }

    /// Looks up every key, and has `resolve` read the ID that goes with it.
    fn positions(
        &self,
        call: &mut Call<'_>,
        args: Args<'a>,
        resolve: impl Fn(Key<'_>, Option<&Stream>, &[u8]) -> Result<Id>,
    ) -> Result<Positions<'a>> {
        let mut positions = Positions::new();
        for position in self.keys.clone() {
            let key = call.key(args, position);
            positions.push((key, resolve(key, call.keyspace.get(key)?, args[position + self.keys.len()])?));
        }
        Ok(positions)
    }
}

fn parse_timeout(word: &[u8], now: i64) -> Result<u64> {
    let timeout = parse_integer(word).ok_or("ERR timeout is not an integer or out of range")?;
    let milliseconds = u64::try_from(timeout).or(Err("ERR timeout is negative"))?;
    timeout.checked_add(now).map(|_| milliseconds).ok_or("ERR timeout is out of range".into())
}

/// The reply: the key and entries of each stream that has any.
struct Served {
    header: Deferred,
    streams: usize,
}

impl Served {
    fn new(reply: &mut Writer) -> Self {
        Self { header: reply.defer(), streams: 0 }
    }

    /// Writes a stream's key. Its entries must follow.
    fn start_stream(&mut self, reply: &mut Writer, key: &[u8]) {
        if !reply.is_resp3() {
            reply.array(2);
        }
        reply.bulk(key);
        self.streams += 1;
    }

    /// Ends the reply. If it is empty and the command may wait, this writes nothing and returns the timeout.
    fn finish(self, call: &mut Call<'_>, options: &Options<'_>) -> Option<u64> {
        match self.streams {
            0 if options.timeout_ms.is_some() && !call.is_nested => return options.timeout_ms,
            0 => call.reply.null_array(),
            streams if call.reply.is_resp3() => call.reply.finish_map(self.header, streams),
            streams => call.reply.finish_array(self.header, streams),
        }
        None
    }
}

pub(super) fn xread(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let options = Options::parse(args, false, call.keyspace.now())?;
    let positions = options.positions(call, args, |_, stream, id| match id {
        b"$" => Ok(stream.map_or(Id::ZERO, |stream| stream.log.last_id)),
        b">" => Err("ERR The > ID can be specified only when calling XREADGROUP using the GROUP <group> <consumer> \
                     option."
            .into()),
        _ => parse_id(id),
    })?;
    let (allowance, mut served) = (call.allowance(), Served::new(call.reply));
    for &(key, after) in &positions {
        let stream = call.keyspace.peek(key).map(Stream::of).transpose()?;
        let Some((stream, first)) = stream.zip(after.next()) else { continue };
        let mut entries = stream.log.entries_from(first).take(options.count).peekable();
        if entries.peek().is_some() {
            served.start_stream(call.reply, key.name);
            reply_entries(call.reply, entries);
            allowance.check(call.reply)?;
        }
    }
    if let Some(timeout_ms) = served.finish(call, &options) {
        // When the command runs again, `$` must still mean the last entry of now.
        let ids: Vec<_> = positions.iter().map(|(_, id)| id.text()).collect();
        let words: Vec<&[u8]> = args[..options.keys.end].iter().copied().chain(ids.iter().map(AsRef::as_ref)).collect();
        *call.wait =
            Some(Wait { command: Some(Queue::of(&words)), ..Wait::new(options.keys, Kind::Stream, timeout_ms) });
    }
    Ok(())
}

pub(super) fn xreadgroup(call: &mut Call<'_>, args: Args<'_>) -> Result {
    let now = call.keyspace.now();
    let options = Options::parse(args, true, now)?;
    let (group, consumer) = options.reader.ok_or("ERR Missing GROUP option for XREADGROUP")?;
    let positions = options.positions(call, args, |key, stream, id| match id {
        _ if stream.and_then(|stream| stream.group(group)).is_none() => {
            Err(no_key_or_group(key.name, group, " in XREADGROUP with GROUP option"))
        }
        b"$" => Err("ERR The $ ID is meaningless in the context of XREADGROUP: you want to read the history of this \
                     consumer by specifying a proper ID, or use the > ID to get new messages. The $ ID would just \
                     return an empty result set."
            .into()),
        b">" => Ok(UNDELIVERED),
        _ => parse_id(id),
    })?;
    let (allowance, mut served) = (call.allowance(), Served::new(call.reply));
    for (key, after) in positions {
        // An error would hide the deliveries made so far, so a reply that is too large just ends here.
        if allowance.check(call.reply).is_err() {
            break;
        }
        let Some(mut stream) = call.keyspace.slot(key).edit::<Stream>()? else { continue };
        let names = Names { key: key.name, group, consumer };
        Consuming::run(&mut stream, names, now, call.effects, |consuming| {
            let start = |reply: &mut Writer| served.start_stream(reply, key.name);
            match after.next() {
                Some(first) => redeliver(consuming, first, &options, now, call.reply, start),
                None => deliver(consuming, &options, now, call.reply, start),
            }
        });
    }
    if let Some(timeout_ms) = served.finish(call, &options) {
        *call.wait = Some(Wait { ends_with_key: true, ..Wait::new(options.keys, Kind::Stream, timeout_ms) });
    }
    Ok(())
}

/// Writes the entries that the group has yet to read, after calling `start`, if there are any.
fn deliver(
    consuming: &mut Consuming<'_>,
    options: &Options<'_>,
    now: i64,
    reply: &mut Writer,
    start: impl FnOnce(&mut Writer),
) {
    let (log, Some(first)) = (consuming.log, consuming.group.last_id.next()) else { return };
    let mut entries = log.entries_from(first).take(options.count).peekable();
    if entries.peek().is_none() {
        return;
    }
    start(reply);
    reply_each(reply, entries, |reply, entry| {
        consuming.group.advance(entry.id, log);
        if !options.no_ack {
            consuming.assign(entry.id, now, 1);
            consuming.mark_active();
        }
        reply_entry(reply, &entry);
    });
    consuming.state_position();
}

/// Writes the entries that are pending with the consumer from `first` on, after calling `start`.
fn redeliver(
    consuming: &mut Consuming<'_>,
    first: Id,
    options: &Options<'_>,
    now: i64,
    reply: &mut Writer,
    start: impl FnOnce(&mut Writer),
) {
    let pending = consuming.group.consumer(consuming.consumer).pending();
    let ids: Vec<Id> = pending.ids_from(first).take(options.count).collect();
    start(reply);
    reply.array(ids.len());
    for id in ids {
        if let Some(entry) = consuming.log.get(id) {
            consuming.assign(id, now, consuming.group.pending()[id].count.saturating_add(1));
            reply_entry(reply, &entry);
        } else {
            reply.array(2);
            reply.bulk(id.text());
            reply.null_array();
        }
    }
}
