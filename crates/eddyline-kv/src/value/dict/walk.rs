//! Ways through a table: all at once, by cursor, at random, and to relocate entries.

use fastrand::Rng;

use super::segment::{Bucket, HOME_BITS, MAX_BUCKETS, SLOTS};
use super::{Dict, Place};
use crate::value::{Entry, Relocator};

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
            // Past a bucket that no entry has passed, the window holds only its own entries, which need no hashing.
            let mut is_past_strays = false;
            for step in 0..buckets {
                let bucket = &segment.buckets[(first + step) % buckets];
                for entry in bucket.entries() {
                    if is_past_strays && step < width
                        || (cursor..end).contains(&(self.hash(entry.key()) >> CURSOR_SHIFT))
                    {
                        visit(entry);
                        wanted = wanted.saturating_sub(1);
                    }
                }
                is_past_strays |= !bucket.overflowed();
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

    /// Offers the table's own allocations to `relocator`, and each entry to `visit`, which returns whether it has
    /// finished with it. The cursor is as in [`Value::relocate`](crate::value::Value::relocate). If the table is resized
    /// between calls, some entries may be missed or visited twice.
    pub(crate) fn relocate(
        &mut self,
        cursor: usize,
        relocator: &mut Relocator,
        mut visit: impl FnMut(&mut Entry, &mut Relocator) -> bool,
    ) -> Option<usize> {
        /// Step 0 of a segment is its own allocations, and each of the others is a slot.
        const STEPS: usize = 1 + MAX_BUCKETS * SLOTS;
        let mut first_step = cursor % STEPS;
        for (index, segment) in self.segments.iter_mut().enumerate().skip(cursor / STEPS) {
            if first_step == 0 {
                relocator.slice(&mut segment.buckets);
                relocator.slice(&mut segment.bucket_earliest);
            }
            for bucket in first_step.saturating_sub(1) / SLOTS..segment.buckets.len() {
                segment.prefetch_ahead(bucket);
                for (step, slot) in (1 + bucket * SLOTS..).zip(&mut segment.buckets[bucket].slots) {
                    let Some(entry) = slot.as_mut().filter(|_| step >= first_step) else { continue };
                    if relocator.is_slice_over() || !visit(entry, relocator) {
                        return Some(index * STEPS + step);
                    }
                }
            }
            first_step = 0;
        }
        None
    }

    /// [`Dict::relocate`] for entries that hold no objects.
    pub(in crate::value) fn relocate_members(&mut self, cursor: usize, relocator: &mut Relocator) -> Option<usize> {
        self.relocate(cursor, relocator, |entry, relocator| {
            relocator.entry(entry);
            true
        })
    }
}

/// `0..len`, starting from `start`.
fn around(start: usize, len: usize) -> impl Iterator<Item = usize> {
    (start..len).chain(0..start)
}
