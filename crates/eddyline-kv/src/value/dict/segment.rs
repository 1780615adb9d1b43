//! One piece of a table: a small open-addressed array of cache-line buckets.
//!
//! A bucket counts the entries that found it full and went further, so a search stops at the first bucket that none
//! has passed, and removal leaves no tombstone.

use crate::value::{Entry, allocated, prefetch};

pub(super) const SLOTS: usize = 7;
/// The largest segment, which bounds the entries that one insertion can move.
pub(super) const MAX_BUCKETS: usize = 255;
/// The bits of a hash, after those that choose the segment, that choose the bucket.
pub(super) const HOME_BITS: u32 = 16;

/// Marks the tag of an entry with a deadline, so that eviction need not load the others.
const VOLATILE: u8 = 0x80;
/// While an entry moves to another segment, this bit of its hash, which has no other use, says that it is unsaved.
const UNSAVED: u64 = 1 << 8;
const EACH_SLOT: u64 = 0x0001_0101_0101_0101;
const HIGH_BITS: u64 = EACH_SLOT * 0x80;
const LOW_BITS: u64 = EACH_SLOT * 0x7f;

/// Seven entries, in one cache line.
#[derive(Clone, Debug, Default)]
#[repr(align(64))]
pub(super) struct Bucket {
    /// For each slot, seven bits of its hash, or zero if it is empty. The last byte counts the entries that passed.
    tags: [u8; SLOTS + 1],
    pub(super) slots: [Option<Entry>; SLOTS],
}

/// Some of a bucket's slots: the high bit of one byte for each.
pub(super) struct Slots(u64);

impl Iterator for Slots {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        let slot = (self.0 != 0).then(|| self.0.trailing_zeros() as usize / 8)?;
        self.0 &= self.0 - 1;
        Some(slot)
    }
}

impl Bucket {
    #[inline]
    fn tagged(&self, tag: u8) -> Slots {
        let differences = (u64::from_le_bytes(self.tags) & LOW_BITS) ^ (EACH_SLOT * u64::from(tag));
        Slots(!(differences + LOW_BITS) & HIGH_BITS)
    }

    /// The slots that may hold the key with this hash.
    #[inline]
    pub(super) fn candidates(&self, hash: u64) -> Slots {
        self.tagged(tag(hash))
    }

    #[inline]
    pub(super) fn occupied(&self) -> Slots {
        Slots(!self.tagged(0).0 & HIGH_BITS)
    }

    pub(super) fn volatile(&self) -> Slots {
        Slots(u64::from_le_bytes(self.tags) & HIGH_BITS)
    }

    /// Whether an entry went on to a later bucket.
    #[inline]
    pub(super) fn overflowed(&self) -> bool {
        self.tags[SLOTS] != 0
    }

    #[inline]
    pub(super) fn entry(&self, slot: usize) -> &Entry {
        self.slots[slot].as_ref().expect("the slot is occupied")
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.occupied().map(|slot| self.entry(slot))
    }
}

#[inline]
fn tag(hash: u64) -> u8 {
    (hash as u8 & !VOLATILE).max(1)
}

/// The entries whose hashes start with the same `depth` bits, roughly in the order of their hashes.
#[derive(Clone, Debug)]
pub(super) struct Segment {
    pub(super) buckets: Box<[Bucket]>,
    pub(super) prefix: u32,
    pub(super) depth: u32,
    pub(super) len: u32,
    /// The entries with a deadline.
    pub(super) volatile: u32,
    /// Nothing here expires before this time.
    pub(super) earliest: i64,
    /// The same for each bucket, so that active expiry loads few entries. It is empty until something can expire.
    pub(super) bucket_earliest: Box<[i64]>,
    /// In a frozen table, a bit for each slot of each bucket: whether the entry there, if any, is unsaved.
    pub(super) unsaved: Option<Box<[u8; MAX_BUCKETS]>>,
}

impl Segment {
    /// A segment for `len` entries, with room to spare unless it is of the largest size.
    pub(super) fn empty(prefix: u32, depth: u32, len: usize) -> Self {
        // Powers of two and the steps halfway between are sizes that allocators serve without waste. One bucket's
        // worth is left for the allocator to align them.
        let wanted = (len * 2).div_ceil(9).clamp(1, MAX_BUCKETS) + 1;
        let step = (wanted.next_power_of_two() / 4).max(1);
        let buckets = (1..wanted.next_multiple_of(step)).map(|_| Bucket::default()).collect();
        let bucket_earliest = Box::default();
        Self { buckets, prefix, depth, len: 0, volatile: 0, earliest: i64::MAX, bucket_earliest, unsaved: None }
    }

