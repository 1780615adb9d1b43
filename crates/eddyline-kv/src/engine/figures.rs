//! The cache's figures, for other threads to read.

use std::sync::{Arc, Mutex};

use eddyline::sync::lock;

use super::Engine;

/// The cache's figures at one moment. They are those of `INFO`, so `CONFIG RESETSTAT` resets the counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Figures {
    /// Keys in all databases.
    pub keys: u64,
    /// The memory that counts against `maxmemory`.
    pub used_memory_bytes: u64,
    /// `maxmemory`, or 0 for no limit.
    pub max_memory_bytes: u64,
    /// Clients that wait in a blocking command.
    pub blocked_clients: u64,
    /// Commands run.
    pub commands: u64,
    /// Error replies sent.
    pub errors: u64,
    /// Reads that found their key.
    pub hits: u64,
    /// Reads that did not.
    pub misses: u64,
    /// Keys that expired.
    pub expired_keys: u64,
    /// Keys that were evicted.
    pub evicted_keys: u64,
}

/// Reads a server's [`Figures`] from any thread. The periodic job refreshes them ten times a second.
#[derive(Clone, Debug, Default)]
pub struct Monitor(Arc<Mutex<Figures>>);

impl Monitor {
    /// The latest figures.
    pub fn figures(&self) -> Figures {
        *lock(&self.0)
    }

    pub(crate) fn refresh(&self, engine: &Engine) {
        let keyspace = &engine.store.keyspace;
        *lock(&self.0) = Figures {
            keys: engine.store.keyspace.key_count() as u64,
            used_memory_bytes: keyspace.used_memory() as u64,
            max_memory_bytes: engine.node.config.keyspace.max_memory,
            blocked_clients: engine.store.waiters.count() as u64,
            commands: engine.node.stats.total_commands(),
            errors: engine.node.stats.errors,
            hits: keyspace.stats.hits,
            misses: keyspace.stats.misses,
            expired_keys: keyspace.stats.expired,
            evicted_keys: keyspace.stats.evicted,
        };
    }
}
