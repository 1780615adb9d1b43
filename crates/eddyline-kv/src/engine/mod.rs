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

mod commands;
mod context;
mod dispatch;
mod events;
mod figures;
#[cfg(test)]
pub(crate) mod harness;
mod housekeeping;
mod index;
mod node;
mod prefetch;
mod registry;
#[cfg(test)]
mod replay_tests;
mod scheduler;
mod session;
mod store;
#[cfg(test)]
mod tests;

use std::mem;
use std::ops::Range;

use self::context::Index;
pub use self::figures::{Figures, Monitor};
use self::housekeeping::Chores;
pub(crate) use self::housekeeping::TICK;
pub(crate) use self::node::clients::{Close, Peer};
use self::node::{Clock, Node};
pub(crate) use self::prefetch::LookAhead;
use self::scheduler::Scheduler;
pub(crate) use self::session::ClientId;
use self::store::Store;
use crate::config::{Config, OutputLimit};
use crate::resp::{Batch, Limits, ProtocolError, Queue, Writer};

/// What a client may send before it has given the password.
const UNAUTHENTICATED: Limits = Limits { bulk_bytes: 16 << 10, array_len: 10, message_bytes: 1 << 20 };

/// The store and the node, with the command table that works on them.
pub(crate) struct Engine {
    store: Store,
    node: Node,
    commands: &'static Index,
    chores: Chores,
}

/// What a connection must enforce from now on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Policy {
    pub(crate) input: Limits,
    pub(crate) output: OutputLimit,
    pub(crate) close: Option<Close>,
}

impl Policy {
    /// The policy of a connection that the engine has not seen yet.
    pub(crate) fn strictest() -> Self {
        Self { input: UNAUTHENTICATED, output: OutputLimit::default(), close: None }
    }
}

impl Engine {
    /// `seed` gives secret random numbers.
    pub(crate) fn new(config: Config, clock: Clock, mut seed: impl FnMut() -> u64) -> Self {
        let (commands, mut store) = (&*commands::INDEX, Store::new([seed(), seed()]));
        let run_id = format!("{:016x}{:016x}{:08x}", seed(), seed(), seed() as u32);
        let mut node = Node::new(config, clock, run_id, commands.entries.len());
        events::apply_config(&mut store, &mut node);
        Self { store, node, commands, chores: Chores::default() }
    }

    /// Adds a client. One that is refused gets the reason as its first delivery, and is closed.
    pub(crate) fn connect(&mut self, peer: Peer) -> ClientId {
        events::read_clock(&mut self.store, &mut self.node);
        let client = self.node.connect(peer);
        self.scheduler().settle();
        client
    }

    /// Forgets a client whose connection has closed, perhaps for passing its output limit.
    pub(crate) fn disconnect(&mut self, client: ClientId, has_overflowed: bool) {
        if has_overflowed {
            self.node.close_for_output(client);
        }
        self.node.clients[client].is_disconnected = true;
        self.node.clients.close(client, Close::Abort);
        self.scheduler().settle();
    }

    /// Runs a client's commands, or keeps them until it is ready.
    #[inline]
    pub(crate) fn execute(&mut self, client: ClientId, batch: &Batch<'_>, reply: &mut Writer) {
        self.scheduler().execute(client, batch, reply);
    }

    /// Like [`Self::execute`], but leaves the replies for the next delivery.
    pub(crate) fn execute_for_delivery(&mut self, client: ClientId, batch: &Batch<'_>) {
        let mut reply = mem::take(&mut self.node.clients[client].output);
        self.execute(client, batch, &mut reply);
        reply.append(&mut self.node.clients[client].output);
        self.node.clients[client].output = reply;
        self.request_delivery(client);
    }

    /// Fetches keys ahead for the commands at `range` of a queue, which `client` is about to run, and for later ones.
    #[inline]
    pub(crate) fn look_ahead(&self, progress: &mut LookAhead, client: ClientId, commands: &Queue, range: Range<usize>) {
        let db = || self.node.clients[client].session.as_ref().map_or(0, |session| session.db);
        progress.fetch(&self.store.keyspace, db, commands, range);
    }

    /// Ends a client whose input has ended, or cannot be read further.
    pub(crate) fn end_input(&mut self, client: ClientId, error: Option<ProtocolError>) {
        match error {
            Some(error) => self.node.clients.dismiss(client, &format!("ERR {error}")),
            None => self.node.clients.close(client, Close::Graceful),
        }
        self.scheduler().settle();
    }

    #[inline]
    pub(crate) fn policy(&self, client: ClientId) -> Policy {
        let (client, config) = (&self.node.clients[client], &self.node.config);
        let input = if client.session.as_ref().is_none_or(|session| self.node.needs_password(session)) {
            UNAUTHENTICATED
        } else {
            // The keyspace counts a string's bytes in 32 bits.
            let bulk_bytes = config.keyspace.max_string_bytes.min(u32::MAX as usize - 1);
            Limits { bulk_bytes, message_bytes: config.query_buffer_bytes, ..Limits::default() }
        };
        Policy { input, output: self.node.output_limit(client), close: client.closing() }
    }

    /// Takes the output of a client that has something to be told. It may be only that its policy has changed.
    pub(crate) fn next_delivery(&mut self) -> Option<(ClientId, Writer)> {
        self.node.clients.next_delivery().map(|client| (client, mem::take(&mut self.node.clients[client].output)))
    }

    /// Has a client among the next deliveries, even if it has nothing to be told.
    pub(crate) fn request_delivery(&mut self, client: ClientId) {
        self.node.clients.list_for_delivery(client);
    }

    pub(crate) fn wants_shutdown(&self) -> bool {
        self.node.wants_shutdown
    }

    #[inline]
    fn scheduler(&mut self) -> Scheduler<'_> {
        Scheduler { store: &mut self.store, node: &mut self.node, commands: self.commands }
    }
}