    /// A segment of entries that [`Segment::drain`] gave, with room for at least `len`.
    pub(super) fn new(prefix: u32, depth: u32, entries: Vec<(u64, Entry)>, len: usize) -> Self {
        let mut segment = Self::empty(prefix, depth, len.max(entries.len()));
        for (hash, entry) in entries {
            let expiry = entry.earliest_expiry();
            let (bucket, slot) = segment.insert(hash, entry);
            if hash & UNSAVED != 0 {
                segment.unsaved.get_or_insert_with(|| Box::new([0; MAX_BUCKETS]))[bucket] |= 1 << slot;
            }
            expiry.inspect(|&expiry| _ = segment.note_expiry(bucket, expiry));
        }
        segment
    }

    pub(super) fn is_full(&self) -> bool {
        self.len as usize >= self.buckets.len() * (SLOTS - 1)
    }

    pub(super) fn is_sparse(&self) -> bool {
        self.buckets.len() > 1 && self.len as usize * 2 < self.buckets.len() * 3
    }

    pub(super) fn bytes(&self) -> usize {
        allocated(size_of_val(&*self.buckets) + align_of::<Bucket>()) + allocated(size_of_val(&*self.bucket_earliest))
    }

    /// The bucket where the search for a hash starts.
    #[inline]
    pub(super) fn home(&self, hash: u64) -> usize {
        (((hash << self.depth) >> (u64::BITS - HOME_BITS)) as usize * self.buckets.len()) >> HOME_BITS
    }

    #[inline]
    pub(super) fn after(&self, bucket: usize) -> usize {
        if bucket + 1 == self.buckets.len() { 0 } else { bucket + 1 }
    }

    /// The bucket and slot of a key.
    #[inline]
    pub(super) fn find(&self, hash: u64, key: &[u8]) -> Option<(usize, usize)> {
        let mut index = self.home(hash);
        for _ in 0..self.buckets.len() {
            let bucket = &self.buckets[index];
            if let Some(slot) = bucket.candidates(hash).find(|&slot| bucket.entry(slot).key() == key) {
                return Some((index, slot));
            }
            if !bucket.overflowed() {
                break;
            }
            index = self.after(index);
        }
        None
    }

    #[inline]
    pub(super) fn prefetch_buckets(&self, hash: u64) {
        let home: *const Bucket = &self.buckets[self.home(hash)];
        prefetch(home);
        prefetch(home.wrapping_add(1));
    }

    /// The entry that probably has this hash, found without loading any.
    #[inline]
    pub(super) fn guess(&self, hash: u64) -> Option<&Entry> {
        for bucket in &self.buckets[self.home(hash)..] {
            if let Some(slot) = bucket.candidates(hash).next() {
                return Some(bucket.entry(slot));
            }
            if !bucket.overflowed() {
                break;
            }
        }
        None
    }

    /// Adds an entry whose key is absent, to a segment with a free slot. Returns its bucket and slot.
    #[inline]
    pub(super) fn insert(&mut self, hash: u64, entry: Entry) -> (usize, usize) {
        let mut index = self.home(hash);
        loop {
            let bucket = &mut self.buckets[index];
            if let Some(slot) = bucket.tagged(0).next() {
                let is_volatile = entry.deadline().is_some();
                bucket.tags[slot] = tag(hash);
                bucket.slots[slot] = Some(entry);
                self.len += 1;
                self.set_volatile(index, slot, is_volatile);
                self.unmark(index, slot);
                return (index, slot);
            }
            bucket.tags[SLOTS] = bucket.tags[SLOTS].saturating_add(1);
            index = self.after(index);
        }
    }

