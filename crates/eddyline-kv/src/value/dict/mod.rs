//! The hash table of a database, and of each large hash, set and sorted set.
//!
//! The first bits of a hash choose a segment through a directory (extendible hashing). Segments grow, split, shrink
//! and merge one at a time, so no change moves more than about 1,500 entries, however large the table.

mod expiry;
mod frozen;
mod segment;
#[cfg(test)]
mod tests;
mod walk;

use std::mem;
use std::ops::{ControlFlow, Range};

use siphasher::sip::SipHasher13;
use smallvec::SmallVec;

pub(crate) use self::expiry::Due;
use self::frozen::Frozen;
pub(crate) use self::frozen::KeptBytes;
use self::segment::{MAX_BUCKETS, Segment};
use super::{Entry, Kind};

/// Two neighbouring segments with no more entries than this become one.
const MERGE_LEN: u32 = 256;

/// A table that expects more entries aims for segments of this many, which leaves few of them to overflow by chance.
const PLANNED_SEGMENT_LEN: usize = 1400;
/// Such a table makes room for at most 2 to this power times the entries that it has, however many it expects.
const MAX_GROWTH_BITS: u32 = 4;

/// The secret key of the hash function, without which clients cannot choose keys that collide.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Seed(pub(crate) [u64; 2]);

impl Seed {
    #[inline]
    pub(crate) fn hash(self, key: &[u8]) -> u64 {
        SipHasher13::new_with_keys(self.0[0], self.0[1]).hash(key)
    }
}

/// Where an entry is, until the next insertion or removal.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    segment: u32,
    bucket: u16,
    slot: u16,
}

impl Place {
    #[inline]
    fn new(segment: usize, bucket: usize, slot: usize) -> Self {
        Self { segment: segment as u32, bucket: bucket as u16, slot: slot as u16 }
    }
}

/// Sums over a table's entries.
#[derive(Clone, Debug, Default)]
struct Totals {
    len: usize,
    bytes: usize,
    objects: usize,
    streams: usize,
    /// The hashes with a deadline on a field.
    timed_hashes: usize,
    volatile: usize,
    deadlines: i128,
}

impl Totals {
    /// Returns the entry's bytes.
    #[inline]
    fn add(&mut self, entry: &Entry) -> usize {
        let bytes = entry.footprint();
        self.len += 1;
        if entry.object().is_some() {
            self.objects += 1;
            self.streams += usize::from(entry.kind() == Kind::Stream);
            self.timed_hashes += usize::from(entry.has_timed_fields());
        }
        self.bytes += bytes;
        if let Some(deadline) = entry.deadline() {
            self.volatile += 1;
            self.deadlines += i128::from(deadline);
        }
        bytes
    }

    /// Returns the entry's bytes.
    #[inline]
    fn subtract(&mut self, entry: &Entry) -> usize {
        let bytes = entry.footprint();
        self.len -= 1;
        if entry.object().is_some() {
            self.objects -= 1;
            self.streams -= usize::from(entry.kind() == Kind::Stream);
            self.timed_hashes -= usize::from(entry.has_timed_fields());
        }
        self.bytes -= bytes;
        if let Some(deadline) = entry.deadline() {
            self.volatile -= 1;
            self.deadlines -= i128::from(deadline);
        }
        bytes
    }
}

/// A set of entries with distinct keys. Every `hash` passed in must come from [`Dict::hash`] or the same seed.
#[derive(Debug)]
pub(crate) struct Dict {
    seed: Seed,
    /// The segment for each value of a hash's first `depth` bits.
    directory: Vec<u32>,
    depth: u32,
    segments: Vec<Segment>,
    bucket_bytes: usize,
    totals: Totals,
    /// About how many bytes of entries have been freed or reallocated since [`Dict::take_churn`].
    churn: usize,
    /// See [`Dict::expect`].
    expected_len: usize,
    frozen: Option<Box<Frozen>>,
}

impl Dict {
    pub(crate) fn new(seed: Seed) -> Self {
        Self::with_capacity(seed, 0)
    }

