//! Filling a second keyspace from a file, and putting its keys in the place of the first one's.

use std::mem;

use super::{DATABASES, Entry, Keyspace, Usage};
use crate::value::{Dict, Seed, Seeds};

impl Keyspace {
    /// An empty keyspace with the same settings, time and hash function.
    pub(crate) fn blank(&self) -> Self {
        let seeds = Seeds::new(Seed([self.seeds.fresh().hash(&[]), self.seeds.fresh().hash(&[])]));
        let mut blank = Self { settings: self.settings, seeds, ..Self::new(self.seed.0) };
        blank.set_time(self.now);
        blank
    }

    /// Adds an entry, and records nothing in the journal. If its key is taken, it is handed back.
    #[inline]
    pub(crate) fn load(&mut self, db: usize, mut entry: Entry, usage: Option<Usage>) -> Result<(), Entry> {
        entry.set_access(self.access_for(usage));
        let (dict, hash) = (&mut self.dicts[db], self.seed.hash(entry.key()));
        if dict.find(hash, entry.key()).is_some() {
            return Err(entry);
        }
        dict.insert(hash, entry);
        Ok(())
    }

    /// Replaces every database with that of a keyspace from [`Keyspace::blank`]. This is not recorded in the journal.
    pub(crate) fn replace(&mut self, mut loaded: Self) {
        for db in 0..DATABASES {
            self.replace_table(db, mem::replace(&mut loaded.dicts[db], Dict::new(self.seed)));
        }
    }
}
