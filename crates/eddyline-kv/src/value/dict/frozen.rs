//! Reading a table as it was at one moment, while it goes on changing.
//!
//! *Freezing* a table marks every entry as *unsaved*, with one bit for each slot. The reader takes each marked entry
//! and clears its mark. An entry that is changed or removed before the reader has reached it is first *kept*, as it
//! was, on a list that the reader takes too. New entries have no mark. So the reader gets exactly the entries that
//! the table had when it was frozen, once each.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{Dict, Place};
use crate::value::Entry;

/// A running total of the bytes that frozen tables have kept.
#[derive(Clone, Debug, Default)]
pub(crate) struct KeptBytes(Arc<AtomicUsize>);

impl KeptBytes {
    pub(crate) fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    // One thread at a time has the tables, so an update need not be one atomic step.
    pub(crate) fn add(&self, bytes: usize) {
        self.0.store(self.get() + bytes, Ordering::Relaxed);
    }

    pub(crate) fn subtract(&self, bytes: usize) {
        self.0.store(self.get() - bytes, Ordering::Relaxed);
    }
}

/// What a frozen table has besides its marks.
#[derive(Debug)]
pub(super) struct Frozen {
    /// The number by which the reader knows the table.
    ticket: usize,
    /// No entry is marked whose hash's first 32 bits are below this.
    cursor: u64,
    /// Where to look first in the cursor's segment.
    bucket: usize,
    kept: Vec<Entry>,
    kept_bytes: KeptBytes,
}

impl Dict {
    /// Marks every entry as unsaved. It takes a small allocation for each segment, and loads no entry.
    pub(crate) fn freeze(&mut self, ticket: usize, kept_bytes: &KeptBytes) {
        self.segments.iter_mut().for_each(|segment| segment.mark_all());
        let kept_bytes = kept_bytes.clone();
        self.frozen = Some(Box::new(Frozen { ticket, cursor: 0, bucket: 0, kept: Vec::new(), kept_bytes }));
    }

    /// Ends the reading. Returns the kept entries that the reader has not taken.
    pub(crate) fn thaw(&mut self) -> Vec<Entry> {
        self.segments.iter_mut().for_each(|segment| segment.unsaved = None);
        self.frozen.take().map_or_else(Vec::new, |frozen| frozen.kept)
    }

    /// The number that the table was frozen with, if it is frozen.
    #[inline]
    pub(crate) fn ticket(&self) -> Option<usize> {
        self.frozen.as_ref().map(|frozen| frozen.ticket)
    }

    /// Clears an entry's mark. Returns whether it had one, in which case saving the entry is now the caller's job.
    #[inline]
    pub(crate) fn claim(&mut self, place: Place) -> bool {
        self.frozen.is_some() && self.segments[place.segment as usize].unmark(place.bucket.into(), place.slot.into())
    }

    /// Claims the next entry that is still marked.
    #[inline]
    pub(crate) fn claim_next(&mut self) -> Option<Place> {
        loop {
            let cursor = u32::try_from(self.frozen.as_ref()?.cursor).ok()?;
            let index = self.segment_of(u64::from(cursor) << 32);
            let (segment, frozen) = (&mut self.segments[index], self.frozen.as_mut()?);
            if let Some(slot) = segment.unmark_next(&mut frozen.bucket) {
                return Some(Place::new(index, frozen.bucket, slot));
            }
            (frozen.cursor, frozen.bucket) = ((u64::from(segment.prefix) + 1) << (32 - segment.depth), 0);
        }
    }

    /// Takes one of the kept entries.
    #[inline]
    pub(crate) fn take_kept(&mut self) -> Option<Entry> {
        let frozen = self.frozen.as_mut()?;
        frozen.kept.pop().inspect(|entry| frozen.kept_bytes.subtract(entry.footprint()))
    }

    /// Keeps the old form of an entry that the caller has claimed.
    pub(crate) fn keep(&mut self, entry: Entry) {
        let frozen = self.frozen.as_mut().expect("only a frozen table has entries to claim");
        frozen.kept_bytes.add(entry.footprint());
        frozen.kept.push(entry);
    }

    /// Must come before a change to an entry that [`Dict::at_mut`] gave.
    #[inline]
    pub(crate) fn keep_if_unsaved(&mut self, place: Place) {
        if self.claim(place) {
            self.keep(self.at(place).clone());
        }
    }

    /// Keeps an unsaved entry that has been removed. Returns a stand-in with its key and deadline, but no value.
    #[cold]
    pub(super) fn keep_removed(&mut self, entry: Entry) -> Entry {
        let stand_in = entry.without_value();
        self.keep(entry);
        stand_in
    }
}

impl Clone for Dict {
    /// A copy is not frozen.
    fn clone(&self) -> Self {
        let (directory, segments, totals) = (self.directory.clone(), self.segments.clone(), self.totals.clone());
        let mut copy = Self { directory, segments, totals, frozen: None, ..*self };
        copy.thaw();
        copy
    }
}
