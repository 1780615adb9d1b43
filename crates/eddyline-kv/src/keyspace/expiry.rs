//! Removing keys and fields whose time is up, whether or not anyone asks for them.

use std::mem;

use super::{Class, DATABASES, Entry, Garbage, Journal, Key, Keyspace, Stats};
use crate::value::{Due, Place};

/// About how many entries one slice looks at.
const SLICE_ENTRIES: usize = 2048;

/// What becomes of keys and fields whose time is up. Nothing is evicted either, unless they are removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Expiry {
    Remove,
    /// They stay, but commands do not see them. This is for a replica, and for a server that is paused.
    Hide,
    /// They count as live. This is for replaying a log, whose commands must find what they found when they first ran.
    Ignore,
}

/// How far active expiry has got.
#[derive(Debug, Default)]
pub(super) struct SweepCursor {
    db: usize,
    /// The next segment to look at.
    segment: usize,
    /// Segments have merged during this pass, which renumbers them, so the pass may have missed some.
    has_merged: bool,
    /// The keys of the hashes in the last segment whose expired fields have yet to be removed.
    hashes: Vec<Box<[u8]>>,
}

/// Counts, reports and frees expired keys. It borrows only what that takes, so that a table can be swept meanwhile.
pub(super) struct Reaper<'a> {
    stats: &'a mut Stats,
    journal: &'a mut Journal,
    garbage: &'a mut Garbage,
}

impl Reaper<'_> {
    pub(super) fn expired(&mut self, db: usize, entry: Entry) {
        self.stats.expired += 1;
        self.journal.record(db, entry.key(), Class::Expired, "expired");
        self.garbage.discard(entry);
    }
}

impl Keyspace {
    /// Returns the rule that held until now.
    #[inline]
    pub(crate) fn set_expiry(&mut self, expiry: Expiry) -> Expiry {
        self.expiry_time = if expiry == Expiry::Ignore { 0 } else { self.now };
        mem::replace(&mut self.expiry, expiry)
    }

    /// Whether the commands come from a log. They have run before, so they are held to fewer rules than a client's.
    #[inline]
    pub(crate) fn is_replaying(&self) -> bool {
        self.expiry == Expiry::Ignore
    }

    /// The time that deadlines are held against: the present, or 1970 while they are ignored.
    #[inline]
    pub(crate) fn expiry_time(&self) -> i64 {
        self.expiry_time
    }

    /// Does a fraction of a millisecond of active expiry. Returns whether the pass over the databases is unfinished.
    pub(crate) fn expire_slice(&mut self) -> bool {
        if self.expiry != Expiry::Remove {
            self.forget_live_fields();
            return false;
        }
        // Skipping a segment that is not due counts as an eighth of an entry.
        let mut eighths = 0;
        while self.sweep.db < DATABASES {
            if eighths >= SLICE_ENTRIES * 8 {
                return true;
            }
            eighths += 1 + 8 * self.sweep_next();
        }
        self.sweep.db = 0;
        false
    }

    /// Sweeps one segment, or a slice of one hash. Returns how many entries or fields it looked at.
    fn sweep_next(&mut self) -> usize {
        let db = self.sweep.db;
        if let Some(name) = self.sweep.hashes.pop() {
            let work = self.sweep_fields(self.key(db, &name), SLICE_ENTRIES);
            let is_due = |entry: &Entry| entry.earliest_expiry().is_some_and(|expiry| expiry < self.now);
            if work >= SLICE_ENTRIES && self.peek(self.key(db, &name)).is_some_and(is_due) {
                self.sweep.hashes.push(name);
            }
            return 1 + work;
        }
        let Self { dicts, stats, journal, garbage, sweep, .. } = self;
        let segment_count = dicts[db].segment_count();
        if sweep.segment >= segment_count {
            (sweep.db, sweep.segment) = (if mem::take(&mut sweep.has_merged) { db } else { db + 1 }, 0);
            return 0;
        }
        let mut reaper = Reaper { stats, journal, garbage };
        let work = dicts[db].sweep(sweep.segment, self.now, |due| match due {
            Due::Entry(entry) => reaper.expired(db, entry),
            Due::Fields(entry) => sweep.hashes.push(entry.key().into()),
        });
        sweep.segment += 1;
        sweep.has_merged |= dicts[db].segment_count() < segment_count;
        work
    }

    #[inline]
    pub(super) fn has_expired(&self, entry: &Entry) -> bool {
        entry.deadline().is_some_and(|deadline| deadline < self.expiry_time)
    }

    #[cold]
    pub(super) fn expire(&mut self, key: Key<'_>, place: Place) {
        let entry = self.dicts[key.db].remove_found(key.hash, place);
        self.reaper().expired(key.db, entry);
    }

    pub(super) fn reaper(&mut self) -> Reaper<'_> {
        Reaper { stats: &mut self.stats, journal: &mut self.journal, garbage: &mut self.garbage }
    }
}
