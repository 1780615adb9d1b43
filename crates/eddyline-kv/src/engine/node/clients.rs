//! The directory of clients: what the server and other clients may see of each one, and may send to it.

use std::collections::{BTreeSet, VecDeque};
use std::mem;
use std::net::SocketAddr;
use std::ops::{Index, IndexMut};
use std::time::Duration;

use eddyline::Bytes;
use slab::Slab;

use crate::engine::session::{ClientId, Session};
use crate::resp::{Protocol, Writer};

/// Where a connection comes from.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Peer {
    Tcp { remote: SocketAddr, local: SocketAddr },
    Unix,
}

/// How a connection is to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Close {
    /// After its output has been sent.
    Graceful,
    /// At once.
    Abort,
}

/// Whether a client's next command may run, and if not, why.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::engine) enum State {
    #[default]
    Ready,
    /// It waits in a blocking command.
    Blocked,
    /// Its script is overdue and runs a slice at a time.
    Scripting,
    /// Its next command waits for the end of `CLIENT PAUSE`.
    Paused,
    Closing(Close),
}

#[derive(Debug, Default)]
pub(in crate::engine) struct Client {
    pub(in crate::engine) state: State,
    /// `None` while the client's commands are running, which have it as an argument.
    pub(in crate::engine) session: Option<Box<Session>>,
    pub(in crate::engine) protocol: Protocol,
    /// Pushed messages, and replies to commands that ran late. They wait here for the next delivery.
    pub(in crate::engine) output: Writer,
    is_listed_for_delivery: bool,
    /// The connection has gone, and the client stays only to finish what it has begun.
    pub(in crate::engine) is_disconnected: bool,
    pub(in crate::engine) is_subscribed: bool,
    pub(in crate::engine) last_active: Duration,
    /// Channels, patterns and shard channels.
    pub(in crate::engine) subscriptions: [BTreeSet<Box<[u8]>>; 3],
    pub(in crate::engine) identity: Box<Identity>,
}

/// What only `CLIENT` and the logs look at.
#[derive(Debug, Default)]
pub(in crate::engine) struct Identity {
    /// The number that `CLIENT ID` gives, which is never reused.
    pub(in crate::engine) id: u64,
    pub(in crate::engine) address: String,
    pub(in crate::engine) local_address: String,
    pub(in crate::engine) connected_at: Duration,
    pub(in crate::engine) name: String,
    pub(in crate::engine) library_name: String,
    pub(in crate::engine) library_version: String,
}

impl Client {
    #[inline]
    pub(in crate::engine) fn is_ready(&self) -> bool {
        self.state == State::Ready
    }

    #[inline]
    pub(in crate::engine) fn closing(&self) -> Option<Close> {
        if let State::Closing(how) = self.state { Some(how) } else { None }
    }
}

/// Every client, and the lists of those that need attention.
#[derive(Debug, Default)]
pub(in crate::engine) struct Clients {
    slab: Slab<Client>,
    deliveries: Vec<ClientId>,
    /// Clients that have been closed, and may still be listed as subscribers, watchers or waiters.
    pub(in crate::engine) closed: Vec<ClientId>,
    /// Clients that are ready again and may have a backlog.
    pub(in crate::engine) runnable: VecDeque<ClientId>,
}

impl Clients {
    pub(super) fn insert(&mut self, identity: Identity, is_authenticated: bool) -> ClientId {
        let session =
            Some(Box::new(Session { client: self.slab.vacant_key(), is_authenticated, ..Session::default() }));
        let last_active = identity.connected_at;
        self.slab.insert(Client { session, last_active, identity: Box::new(identity), ..Client::default() })
    }

    pub(in crate::engine) fn remove(&mut self, client: ClientId) {
        self.slab.remove(client);
    }

    pub(in crate::engine) fn len(&self) -> usize {
        self.slab.len()
    }

    /// A client that may have gone since it was put on a list.
    pub(in crate::engine) fn get(&self, client: ClientId) -> Option<&Client> {
        self.slab.get(client)
    }

    /// The clients that are not closing.
    pub(in crate::engine) fn open(&self) -> impl Iterator<Item = (ClientId, &Client)> {
        self.slab.iter().filter(|(_, client)| client.closing().is_none())
    }

    /// The open client that has this number from `CLIENT ID`.
    pub(in crate::engine) fn with_id(&self, id: i64) -> Option<ClientId> {
        self.open().find(|(_, client)| client.identity.id as i64 == id).map(|(client, _)| client)
    }

    /// Runs no more of a client's commands, and has its connection closed.
    pub(in crate::engine) fn close(&mut self, client: ClientId, how: Close) {
        let earlier = self[client].closing();
        self[client].state = State::Closing(earlier.map_or(how, |earlier| earlier.max(how)));
        self.closed.push(client);
        self.list_for_delivery(client);
    }

    /// Closes a client, with an error as the last thing that it is sent.
    pub(in crate::engine) fn dismiss(&mut self, client: ClientId, error: &str) {
        if self[client].closing().is_none() {
            self[client].output.error(error);
            self.close(client, Close::Graceful);
        }
    }

    /// Lets a client that was held go on with its backlog.
    pub(in crate::engine) fn resume(&mut self, client: ClientId, now: Duration) {
        if self[client].closing().is_none() {
            (self[client].state, self[client].last_active) = (State::Ready, now);
            self.runnable.push_back(client);
        }
    }

    /// Adds an encoded message to a client's output, without a copy if it is large.
    pub(super) fn push(&mut self, client: ClientId, message: &Bytes) {
        const MIN_SHARED_BYTES: usize = 4096;
        let output = &mut self[client].output;
        if message.len() < MIN_SHARED_BYTES {
            output.encoded(message)
        } else {
            output.lend(message)
        }
        self.list_for_delivery(client);
    }

    /// Has the client's output and policy delivered to its connection before the loop sleeps.
    pub(in crate::engine) fn list_for_delivery(&mut self, client: ClientId) {
        if !mem::replace(&mut self[client].is_listed_for_delivery, true) {
            self.deliveries.push(client);
        }
    }

    pub(in crate::engine) fn list_all_for_delivery(&mut self) {
        let all: Vec<_> = self.open().map(|(client, _)| client).collect();
        all.into_iter().for_each(|client| self.list_for_delivery(client));
    }

    pub(in crate::engine) fn next_delivery(&mut self) -> Option<ClientId> {
        std::iter::from_fn(|| self.deliveries.pop()).find(|client| {
            let client = self.slab.get_mut(*client);
            client.is_some_and(|client| mem::take(&mut client.is_listed_for_delivery) && !client.is_disconnected)
        })
    }
}

impl Index<ClientId> for Clients {
    type Output = Client;

    #[inline]
    fn index(&self, client: ClientId) -> &Client {
        &self.slab[client]
    }
}

impl IndexMut<ClientId> for Clients {
    #[inline]
    fn index_mut(&mut self, client: ClientId) -> &mut Client {
        &mut self.slab[client]
    }
}
