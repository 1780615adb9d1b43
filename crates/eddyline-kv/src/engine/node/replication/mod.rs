//! The state of replication.
//!
//! A *primary* takes writes, and sends their effects to its *replicas* as the *stream*. A replica applies the stream, and
//! passes it on unchanged to replicas of its own. A new replica first gets a snapshot, which is a *full sync*. One that
//! comes back gets only what it has missed, from the *backlog*, which is a *partial resync*.

mod history;
mod replicas;
mod upstream;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

pub(in crate::engine) use self::history::{Blocks, History};
pub(in crate::engine) use self::replicas::{Offer, Phase, Replica};
pub(crate) use self::upstream::LinkOrder;
pub(in crate::engine) use self::upstream::{Framing, Link, Transfer, Upstream};
use super::Node;
use crate::engine::session::ClientId;

pub(in crate::engine) struct Replication {
    pub(in crate::engine) history: History,
    pub(in crate::engine) replicas: BTreeMap<ClientId, Replica>,
    /// Set while this server is a replica.
    pub(in crate::engine) upstream: Option<Box<Upstream>>,
    /// Numbers the connections to a primary, so that news of one that has been given up can be told apart.
    pub(in crate::engine) attempt: u64,
    pub(in crate::engine) orders: VecDeque<LinkOrder>,
    /// A client has begun to wait, so replicas are to be asked how far they have got.
    pub(in crate::engine) wants_acknowledgements: bool,
    /// A replica has said how far it has got since the waiting clients were last looked at.
    pub(in crate::engine) has_acknowledgements: bool,
    /// How far the append-only file was synced when they were.
    pub(in crate::engine) seen_synced: Option<u64>,
    /// A full sync has found another snapshot running.
    pub(in crate::engine) was_held_up: bool,
    /// When the server last had a replica or a primary.
    pub(in crate::engine) alone_since: Duration,
    /// What the next id is made from.
    id_seed: String,
}

impl Replication {
    /// `run_id` is random.
    pub(super) fn new(run_id: &str) -> Self {
        Self {
            history: History::unrecorded(digest(run_id), 0),
            replicas: BTreeMap::new(),
            upstream: None,
            attempt: 0,
            orders: VecDeque::new(),
            wants_acknowledgements: false,
            has_acknowledgements: false,
            seen_synced: None,
            was_held_up: false,
            alone_since: Duration::ZERO,
            id_seed: digest(run_id),
        }
    }

    #[inline]
    pub(in crate::engine) fn is_replica(&self) -> bool {
        self.upstream.is_some()
    }

    /// Whether this is a replica that is not following its primary's stream at the moment.
    #[inline]
    pub(in crate::engine) fn is_cut_off(&self) -> bool {
        self.upstream.as_ref().is_some_and(|upstream| upstream.client().is_none())
    }

    /// Forty hexadecimal digits that no server has used.
    pub(in crate::engine) fn new_id(&mut self) -> String {
        self.id_seed = digest(&self.id_seed);
        self.id_seed.clone()
    }
}

impl Node {
    /// Gives up the history, so that the next sync with any server is a full one.
    pub(in crate::engine) fn forget_history(&mut self) {
        self.drop_replicas();
        self.replication.history = History::unrecorded(self.replication.new_id(), self.replication.history.offset);
    }

    /// Takes a client that has been closed out of replication.
    pub(in crate::engine) fn end_replication_with(&mut self, client: ClientId) {
        if let Some(replica) = self.replication.replicas.remove(&client) {
            tracing::info!(replica = %replica.address, "a replica has gone");
            self.replication.alone_since = self.now;
        } else if let Some(upstream) = &self.replication.upstream
            && upstream.client() == Some(client)
        {
            // A command that has failed is reported by whoever ran it.
            if upstream.failure.is_some() {
                self.close_link(1)
            } else {
                self.drop_link("this server closed the connection")
            }
        }
    }
}

fn digest(text: &str) -> String {
    sha1_smol::Sha1::from(text).digest().to_string()
}
