//! The keys that clients have named in `WATCH`.

use std::collections::{BTreeMap, BTreeSet};

use crate::engine::registry::{Registry, cost_of};
use crate::engine::session::ClientId;
use crate::keyspace::DATABASES;

type WatchedKey = (usize, Box<[u8]>);

#[derive(Debug, Default)]
pub(in crate::engine) struct Watchers {
    by_key: [Registry<ClientId>; DATABASES],
    by_client: BTreeMap<ClientId, Watched>,
    /// The clients whose next `EXEC` fails, because a key has changed since they watched it.
    touched: BTreeSet<ClientId>,
}

/// One client's keys, and the memory that they take.
#[derive(Debug, Default)]
struct Watched {
    keys: Vec<WatchedKey>,
    bytes: usize,
}

impl Watchers {
    pub(in crate::engine) fn is_empty(&self) -> bool {
        self.by_client.is_empty()
    }

    /// How many clients watch, and how many keys are watched.
    pub(in crate::engine) fn counts(&self) -> (usize, usize) {
        (self.by_client.len(), self.by_key.iter().map(Registry::len).sum())
    }

    pub(in crate::engine) fn watch(&mut self, client: ClientId, db: usize, key: &[u8]) {
        if self.by_key[db].add(key, client) {
            let watched = self.by_client.entry(client).or_default();
            watched.keys.push((db, key.into()));
            watched.bytes += cost_of(key);
        }
    }

    /// Forgets all of a client's keys. Returns whether any had changed.
    pub(in crate::engine) fn unwatch(&mut self, client: ClientId) -> bool {
        for (db, key) in self.by_client.remove(&client).unwrap_or_default().keys {
            self.by_key[db].remove(&key, client);
        }
        self.touched.remove(&client)
    }

    /// The keys that a client watches, each with its database.
    pub(in crate::engine) fn keys_of(&self, client: ClientId) -> &[WatchedKey] {
        self.by_client.get(&client).map_or(&[], |watched| &watched.keys)
    }

    pub(in crate::engine) fn bytes_of(&self, client: ClientId) -> usize {
        self.by_client.get(&client).map_or(0, |watched| watched.bytes)
    }

    pub(in crate::engine) fn is_touched(&self, client: ClientId) -> bool {
        self.touched.contains(&client)
    }

    /// Records that a key has changed.
    pub(in crate::engine) fn touch(&mut self, db: usize, key: &[u8]) {
        self.touched.extend(self.by_key[db].get(key).into_iter().flatten());
    }

    /// Records a change to each watched key of `db` that `changes` picks.
    pub(super) fn touch_if(&mut self, db: usize, mut changes: impl FnMut(&[u8]) -> bool) {
        self.touched.extend(self.by_key[db].iter().filter(|(key, _)| changes(key)).flat_map(|(_, clients)| clients));
    }
}
