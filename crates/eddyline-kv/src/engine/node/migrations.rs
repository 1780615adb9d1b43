//! The `MIGRATE` commands that wait for their targets.
//!
//! Until a target has answered, the keys that it was sent are *locked*: commands that could change them wait, so that no
//! write is lost when the keys are deleted. All other commands go on.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::held::HeldReply;
use crate::error::Error;
use crate::resp::Value;

/// Commands for the server to send to a target.
#[derive(Debug)]
pub(crate) struct Transfer {
    pub(crate) number: u64,
    pub(crate) target: Target,
    pub(crate) db: i64,
    /// How long the target may neither take bytes nor answer.
    pub(crate) timeout: Duration,
    /// A `RESTORE` for each key.
    pub(crate) commands: Vec<Value<'static>>,
}

/// Transfers with the same target can use the same connection, one after the other.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Target {
    /// A host and a port.
    pub(crate) address: String,
    /// The arguments of `AUTH`, if any.
    pub(crate) credentials: Vec<Vec<u8>>,
}

/// How a transfer went.
#[derive(Debug, Default)]
pub(crate) struct Outcome {
    /// For each command that was answered, whether it succeeded.
    pub(crate) accepted: Vec<bool>,
    /// The first thing that went wrong.
    pub(crate) error: Option<Error>,
}

#[derive(Debug)]
pub(in crate::engine) struct Migration {
    pub(in crate::engine) reply: HeldReply,
    pub(in crate::engine) db: usize,
    /// The keys to delete once the target has them. There are none with `COPY`.
    pub(in crate::engine) keys: Vec<Vec<u8>>,
    /// The size of the encoded values, which are in memory until the target has them.
    pub(in crate::engine) payload_bytes: usize,
}

#[derive(Debug, Default)]
pub(in crate::engine) struct Migrations {
    last_number: u64,
    running: BTreeMap<u64, Migration>,
    /// The sum over `running`.
    payload_bytes: usize,
    /// The names that are locked, in every database. Each has the database that it is leaving, until it changes there.
    locked: BTreeMap<Vec<u8>, Option<usize>>,
    pub(in crate::engine) unsent: VecDeque<Transfer>,
    pub(in crate::engine) answered: VecDeque<(Migration, Outcome)>,
}

impl Migrations {
    /// Locks a migration's keys. Returns the number for its transfer.
    pub(in crate::engine) fn start(&mut self, migration: Migration) -> u64 {
        self.locked.extend(migration.keys.iter().map(|key| (key.clone(), Some(migration.db))));
        self.payload_bytes += migration.payload_bytes;
        self.last_number += 1;
        self.running.insert(self.last_number, migration);
        self.last_number
    }

    pub(in crate::engine) fn end_transfer(&mut self, number: u64, outcome: Outcome) {
        let Some(migration) = self.running.remove(&number) else { return };
        self.payload_bytes -= migration.payload_bytes;
        self.answered.push_back((migration, outcome));
    }

    pub(in crate::engine) fn payload_bytes(&self) -> usize {
        self.payload_bytes
    }

    #[inline]
    pub(in crate::engine) fn has_locks(&self) -> bool {
        !self.locked.is_empty()
    }

    pub(in crate::engine) fn is_locked(&self, key: &[u8]) -> bool {
        self.locked.contains_key(key)
    }

    /// Notes a write that did not wait, as that of a client who had blocked earlier does not.
    #[inline]
    pub(in crate::engine) fn note_write(&mut self, db: usize, key: &[u8]) {
        self.locked.get_mut(key).and_then(|source| source.take_if(|source| *source == db));
    }

    /// Notes that the keys here may no longer be those that were sent.
    pub(in crate::engine) fn note_new_data(&mut self) {
        self.locked.values_mut().for_each(|source| *source = None);
    }

    /// Returns whether the key is as it was sent.
    pub(in crate::engine) fn unlock(&mut self, key: &[u8]) -> bool {
        self.locked.remove(key).flatten().is_some()
    }
}
