//! Fetches many commands' keys into the processor's cache before any of them runs, so that the misses overlap.

use std::ops::Range;

use smallvec::SmallVec;

use super::index::{Entry, INDEX};
use super::{Engine, Seat};
use crate::resp::{Batch, Queue};

type PerCommand<T> = SmallVec<[T; Batch::MAX_COMMANDS]>;

/// A batch shorter than this gains little from fetching its own keys.
const SHORT_BATCH: usize = 4;

impl Engine {
    /// Each command's row, and the hash of its first key, which is being fetched.
    #[inline]
    pub(super) fn plan(&self, batch: &Batch<'_>, planned: &mut PerCommand<(Option<&'static Entry>, Option<u64>)>) {
        let (index, db) = (&*INDEX, self.clients[self.current].db);
        planned.extend(batch.iter().map(|args| {
            let entry = index.find(args);
            let key = entry.and_then(|entry| args.get(entry.command.keys.first_position()?));
            (entry, key.map(|key| self.prefetch_place(db, key)))
        }));
        if planned.len() > 1 {
            planned.iter().filter_map(|(_, hash)| *hash).for_each(|hash| self.keyspace.prefetch_entry(db, hash));
        }
    }

    /// Returns the key's hash. The next key is hashed while this one's place arrives.
    #[inline]
    fn prefetch_place(&self, db: usize, key: &[u8]) -> u64 {
        let hash = self.keyspace.hash(key);
        self.keyspace.prefetch_place(db, hash);
        hash
    }
}

/// Goes through a queue of many clients' commands, and fetches keys ahead for those that came in short batches.
#[derive(Debug, Default)]
pub(crate) struct LookAhead {
    fetched_until: usize,
}

impl LookAhead {
    /// Fills `batch` with the commands at `range`, which `seat` is about to run.
    #[inline]
    pub(crate) fn take<'a>(
        &mut self,
        engine: &Engine,
        seat: Seat,
        commands: &'a Queue,
        range: Range<usize>,
        batch: &mut Batch<'a>,
    ) {
        if range.len() < SHORT_BATCH && (self.fetched_until..commands.len() - 1).contains(&range.start) {
            // A first argument that is no key, or is in another database, only wastes a fetch.
            let db = engine.clients[seat].db;
            self.fetched_until = commands.len().min(range.start + Batch::MAX_COMMANDS);
            let keys = (range.start..self.fetched_until).filter_map(|index| commands.words(index).nth(1));
            let hashes: PerCommand<u64> = keys.map(|key| engine.prefetch_place(db, key)).collect();
            hashes.iter().for_each(|hash| engine.keyspace.prefetch_entry(db, *hash));
        }
        commands.peek_range(range, batch);
    }
}
