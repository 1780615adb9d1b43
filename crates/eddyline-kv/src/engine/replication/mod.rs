//! Replication, where it needs the store as well as the node. `node::replication` defines the terms.
//!
//! This module has the changes of role, and turns the effect log into the stream. `serving` syncs replicas, and `waits`
//! answers the clients that wait for them. The replica's side of the link is in `engine::link`.

pub(super) mod serving;
pub(super) mod waits;

use super::events;
use super::node::Node;
use super::node::replication::{History, Upstream};
use super::store::{Interruption, Store};
use crate::config::HostAndPort;
use crate::error::Error;
use crate::keyspace::DATABASES;
use crate::number::parse_integer;
use crate::rdb;

const DEMOTED: Error =
    Error::fixed("UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)");

/// Moves the effects of the commands that have ended into the stream.
#[inline]
pub(super) fn send_effects(store: &mut Store, node: &mut Node) {
    if store.effects.replicas.has_untaken() {
        store.effects.replicas.drain(|effects| node.extend_stream(effects));
    }
}

/// Makes this server a replica of `primary`. It keeps its data and its history until that server says what it lacks.
pub(super) fn follow(store: &mut Store, node: &mut Node, primary: HostAndPort) {
    tracing::info!(%primary, "becoming a replica");
    // The writes of a transaction that goes on to change the role belong to the history.
    store.effects.replicas.end_unit();
    send_effects(store, node);
    node.close_link(0);
    let db = selected_db(store, node);
    node.replication.upstream = Some(Box::new(Upstream::starting_in(db)));
    node.config.replication.primary = Some(primary);
    apply_role(store, node);
    // What these clients wait for is a write, or would make them write.
    for client in store.waiters.clients().collect::<Vec<_>>() {
        store.waiters.interrupt(client, Interruption::Dismissal(DEMOTED));
    }
}

/// Makes this replica a primary. The other replicas of its old primary can go on from it without a full sync.
pub(super) fn promote(store: &mut Store, node: &mut Node) {
    tracing::info!("becoming a primary");
    node.close_link(0);
    (node.replication.upstream, node.config.replication.primary) = (None, None);
    branch_history(node);
    apply_role(store, node);
}

fn branch_history(node: &mut Node) {
    node.drop_replicas();
    let id = node.replication.new_id();
    node.replication.history.branch(id);
}

/// Sets the store up for the server's role. A replica's stream is its primary's, and has none of its own effects.
fn apply_role(store: &mut Store, node: &mut Node) {
    let is_replica = node.replication.is_replica();
    if is_replica {
        node.migrations.note_new_data();
    }
    events::update_expiry(store, node);
    if !is_replica && node.replication.history.is_recorded() {
        store.effects.replicas.turn_on();
    } else {
        store.effects.replicas.turn_off();
    }
    events::update_journal(store, node);
}

/// The database that the stream has selected at its end.
fn selected_db(store: &Store, node: &Node) -> usize {
    node.replication.upstream.as_ref().map_or(store.effects.replicas.db().unwrap_or(0), |upstream| upstream.db)
}

/// The fields that tell the reader of a snapshot which point in the history it shows, if it is taken now.
pub(super) fn snapshot_fields(store: &mut Store, node: &mut Node) -> Vec<(&'static str, String)> {
    send_effects(store, node);
    let history = &node.replication.history;
    if !history.is_recorded() {
        return Vec::new();
    }
    vec![
        ("repl-stream-db", selected_db(store, node).to_string()),
        ("repl-id", history.id.clone()),
        ("repl-offset", history.offset.to_string()),
    ]
}

/// A point in a history, as a snapshot records it.
pub(super) struct Bookmark {
    id: String,
    offset: u64,
    db: usize,
}

impl Bookmark {
    pub(super) fn of(snapshot: &rdb::Loaded) -> Option<Self> {
        Some(Self {
            id: history_id(snapshot.aux("repl-id")?)?,
            offset: parse_integer(snapshot.aux("repl-offset")?)?.try_into().ok()?,
            db: stream_db(snapshot)?,
        })
    }

    /// Goes on with the history of the snapshot that the server has started from.
    pub(super) fn resume(self, store: &mut Store, node: &mut Node) {
        node.replication.history = History::starting_at(self.id, self.offset);
        match &mut node.replication.upstream {
            Some(upstream) => upstream.db = self.db,
            // Replicas may have had more of the stream than the snapshot has.
            None => branch_history(node),
        }
        apply_role(store, node);
    }
}

/// The database that the stream had selected when a snapshot was taken.
pub(super) fn stream_db(snapshot: &rdb::Loaded) -> Option<usize> {
    parse_integer(snapshot.aux("repl-stream-db")?)?.try_into().ok().filter(|db| *db < DATABASES)
}

/// `text`, if it has the form of a history's id.
pub(super) fn history_id(text: &[u8]) -> Option<String> {
    (text.len() == 40 && text.iter().all(u8::is_ascii_alphanumeric)).then(|| String::from_utf8_lossy(text).into())
}
