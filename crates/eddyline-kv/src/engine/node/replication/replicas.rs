//! The replicas that follow this server, and the way that the stream reaches them.

use std::time::Duration;

use eddyline::Bytes;

use super::Blocks;
use crate::config::HostAndPort;
use crate::engine::node::Node;
use crate::engine::node::clients::Close;
use crate::engine::session::ClientId;
use crate::rdb;

/// What a client has said with `REPLCONF` before it asks for the stream.
#[derive(Clone, Debug, Default)]
pub(in crate::engine) struct Offer {
    /// Where it listens.
    pub(in crate::engine) host: Option<String>,
    pub(in crate::engine) port: u16,
    /// It can take a snapshot whose end is shown by a mark, in place of a length beforehand.
    pub(in crate::engine) takes_end_mark: bool,
    /// It wants no stream after the snapshot, as with `redis-cli --rdb`.
    pub(in crate::engine) wants_only_snapshot: bool,
    /// It asked with `SYNC`, which knows no ids, offsets or acknowledgements.
    pub(in crate::engine) predates_offsets: bool,
}

pub(in crate::engine) struct Replica {
    pub(in crate::engine) address: HostAndPort,
    pub(in crate::engine) offer: Offer,
    pub(in crate::engine) phase: Phase,
    /// The stream since its snapshot began, until it is online.
    pub(in crate::engine) held: Blocks,
    /// The offset up to which it has applied the stream, and that up to which its append-only file is synced.
    pub(in crate::engine) applied: Option<u64>,
    pub(in crate::engine) synced: Option<u64>,
    pub(in crate::engine) acknowledged_at: Duration,
}

/// How far a replica's sync has got.
pub(in crate::engine) enum Phase {
    /// Another snapshot is being made.
    Waiting,
    /// Its snapshot is sent as it is made, and then the mark.
    Receiving {
        snapshot: rdb::Feed,
        end_mark: String,
    },
    /// Its snapshot is kept until its length is known.
    Gathering {
        snapshot: rdb::Feed,
        gathered: Blocks,
    },
    /// It finds the end mark only if nothing follows, so the stream waits for its first acknowledgement.
    Loading,
    Online,
}

impl Replica {
    pub(in crate::engine) fn is_online(&self) -> bool {
        matches!(self.phase, Phase::Online)
    }

    /// Whole seconds since it last acknowledged.
    pub(in crate::engine) fn lag_seconds(&self, now: Duration) -> u64 {
        now.saturating_sub(self.acknowledged_at).as_secs()
    }
}

impl Node {
    /// Adds bytes to the stream: to the backlog, and for every replica. One that is too far behind is dropped.
    pub(in crate::engine) fn extend_stream(&mut self, bytes: &[u8]) {
        let piece = Bytes::copy_from_slice(bytes);
        self.replication.history.append(&piece, self.config.replication.backlog_bytes);
        let (limit, mut slow) = (self.config.replica_output_limit(), Vec::new());
        for (&client, replica) in &mut self.replication.replicas {
            let backlog_bytes = match replica.phase {
                _ if self.clients[client].closing().is_some() || replica.offer.wants_only_snapshot => continue,
                Phase::Waiting => continue,
                Phase::Online => {
                    self.clients.push(client, &piece);
                    self.clients[client].unsent_bytes()
                }
                Phase::Receiving { .. } | Phase::Gathering { .. } | Phase::Loading => {
                    replica.held.push(&piece);
                    replica.held.len()
                }
            };
            slow.extend(limit.is_exceeded_by(backlog_bytes).then_some(client));
        }
        slow.into_iter().for_each(|client| self.close_for_output(client));
    }

    /// Sends a replica something that is no part of the stream, or that it has missed.
    pub(in crate::engine) fn send_to_replica(&mut self, client: ClientId, bytes: impl Into<Bytes>) {
        self.clients.push(client, &bytes.into());
    }

    /// Sends a replica that has its snapshot the stream so far, and from now on as it comes.
    pub(in crate::engine) fn put_online(&mut self, client: ClientId) {
        let Some(replica) = self.replication.replicas.get_mut(&client) else { return };
        (replica.phase, replica.acknowledged_at) = (Phase::Online, self.now);
        std::mem::take(&mut replica.held).after(0).for_each(|block| self.clients.push(client, &block));
        tracing::info!(replica = %replica.address, "a replica is online");
    }

    /// Closes every replica's connection. Each then asks again, and so learns of a new history.
    pub(in crate::engine) fn drop_replicas(&mut self) {
        self.replication.alone_since = self.now;
        for client in std::mem::take(&mut self.replication.replicas).into_keys() {
            self.clients.close(client, Close::Abort);
        }
    }

    /// How many replicas have acknowledged within `min-replicas-max-lag`.
    pub(in crate::engine) fn good_replicas(&self) -> usize {
        let is_recent = |replica: &Replica| replica.lag_seconds(self.now) <= self.config.replication.max_lag_seconds;
        self.replication.replicas.values().filter(|replica| replica.is_online() && is_recent(replica)).count()
    }

    /// Whether `min-replicas-to-write` is in force.
    #[inline]
    pub(in crate::engine) fn needs_replicas(&self) -> bool {
        self.config.replication.min_replicas > 0 && self.config.replication.max_lag_seconds > 0
    }
}
