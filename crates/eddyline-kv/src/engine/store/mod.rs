//! The data, and all that hangs on single keys: who watches them, who waits for them, and the log of their changes.

mod waiters;
mod watchers;

pub(super) use self::waiters::{Interruption, Waiter, Waiters};
use self::watchers::Watchers;
use crate::effects::EffectLog;
use crate::keyspace::{DATABASES, Keyspace};
use crate::rdb::Snapshot;

#[derive(Debug)]
pub(super) struct Store {
    pub(super) keyspace: Keyspace,
    pub(super) watchers: Watchers,
    pub(super) waiters: Waiters,
    pub(super) effects: EffectLog,
    pub(super) snapshot: Option<Box<Snapshot>>,
}

impl Store {
    /// `seed` must be secret and random.
    pub(super) fn new(seed: [u64; 2]) -> Self {
        let (watchers, waiters, effects) = Default::default();
        Self { keyspace: Keyspace::new(seed), watchers, waiters, effects, snapshot: None }
    }

    /// How many changes have been made since the start. There is about one for each keyspace notification.
    pub(super) fn changes(&self) -> u64 {
        self.keyspace.journal.changes() + self.effects.unjournaled_changes()
    }

    /// Whether any part of the store needs to hear of changes to keys.
    pub(super) fn needs_events(&self) -> bool {
        !self.watchers.is_empty() || self.waiters.count() > 0 || self.effects.is_on()
    }

    pub(super) fn flush(&mut self, db: usize) {
        self.before_replacing(db, db);
        self.keyspace.flush(db);
    }

    pub(super) fn swap(&mut self, first: usize, second: usize) {
        self.before_replacing(first, second);
        self.before_replacing(second, first);
        self.keyspace.swap(first, second);
    }

    /// Puts the keys of a keyspace that has been loaded in the place of all others.
    pub(super) fn replace(&mut self, loaded: Keyspace) {
        for db in 0..DATABASES {
            let keyspace = &self.keyspace;
            self.watchers.touch_if(db, |key| [keyspace, &loaded].iter().any(|it| it.peek(it.key(db, key)).is_some()));
            self.waiters.signal_all(db);
        }
        self.keyspace.replace(loaded);
    }

    /// Whether a snapshot is being written, so that no other can start.
    pub(super) fn is_snapshotting(&self) -> bool {
        self.snapshot.as_ref().is_some_and(|snapshot| !snapshot.is_cancelled())
    }

    /// Writes a slice of the snapshot, if there is one and its feeds have room.
    pub(super) fn advance_snapshot(&mut self) {
        self.snapshot.take_if(|snapshot| snapshot.advance(&mut self.keyspace));
    }

    /// Tells watchers and waiters that the keys of `db` are about to go, and those of `source` to come.
    fn before_replacing(&mut self, db: usize, source: usize) {
        let keyspace = &mut self.keyspace;
        self.watchers.touch_if(db, |key| keyspace.kind_of(db, key).or(keyspace.kind_of(source, key)).is_some());
        self.waiters.signal_all(db);
    }
}
