//! The replicas that follow this server, and the way that the stream reaches them.
//!
//! A replica that keeps up is given the stream as it comes. One that is behind is given it from the backlog, as fast as
//! it reads, and the backlog grows to hold what it lacks. So however many replicas are behind, they share one copy.

use std::time::Duration;

use eddyline::Bytes;

use super::{Blocks, Replication};
use crate::config::HostAndPort;
use crate::engine::node::Node;
use crate::engine::node::clients::Close;
use crate::engine::session::ClientId;
use crate::rdb;

/// A replica is given more of the stream while less than this waits to be sent to it.
const WINDOW_BYTES: usize = 2 << 20;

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
    /// The offset from which it has yet to be given the stream. `None` before its snapshot has begun, or if it wants
    /// no stream.
    pub(in crate::engine) next_offset: Option<u64>,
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

impl Replication {
    /// How much of the stream a client has yet to be given, if it is a replica.
    pub(in crate::engine) fn unsent_bytes(&self, client: ClientId) -> usize {
        let next_offset = self.replicas.get(&client).and_then(|replica| replica.next_offset);
        next_offset.map_or(0, |offset| (self.history.offset - offset) as usize)
    }

    /// [`Self::unsent_bytes`] for the replica that is furthest behind.
    pub(in crate::engine) fn most_unsent_bytes(&self) -> usize {
        self.replicas.keys().map(|client| self.unsent_bytes(*client)).max().unwrap_or(0)
    }
}

impl Node {
    /// Adds bytes to the stream: to the backlog, and for every replica. One that is too far behind is dropped.
    pub(in crate::engine) fn extend_stream(&mut self, bytes: &[u8]) {
        let (piece, start) = (Bytes::copy_from_slice(bytes), self.replication.history.offset);
        let (limit, end) = (self.config.replica_output_limit(), start + bytes.len() as u64);
        let (mut kept_bytes, mut slow) = (self.config.replication.backlog_bytes, Vec::new());
        for (&client, replica) in &mut self.replication.replicas {
            let (is_online, Some(next_offset)) = (replica.is_online(), &mut replica.next_offset) else { continue };
            if is_online && *next_offset == start && self.clients[client].unsent_bytes() < WINDOW_BYTES {
                self.clients.push(client, &piece);
                *next_offset = end;
            }
            let behind = (end - *next_offset) as usize;
            if limit.is_exceeded_by(behind + if is_online { self.clients[client].unsent_bytes() } else { 0 }) {
                replica.next_offset = None;
                slow.push(client);
            } else {
                kept_bytes = kept_bytes.max(behind);
            }
        }
        self.replication.history.append(&piece, kept_bytes);
        slow.into_iter().for_each(|client| self.close_for_output(client));
    }

    /// Gives the replicas that are behind as much of the backlog as they have room for.
    pub(in crate::engine) fn send_backlog(&mut self) {
        let Replication { history, replicas, .. } = &mut self.replication;
        for (&client, replica) in replicas.iter_mut().filter(|(_, replica)| replica.is_online()) {
            while let Some(next_offset) = &mut replica.next_offset
                && self.clients[client].unsent_bytes() < WINDOW_BYTES
                && let Some(block) = history.block_at(*next_offset)
            {
                *next_offset += block.len() as u64;
                self.clients.push(client, &block);
            }
        }
    }

    /// Sends a replica something that is no part of the stream.
    pub(in crate::engine) fn send_to_replica(&mut self, client: ClientId, bytes: impl Into<Bytes>) {
        self.clients.push(client, &bytes.into());
    }

    /// Lets a replica that has its snapshot have the stream.
    pub(in crate::engine) fn put_online(&mut self, client: ClientId) {
        let Some(replica) = self.replication.replicas.get_mut(&client) else { return };
        (replica.phase, replica.acknowledged_at) = (Phase::Online, self.now);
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
