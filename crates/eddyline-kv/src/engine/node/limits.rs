//! Holds clients to the limits on their buffers, each alone and all together.

use std::cmp::Reverse;
use std::time::Duration;

use super::Node;
use super::clients::{Client, Close, Role};
use crate::config::{ClientMemory, Config, OutputLimit};
use crate::engine::session::{ClientId, Session};

/// Active expiry waits for a subscriber that has more than this unsent.
const MAX_LAG_BYTES: usize = 512 << 10;
/// A client whose output has not moved for this long is taken not to be reading.
const STALL: Duration = Duration::from_secs(5);
/// Output that is lent counts as its client's own once it has waited this long.
const MAX_LOAN: Duration = Duration::from_secs(5);
/// Loans are also charged for input, each time that this much has arrived.
const CHARGE_STEP_BYTES: u64 = 32 << 20;

/// The limits that are needed for each command, worked out when the settings change.
#[derive(Debug)]
pub(in crate::engine) struct ClientLimits {
    total_bytes: u64,
    pub(in crate::engine) normal_output: OutputLimit,
}

impl ClientLimits {
    pub(in crate::engine) fn of(config: &Config) -> Self {
        Self { total_bytes: config.total_client_bytes(), normal_output: config.normal_output_limit() }
    }
}

impl Node {
    #[inline]
    pub(in crate::engine) fn output_limit(&self, client: &Client) -> OutputLimit {
        match client.role {
            Role::Replica => self.config.replica_output_limit(),
            // Its replies are dropped, once each command or transaction has ended.
            Role::Primary => OutputLimit::default(),
            _ if client.is_subscribed => self.config.output_limits.pubsub,
            _ => self.limits.normal_output,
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
            let (behind, client) = (self.replication.unsent_bytes(id), &mut self.clients[id]);
            let is_over = limit.soft_bytes > 0 && client.unsent_bytes() + behind > limit.soft_bytes;
            client.over_soft_limit_since = is_over.then(|| client.over_soft_limit_since.unwrap_or(now));
            if client
                .over_soft_limit_since
                .is_some_and(|since| now.saturating_sub(since).as_secs() >= limit.soft_seconds)
            {
                self.close_for_output(id);
            } else if client.buffers.waited_for(now) >= MAX_LOAN {
                self.clients.account(id, |buffers| buffers.own_loans(usize::MAX));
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
        if self.stats.input_bytes.abs_diff(self.loans_charged_at) >= CHARGE_STEP_BYTES {
            self.charge_loans();
        }
        if let Some(limit) = self.exceeded_client_limit() {
            self.evict_clients(limit);
        }
    }

    /// `maxmemory-clients` in bytes, unless the totals show that no client need be closed. This runs for every batch.
    #[inline]
    pub(in crate::engine) fn exceeded_client_limit(&self) -> Option<u64> {
        let (total, limit) = (self.clients.evictable_bytes() as u64, self.limits.total_bytes);
        if total <= limit {
            return None;
        }
        // If another client is the largest by now, this spares too little, and `evict_clients` finds that one.
        let largest = self.clients.largest.and_then(|id| self.clients.get(id)).filter(|client| !client.is_no_evict);
        let spared = largest.map_or(0, |client| self.spared_bytes(client.buffers.memory_bytes() as u64));
        (total - spared > limit).then_some(limit)
    }

    /// A *loan* is output that shares its memory with a key, or with other subscribers' copies of a message. Loans can
    /// keep in memory as much as has arrived since they were made, by outliving the values that this has replaced. So
    /// the clients that have loans are charged that much, each in proportion.
    #[cold]
    fn charge_loans(&mut self) {
        let arrived = self.stats.input_bytes.saturating_sub(self.loans_charged_at);
        self.loans_charged_at = self.stats.input_bytes;
        let evictable = self.clients.all().filter(|(_, client)| !client.is_no_evict && client.shown_output_bytes() > 0);
        let loans: Vec<_> = evictable.map(|(id, client)| (id, client.buffers.lent_bytes())).collect();
        let share = arrived as f64 / loans.iter().map(|(_, bytes)| bytes).sum::<usize>().max(1) as f64;
        for (id, bytes) in loans {
            self.clients.account(id, |buffers| buffers.own_loans((bytes as f64 * share) as usize));
        }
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
