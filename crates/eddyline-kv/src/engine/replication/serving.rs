//! A primary's side of replication: bringing replicas up to date, and keeping in touch with them.
//!
//! A full sync touches no disk. The snapshot is made only as fast as its replicas take it.

use std::time::Duration;

use super::{apply_role, send_effects, snapshot_fields};
use crate::config::HostAndPort;
use crate::engine::dataset;
use crate::engine::node::Node;
use crate::engine::node::clients::{Close, Role};
use crate::engine::node::replication::{Blocks, History, Offer, Phase, Replica};
use crate::engine::session::ClientId;
use crate::engine::store::Store;

/// A replica is given more of its snapshot while less than this waits to be sent to it.
const WINDOW_BYTES: usize = 1 << 20;

/// Makes a client a replica. `reached` is the id and the offset of its history, if it has one.
pub(in crate::engine) fn attach(store: &mut Store, node: &mut Node, client: ClientId, reached: Option<(&[u8], u64)>) {
    send_effects(store, node);
    node.clients[client].role = Role::Replica;
    // It has a limit of its own.
    node.clients.set_no_evict(client, true);
    let identity = &mut node.clients[client].identity;
    let offer: Offer = std::mem::take(&mut identity.offer);
    let seen_host = identity.address.rsplit_once(':').map_or("", |(host, _)| host.trim_matches(['[', ']']));
    let address = HostAndPort { host: offer.host.clone().unwrap_or_else(|| seen_host.to_owned()), port: offer.port };
    let next_offset = reached.filter(|(id, offset)| node.replication.history.continues(id, *offset)).map(|(_, at)| at);
    let kind = if next_offset.is_some() { "partial resync" } else { "full sync" };
    tracing::info!(replica = %address, "starting a {kind}");
    let (phase, acknowledged_at) = (Phase::Waiting, node.now);
    let replica = Replica { address, offer, phase, next_offset, applied: None, synced: None, acknowledged_at };
    node.replication.replicas.insert(client, replica);
    if next_offset.is_some() {
        node.stats.partial_resyncs += 1;
        node.send_to_replica(client, format!("+CONTINUE {}\r\n", node.replication.history.id));
        node.put_online(client);
    } else {
        node.stats.full_syncs += 1;
        node.stats.refused_resyncs += u64::from(reached.is_some());
    }
}

/// Notes that a replica has applied the stream up to one offset, and perhaps has it on disk up to another.
pub(in crate::engine) fn acknowledge(node: &mut Node, client: ClientId, applied: u64, synced: Option<u64>) {
    let Some(replica) = node.replication.replicas.get_mut(&client) else { return };
    if matches!(replica.phase, Phase::Loading | Phase::Online) {
        (replica.applied, replica.synced, replica.acknowledged_at) = (Some(applied), synced, node.now);
        node.replication.has_acknowledgements = true;
    }
    if matches!(replica.phase, Phase::Loading) {
        node.put_online(client);
    }
}

/// Starts a snapshot for the replicas that wait for one, and passes on what there is of it. Returns whether the next
/// turn has more to do.
pub(in crate::engine) fn advance_full_syncs(store: &mut Store, node: &mut Node) -> bool {
    let in_phase = |node: &Node, wanted: fn(&Phase) -> bool| -> Vec<ClientId> {
        node.replication.replicas.iter().filter(|(_, it)| wanted(&it.phase)).map(|(client, _)| *client).collect()
    };
    let waiting = in_phase(node, |phase| matches!(phase, Phase::Waiting));
    let has_started = !waiting.is_empty() && start_snapshot(store, node, &waiting);
    let receivers = in_phase(node, |phase| matches!(phase, Phase::Receiving { .. } | Phase::Gathering { .. }));
    receivers.into_iter().fold(has_started, |has_advanced, client| send_snapshot(node, client) | has_advanced)
}

/// Returns whether the next turn has more to do.
fn start_snapshot(store: &mut Store, node: &mut Node, waiting: &[ClientId]) -> bool {
    let was_held_up = std::mem::replace(&mut node.replication.was_held_up, store.is_snapshotting());
    if store.is_snapshotting() || node.scripts.is_busy() {
        return false;
    }
    // A save gets this turn to start, or replicas that keep failing and coming back could hold it up for ever.
    if was_held_up {
        return true;
    }
    let wants_stream = waiting.iter().any(|client| !node.replication.replicas[client].offer.wants_only_snapshot);
    if wants_stream && !node.replication.history.is_recorded() {
        node.replication.history = History::starting_at(node.replication.new_id(), node.replication.history.offset);
        apply_role(store, node);
    }
    let fields = snapshot_fields(store, node);
    let fields: Vec<_> = fields.iter().map(|(name, value)| (*name, value.as_str())).collect();
    let Some(snapshot) = dataset::start_snapshot(store, node, &fields) else { return false };
    store.effects.replicas.start_afresh();
    for &client in waiting {
        let (snapshot, end_mark) = (snapshot.clone(), node.replication.new_id());
        let (history, Some(replica)) = (&node.replication.history, node.replication.replicas.get_mut(&client)) else {
            continue;
        };
        replica.next_offset = (!replica.offer.wants_only_snapshot).then_some(history.offset);
        let mut opening = String::new();
        if !replica.offer.predates_offsets {
            opening = format!("+FULLRESYNC {} {}\r\n", history.id, history.offset);
        }
        replica.phase = if replica.offer.takes_end_mark {
            opening += &format!("$EOF:{end_mark}\r\n");
            Phase::Receiving { snapshot, end_mark }
        } else {
            Phase::Gathering { snapshot, gathered: Blocks::default() }
        };
        node.send_to_replica(client, opening);
    }
    true
}

