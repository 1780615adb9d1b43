//! Removing keys whose time is up, whether or not anyone asks for them.

use super::table::Place;
use super::{Class, DATABASES, Entry, Garbage, Journal, Key, Keyspace, Stats};

/// About how many entries one slice looks at.
const SLICE_ENTRIES: usize = 2048;

/// The next segment that active expiry will look at.
#[derive(Debug, Default)]
pub(super) struct SweepCursor {
    db: usize,
    segment: usize,
}

/// The parts of the keyspace that hear of an expired key.
pub(super) struct Departures<'a> {
    stats: &'a mut Stats,
    journal: &'a mut Journal,
    garbage: &'a mut Garbage,
}

impl Departures<'_> {
    pub(super) fn expired(&mut self, db: usize, entry: Entry) {
        self.stats.expired += 1;
        self.journal.record(db, entry.key(), Class::Expired, "expired");
        self.garbage.discard(entry);
    }
}

impl Keyspace {
    /// Does a fraction of a millisecond of active expiry. Returns whether the pass over the databases is unfinished.
    pub(crate) fn expire_slice(&mut self) -> bool {
        let Self { tables, stats, journal, garbage, sweep, .. } = self;
        let mut departures = Departures { stats, journal, garbage };
        // Skipping a segment that is not due counts as an eighth of an entry.
        let mut eighths = 0;
        while let Some(table) = tables.get_mut(sweep.db) {
            if eighths >= SLICE_ENTRIES * 8 {
                return true;
            }
            if table.volatile_len() == 0 || sweep.segment >= table.segment_count() {
                *sweep = SweepCursor { db: sweep.db + 1, segment: 0 };
                continue;
            }
            eighths += 1 + 8 * table.sweep(sweep.segment, self.now, |entry| departures.expired(sweep.db, entry));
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
        let entry = self.tables[key.db].remove_found(key.hash, place);
        self.departures().expired(key.db, entry);
    }

    pub(super) fn departures(&mut self) -> Departures<'_> {
        Departures { stats: &mut self.stats, journal: &mut self.journal, garbage: &mut self.garbage }
    }
}
