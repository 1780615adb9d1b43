//! Keeping within `maxmemory`: what each entry remembers of its use, and the choice of victims.
//!
//! An entry has 24 bits for this. Under LFU they are the minute of its last use and a logarithmic count of uses;
//! otherwise they are the second of its last use.

use super::{Class, Entry, Expiry, Keyspace, Policy};
use crate::value::Place;

pub(super) const SECONDS_MASK: u32 = (1 << 24) - 1;
/// A new key starts above zero, so that it is not the first to go.
const FIRST_FREQUENCY: u8 = 5;
/// Neighbours in the table load together, so a run of them costs less than the two samples that it stands for.
const RUN_LEN: usize = 6;
/// A slice may evict this many keys, and more to make up for what the last command stored.
const MIN_SLICE: usize = 128;
const MAX_SLICE: usize = 4096;
const SMALLEST_ENTRY_BYTES: usize = 16;
/// The most that a command can store and have the next slice make up for, however small the other keys are.
pub(crate) const SLICE_BYTES: usize = MAX_SLICE * SMALLEST_ENTRY_BYTES;

/// Whether memory is within its limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Room {
    Enough,
    /// Not yet, but further calls will get there.
    Evicting,
    /// No, and the policy allows no more evictions.
    Full,
}

/// How a key has been used, as files and `RESTORE` state it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Usage {
    IdleSeconds(u64),
    Frequency(u8),
}

/// What eviction keeps between calls.
#[derive(Debug, Default)]
pub(super) struct Evictor {
    /// The memory in use after the last slice.
    last_used: usize,
    /// The least memory in use since eviction began under this limit, which is high if the limit has just been lowered.
    least_used: usize,
    limit: u64,
    /// The hashes where the next samples start, chosen early so that their buckets have loaded by then.
    starts: Vec<u64>,
    samples: Vec<(usize, Place)>,
}

impl Keyspace {
    /// Evicts a bounded number of keys if memory is over the limit.
    #[inline]
    pub(crate) fn make_room(&mut self) -> Room {
        if self.settings.max_memory == 0 || self.expiry != Expiry::Remove { Room::Enough } else { self.evict_slice() }
    }

    /// Whether writes have outrun eviction by an eighth of the limit. It has a meaning only while [`Room::Evicting`].
    pub(crate) fn is_eviction_behind(&self) -> bool {
        let limit = self.settings.max_memory;
        (self.used_memory() as u64).saturating_sub(limit.max(self.evictor.least_used as u64)) > limit / 8
    }

    /// How long ago an entry was used.
    pub(crate) fn idle_seconds(&self, entry: &Entry) -> u32 {
        self.clock_seconds.wrapping_sub(entry.access()) & SECONDS_MASK
    }

    /// An entry's count of uses, less what it has lost by lying idle.
    pub(crate) fn frequency(&self, entry: &Entry) -> u8 {
        let idle_minutes = self.clock_minutes().wrapping_sub((entry.access() >> 8) as u16);
        let lost = u32::from(idle_minutes).checked_div(self.settings.lfu_decay_minutes).unwrap_or(0);
        (entry.access() & 0xff).saturating_sub(lost) as u8
    }

    /// What the policy needs to know of an entry's use, if anything.
    #[inline]
    pub(super) fn usage(&self, entry: &Entry) -> Option<Usage> {
        match self.settings.policy {
            Policy::AllKeysLru | Policy::VolatileLru => Some(Usage::IdleSeconds(self.idle_seconds(entry).into())),
            policy => policy.counts_uses().then(|| Usage::Frequency(self.frequency(entry))),
        }
    }

    /// What an entry with this past remembers. A past that the policy has no use for makes it a new entry.
    #[inline]
    pub(super) fn access_for(&self, usage: Option<Usage>) -> u32 {
        match (usage, self.settings.policy.counts_uses()) {
            (Some(Usage::Frequency(frequency)), true) => self.stamped(frequency),
            (Some(Usage::IdleSeconds(idle)), false) => {
                // The clock wraps, so the longest idle time that it can hold would soon read as none.
                self.clock_seconds.wrapping_sub(idle.min(u64::from(SECONDS_MASK / 2)) as u32) & SECONDS_MASK
            }
            _ => self.first_access(),
        }
    }

