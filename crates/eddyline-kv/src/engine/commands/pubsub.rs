//! The commands of publish and subscribe.

use std::collections::BTreeSet;

use crate::call::Args;
use crate::engine::context::{Context, ServerCommand};
use crate::engine::node::pubsub::{CHANNELS, PATTERNS, SHARDS};
use crate::engine::registry::cost_of;
use crate::error::{Error, Result};
use crate::glob;
use crate::table::{Command, Flags};

const SUBSCRIBE: Flags = Flags::PUBSUB.union(Flags::NOSCRIPT).union(Flags::ALLOW_SUBSCRIBED);
const PUBLISH: Flags = Flags::PUBSUB.union(Flags::MAY_REPLICATE).union(Flags::FAST);

pub(super) const COMMANDS: &[ServerCommand] = &[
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

fn subscribe<const KIND: usize>(context: &mut Context<'_>, args: Args<'_>) -> Result {
    for &name in &args[1..] {
        if context.node.pubsub.subscribers[KIND].add(name, context.session.client) {
            context.client().subscriptions[KIND].insert(name.into());
            context.client().subscription_bytes += cost_of(name);
        }
        confirm(context, KIND, ["subscribe", "psubscribe", "ssubscribe"][KIND], Some(name));
    }
    Ok(())
}

fn unsubscribe<const KIND: usize>(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let verb = ["unsubscribe", "punsubscribe", "sunsubscribe"][KIND];
    let all = if args.len() == 1 { context.client().subscriptions[KIND].clone() } else { BTreeSet::new() };
    for name in args[1..].iter().copied().chain(all.iter().map(|name| &**name)) {
        context.node.pubsub.subscribers[KIND].remove(name, context.session.client);
        if context.client().subscriptions[KIND].remove(name) {
            context.client().subscription_bytes -= cost_of(name);
        }
        confirm(context, KIND, verb, Some(name));
    }
    if args.len() == 1 && all.is_empty() {
        confirm(context, KIND, verb, None);
    }
    Ok(())
}

fn publish(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let receivers = context.node.publish(args[1], args[2]);
    context.store.effects.append_message(context.session.db, args);
    context.reply.count(receivers);
    Ok(())
}

fn shard_publish(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let receivers = context.node.publish_to_shard(args[1], args[2]);
    context.store.effects.append_message(context.session.db, args);
    context.reply.count(receivers);
    Ok(())
}

fn channels<const KIND: usize>(context: &mut Context<'_>, args: Args<'_>) -> Result {
    let pattern = match args {
        [_, _] => b"*",
        [_, _, pattern] => *pattern,
        _ => return Err(Error::Arity),
    };
    let names = context.node.pubsub.subscribers[KIND].iter().map(|(name, _)| name);
    context.reply.bulks(names.filter(|name| glob::matches(pattern, name)).collect::<Vec<_>>());
    Ok(())
}

fn count_subscribers<const KIND: usize>(context: &mut Context<'_>, args: Args<'_>) -> Result {
    context.reply.array(args[2..].len() * 2);
    for name in &args[2..] {
        context.reply.bulk(name);
        context.reply.count(context.node.pubsub.subscribers[KIND].get(name).map_or(0, BTreeSet::len));
    }
    Ok(())
}

fn count_patterns(context: &mut Context<'_>, _: Args<'_>) -> Result {
    context.reply.count(context.node.pubsub.subscribers[PATTERNS].len());
    Ok(())
}

fn confirm(context: &mut Context<'_>, kind: usize, verb: &str, name: Option<&[u8]>) {
    let client = context.client();
    let counts = client.subscriptions.each_ref().map(BTreeSet::len);
    client.is_subscribed = counts != [0; 3];
    context.reply.push(3);
    context.reply.bulk(verb);
    context.reply.optional_bulk(name);
    context.reply.count(if kind == SHARDS { counts[SHARDS] } else { counts[CHANNELS] + counts[PATTERNS] });
}
