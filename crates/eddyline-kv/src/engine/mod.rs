//! Runs commands for many clients, on one thread and without I/O.
//!
//! The server tells the engine who connects and what they send. Replies to a batch come back at once. Everything
//! else, such as published messages and the ends of blocking commands, waits in each client's output until the server
//! asks for deliveries, just before its loop sleeps.
//!
//! The state has three parts, which every function takes as arguments:
//!
//! - a `Session` holds what one client has set up: its database, its login, its transaction;
//! - the `Store` holds the keys, their watchers and waiters, and the effect log;
//! - the `Node` holds the rest of the server: settings, the directory of clients, pub/sub and scripts.
//!
//! `scheduler` chooses whose commands run, `dispatch` checks and runs one, and `commands` has those that need more than
//! the keyspace.

mod backlog;
mod commands;
mod context;
#[cfg(test)]
mod crowd_tests;
mod dataset;
mod dispatch;
mod events;
#[cfg(test)]
mod fairness_tests;
mod figures;
#[cfg(test)]
pub(crate) mod harness;
mod housekeeping;
mod index;
mod lazy_free;
mod link;
mod node;
mod persistence;
mod prefetch;
mod registry;
#[cfg(test)]
mod replay_tests;
mod replication;
mod scheduler;
mod session;
#[cfg(test)]
mod snapshot_tests;
mod store;
#[cfg(test)]
mod tests;

use std::mem;
use std::ops::Range;

use self::context::Index;
pub use self::figures::{Figures, FileFigures, Monitor, PrimaryFigures, ReplicaFigures};
use self::housekeeping::Chores;
pub(crate) use self::lazy_free::LazyFree;
pub(crate) use self::node::TICK;
use self::node::buffers::Buffers;
pub(crate) use self::node::buffers::{BufferReport, REPORT_STEP_BYTES};
pub(crate) use self::node::clients::{Close, Peer};
pub(crate) use self::node::migrations::{Outcome, Target, Transfer};
pub(crate) use self::node::replication::LinkOrder;
use self::node::{Clock, Node};
pub(crate) use self::persistence::{Job, Lane, Workers};
use self::persistence::{Keeper, Withholding};
pub(crate) use self::prefetch::LookAhead;
use self::scheduler::Scheduler;
pub(crate) use self::session::ClientId;
use self::store::Store;
use crate::config::Config;
use crate::resp::{Batch, Limits, Queue, Writer};

/// What a client may send before it has given the password.
const UNAUTHENTICATED: Limits = Limits { bulk_bytes: 16 << 10, array_len: 10, message_bytes: 1 << 20 };

/// The store and the node, with the command table that works on them.
pub(crate) struct Engine {
    store: Store,
    node: Node,
    commands: &'static Index,
    chores: Chores,
    /// `None` until the files have been opened.
    keeper: Option<Keeper>,
    withholding: Withholding,
}

/// What a connection must enforce from now on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Policy {
    pub(crate) input: Limits,
    /// The client has enough commands waiting to run. Reading more would only let it outrun the engine.
    pub(crate) pauses_input: bool,
    /// The memory of the client's commands that wait in the engine.
    pub(crate) queued_bytes: usize,
    pub(crate) close: Option<Close>,
}

impl Policy {
    /// The policy of a connection that the engine has not seen yet.
    pub(crate) fn strictest() -> Self {
        Self { input: UNAUTHENTICATED, pauses_input: false, queued_bytes: 0, close: None }
    }
}

impl Engine {
    /// `seed` gives secret random numbers.
    pub(crate) fn new(config: Config, clock: Clock, mut seed: impl FnMut() -> u64) -> Self {
        let (commands, mut store) = (&*commands::INDEX, Store::new([seed(), seed()]));
        let run_id = format!("{:016x}{:016x}{:08x}", seed(), seed(), seed() as u32);
        let mut node = Node::new(config, clock, run_id, commands.entries.len());
        events::apply_config(&mut store, &mut node);
        if let Some(primary) = node.config.replication.primary.clone() {
            replication::follow(&mut store, &mut node, primary);
        }
        Self { store, node, commands, chores: Chores::default(), keeper: None, withholding: Withholding::default() }
    }

    /// Adds a client. One that is refused gets the reason as its first delivery, and is closed.
    pub(crate) fn connect(&mut self, peer: Peer) -> ClientId {
        events::read_clock(&mut self.store, &mut self.node);
        let client = self.node.connect(peer);
        self.scheduler().settle();
        client
    }

