//! Ways through a table: all at once, by cursor, at random, and in search of expired entries.

use fastrand::Rng;

use super::segment::{Bucket, HOME_BITS, SLOTS};
use super::{Dict, Place};
use crate::value::Entry;

/// A cursor is this many of a hash's first bits: few enough that Lua, which prints 14 digits, keeps it exact.
const CURSOR_BITS: u32 = 46;
const CURSOR_SHIFT: u32 = u64::BITS - CURSOR_BITS;
const CURSOR_END: u64 = 1 << CURSOR_BITS;

impl Dict {
    pub(crate) fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.segments.iter().flat_map(|segment| segment.entries())
    }

    /// Visits about `count` entries from `cursor` on, and returns the next cursor, which is zero at the end.
    ///
    /// Each call covers a range of hashes, and an entry's hash never changes. So an entry that stays in the table is
    /// visited exactly once, however the table is resized between calls.
    pub(crate) fn scan<'a>(&'a self, cursor: u64, count: usize, mut visit: impl FnMut(&'a Entry)) -> u64 {
        let mut cursor = cursor % CURSOR_END;
        let mut wanted = count;
        while wanted > 0 && cursor < CURSOR_END {
            let segment = &self.segments[self.segment_of(cursor << CURSOR_SHIFT)];
            let buckets = segment.buckets.len();
            let first = segment.home(cursor << CURSOR_SHIFT);
            let width = (wanted.saturating_mul(buckets) / (segment.len as usize).max(1)).clamp(1, buckets - first);
            let end_in_segment = ((first + width) << HOME_BITS).div_ceil(buckets) as u64;
            let end = ((u64::from(segment.prefix) << HOME_BITS) + end_in_segment)
                << (CURSOR_BITS - HOME_BITS - segment.depth);

            segment.buckets[first..first + width].iter().flat_map(Bucket::entries).for_each(Entry::prefetch);
            for step in 0..buckets {
                let bucket = &segment.buckets[(first + step) % buckets];
                for entry in bucket.entries() {
                    if (cursor..end).contains(&(self.hash(entry.key()) >> CURSOR_SHIFT)) {
                        visit(entry);
                        wanted = wanted.saturating_sub(1);
                    }
                }
                if step + 1 >= width && !bucket.overflowed() {
                    break;
                }
            }
            cursor = end;
        }
        cursor % CURSOR_END
    }

    /// Picks an entry, each with much the same chance.
    pub(crate) fn random(&self, rng: &mut Rng) -> Option<Place> {
        while self.len() > 0 {
            let index = rng.usize(..self.segments.len());
            let buckets = &self.segments[index].buckets;
            let (bucket, slot) = (rng.usize(..buckets.len()), rng.usize(..SLOTS));
            if buckets[bucket].slots[slot].is_some() {
                return Some(Place::new(index, bucket, slot));
            }
        }
        None
    }

    /// Every entry, or every entry with a deadline, from the hash `start` on. Each is prefetched as it is yielded.
    pub(crate) fn sample(&self, only_volatile: bool, start: u64) -> impl Iterator<Item = Place> {
        let slots = move |bucket: &Bucket| if only_volatile { bucket.volatile() } else { bucket.occupied() };
        around(self.segment_of(start), self.segments.len())
            .map(|index| (index, &self.segments[index]))
            .filter(move |(_, segment)| !only_volatile || segment.volatile > 0)
            .flat_map(move |(index, segment)| {
                around(segment.home(start), segment.buckets.len()).flat_map(move |bucket| {
                    slots(&segment.buckets[bucket]).map(move |slot| Place::new(index, bucket, slot))
                })
            })
            .inspect(|&place| self.at(place).prefetch())
    }

    pub(crate) fn segment_count(&self) -> usize {
        self.segments.len()
    }

    /// Removes what has expired from one segment, if it is due. Returns how many entries it looked at.
    ///
    /// A sweep loads every entry that has a deadline, so it waits a millisecond for each two of them, and then
    /// collects many at once. That bounds both its cost and its lateness, with no index of deadlines to keep.
    pub(crate) fn sweep(&mut self, index: usize, now: i64, mut expired: impl FnMut(Entry)) -> usize {
        let segment = &self.segments[index];
        let volatile = segment.volatile;
        if volatile == 0 || now <= segment.earliest.saturating_add((volatile / 2).into()) {
            return 0;
        }
        let mut earliest = i64::MAX;
        for bucket in 0..segment.buckets.len() {
            self.segments[index].prefetch_ahead(bucket, Bucket::volatile);
            for slot in self.segments[index].buckets[bucket].volatile() {
                let place = Place::new(index, bucket, slot);
                let entry = self.at(place);
                match entry.deadline() {
                    Some(deadline) if deadline >= now => earliest = earliest.min(deadline),
                    _ => expired(self.take(self.hash(entry.key()), place)),
                }
            }
        }
        self.segments[index].earliest = earliest;
        self.shrink(index);
        volatile as usize
    }
}

/// `0..len`, starting from `start`.
fn around(start: usize, len: usize) -> impl Iterator<Item = usize> {
    (start..len).chain(0..start)
}
