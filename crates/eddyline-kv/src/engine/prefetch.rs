//! Fetches many commands' keys into the processor's cache before any of them runs, so that the misses overlap.

use std::ops::Range;

use smallvec::SmallVec;

use super::context::{Entry, Index};
use crate::keyspace::Keyspace;
use crate::resp::{Batch, Queue};

type PerCommand<T> = SmallVec<[T; Batch::MAX_COMMANDS]>;

/// A batch shorter than this gains little from fetching its own keys.
const SHORT_BATCH: usize = 4;

/// Finds each command's row and the hash of its first key, and starts to fetch that key.
#[inline]
pub(super) fn plan<'a>(
    keyspace: &Keyspace,
    commands: &'a Index,
    db: usize,
    batch: &Batch<'_>,
    planned: &mut PerCommand<(Option<&'a Entry>, Option<u64>)>,
) {
    planned.extend(batch.iter().map(|args| {
        let entry = commands.find(args);
        let key = entry.and_then(|entry| args.get(entry.command.keys.first_position()?));
        (entry, key.map(|key| keyspace.hash(key)))
    }));
    if planned.len() > 1 {
        // All keys are hashed first. With hashing between them, the processor would see too few fetches at once.
        keyspace.prefetch(db, &planned.iter().filter_map(|(_, hash)| *hash).collect::<PerCommand<_>>());
    }
}

/// Goes through a queue of many clients' commands, and fetches keys ahead for those that came in short batches.
#[derive(Debug, Default)]
pub(crate) struct LookAhead {
    fetched_until: usize,
}

impl LookAhead {
    /// The commands at `range` are about to run, in the database `db`.
    #[inline]
    pub(super) fn fetch(&mut self, keyspace: &Keyspace, db: impl Fn() -> usize, commands: &Queue, range: Range<usize>) {
        if range.len() < SHORT_BATCH && (self.fetched_until..commands.len() - 1).contains(&range.start) {
            // A first argument that is no key, or is in another database, only wastes a fetch.
            self.fetched_until = commands.len().min(range.start + Batch::MAX_COMMANDS);
            let keys = (range.start..self.fetched_until).filter_map(|index| commands.words(index).nth(1));
            keyspace.prefetch(db(), &keys.map(|key| keyspace.hash(key)).collect::<PerCommand<_>>());
        }
    }
}
