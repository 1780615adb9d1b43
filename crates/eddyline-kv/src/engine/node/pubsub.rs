//! Who subscribes to what. A message is encoded once for each protocol, however many clients get it.

use std::collections::BTreeSet;
use std::mem;

use eddyline::Bytes;

use super::Node;
use crate::call::Args;
use crate::engine::registry::Registry;
use crate::engine::session::ClientId;
use crate::glob;
use crate::resp::{Protocol, Writer};

// The three things that can be subscribed to, as indices.
pub(in crate::engine) const CHANNELS: usize = 0;
pub(in crate::engine) const PATTERNS: usize = 1;
pub(in crate::engine) const SHARDS: usize = 2;

#[derive(Debug, Default)]
pub(in crate::engine) struct PubSub {
    pub(in crate::engine) subscribers: [Registry<ClientId>; 3],
}

impl Node {
    /// Returns how many subscriptions the message matched.
    pub(in crate::engine) fn publish(&mut self, channel: &[u8], message: &[u8]) -> usize {
        let pubsub = mem::take(&mut self.pubsub);
        let subscribers = pubsub.subscribers[CHANNELS].get(channel);
        let mut receivers = subscribers.map_or(0, |clients| self.send(&[b"message", channel, message], clients));
        for (pattern, clients) in pubsub.subscribers[PATTERNS].iter() {
            if glob::matches(pattern, channel) {
                receivers += self.send(&[b"pmessage", pattern, channel, message], clients);
            }
        }
        self.pubsub = pubsub;
        receivers
    }

    /// Returns how many clients subscribe to the shard channel.
    pub(in crate::engine) fn publish_to_shard(&mut self, channel: &[u8], message: &[u8]) -> usize {
        let pubsub = mem::take(&mut self.pubsub);
        let subscribers = pubsub.subscribers[SHARDS].get(channel);
        let receivers = subscribers.map_or(0, |clients| self.send(&[b"smessage", channel, message], clients));
        self.pubsub = pubsub;
        receivers
    }

    pub(in crate::engine) fn unsubscribe_all(&mut self, client: ClientId) {
        (self.clients[client].is_subscribed, self.clients[client].subscription_bytes) = (false, 0);
        let subscriptions = mem::take(&mut self.clients[client].subscriptions);
        for (subscribers, names) in self.pubsub.subscribers.iter_mut().zip(subscriptions) {
            names.iter().for_each(|name| subscribers.remove(name, client));
        }
    }

    /// Sends a client an encoded message that answers no command, unless that takes it past its output limit.
    pub(in crate::engine) fn push(&mut self, id: ClientId, message: &Bytes) {
        let client = &self.clients[id];
        if self.output_limit(client).is_exceeded_by(client.unsent_bytes() + message.len()) {
            self.close_for_output(id);
        } else if client.closing().is_none() && !client.is_disconnected {
            if self.lags(client) {
                self.clients.lagging.insert(id);
            }
            self.clients.push(id, message);
        }
    }

    fn send(&mut self, words: Args<'_>, clients: &BTreeSet<ClientId>) -> usize {
        let mut encoded: [Option<Bytes>; 2] = [None, None];
        for &client in clients {
            let protocol = self.clients[client].protocol;
            let message = encoded[usize::from(protocol == Protocol::Resp3)].get_or_insert_with(|| {
                let mut message = Writer::new(protocol);
                message.push(words.len());
                words.iter().for_each(|word| message.bulk(word));
                message.take().into()
            });
            self.push(client, message);
        }
        clients.len()
    }
}
