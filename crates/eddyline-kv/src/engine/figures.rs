//! The cache's figures, for other threads to read.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use eddyline::latency::Histogram;
use eddyline::sync::lock;

use super::Engine;
use super::node::Node;
use super::node::replication::Link;
use crate::keyspace::Room;

/// The cache's figures at one moment. They are those of `INFO`, so `CONFIG RESETSTAT` resets the counts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Figures {
    /// Keys in all databases.
    pub keys: u64,
    /// The memory that counts against `maxmemory`.
    pub used_memory_bytes: u64,
    /// `maxmemory`, or 0 for no limit.
    pub max_memory_bytes: u64,
    /// `maxmemory-policy`.
    pub eviction_policy: &'static str,
    /// Whether writes are refused because memory is at its limit and no key may be evicted.
    pub is_out_of_memory: bool,
    /// Connected clients, without replicas.
    pub clients: u64,
    /// Clients that wait in a blocking command.
    pub blocked_clients: u64,
    /// Commands run.
    pub commands: u64,
    /// How often each command has run, for those that have.
    pub calls: Vec<(&'static str, u64)>,
    /// How long commands took to run, while a [`Timing`](eddyline::latency::Timing) existed. It counts every command.
    /// Those that cannot be slow, such as a small `GET`, are timed by sample, and the rest count as the last sample did.
    pub latency: Histogram,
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
    /// The state of its files.
    pub files: FileFigures,
    /// The link to its primary, if it is a replica.
    pub primary: Option<PrimaryFigures>,
    /// The replicas that are connected to it.
    pub replicas: Vec<ReplicaFigures>,
}

/// The state of the cache's snapshots and its append-only file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileFigures {
    /// Whether it has save points, and so takes snapshots by itself.
    pub has_save_points: bool,
    /// Whether a snapshot is being saved.
    pub is_saving: bool,
    /// When a snapshot was last saved, if one has been since the start.
    pub last_save: Option<SystemTime>,
    /// Changes since then, or since the start.
    pub unsaved_changes: u64,
    /// Why the last snapshot failed, whoever asked for it.
    pub save_failure: Option<String>,
    /// Whether `appendonly` is on.
    pub is_append_only: bool,
    /// Why the append-only file cannot be written.
    pub append_failure: Option<String>,
    /// Why its last rewrite failed.
    pub rewrite_failure: Option<String>,
    /// Whether writes are refused because of one of these failures.
    pub refuses_writes: bool,
}

/// A replica's link to its primary.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PrimaryFigures {
    /// The primary's host and port.
    pub address: String,
    /// Whether the primary's writes are arriving.
    pub is_up: bool,
    /// Whether a full copy of the primary's data is arriving.
    pub is_syncing: bool,
    /// Why the link last closed, or nothing if it never has.
    pub last_problem: String,
}

/// A replica, as its primary sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReplicaFigures {
    /// Where it listens.
    pub address: String,
    /// False while it is being sent a full copy of the data.
    pub is_online: bool,
    /// How many bytes of the replication stream it has not acknowledged, once it is online.
    pub lag_bytes: u64,
    /// The time since it last acknowledged, which it does every second once it is online.
    pub silence: Duration,
}

/// Reads a server's [`Figures`] from any thread. The periodic job refreshes them ten times a second.
#[derive(Clone, Debug, Default)]
pub struct Monitor(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    figures: Mutex<Figures>,
    has_reader: AtomicBool,
}

impl Monitor {
    /// The latest figures.
    pub fn figures(&self) -> Figures {
        lock(&self.0.figures).clone()
    }

    /// A copy for a reader. Until there is one, the figures are not worked out.
    pub(crate) fn for_reader(&self) -> Self {
        self.0.has_reader.store(true, Ordering::Relaxed);
        self.clone()
    }

    pub(crate) fn refresh(&self, engine: &mut Engine) {
        if self.0.has_reader.load(Ordering::Relaxed) {
            engine.node.stats.settle_latency();
            *lock(&self.0.figures) = figures(engine);
        }
    }
}

fn figures(engine: &Engine) -> Figures {
    let (node, keyspace) = (&engine.node, &engine.store.keyspace);
    let calls = engine.commands.entries.iter().map(|entry| (entry.command.name, node.stats.commands[entry.id].calls));
    Figures {
        keys: keyspace.key_count() as u64,
        used_memory_bytes: keyspace.used_memory() as u64,
        max_memory_bytes: node.config.keyspace.max_memory,
        eviction_policy: node.config.keyspace.policy.name(),
        is_out_of_memory: node.room == Room::Full,
        clients: node.clients.len().saturating_sub(node.replication.replicas.len()) as u64,
        blocked_clients: engine.store.waiters.count() as u64,
        commands: node.stats.total_commands(),
        calls: calls.filter(|&(_, calls)| calls > 0).collect(),
        latency: node.stats.latency.clone(),
        errors: node.stats.errors,
        hits: keyspace.stats.hits,
        misses: keyspace.stats.misses,
        expired_keys: keyspace.stats.expired,
        evicted_keys: keyspace.stats.evicted,
        files: files(engine),
        primary: primary(node),
        replicas: replicas(node),
    }
}

fn files(Engine { node, store, keeper, .. }: &Engine) -> FileFigures {
    let (state, settings) = (&node.persistence, &node.config.persistence);
    FileFigures {
        has_save_points: settings.saves(),
        is_saving: state.save.is_pending(),
        last_save: state.has_saved.then(|| UNIX_EPOCH + state.saved_at),
        unsaved_changes: store.changes() - state.saved_changes,
        save_failure: keeper.as_ref().and_then(|keeper| keeper.save_failure.clone()),
        is_append_only: settings.is_append_only,
        append_failure: state.log_failure.as_ref().filter(|_| settings.is_append_only).map(|it| it.cause.clone()),
        rewrite_failure: state.rewrite.failure.clone().filter(|_| settings.is_append_only),
        refuses_writes: state.write_refusal(&node.config).is_some(),
    }
}

fn primary(node: &Node) -> Option<PrimaryFigures> {
    let upstream = node.replication.upstream.as_ref()?;
    Some(PrimaryFigures {
        address: node.config.replication.primary.as_ref()?.to_string(),
        is_up: upstream.client().is_some(),
        is_syncing: matches!(upstream.link, Link::Transferring(_)),
        last_problem: upstream.last_problem.clone(),
    })
}

fn replicas(node: &Node) -> Vec<ReplicaFigures> {
    // A tool that only fetches a snapshot or watches the stream listens on no port.
    let replicas = node.replication.replicas.values().filter(|replica| replica.address.port != 0);
    let offset = node.replication.history.offset;
    Vec::from_iter(replicas.map(|replica| ReplicaFigures {
        address: replica.address.to_string(),
        is_online: replica.is_online(),
        lag_bytes: replica.applied.filter(|_| replica.is_online()).map_or(0, |applied| offset.saturating_sub(applied)),
        silence: if replica.is_online() { node.now.saturating_sub(replica.acknowledged_at) } else { Duration::ZERO },
    }))
}