    /// What a new entry remembers.
    #[inline]
    pub(super) fn first_access(&self) -> u32 {
        if self.settings.policy.counts_uses() { self.stamped(FIRST_FREQUENCY) } else { self.clock_seconds }
    }

    /// Records a use.
    #[inline]
    pub(super) fn touch(&mut self, db: usize, place: Place) {
        if !self.records_uses {
            return;
        }
        let access = if self.settings.policy.counts_uses() { self.counted(db, place) } else { self.clock_seconds };
        self.dicts[db].at_mut(place).set_access(access);
    }

    fn counted(&mut self, db: usize, place: Place) -> u32 {
        let frequency = self.frequency(self.dicts[db].at(place));
        let odds = u64::from(frequency.saturating_sub(FIRST_FREQUENCY)) * u64::from(self.settings.lfu_log_factor);
        let rises = self.rng.u64(..=odds) == 0;
        self.stamped(frequency.saturating_add(rises.into()))
    }

    fn stamped(&self, frequency: u8) -> u32 {
        u32::from(self.clock_minutes()) << 8 | u32::from(frequency)
    }

    fn clock_minutes(&self) -> u16 {
        (self.now / 60_000) as u16
    }

    fn evict_slice(&mut self) -> Room {
        let mut used = self.used_memory();
        let mut allowance =
            (MIN_SLICE + used.saturating_sub(self.evictor.last_used) / SMALLEST_ENTRY_BYTES).min(MAX_SLICE);
        let room = loop {
            if used as u64 <= self.settings.max_memory {
                break Room::Enough;
            }
            if allowance == 0 {
                break Room::Evicting;
            }
            let Some((db, place)) = self.victim() else { break Room::Full };
            let entry = self.dicts[db].remove_at(place);
            if self.has_expired(&entry) {
                self.reaper().expired(db, entry);
            } else {
                self.stats.evicted += 1;
                self.journal.record(db, entry.key(), Class::Evicted, "evicted");
                self.garbage.discard(entry);
            }
            allowance -= 1;
            used = self.used_memory();
        };
        let (evictor, limit) = (&mut self.evictor, self.settings.max_memory);
        let goes_on = room == Room::Evicting && evictor.limit == limit;
        evictor.least_used = if goes_on { evictor.least_used.min(used) } else { used };
        (evictor.last_used, evictor.limit) = (used, limit);
        room
    }

    /// The key that the policy values least, in a sample from each database.
    fn victim(&mut self) -> Option<(usize, Place)> {
        let policy = self.settings.policy;
        if policy == Policy::NoEviction {
            return None;
        }
        let Evictor { starts, samples, .. } = &mut self.evictor;
        let runs = self.settings.samples.div_ceil(2);
        starts.resize_with(runs, || self.rng.u64(..));
        starts.extend((0..runs).map(|_| self.rng.u64(..)));
        let (starts_now, starts_next) = starts.split_at(runs);
        samples.clear();
        for (db, dict) in self.dicts.iter().enumerate() {
            let eligible = if policy.is_volatile() { dict.volatile_len() } else { dict.len() };
            for (&start, &next) in starts_now.iter().zip(starts_next).take(eligible) {
                dict.prefetch_buckets(next);
                dict.sample(policy.is_volatile(), start).take(RUN_LEN).for_each(|place| samples.push((db, place)));
            }
        }
        starts.drain(..runs);
        // If ties went to the first, the keys that survive would gather in runs that fill whole samples.
        let mut rng = self.rng.fork();
        let samples = self.evictor.samples.iter().copied();
        samples.min_by_key(|&(db, place)| (self.retention(self.dicts[db].at(place)), rng.u32(..)))
    }

    /// How much the policy wants to keep an entry. The lowest is evicted first.
    fn retention(&self, entry: &Entry) -> i64 {
        match self.settings.policy {
            _ if self.has_expired(entry) => i64::MIN,
            Policy::VolatileTtl => entry.deadline().unwrap_or(i64::MAX),
            Policy::AllKeysRandom | Policy::VolatileRandom => 0,
            policy if policy.counts_uses() => self.frequency(entry).into(),
            _ => -i64::from(self.idle_seconds(entry)),
        }
    }
}
