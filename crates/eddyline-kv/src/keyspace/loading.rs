//! Filling a second keyspace from a file, and putting its keys in the place of the first one's.

use std::mem;

use super::{DATABASES, Entry, Keyspace, Usage};
use crate::value::{Dict, Seed, Seeds};

/// An entry that is about to be loaded.
#[derive(Debug)]
pub(crate) struct Admitted {
    db: usize,
    hash: u64,
    entry: Entry,
}

impl Keyspace {
    /// An empty keyspace with the same settings, time and hash function.
    pub(crate) fn blank(&self) -> Self {
        let seeds = Seeds::new(Seed([self.seeds.fresh().hash(&[]), self.seeds.fresh().hash(&[])]));
        let mut blank = Self { settings: self.settings, seeds, ..Self::new(self.seed.0) };
        blank.set_time(self.now);
        blank
    }

    /// Notes how many keys a database is said to have in all.
    pub(crate) fn expect(&mut self, db: usize, keys: usize) {
        self.dicts[db].expect(keys);
    }

    /// Prepares an entry to be loaded. Some time should pass before it is, in which its bucket is fetched.
    #[inline]
    pub(crate) fn admit(&self, db: usize, mut entry: Entry, usage: Option<Usage>) -> Admitted {
        entry.set_access(self.access_for(usage));
        let hash = self.hash(entry.key());
        self.dicts[db].prefetch_buckets(hash);
        Admitted { db, hash, entry }
    }

    /// Adds an entry, and records nothing in the journal. If its key is taken, it is handed back.
    #[inline]
    pub(crate) fn load(&mut self, Admitted { db, hash, entry }: Admitted) -> Result<(), Entry> {
        if self.dicts[db].find(hash, entry.key()).is_some() {
            return Err(entry);
        }
        self.dicts[db].insert(hash, entry);
        Ok(())
    }

    /// Replaces every database with that of a keyspace from [`Keyspace::blank`]. This is not recorded in the journal.
    pub(crate) fn replace(&mut self, mut loaded: Self) {
        for db in 0..DATABASES {
            loaded.expect(db, 0);
            self.replace_table(db, mem::replace(&mut loaded.dicts[db], Dict::new(self.seed)));
        }
    }
}