    pub(super) fn remove(&mut self, hash: u64, bucket: usize, slot: usize) -> Entry {
        let mut passed = self.home(hash);
        while passed != bucket {
            // A count that saturated is no longer exact, so it stays until the segment is rebuilt.
            let count = &mut self.buckets[passed].tags[SLOTS];
            *count -= u8::from(*count != u8::MAX);
            passed = self.after(passed);
        }
        self.set_volatile(bucket, slot, false);
        self.len -= 1;
        self.buckets[bucket].tags[slot] = 0;
        self.buckets[bucket].slots[slot].take().expect("the slot is occupied")
    }

    /// Records whether the entry in a slot now has a deadline.
    #[inline]
    pub(super) fn set_volatile(&mut self, bucket: usize, slot: usize, is_volatile: bool) {
        let tag = &mut self.buckets[bucket].tags[slot];
        self.volatile = self.volatile + u32::from(is_volatile) - u32::from(*tag & VOLATILE != 0);
        *tag = *tag & !VOLATILE | if is_volatile { VOLATILE } else { 0 };
    }

    /// Records that something in a bucket expires at `time`. Returns by how many bytes the segment grew.
    #[inline]
    pub(super) fn note_expiry(&mut self, bucket: usize, time: i64) -> usize {
        let mut growth = 0;
        if self.bucket_earliest.is_empty() {
            self.bucket_earliest = vec![i64::MAX; self.buckets.len()].into();
            growth = allocated(size_of_val(&*self.bucket_earliest));
        }
        self.bucket_earliest[bucket] = self.bucket_earliest[bucket].min(time);
        self.earliest = self.earliest.min(time);
        growth
    }

    /// Marks every entry as unsaved. Marking the empty slots too saves loading the buckets.
    pub(super) fn mark_all(&mut self) {
        self.unsaved = (self.len > 0).then(|| Box::new([u8::MAX; MAX_BUCKETS]));
    }

    /// Returns whether the slot was marked.
    #[inline]
    pub(super) fn unmark(&mut self, bucket: usize, slot: usize) -> bool {
        let Some(marks) = &mut self.unsaved else { return false };
        let was_marked = marks[bucket] & 1 << slot != 0;
        marks[bucket] &= !(1 << slot);
        was_marked
    }

    /// Unmarks an entry, if any is marked, and gives its slot. The search starts at `bucket`, and leaves it at the
    /// entry's. It wraps around, since the segment may have been rebuilt after the last call.
    #[inline]
    pub(super) fn unmark_next(&mut self, bucket: &mut usize) -> Option<usize> {
        let marks = self.unsaved.as_mut()?;
        for _ in 0..=self.buckets.len() {
            let mut occupied = self.buckets.get(*bucket).map_or(Slots(0), Bucket::occupied);
            if let Some(slot) = occupied.find(|slot| marks[*bucket] & 1 << slot != 0) {
                marks[*bucket] &= !(1 << slot);
                return Some(slot);
            }
            *bucket = if *bucket + 1 < self.buckets.len() { *bucket + 1 } else { 0 };
            if let Some(ahead) = self.buckets.get(*bucket + 4).filter(|_| marks[*bucket + 4] != 0) {
                ahead.entries().for_each(Entry::prefetch_string);
            }
            if *bucket > 0 {
                marks[*bucket - 1] = 0;
            }
        }
        self.unsaved = None;
        None
    }

    /// Starts loading the entries that a walk through the buckets will soon reach.
    #[inline]
    pub(super) fn prefetch_ahead(&self, bucket: usize) {
        if let Some(ahead) = self.buckets.get(bucket + 4) {
            ahead.entries().for_each(Entry::prefetch);
        }
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.buckets.iter().enumerate().flat_map(|(index, bucket)| {
            self.prefetch_ahead(index);
            bucket.entries()
        })
    }

    /// Takes every entry, with its hash. The segment is of no use afterwards.
    pub(super) fn drain(&mut self, hash: impl Fn(&[u8]) -> u64) -> Vec<(u64, Entry)> {
        let mut entries = Vec::with_capacity(self.len as usize);
        for index in 0..self.buckets.len() {
            self.prefetch_ahead(index);
            let marks = self.unsaved.as_ref().map_or(0, |marks| marks[index]);
            for (slot, entry) in self.buckets[index].slots.iter_mut().enumerate() {
                let mark = UNSAVED * u64::from(marks >> slot & 1);
                entries.extend(entry.take().map(|entry| (hash(entry.key()) & !UNSAVED | mark, entry)));
            }
        }
        entries
    }
}
