//! Keeps output back until the append-only file has the writes that it tells of.
//!
//! Under `appendfsync always`, any output waits until all earlier writes are synced, since it may show them: a reply to
//! a read, a notification, a replica's stream. Otherwise a client's output waits only until its own writes have been
//! handed to the kernel. A process that is killed then loses none that it has acknowledged, and a slow disk delays no
//! client that only reads.

use std::collections::{BTreeSet, VecDeque};
use std::mem;

use crate::config::SyncPolicy;
use crate::engine::Engine;
use crate::engine::session::ClientId;
use crate::resp::Writer;

/// A client's further output joins the last of this many parts, which bounds their overhead while the disk stalls.
const MAX_PARTS: usize = 16;

/// The output that waits. It has been counted as given to the connections, so their limits apply to it.
#[derive(Debug, Default)]
pub(in crate::engine) struct Withholding {
    /// Indexed by client.
    queues: Vec<Parts>,
    /// The clients that may have parts.
    listed: Vec<ClientId>,
    /// Those need no look while the file is at this position, since they all wait for later ones.
    reviewed: u64,
    /// The file had failed by then, so reads that could show the writes which it lacks are refused.
    is_failing: bool,
}

#[derive(Debug, Default)]
struct Parts {
    /// Each has the position in the effect log that it waits for.
    parts: VecDeque<(u64, Writer)>,
    is_listed: bool,
}

impl Withholding {
    #[inline]
    pub(in crate::engine) fn holds(&self, client: ClientId) -> bool {
        self.queues.get(client).is_some_and(|queue| !queue.parts.is_empty())
    }

    /// Drops a client's output.
    pub(in crate::engine) fn discard(&mut self, client: ClientId) {
        self.queues.get_mut(client).into_iter().for_each(|queue| queue.parts = VecDeque::new());
    }

    fn add(&mut self, client: ClientId, position: u64, output: &mut Writer) {
        self.queues.resize_with(self.queues.len().max(client + 1), Parts::default);
        let Parts { parts, is_listed } = &mut self.queues[client];
        if parts.len() < MAX_PARTS && parts.back().is_none_or(|(last, _)| *last < position) {
            parts.push_back(Default::default());
        }
        let (awaited, part) = parts.back_mut().expect("there is a part by now");
        *awaited = position.max(*awaited);
        part.append(output);
        self.listed.extend((!mem::replace(is_listed, true)).then_some(client));
    }
}

impl Engine {
    /// Lists for delivery the clients whose output may leave now. It comes after the turn's work for the disk.
    #[inline]
    pub(crate) fn release_output(&mut self) {
        if self.node.persistence.log_failure.is_some() {
            self.dismiss_waiting_clients();
        }
        self.withholding.is_failing = self.node.persistence.log_failure.is_some();
        if self.withholding.listed.is_empty() {
            return;
        }
        let reached = self.log_reached();
        let Withholding { queues, listed, reviewed, .. } = &mut self.withholding;
        if mem::replace(reviewed, reached) != reached {
            listed.retain(|&client| {
                let Parts { parts, is_listed } = &mut queues[client];
                if parts.front().is_some_and(|(position, _)| *position <= reached) {
                    self.node.clients.list_for_delivery(client);
                }
                *is_listed = parts.back().is_some_and(|(position, _)| *position > reached);
                *is_listed
            });
        }
    }

    /// Takes `output`, which follows all the client's earlier output, if it may not leave yet.
    #[inline]
    pub(in crate::engine) fn withhold(&mut self, client: ClientId, output: &mut Writer) {
        if (self.node.config.persistence.is_append_only || self.withholding.holds(client)) && !output.is_empty() {
            let (position, reached) = (self.awaited_position(client), self.log_reached());
            if position > reached || self.withholding.holds(client) {
                // A change of settings can move `reached` back, as from what is written to what is synced.
                self.withholding.reviewed = self.withholding.reviewed.min(reached);
                self.withholding.add(client, position, output);
            }
        }
    }

    /// Takes the part of a client's withheld output that may leave.
    pub(in crate::engine) fn take_released(&mut self, client: ClientId) -> Writer {
        let (reached, parts) = (self.log_reached(), &mut self.withholding.queues[client].parts);
        let released = std::iter::from_fn(|| parts.pop_front_if(|(position, _)| *position <= reached));
        let join = |mut all: Writer, mut part: Writer| {
            all.append(&mut part);
            all
        };
        released.map(|(_, part)| part).reduce(join).unwrap_or_default()
    }

    /// The position in the effect log that a client's output must wait for, if it is made now.
    fn awaited_position(&self, client: ClientId) -> u64 {
        if self.node.config.persistence.sync_policy == SyncPolicy::Always && !self.withholding.is_failing {
            return self.store.effects.file.position();
        }
        self.node.clients[client].session.as_ref().map_or(0, |session| session.awaited_position)
    }

    /// Output may leave if it waits for this position or an earlier one. None waits for a file that is not in use yet.
    fn log_reached(&self) -> u64 {
        let (settings, log) = (&self.node.config.persistence, self.keeper.as_ref().and_then(|it| it.log.as_ref()));
        match (&self.node.persistence.log_failure, log) {
            _ if !settings.is_append_only => u64::MAX,
            (Some(failure), _) => failure.reached,
            (None, Some(log)) if self.store.effects.synced.is_some() => log.reached(settings.sync_policy),
            (None, _) => u64::MAX,
        }
    }

    /// Closes the clients whose output tells of writes that the file has failed to take. That output is dropped.
    #[cold]
    fn dismiss_waiting_clients(&mut self) {
        let Some(failure) = &self.node.persistence.log_failure else { return };
        let error = format!("{}. Commands that were not answered may still take effect", failure.reply());
        let reached = self.log_reached();
        for client in BTreeSet::from_iter([self.node.clients.deliveries(), &self.withholding.listed].concat()) {
            let Some(has_output) = self.node.clients.get(client).map(|it| !it.output.is_empty()) else { continue };
            let last_part = self.withholding.queues.get(client).and_then(|queue| queue.parts.back());
            if last_part.is_some_and(|(position, _)| *position > reached)
                || (has_output && self.awaited_position(client) > reached)
            {
                self.withholding.discard(client);
                self.node.clients[client].output = Writer::default();
                self.node.clients[client].session.iter_mut().for_each(|session| session.awaited_position = 0);
                self.node.clients.interrupt(client, &error);
            }
        }
        self.scheduler().settle();
    }
}
