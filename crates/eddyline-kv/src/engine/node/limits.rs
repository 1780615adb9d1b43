//! Holds clients to the limits on their buffers, each alone and all together.

use std::cmp::Reverse;
use std::time::Duration;

use super::Node;
use super::clients::{Client, Close, Role};
use crate::config::{ClientMemory, OutputLimit};
use crate::engine::session::{ClientId, Session};

/// The least that `maxmemory-clients auto` allows.
const MIN_AUTOMATIC_BYTES: u64 = 256 << 20;
/// Active expiry waits for a subscriber that has more than this unsent.
const MAX_LAG_BYTES: usize = 512 << 10;
/// A client whose output has not moved for this long is taken not to be reading.
const STALL: Duration = Duration::from_secs(5);
/// Output that is lent counts as its client's own once it has waited this long.
const MAX_LOAN: Duration = Duration::from_secs(5);

impl Node {
    #[inline]
    pub(in crate::engine) fn output_limit(&self, client: &Client) -> OutputLimit {
        match client.role {
            Role::Replica => self.config.replica_output_limit(),
            // Its replies are dropped, once each command or transaction has ended.
            Role::Primary => OutputLimit::default(),
            _ if client.is_subscribed => self.config.output_limits.pubsub,
            _ => self.config.output_limits.normal,
        }
    }

    /// Ends a client that does not read its output.
    pub(in crate::engine) fn close_for_output(&mut self, client: ClientId) {
        if self.clients[client].closing().is_none() {
            let address = &self.clients[client].identity.address;
            tracing::warn!(address, "closing a client that has passed client-output-buffer-limit");
            self.stats.output_limit_disconnections += 1;
        }
        self.clients.close(client, Close::Abort);
    }

    /// Ends a client that has more commands waiting than it may. A primary's transaction must run, whatever its size.
    pub(in crate::engine) fn limit_queued_input(&mut self, session: &Session) {
        if session.queued_bytes() > self.config.query_buffer_bytes
            && self.clients[session.client].role != Role::Primary
            && self.clients[session.client].closing().is_none()
        {
            self.stats.query_limit_disconnections += 1;
            self.clients.dismiss(session.client, "ERR the commands that wait to run exceed client-query-buffer-limit");
        }
    }

    /// Looks at each client whose output is waiting, and ends those that have been past their soft limit for too long.
    pub(in crate::engine) fn check_waiting_output(&mut self) {
        let is_waiting = |client: &Client| client.shown_output_bytes() > 0 || client.over_soft_limit_since.is_some();
        for id in self.clients.open().filter(|(_, client)| is_waiting(client)).map(|(id, _)| id).collect::<Vec<_>>() {
            let (limit, now) = (self.output_limit(&self.clients[id]), self.now);
            let client = &mut self.clients[id];
            let is_over = limit.soft_bytes > 0 && client.unsent_bytes() > limit.soft_bytes;
            client.over_soft_limit_since = is_over.then(|| client.over_soft_limit_since.unwrap_or(now));
            if client
                .over_soft_limit_since
                .is_some_and(|since| now.saturating_sub(since).as_secs() >= limit.soft_seconds)
            {
                self.close_for_output(id);
            } else if client.buffers.waited_for(now) >= MAX_LOAN {
                self.clients.account(id, |buffers| buffers.own_loans());
            }
        }
    }

    /// Whether a client has so many pushed messages unsent that whoever can wait should send it no more for now.
    #[inline]
    pub(in crate::engine) fn lags(&self, client: &Client) -> bool {
        let (limit, unsent) = (self.output_limit(client), client.unsent_bytes());
        unsent > MAX_LAG_BYTES || limit.is_exceeded_by(unsent * 4)
    }

    /// Whether any of the clients that were found to lag still does, and is reading.
    pub(in crate::engine) fn has_lagging_reader(&mut self) -> bool {
        while let Some(&id) = self.clients.lagging.first() {
            let lags = self.clients.get(id).is_some_and(|client| client.closing().is_none() && self.lags(client));
            if lags && self.clients[id].buffers.stalled_for(self.now) < STALL {
                return true;
            }
            self.clients.lagging.remove(&id);
        }
        false
    }

    /// Ends the clients with the largest buffers until the rest are within `maxmemory-clients`.
    #[inline]
    pub(in crate::engine) fn limit_client_memory(&mut self) {
        if let Some(limit) = self.exceeded_client_limit() {
            self.evict_clients(limit);
        }
    }

    /// `maxmemory-clients` in bytes, unless the totals show that no client need be closed. This runs in every turn.
    #[inline]
    pub(in crate::engine) fn exceeded_client_limit(&self) -> Option<u64> {
        let max_memory = self.config.keyspace.max_memory;
        let limit = match self.config.client_memory {
            ClientMemory::Bytes(bytes) => bytes,
            ClientMemory::Percent(percent) => max_memory / 100 * percent,
            ClientMemory::Automatic if max_memory == 0 => 0,
            ClientMemory::Automatic => MIN_AUTOMATIC_BYTES.max(max_memory / 4),
        };
        let total = self.clients.evictable_bytes() as u64;
        if limit == 0 || total <= limit {
            return None;
        }
        // If another client is the largest by now, this spares too little, and `evict_clients` finds that one.
        let largest = self.clients.largest.and_then(|id| self.clients.get(id)).filter(|client| !client.is_no_evict);
        let spared = largest.map_or(0, |client| self.spared_bytes(client.buffers.memory_bytes() as u64));
        (total - spared > limit).then_some(limit)
    }

    /// How much of the largest client's buffers does not count. The default must not refuse a lone value that the
    /// keyspace has room for.
    fn spared_bytes(&self, bytes: u64) -> u64 {
        if self.config.client_memory == ClientMemory::Automatic {
            bytes.min(self.config.keyspace.max_memory)
        } else {
            0
        }
    }

    #[cold]
    fn evict_clients(&mut self, limit: u64) {
        let evictable = self.clients.all().filter(|(_, it)| !it.is_no_evict && it.closing() != Some(Close::Abort));
        let mut sizes: Vec<_> = evictable.map(|(id, client)| (client.buffers.memory_bytes() as u64, id)).collect();
        sizes.sort_unstable_by_key(|(bytes, _)| Reverse(*bytes));
        let mut total: u64 = sizes.iter().map(|(bytes, _)| bytes).sum();
        for (bytes, id) in sizes {
            if total - self.spared_bytes(bytes) <= limit {
                self.clients.largest = Some(id);
                break;
            }
            let address = &self.clients[id].identity.address;
            tracing::warn!(address, bytes, "closing the client with the largest buffers, to keep maxmemory-clients");
            self.stats.evicted_clients += 1;
            self.clients.close(id, Close::Abort);
            total -= bytes;
        }
    }
}