    /// A table that need not grow until it has about `len` entries, or a whole segment of them.
    pub(super) fn with_capacity(seed: Seed, len: usize) -> Self {
        let segment = Segment::empty(0, 0, len);
        let bucket_bytes = segment.bytes();
        Self {
            seed,
            directory: vec![0],
            depth: 0,
            segments: vec![segment],
            bucket_bytes,
            totals: Totals::default(),
            churn: 0,
            expected_len: 0,
            frozen: None,
        }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.totals.len
    }

    /// The number of entries with a deadline.
    pub(crate) fn volatile_len(&self) -> usize {
        self.totals.volatile
    }

    pub(crate) fn has_streams(&self) -> bool {
        self.totals.streams > 0
    }

    /// Whether any entry holds a hash with a deadline on a field.
    pub(crate) fn has_timed_hashes(&self) -> bool {
        self.totals.timed_hashes > 0
    }

    pub(crate) fn mean_deadline(&self) -> Option<i64> {
        self.totals.deadlines.checked_div(self.totals.volatile as i128).map(|mean| mean as i64)
    }

    /// The memory of the table and its entries.
    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        let index = size_of_val(&*self.directory) + size_of_val(&*self.segments);
        size_of::<Self>() + index + self.bucket_bytes + self.totals.bytes
    }

    #[inline]
    pub(crate) fn hash(&self, key: &[u8]) -> u64 {
        self.seed.hash(key)
    }

    #[inline]
    pub(crate) fn prefetch_buckets(&self, hash: u64) {
        self.segments[self.segment_of(hash)].prefetch_buckets(hash);
    }

    /// Loads the buckets for all the hashes, then their entries, then their objects, so that the misses overlap.
    pub(crate) fn prefetch(&self, hashes: &[u64]) {
        hashes.iter().for_each(|&hash| self.prefetch_buckets(hash));
        hashes.iter().for_each(|&hash| self.prefetch_entry(hash));
        // Where nearly every value is a string, a third pass would cost more than it saves.
        if self.totals.objects > self.len() / 16 {
            hashes.iter().filter_map(|&hash| self.guess(hash)).for_each(Entry::prefetch_object);
        }
    }

    /// Shows `visit` each key, and whether the table has it. Keys are taken in batches, so that their misses overlap.
    pub(super) fn look_up_each<'a>(
        &self,
        mut keys: impl Iterator<Item = &'a [u8]>,
        mut visit: impl FnMut(&[u8], bool) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        const BATCH_LEN: usize = 16;
        loop {
            let batch: SmallVec<[_; BATCH_LEN]> = keys.by_ref().take(BATCH_LEN).collect();
            let hashes: SmallVec<[_; BATCH_LEN]> = batch.iter().map(|key| self.hash(key)).collect();
            self.prefetch(&hashes);
            batch.iter().zip(hashes).try_for_each(|(key, hash)| visit(key, self.find(hash, key).is_some()))?;
            if batch.len() < BATCH_LEN {
                return ControlFlow::Continue(());
            }
        }
    }

    #[inline]
    fn prefetch_entry(&self, hash: u64) {
        self.guess(hash).inspect(|entry| entry.prefetch());
    }

    #[inline]
    fn guess(&self, hash: u64) -> Option<&Entry> {
        self.segments[self.segment_of(hash)].guess(hash)
    }

    #[inline]
    pub(crate) fn find(&self, hash: u64, key: &[u8]) -> Option<Place> {
        let segment = self.segment_of(hash);
        self.segments[segment].find(hash, key).map(|(bucket, slot)| Place::new(segment, bucket, slot))
    }

    #[inline]
    pub(crate) fn get(&self, key: &[u8]) -> Option<&Entry> {
        self.find(self.hash(key), key).map(|place| self.at(place))
    }

    #[inline]
    pub(crate) fn at(&self, place: Place) -> &Entry {
        self.segments[place.segment as usize].buckets[usize::from(place.bucket)].entry(place.slot.into())
    }

    /// For changes that leave the deadline alone. A change of size must be reported to [`Dict::resized`].
    #[inline]
    pub(crate) fn at_mut(&mut self, place: Place) -> &mut Entry {
        entry_mut(&mut self.segments, place)
    }

    #[inline]
    pub(crate) fn resized(&mut self, old_bytes: usize, new_bytes: usize) {
        self.totals.bytes = self.totals.bytes + new_bytes - old_bytes;
        self.churn = self.churn.saturating_add(old_bytes.abs_diff(new_bytes));
    }

    pub(crate) fn take_churn(&mut self) -> usize {
        mem::take(&mut self.churn)
    }

    /// Changes anything about an entry but its key.
    #[inline]
    pub(crate) fn modify<R>(&mut self, place: Place, change: impl FnOnce(&mut Entry) -> R) -> R {
        self.keep_if_unsaved(place);
        let entry = entry_mut(&mut self.segments, place);
        let old_bytes = self.totals.subtract(entry);
        let result = change(entry);
        if self.totals.add(entry) != old_bytes {
            self.churn = self.churn.saturating_add(old_bytes);
        }
        let (is_volatile, expiry) = (entry.deadline().is_some(), entry.earliest_expiry());
        self.segments[place.segment as usize].set_volatile(place.bucket.into(), place.slot.into(), is_volatile);
        self.note_expiry(place, expiry);
        result
    }

    /// Has the table grow in larger steps, which move fewer entries in all, until it has `len` of them. Zero ends this.
    pub(crate) fn expect(&mut self, len: usize) {
        self.expected_len = len;
    }

    /// Adds an entry whose key is absent.
    pub(crate) fn insert(&mut self, hash: u64, entry: Entry) -> Place {
        let mut segment = self.segment_of(hash);
        while self.segments[segment].is_full() {
            self.grow(segment);
            segment = self.segment_of(hash);
        }
        self.totals.add(&entry);
        let expiry = entry.earliest_expiry();
        let (bucket, slot) = self.segments[segment].insert(hash, entry);
        let place = Place::new(segment, bucket, slot);
        self.note_expiry(place, expiry);
        place
    }

    /// Gives a key a string and a deadline, in place if only the string's contents change. Returns whether it is new.
    pub(super) fn put(&mut self, key: &[u8], string: &[u8], deadline: Option<i64>) -> bool {
        let hash = self.hash(key);
        let found = self.find(hash, key).inspect(|&place| self.keep_if_unsaved(place));
        match found {
            None => _ = self.insert(hash, Entry::new(key, string, deadline)),
            Some(place) => match self.at_mut(place) {
                old if old.inline().len() == string.len() && old.deadline() == deadline => {
                    old.inline_mut().copy_from_slice(string);
                }
                _ => self.modify(place, |entry| *entry = Entry::new(key, string, deadline)),
            },
        }
        found.is_none()
    }

    pub(crate) fn remove(&mut self, key: &[u8]) -> Option<Entry> {
        let hash = self.hash(key);
        self.find(hash, key).map(|place| self.remove_found(hash, place))
    }

    /// Removes an entry whose hash the caller does not have.
    pub(crate) fn remove_at(&mut self, place: Place) -> Entry {
        self.remove_found(self.hash(self.at(place).key()), place)
    }

    pub(crate) fn remove_found(&mut self, hash: u64, place: Place) -> Entry {
        let entry = self.take(hash, place);
        self.shrink(place.segment as usize);
        entry
    }

    /// Removes an entry and moves no other. If it is unsaved, the table keeps its value.
    fn take(&mut self, hash: u64, place: Place) -> Entry {
        let is_unsaved = self.claim(place);
        let entry = self.segments[place.segment as usize].remove(hash, place.bucket.into(), place.slot.into());
        self.churn = self.churn.saturating_add(self.totals.subtract(&entry));
        if is_unsaved { self.keep_removed(entry) } else { entry }
    }

    #[inline]
    fn segment_of(&self, hash: u64) -> usize {
        self.directory[(hash >> 32 << self.depth >> 32) as usize] as usize
    }

    #[cold]
    fn grow(&mut self, index: usize) {
        let Segment { prefix, depth, .. } = self.segments[index];
        let must_split = self.segments[index].buckets.len() == MAX_BUCKETS;
        let entries = self.drain(index);
        let room = (self.expected_len >> depth).min(entries.len() << MAX_GROWTH_BITS);
        // The further bits of a hash that will choose among the segment's parts.
        let bits =
            room.div_ceil(PLANNED_SEGMENT_LEN).next_power_of_two().ilog2().clamp(must_split.into(), MAX_GROWTH_BITS);
        if bits == 0 {
            return self.install(index, Segment::new(prefix, depth, entries, room));
        }
        while self.depth < depth + bits {
            self.directory = self.directory.iter().flat_map(|&segment| [segment; 2]).collect();
            self.depth += 1;
        }
        let mut parts: Vec<_> = (0..1 << bits).map(|_| Vec::with_capacity(entries.len() >> (bits - 1))).collect();
        entries.into_iter().for_each(|entry| parts[(entry.0 << depth >> (u64::BITS - bits)) as usize].push(entry));
        for (part, entries) in (0..).zip(parts) {
            let index = if part == 0 { index } else { self.segments.len() };
            self.install(index, Segment::new(prefix << bits | part, depth + bits, entries, room >> bits));
        }
    }

    /// Gives back the room that [`Dict::with_capacity`] made and that was not needed.
    pub(super) fn shrink_to_fit(&mut self) {
        self.shrink(0);
    }

    /// Gives back the room that removals have left in a segment.
    #[inline]
    fn shrink(&mut self, index: usize) {
        let segment = &self.segments[index];
        if segment.is_sparse() || (segment.len == 0 && segment.depth > 0) {
            self.merge_or_rebuild(index);
        }
    }

    #[cold]
    fn merge_or_rebuild(&mut self, mut index: usize) {
        let Segment { mut prefix, mut depth, .. } = self.segments[index];
        let mut entries = self.drain(index);
        while depth > 0 {
            let sibling = self.directory[self.span(prefix ^ 1, depth).start] as usize;
            if self.segments[sibling].depth != depth || self.segments[sibling].len + entries.len() as u32 > MERGE_LEN {
                break;
            }
            entries.append(&mut self.drain(sibling));
            let vacated = index.max(sibling);
            (index, prefix, depth) = (index.min(sibling), prefix / 2, depth - 1);
            self.segments.swap_remove(vacated);
            if vacated < self.segments.len() {
                self.link(vacated);
            }
        }
        self.install(index, Segment::new(prefix, depth, entries, 0));
        while self.segments.len() * 2 <= self.directory.len() && self.segments.iter().all(|s| s.depth < self.depth) {
            self.directory = self.directory.iter().copied().step_by(2).collect();
            self.depth -= 1;
            self.segments.shrink_to_fit();
        }
    }

    /// Empties a segment that is about to be replaced.
    fn drain(&mut self, index: usize) -> Vec<(u64, Entry)> {
        self.bucket_bytes -= self.segments[index].bytes();
        self.segments[index].drain(|key| self.seed.hash(key))
    }

    /// Puts a segment in the place of a drained one, or after the last.
    fn install(&mut self, index: usize, segment: Segment) {
        self.bucket_bytes += segment.bytes();
        match self.segments.get_mut(index) {
            Some(drained) => *drained = segment,
            None => self.segments.push(segment),
        }
        self.link(index);
    }

    fn link(&mut self, index: usize) {
        let span = self.span(self.segments[index].prefix, self.segments[index].depth);
        self.directory[span].fill(index as u32);
    }

    /// The part of the directory for hashes that start with the `depth` bits of `prefix`.
    fn span(&self, prefix: u32, depth: u32) -> Range<usize> {
        let width = 1 << (self.depth - depth);
        prefix as usize * width..(prefix as usize + 1) * width
    }
}

#[inline]
fn entry_mut(segments: &mut [Segment], place: Place) -> &mut Entry {
    let bucket = &mut segments[place.segment as usize].buckets[usize::from(place.bucket)];
    bucket.slots[usize::from(place.slot)].as_mut().expect("the slot is occupied")
}
