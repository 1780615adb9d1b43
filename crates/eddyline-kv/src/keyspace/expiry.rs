//! Removing keys whose time is up, whether or not anyone asks for them.

use super::{Class, DATABASES, Entry, Garbage, Journal, Key, Keyspace, Stats};
use crate::value::Place;

/// About how many entries one slice looks at.
const SLICE_ENTRIES: usize = 2048;

/// The next segment that active expiry will look at.
#[derive(Debug, Default)]
pub(super) struct SweepCursor {
    db: usize,
    segment: usize,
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
    /// Does a fraction of a millisecond of active expiry. Returns whether the pass over the databases is unfinished.
    pub(crate) fn expire_slice(&mut self) -> bool {
        let Self { dicts, stats, journal, garbage, sweep, .. } = self;
        let mut reaper = Reaper { stats, journal, garbage };
        // Skipping a segment that is not due counts as an eighth of an entry.
        let mut eighths = 0;
        while let Some(dict) = dicts.get_mut(sweep.db) {
            if eighths >= SLICE_ENTRIES * 8 {
                return true;
            }
            if dict.volatile_len() == 0 || sweep.segment >= dict.segment_count() {
                *sweep = SweepCursor { db: sweep.db + 1, segment: 0 };
                continue;
            }
            eighths += 1 + 8 * dict.sweep(sweep.segment, self.now, |entry| reaper.expired(sweep.db, entry));
            sweep.segment += 1;
        }
        sweep.db %= DATABASES;
        false
    }

    #[inline]
    pub(super) fn has_expired(&self, entry: &Entry) -> bool {
        entry.deadline().is_some_and(|deadline| deadline < self.now)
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
