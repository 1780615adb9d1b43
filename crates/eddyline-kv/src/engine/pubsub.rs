//! Publish and subscribe. A message is encoded once for each protocol, however many clients get it.

use std::collections::BTreeSet;

use eddyline::Bytes;

use super::client::Clients;
use super::registry::Registry;
use super::{Engine, Seat};
use crate::call::Args;
use crate::config::OutputLimit;
use crate::error::{Error, Result};
use crate::glob;
use crate::resp::{Protocol, Writer};
use crate::table::{Command, Flags};

const SUBSCRIBE: Flags = Flags::PUBSUB.union(Flags::NOSCRIPT).union(Flags::ALLOW_SUBSCRIBED);
const PUBLISH: Flags = Flags::PUBSUB.union(Flags::MAY_REPLICATE).union(Flags::FAST);

pub(super) const COMMANDS: &[Command] = &[
    Command::server("subscribe", -2, SUBSCRIBE, subscribe::<CHANNELS>),
    Command::server("psubscribe", -2, SUBSCRIBE, subscribe::<PATTERNS>),
    Command::server("ssubscribe", -2, SUBSCRIBE, subscribe::<SHARDS>),
    Command::server("unsubscribe", -1, SUBSCRIBE, unsubscribe::<CHANNELS>),
    Command::server("punsubscribe", -1, SUBSCRIBE, unsubscribe::<PATTERNS>),
    Command::server("sunsubscribe", -1, SUBSCRIBE, unsubscribe::<SHARDS>),
    Command::server("publish", 3, PUBLISH, publish),
    Command::server("spublish", 3, PUBLISH, shard_publish),
    Command::server("pubsub|channels", -2, Flags::PUBSUB, channels::<CHANNELS>),
    Command::server("pubsub|shardchannels", -2, Flags::PUBSUB, channels::<SHARDS>),
    Command::server("pubsub|numsub", -2, Flags::PUBSUB, count_subscribers::<CHANNELS>),
    Command::server("pubsub|shardnumsub", -2, Flags::PUBSUB, count_subscribers::<SHARDS>),
    Command::server("pubsub|numpat", 2, Flags::PUBSUB, count_patterns),
];

// The three things that can be subscribed to, as indices.
pub(super) const CHANNELS: usize = 0;
pub(super) const PATTERNS: usize = 1;
pub(super) const SHARDS: usize = 2;

#[derive(Debug, Default)]
pub(super) struct PubSub {
    pub(super) subscribers: [Registry<Seat>; 3],
}

fn subscribe<const KIND: usize>(engine: &mut Engine, args: Args<'_>) -> Result {
    for &name in &args[1..] {
        if engine.pubsub.subscribers[KIND].add(name, engine.current) {
            engine.client().subscriptions[KIND].insert(name.into());
        }
        engine.confirm(KIND, ["subscribe", "psubscribe", "ssubscribe"][KIND], Some(name));
    }
    Ok(())
}

fn unsubscribe<const KIND: usize>(engine: &mut Engine, args: Args<'_>) -> Result {
    let verb = ["unsubscribe", "punsubscribe", "sunsubscribe"][KIND];
    let all = if args.len() == 1 { engine.client().subscriptions[KIND].clone() } else { BTreeSet::new() };
    for name in args[1..].iter().copied().chain(all.iter().map(|name| &**name)) {
        engine.pubsub.subscribers[KIND].remove(name, engine.current);
        engine.client().subscriptions[KIND].remove(name);
        engine.confirm(KIND, verb, Some(name));
    }
    if args.len() == 1 && all.is_empty() {
        engine.confirm(KIND, verb, None);
    }
    Ok(())
}

fn publish(engine: &mut Engine, args: Args<'_>) -> Result {
    let receivers = engine.publish(args[1], args[2]);
    engine.reply.count(receivers);
    Ok(())
}

fn shard_publish(engine: &mut Engine, args: Args<'_>) -> Result {
    let Engine { pubsub, clients, config, .. } = engine;
    let receivers = pubsub.subscribers[SHARDS]
        .get(args[1])
        .map_or(0, |seats| send(&[b"smessage", args[1], args[2]], seats, clients, config.output_limits.pubsub));
    engine.end_overflowed();
    engine.reply.count(receivers);
    Ok(())
}

fn channels<const KIND: usize>(engine: &mut Engine, args: Args<'_>) -> Result {
    let pattern = match args {
        [_, _] => b"*",
        [_, _, pattern] => *pattern,
        _ => return Err(Error::Arity),
    };
    let names = engine.pubsub.subscribers[KIND].iter().map(|(name, _)| name);
    engine.reply.bulks(names.filter(|name| glob::matches(pattern, name)).collect::<Vec<_>>());
    Ok(())
}

fn count_subscribers<const KIND: usize>(engine: &mut Engine, args: Args<'_>) -> Result {
    engine.reply.array(args[2..].len() * 2);
    for name in &args[2..] {
        engine.reply.bulk(name);
        engine.reply.count(engine.pubsub.subscribers[KIND].get(name).map_or(0, BTreeSet::len));
    }
    Ok(())
}

fn count_patterns(engine: &mut Engine, _: Args<'_>) -> Result {
    engine.reply.count(engine.pubsub.subscribers[PATTERNS].len());
    Ok(())
}

fn send(words: Args<'_>, seats: &BTreeSet<Seat>, clients: &mut Clients, limit: OutputLimit) -> usize {
    let mut encoded: [Option<Bytes>; 2] = [None, None];
    for &seat in seats {
        let protocol = clients[seat].protocol;
        let message = encoded[usize::from(protocol == Protocol::Resp3)].get_or_insert_with(|| {
            let mut message = Writer::new(protocol);
            message.push(words.len());
            words.iter().for_each(|word| message.bulk(word));
            message.take().into()
        });
        clients.push(seat, message, limit);
    }
    seats.len()
}

impl Engine {
    /// Returns how many subscriptions the message matched.
    pub(super) fn publish(&mut self, channel: &[u8], message: &[u8]) -> usize {
        let Self { pubsub: PubSub { subscribers }, clients, config, .. } = self;
        let mut send = |words: Args<'_>, seats| send(words, seats, clients, config.output_limits.pubsub);
        let mut receivers =
            subscribers[CHANNELS].get(channel).map_or(0, |seats| send(&[b"message", channel, message], seats));
        for (pattern, seats) in subscribers[PATTERNS].iter().filter(|(pattern, _)| glob::matches(pattern, channel)) {
            receivers += send(&[b"pmessage", pattern, channel, message], seats);
        }
        self.end_overflowed();
        receivers
    }

    pub(super) fn unsubscribe_all(&mut self, seat: Seat) {
        let client = &mut self.clients[seat];
        client.is_subscribed = false;
        for (subscribers, names) in self.pubsub.subscribers.iter_mut().zip(std::mem::take(&mut client.subscriptions)) {
            names.iter().for_each(|name| subscribers.remove(name, seat));
        }
    }

    fn end_overflowed(&mut self) {
        while let Some(seat) = self.clients.overflowed.pop() {
            self.overflow(seat);
        }
    }

    fn confirm(&mut self, kind: usize, verb: &str, name: Option<&[u8]>) {
        let client = self.client();
        let counts = client.subscriptions.each_ref().map(BTreeSet::len);
        client.is_subscribed = counts != [0; 3];
        self.reply.push(3);
        self.reply.bulk(verb);
        self.reply.optional_bulk(name);
        self.reply.count(if kind == SHARDS { counts[SHARDS] } else { counts[CHANNELS] + counts[PATTERNS] });
    }
}