    /// Notes that a client's connection has closed. Commands that it had sent still run, with their replies dropped.
    pub(crate) fn disconnect(&mut self, client: ClientId) {
        self.withholding.discard(client);
        let clients = &mut self.node.clients;
        (clients[client].is_disconnected, clients[client].output) = (true, Writer::default());
        clients.account(client, Buffers::disconnect);
        match clients[client].closing() {
            Some(how) => clients.close(client, how),
            None => clients.end_input(client, None),
        }
        clients.schedule(client);
        self.scheduler().settle();
    }

    /// Runs a client's commands, or keeps them until it is ready. The caller must pass `reply` to the connection.
    #[inline]
    pub(crate) fn execute(&mut self, client: ClientId, report: BufferReport, batch: &Batch<'_>, reply: &mut Writer) {
        self.node.clients.account(client, |buffers| buffers.update(report));
        self.scheduler().execute(client, batch, reply);
        self.count_output(client, reply);
        self.withhold(client, reply);
    }

    /// Takes a connection's word on its buffers.
    pub(crate) fn report(&mut self, client: ClientId, report: BufferReport) {
        self.node.clients.account(client, |buffers| buffers.update(report));
        // A client that is slowly sending a command, or reading a reply, is not idle.
        self.node.clients[client].last_active = self.node.now;
        self.node.clients.schedule(client);
    }

    /// Fetches keys ahead for the commands at `range` of a queue, which `client` is about to run, and for later ones.
    #[inline]
    pub(crate) fn look_ahead(&self, progress: &mut LookAhead, client: ClientId, commands: &Queue, range: Range<usize>) {
        let db = || self.node.clients[client].session.as_ref().map_or(0, |session| session.db);
        progress.fetch(&self.store.keyspace, db, commands, range);
    }

    /// Notes that a client will send no more. It is closed after its last reply, and after the `error` if there is one.
    pub(crate) fn end_input(&mut self, client: ClientId, error: Option<String>) {
        self.node.clients.end_input(client, error);
        self.scheduler().settle();
    }

    #[inline]
    pub(crate) fn policy(&self, id: ClientId) -> Policy {
        let (client, config) = (&self.node.clients[id], &self.node.config);
        let input = if client.session.as_ref().is_none_or(|session| !session.login.is_authenticated) {
            UNAUTHENTICATED
        } else {
            // The keyspace counts a string's bytes in 32 bits.
            let bulk_bytes = config.keyspace.max_string_bytes.min(u32::MAX as usize - 1);
            Limits { bulk_bytes, message_bytes: config.query_buffer_bytes, ..Limits::default() }
        };
        Policy {
            input,
            pauses_input: client.has_enough_waiting(),
            queued_bytes: client.buffers.queued_bytes,
            close: client.closing().filter(|how| *how == Close::Abort || !self.withholding.holds(id)),
        }
    }

    /// A client whose connection has something to be told: output, or perhaps only that its policy has changed.
    pub(crate) fn next_delivery(&mut self) -> Option<ClientId> {
        self.node.clients.next_delivery()
    }

    /// Takes a client's output, which the caller must pass to the connection.
    pub(crate) fn take_output(&mut self, client: ClientId) -> Writer {
        let mut output = mem::take(&mut self.node.clients[client].output);
        self.count_output(client, &output);
        self.withhold(client, &mut output);
        if self.withholding.holds(client) { self.take_released(client) } else { output }
    }

    /// What `MIGRATE` wants sent to another server. The caller must pass its outcome to [`Engine::end_transfer`].
    #[inline]
    pub(crate) fn next_transfer(&mut self) -> Option<Transfer> {
        self.node.migrations.unsent.pop_front()
    }

    pub(crate) fn end_transfer(&mut self, number: u64, outcome: Outcome) {
        self.node.migrations.end_transfer(number, outcome);
    }

    /// Counts the bytes that commands arrived as.
    #[inline]
    pub(crate) fn count_input(&mut self, bytes: usize) {
        self.node.stats.input_bytes += bytes as u64;
    }

    #[inline]
    fn count_output(&mut self, client: ClientId, output: &Writer) {
        self.node.stats.output_bytes += output.total_len() as u64;
        self.node.clients.account(client, |buffers| buffers.deliver(output));
    }

    #[inline]
    fn scheduler(&mut self) -> Scheduler<'_> {
        Scheduler { store: &mut self.store, node: &mut self.node, commands: self.commands }
    }
}
