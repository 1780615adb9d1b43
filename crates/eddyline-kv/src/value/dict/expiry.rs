//! Finding the entries of a table that have expired.
//!
//! There is no index of deadlines. Each segment and each bucket knows a time before which nothing in it expires, so a
//! sweep passes over most segments, and in the others loads only the entries of a few buckets.

use super::{Dict, Place};
use crate::value::{Entry, Hash, Object};

/// What a sweep found.
pub(crate) enum Due<'a> {
    /// An entry that has expired, and has been removed.
    Entry(Entry),
    /// An entry whose hash may have fields that have expired. Sweeps report it until those are gone.
    Fields(&'a Entry),
}

impl Due<'_> {
    pub(in crate::value) fn entry(&self) -> &Entry {
        match self {
            Self::Entry(entry) => entry,
            Self::Fields(entry) => entry,
        }
    }
}

impl Dict {
    pub(crate) fn segment_count(&self) -> usize {
        self.segments.len()
    }

    /// A time that no entry's deadline is before, if any has one.
    pub(in crate::value) fn earliest_deadline(&self) -> Option<i64> {
        self.segments.iter().take_while(|_| self.volatile_len() > 0).map(|segment| segment.earliest).min()
    }

    /// Records that a field of the hash at `place` has been given a deadline.
    pub(crate) fn note_field_deadline(&mut self, place: Place, deadline: i64) {
        self.totals.timed_hashes += usize::from(!self.at(place).has_timed_fields());
        self.at_mut(place).set_timed_fields(true);
        self.note_expiry(place, Some(deadline));
    }

    /// Records that the entry at `place` has been changed, which may have taken the last deadline from its hash.
    #[inline]
    pub(crate) fn review_field_deadlines(&mut self, place: Place) {
        let entry = self.at(place);
        if entry.has_timed_fields() && !Hash::of(entry).is_ok_and(Hash::has_deadlines) {
            self.totals.timed_hashes -= 1;
            self.at_mut(place).set_timed_fields(false);
        }
    }

    /// Reports what is due in one segment. Returns how many entries it looked at.
    pub(crate) fn sweep(&mut self, index: usize, now: i64, mut report: impl FnMut(Due<'_>)) -> usize {
        let segment = &self.segments[index];
        if segment.earliest >= now {
            return 0;
        }
        let mut work = 0;
        let due = segment.buckets.iter().zip(&segment.bucket_earliest).filter(|(_, earliest)| **earliest < now);
        due.flat_map(|(bucket, _)| bucket.entries()).for_each(Entry::prefetch);
        for bucket in 0..segment.buckets.len() {
            if self.segments[index].bucket_earliest[bucket] < now {
                work += self.sweep_bucket(index, bucket, now, &mut report);
            }
        }
        let segment = &mut self.segments[index];
        segment.earliest = segment.bucket_earliest.iter().copied().min().unwrap_or(i64::MAX);
        // Reading the times of all the buckets costs about as much as a few entries.
        work += segment.buckets.len() / 32;
        self.shrink(index);
        work
    }

    fn sweep_bucket(&mut self, index: usize, bucket: usize, now: i64, report: &mut impl FnMut(Due<'_>)) -> usize {
        let (mut earliest, mut work) = (i64::MAX, 0);
        for slot in self.segments[index].buckets[bucket].occupied() {
            let place = Place::new(index, bucket, slot);
            let entry = self.at(place);
            work += 1;
            if entry.deadline().is_some_and(|deadline| deadline < now) {
                report(Due::Entry(self.take(self.hash(entry.key()), place)));
            } else if let Some(expiry) = entry.earliest_expiry() {
                earliest = earliest.min(expiry);
                if expiry < now {
                    report(Due::Fields(entry));
                }
            }
        }
        self.segments[index].bucket_earliest[bucket] = earliest;
        work
    }

    #[inline]
    pub(super) fn note_expiry(&mut self, place: Place, expiry: Option<i64>) {
        if let Some(time) = expiry {
            self.bucket_bytes += self.segments[place.segment as usize].note_expiry(place.bucket.into(), time);
        }
    }
}