/// Passes on as much of a replica's snapshot as it has room for. Returns whether that was anything.
fn send_snapshot(node: &mut Node, client: ClientId) -> bool {
    let limit = node.config.replica_output_limit();
    let is_served = |(_, replica): &(_, &Replica)| replica.is_online();
    let unread = node.replication.replicas.iter().filter(is_served).map(|(id, _)| node.clients[*id].unsent_bytes());
    // Each replica that gets its snapshot whole has a copy of its own, so those share the limit.
    let others_bytes: usize = unread.sum();
    let Some(replica) = node.replication.replicas.get_mut(&client) else { return false };
    let (mut output, mut has_taken) = (Vec::new(), false);
    let is_finished = match &mut replica.phase {
        Phase::Receiving { snapshot, end_mark } => {
            let mut unsent_bytes = node.clients[client].unsent_bytes();
            while unsent_bytes < WINDOW_BYTES
                && let Some(chunk) = snapshot.take()
            {
                (unsent_bytes, has_taken) = (unsent_bytes + chunk.len(), true);
                output.push(chunk);
            }
            // It is not the replica's fault if another holds the snapshot up.
            if unsent_bytes >= WINDOW_BYTES && limit.is_exceeded_by(snapshot.kept_bytes()) {
                node.close_for_output(client);
                return true;
            }
            output.extend(snapshot.is_finished().then(|| end_mark.clone().into()));
            snapshot.is_finished()
        }
        Phase::Gathering { snapshot, gathered } => {
            while let Some(chunk) = snapshot.take() {
                gathered.push(&chunk);
                has_taken = true;
            }
            if !snapshot.is_finished() && limit.is_exceeded_by(gathered.len() + others_bytes) {
                node.close_for_output(client);
                return true;
            }
            if snapshot.is_finished() {
                output.extend([format!("${}\r\n", gathered.len()).into()].into_iter().chain(gathered.all()));
            }
            snapshot.is_finished()
        }
        Phase::Waiting | Phase::Loading | Phase::Online => false,
    };
    if is_finished {
        (replica.phase, node.clients[client].last_active) = (Phase::Loading, node.now);
    }
    let Offer { wants_only_snapshot, takes_end_mark, .. } = replica.offer;
    output.into_iter().for_each(|bytes| node.send_to_replica(client, bytes));
    if is_finished && wants_only_snapshot {
        node.clients.close(client, Close::Graceful);
    } else if is_finished && !takes_end_mark {
        node.put_online(client);
    }
    has_taken || is_finished
}

/// Keeps replicas from timing out, and drops those that have. It is called once a second, with the count of its calls.
pub(in crate::engine) fn keep_in_touch(store: &mut Store, node: &mut Node, seconds: u64) {
    let settings = &node.config.replication;
    let (timeout, backlog_ttl) = (Duration::from_secs(settings.timeout_seconds), settings.backlog_ttl_seconds);
    // The offset stands still during a pause.
    let is_ping_due = seconds.is_multiple_of(settings.ping_period_seconds) && node.pause.is_none();
    if is_ping_due && !node.replication.replicas.is_empty() {
        store.effects.replicas.append_between_units(&["PING"]);
    }
    for client in node.replication.replicas.keys().copied().collect::<Vec<_>>() {
        let (replica, connection) = (&node.replication.replicas[&client], &mut node.clients[client]);
        let stall = match replica.phase {
            Phase::Waiting | Phase::Gathering { .. } => {
                node.send_to_replica(client, "\n");
                continue;
            }
            // Only reading counts here, since no save or other sync can start until this snapshot has been taken.
            Phase::Receiving { .. } if connection.unsent_bytes() >= WINDOW_BYTES => {
                connection.buffers.stalled_for(node.now)
            }
            Phase::Receiving { .. } => continue,
            Phase::Online if replica.offer.predates_offsets && connection.shown_output_bytes() > 0 => {
                connection.buffers.stalled_for(node.now)
            }
            Phase::Online if replica.offer.predates_offsets => continue,
            // A replica sends empty lines while it loads.
            Phase::Loading | Phase::Online => node.now.saturating_sub(connection.last_active),
        };
        if stall > timeout {
            tracing::warn!(replica = %replica.address, "closing a replica that has stalled for repl-timeout");
            node.clients.close(client, Close::Abort);
        }
    }
    let replication = &mut node.replication;
    let kept_bytes = node.config.replication.backlog_bytes.max(replication.most_unsent_bytes());
    if let Some(backlog) = &mut replication.history.backlog {
        backlog.trim(kept_bytes);
    }
    let is_alone = !replication.is_replica() && replication.replicas.is_empty();
    let is_outdated = backlog_ttl > 0 && node.now.saturating_sub(replication.alone_since).as_secs() > backlog_ttl;
    if is_alone && is_outdated && replication.history.is_recorded() {
        node.forget_history();
        apply_role(store, node);
    }
}
