//! Holds output under `appendfsync always`, until the writes that it may show have been synced.
//!
//! Any output may show any earlier write: a reply to a read, a notification, a replica's stream. So all that is made in
//! one turn waits until the disk has the effect log as it was at the end of that turn.

use std::collections::{BTreeSet, VecDeque};
use std::mem;

use super::messages::{ConnectionId, Responder, Responses};
use crate::engine::Durability;

/// The output that waits, for the connections of one loop. It counts against its clients' limits as unsent.
#[derive(Default)]
pub(super) struct Gate {
    pub(super) this_turn: Responses,
    /// Each earlier turn's, with the position in the effect log at its end.
    waiting: VecDeque<(u64, Responses)>,
}

impl Gate {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.this_turn.is_empty() && self.waiting.is_empty()
    }

    /// Ends a turn in which the effect log reached `position`, and passes on what may leave. Returns the connections
    /// whose output had to be dropped.
    pub(super) fn end_turn(
        &mut self,
        position: u64,
        durability: Durability,
        responder: &mut dyn Responder,
    ) -> BTreeSet<ConnectionId> {
        if !self.this_turn.is_empty() {
            self.waiting.push_back((position, mem::take(&mut self.this_turn)));
        }
        let mut cut_off = BTreeSet::new();
        while let Some((position, responses)) = self.waiting.front_mut() {
            match durability {
                Durability::SyncedTo(synced) if *position > synced => break,
                Durability::FailedAfter(synced) if *position > synced => cut_off.extend(responses.drop_output()),
                _ => {}
            }
            mem::take(responses).replay(responder);
            self.waiting.pop_front();
        }
        cut_off
    }
}
