//! The server as a whole, apart from its data: settings, the clock, clients, pub/sub, scripts and statistics.

pub(super) mod access;
pub(super) mod buffers;
pub(super) mod clients;
pub(super) mod held;
pub(super) mod latency;
pub(super) mod limits;
pub(super) mod migrations;
mod monitors;
pub(super) mod persistence;
pub(super) mod pubsub;
pub(super) mod replication;
mod sample;
pub(super) mod scripts;
pub(super) mod shutdown;
pub(super) mod slowlog;
pub(super) mod stats;
pub(super) mod tracking;

use std::collections::BTreeSet;
use std::time::Duration;

use self::access::AccessLog;
use self::clients::{Clients, Identity, Peer, State};
use self::latency::Delays;
use self::limits::ClientLimits;
use self::migrations::Migrations;
use self::persistence::Persistence;
use self::pubsub::PubSub;
use self::replication::Replication;
use self::sample::Sample;
use self::scripts::Scripts;
use self::slowlog::SlowLog;
use self::stats::Stats;
use self::tracking::Tracking;
use super::lazy_free::PendingFrees;
use super::session::ClientId;
use crate::config::Config;
use crate::keyspace::Room;

const DENIED: &str = "DENIED This server is in protected mode: it has no password, so it serves only clients on the \
    same machine. Set a password with `requirepass`, or, if the network is trusted, set `protected-mode no`.";

/// How often the periodic job runs.
pub(crate) const TICK: Duration = Duration::from_millis(100);

/// Gives the time since the Unix epoch.
pub(crate) type Clock = Box<dyn Fn() -> Duration>;

pub(super) struct Node {
    pub(super) config: Config,
    pub(super) clock: Clock,
    /// The clock, as last read.
    pub(super) now: Duration,
    /// How long the commands that were timed have taken since then.
    pub(super) timed_since_now: Duration,
    /// Counts the loop's turns.
    pub(super) turn: u64,
    pub(super) clients: Clients,
    pub(super) limits: ClientLimits,
    /// The count of input bytes when loans were last charged to their clients.
    loans_charged_at: u64,
    pub(super) pubsub: PubSub,
    pub(super) tracking: Tracking,
    /// The clients that are in `MONITOR`.
    pub(super) monitors: BTreeSet<ClientId>,
    pub(super) scripts: Scripts,
    pub(super) replication: Replication,
    pub(super) pause: Option<Pause>,
    pub(super) migrations: Migrations,
    /// The outcome of the last eviction.
    pub(super) room: Room,
    pub(super) slowlog: SlowLog,
    pub(super) access_log: AccessLog,
    pub(super) delays: Delays,
    pub(super) stats: Stats,
    /// What `INFO` says of the process. Asking the kernel costs more than all the rest of that command.
    pub(super) resident_bytes: Sample<Option<u64>>,
    pub(super) cpu_seconds: Sample<Option<[f64; 4]>>,
    pub(super) pending_frees: PendingFrees,
    pub(super) started_at: Duration,
    pub(super) run_id: String,
    pub(super) persistence: Persistence,
    last_client_id: u64,
}

/// What `CLIENT PAUSE` has asked for.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pause {
    pub(super) until: Duration,
    pub(super) writes_only: bool,
}

impl Node {
    /// `command_count` is the number of rows in the command table.
    pub(super) fn new(config: Config, clock: Clock, run_id: String, command_count: usize) -> Self {
        let now = clock();
        Self {
            limits: ClientLimits::of(&config),
            loans_charged_at: 0,
            config,
            clock,
            now,
            timed_since_now: Duration::ZERO,
            turn: 1,
            clients: Clients::default(),
            pubsub: PubSub::default(),
            tracking: Tracking::default(),
            monitors: BTreeSet::new(),
            scripts: Scripts::default(),
            replication: Replication::new(&run_id),
            pause: None,
            migrations: Migrations::default(),
            room: Room::Enough,
            slowlog: SlowLog::default(),
            access_log: AccessLog::default(),
            delays: Delays::default(),
            stats: Stats::new(command_count),
            resident_bytes: Sample::default(),
            cpu_seconds: Sample::default(),
            pending_frees: PendingFrees::default(),
            started_at: now,
            run_id,
            persistence: Persistence { saved_at: now, ..Persistence::default() },
            last_client_id: 0,
        }
    }

    /// Adds a client to the directory.
    pub(super) fn register(&mut self, peer: Peer) -> ClientId {
        self.last_client_id += 1;
        let unix_address = || format!("{}:0", self.config.unix_socket);
        let (address, local_address, is_local) = match peer {
            Peer::Tcp { remote, local } => {
                (remote.to_string(), local.to_string(), remote.ip().to_canonical().is_loopback())
            }
            Peer::Unix => (unix_address(), unix_address(), true),
        };
        let (id, connected_at) = (self.last_client_id, self.now);
        let is_unix = matches!(peer, Peer::Unix);
        let identity = Identity { id, address, local_address, is_local, is_unix, connected_at, ..Identity::default() };
        self.clients.insert(identity, self.first_login())
    }

    /// Adds a client. One that is refused gets the reason as its first output, and is closed.
    pub(super) fn connect(&mut self, peer: Peer) -> ClientId {
        let client = self.register(peer);
        let is_open_to_all = self.config.users.default_user().needs_no_password();
        if self.clients.len() > self.config.max_clients {
            self.stats.rejected_connections += 1;
            self.clients.dismiss(client, "ERR max number of clients reached");
        } else if self.config.protected_mode && is_open_to_all && !self.clients[client].identity.is_local {
            self.stats.rejected_connections += 1;
            self.clients.dismiss(client, DENIED);
        } else {
            self.stats.connections += 1;
        }
        client
    }

    /// Whether any command may have to wait before it runs.
    #[inline]
    pub(super) fn may_pause(&self) -> bool {
        self.pause.is_some() || self.migrations.has_locks()
    }

    pub(super) fn paused_clients(&self) -> impl Iterator<Item = ClientId> {
        self.clients.open().filter(|(_, client)| client.state == State::Paused).map(|(client, _)| client)
    }

    pub(super) fn end_pause(&mut self) {
        self.pause = None;
        self.paused_clients().collect::<Vec<_>>().into_iter().for_each(|client| self.clients.resume(client, self.now));
    }
}
