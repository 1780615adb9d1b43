//! A consumer group: how far it has read, and the entries that are pending, that is, delivered but not acknowledged.

use std::collections::BTreeMap;

use slab::Slab;

use super::id_map::IdMap;
use super::{Id, Log};
use crate::value::allocated;

/// Estimates. A pending entry takes 56 bytes in runs that are full, and acknowledgements out of order leave room in them.
const GROUP_BYTES: usize = 1024;
const CONSUMER_BYTES: usize = 384;
const PENDING_BYTES: usize = 80;

#[derive(Clone, Debug, Default)]
pub(crate) struct Group {
    /// The last entry that was delivered.
    pub(crate) last_id: Id,
    /// How many entries were ever added up to `last_id`, if that is known.
    pub(crate) entries_read: Option<u64>,
    pending: IdMap<Delivery>,
    consumers: Slab<Consumer>,
    names: BTreeMap<Box<[u8]>, ConsumerId>,
    name_bytes: usize,
}

/// A consumer's place in its group, until it is removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ConsumerId(usize);

#[derive(Clone, Debug)]
pub(crate) struct Consumer {
    pub(crate) name: Box<[u8]>,
    /// When it last asked for entries, in Unix milliseconds.
    pub(crate) seen_at: i64,
    /// When it was last given any.
    pub(crate) active_at: Option<i64>,
    pending: IdMap<()>,
}

/// The latest delivery of a pending entry.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Delivery {
    pub(crate) consumer: ConsumerId,
    /// In Unix milliseconds.
    pub(crate) at: i64,
    /// How many times the entry has been delivered.
    pub(crate) count: i64,
}

impl Consumer {
    pub(crate) fn pending(&self) -> &IdMap<()> {
        &self.pending
    }
}

impl Group {
    #[inline]
    pub(super) fn bytes(&self) -> usize {
        GROUP_BYTES + self.consumers.len() * CONSUMER_BYTES + self.name_bytes + self.pending.len() * PENDING_BYTES
    }

    pub(crate) fn pending(&self) -> &IdMap<Delivery> {
        &self.pending
    }

    /// Has clones share the pending entries, a run at a time.
    pub(super) fn share_pending(&mut self) {
        self.pending.make_shared();
        self.consumers.iter_mut().for_each(|(_, consumer)| consumer.pending.make_shared());
    }

    /// In order of name.
    pub(crate) fn consumers(&self) -> impl ExactSizeIterator<Item = &Consumer> {
        self.names.values().map(|&id| self.consumer(id))
    }

    pub(crate) fn find_consumer(&self, name: &[u8]) -> Option<ConsumerId> {
        self.names.get(name).copied()
    }

    pub(crate) fn consumer(&self, id: ConsumerId) -> &Consumer {
        &self.consumers[id.0]
    }

    pub(crate) fn consumer_mut(&mut self, id: ConsumerId) -> &mut Consumer {
        &mut self.consumers[id.0]
    }

    /// Adds a consumer whose name is new.
    pub(crate) fn add_consumer(&mut self, name: &[u8], now: i64) -> ConsumerId {
        let consumer = Consumer { name: name.into(), seen_at: now, active_at: None, pending: IdMap::default() };
        let id = ConsumerId(self.consumers.insert(consumer));
        self.names.insert(name.into(), id);
        self.name_bytes += 2 * allocated(name.len());
        id
    }

    /// Returns how many entries were pending with the consumer, and are no longer, if there was such a consumer.
    pub(crate) fn remove_consumer(&mut self, name: &[u8]) -> Option<usize> {
        let consumer = self.consumers.remove(self.names.remove(name)?.0);
        self.name_bytes -= 2 * allocated(name.len());
        consumer.pending.ids().for_each(|id| _ = self.pending.remove(id));
        Some(consumer.pending.len())
    }

    /// Makes an entry pending with a consumer, taking it from any other.
    pub(crate) fn assign(&mut self, id: Id, delivery: Delivery) {
        let owner = self.pending.insert(id, delivery).map(|old| old.consumer);
        if owner != Some(delivery.consumer) {
            self.consumer_mut(delivery.consumer).pending.insert(id, ());
            owner.map(|owner| self.consumer_mut(owner).pending.remove(id));
        }
    }

    /// Returns whether the entry was pending.
    pub(crate) fn acknowledge(&mut self, id: Id) -> bool {
        self.pending.remove(id).and_then(|delivery| self.consumer_mut(delivery.consumer).pending.remove(id)).is_some()
    }

    /// Moves on to the next entry of the log, whose ID is `id`.
    pub(crate) fn advance(&mut self, id: Id, log: &Log) {
        self.entries_read = match self.entries_read {
            Some(read) if self.last_id >= log.first_id() && log.has_no_gap_after(self.last_id) => read.checked_add(1),
            _ if log.entries_added > 0 => log.position_of(id),
            read => read,
        };
        self.last_id = id;
    }

    /// How many entries the group has yet to read, if that can be told without counting them.
    pub(crate) fn lag(&self, log: &Log) -> Option<i64> {
        if log.entries_added == 0 || log.len() == 0 {
            return Some(0);
        }
        if self.last_id.max(log.max_deleted_id) < log.first_id() {
            return Some(log.len() as i64);
        }
        let read = self.entries_read.filter(|_| log.has_no_gap_after(self.last_id));
        read.or_else(|| log.position_of(self.last_id)).map(|read| log.entries_added.wrapping_sub(read) as i64)
    }
}
