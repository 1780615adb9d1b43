//! The clients in `WAIT` and `WAITAOF`, which wait until their writes have reached replicas or disks.

use std::mem;

use super::send_effects;
use crate::call::{Demand, Destination};
use crate::effects::Positions;
use crate::engine::node::Node;
use crate::engine::store::{Interruption, Store};
use crate::error::Error;
use crate::resp::Writer;

pub(in crate::engine) const NO_LOCAL_FILE: Error =
    Error::fixed("ERR WAITAOF cannot be used when numlocal is set but appendonly is disabled.");

/// The offset in the stream at which a write ends, given its place in the effect log.
pub(in crate::engine) fn offset_of(store: &mut Store, node: &mut Node, write: Positions) -> u64 {
    send_effects(store, node);
    node.replication.history.offset.saturating_sub(store.effects.replicas.position() - write.replicas)
}

pub(in crate::engine) fn is_met(store: &Store, node: &Node, demand: Demand) -> bool {
    let is_met_here = match demand.destination {
        Destination::Files { position, needs_local: true } => is_on_disk(store, position),
        Destination::Files { .. } | Destination::Memory => true,
    };
    is_met_here && replicas_with(node, demand) >= demand.replicas
}

/// Says how many have the write by now.
pub(in crate::engine) fn answer(store: &Store, node: &Node, demand: Demand, reply: &mut Writer) {
    if let Destination::Files { position, .. } = demand.destination {
        reply.array(2);
        reply.count(is_on_disk(store, position).into());
    }
    reply.count(replicas_with(node, demand));
}

/// Ends the waits that are over, and asks the replicas for news if any have begun.
pub(in crate::engine) fn review(store: &mut Store, node: &mut Node) {
    let replication = &mut node.replication;
    if replication.wants_acknowledgements && !node.scripts.is_busy() {
        replication.wants_acknowledgements = false;
        if !replication.replicas.is_empty() {
            store.effects.replicas.append_between_units(&["REPLCONF", "GETACK", "*"]);
        }
    }
    let has_synced = mem::replace(&mut replication.seen_synced, store.effects.synced) != store.effects.synced;
    let has_file = node.config.persistence.is_append_only;
    if !(mem::take(&mut replication.has_acknowledgements) || has_synced) {
        return;
    }
    for (client, demand) in store.waiters.demands().collect::<Vec<_>>() {
        if is_met(store, node, demand) {
            store.waiters.interrupt(client, Interruption::Timeout);
        } else if !has_file && matches!(demand.destination, Destination::Files { needs_local: true, .. }) {
            store.waiters.interrupt(client, Interruption::Error(NO_LOCAL_FILE));
        }
    }
}

fn is_on_disk(store: &Store, position: u64) -> bool {
    store.effects.synced >= Some(position)
}

fn replicas_with(node: &Node, demand: Demand) -> usize {
    let reached = node.replication.replicas.values().map(|replica| match demand.destination {
        Destination::Memory => replica.applied,
        Destination::Files { .. } => replica.synced,
    });
    reached.filter(|reached| *reached >= Some(demand.offset)).count()
}
