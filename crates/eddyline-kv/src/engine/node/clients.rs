//! The directory of clients: what the server and other clients may see of each one, and may send to it.

use std::collections::{BTreeSet, VecDeque};
use std::mem;
use std::net::SocketAddr;
use std::ops::{Index, IndexMut};
use std::time::Duration;

use eddyline::Bytes;
use eddyline::pipeline::Payload;
use slab::Slab;

use super::buffers::{Buffers, REPORT_STEP_BYTES};
use super::replication::Offer;
use crate::engine::session::{ClientId, Login, Session};
use crate::resp::{Protocol, Writer};

/// A client with more unsent output than this has no more commands run until some has left.
const MAX_UNSENT_BYTES: usize = 2 << 20;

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
    /// Its command is [answered later](Clients::hold).
    Held,
    /// Its script is overdue and runs a slice at a time.
    Scripting,
    /// Its next command waits for the end of `CLIENT PAUSE`.
    Paused,
    Closing(Close),
}

/// What a client is to this server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::engine) enum Role {
    #[default]
    Normal,
    /// It is sent the replication stream, and no replies.
    Replica,
    /// Its commands are the stream of this server's primary.
    Primary,
}

#[derive(Debug, Default)]
pub(in crate::engine) struct Client {
    pub(in crate::engine) role: Role,
    pub(in crate::engine) state: State,
    /// `None` while the client's commands are running, which have it as an argument.
    pub(in crate::engine) session: Option<Box<Session>>,
    pub(in crate::engine) protocol: Protocol,
    /// Pushed messages, and replies to commands that ran late. They wait here for the next delivery.
    pub(in crate::engine) output: Writer,
    /// Change it through [`Clients::account`], which keeps the total.
    pub(in crate::engine) buffers: Buffers,
    pub(in crate::engine) over_soft_limit_since: Option<Duration>,
    /// `CLIENT NO-EVICT` is on. Change it through [`Clients::set_no_evict`].
    pub(in crate::engine) is_no_evict: bool,
    is_listed_for_delivery: bool,
    is_scheduled: bool,
    /// No more commands will come. If that is for an error, this has the text to send after the last reply.
    input_end: Option<Option<Box<str>>>,
    /// It has no connection to deliver to. Either that has gone, and the client stays only to run what it had sent, or
    /// the client stands for the primary.
    pub(in crate::engine) is_disconnected: bool,
    pub(in crate::engine) is_subscribed: bool,
    pub(in crate::engine) last_active: Duration,
    /// Channels, patterns and shard channels.
    pub(in crate::engine) subscriptions: [BTreeSet<Box<[u8]>>; 3],
    /// The memory that those take.
    pub(in crate::engine) subscription_bytes: usize,
    /// The memory of its prefixes for `CLIENT TRACKING`.
    pub(in crate::engine) prefix_bytes: usize,
    pub(in crate::engine) identity: Box<Identity>,
}

/// What few commands look at.
#[derive(Debug, Default)]
pub(in crate::engine) struct Identity {
    /// The number that `CLIENT ID` gives, which is never reused.
    pub(in crate::engine) id: u64,
    pub(in crate::engine) address: String,
    pub(in crate::engine) local_address: String,
    /// It came over loopback or a Unix socket.
    pub(in crate::engine) is_local: bool,
    pub(in crate::engine) is_unix: bool,
    pub(in crate::engine) connected_at: Duration,
    pub(in crate::engine) name: String,
    pub(in crate::engine) library_name: String,
    pub(in crate::engine) library_version: String,
    pub(in crate::engine) offer: Offer,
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

    /// The output that waits here or in the connection.
    #[inline]
    pub(in crate::engine) fn unsent_bytes(&self) -> usize {
        self.buffers.unsent_bytes() + self.output.total_len()
    }

    /// The unsent output, unless it is too little for the connection to report on.
    pub(in crate::engine) fn shown_output_bytes(&self) -> usize {
        Some(self.unsent_bytes()).filter(|bytes| *bytes >= REPORT_STEP_BYTES).unwrap_or(0)
    }

    /// Whether it has a backlog that waits for nothing but its next slice.
    #[inline]
    pub(in crate::engine) fn is_runnable(&self) -> bool {
        self.has_backlog() && self.is_ready() && self.takes_more_than(self.unsent_bytes())
    }

    /// Whether its commands may run while this much output is unsent. Those of a replica add none.
    #[inline]
    pub(in crate::engine) fn takes_more_than(&self, unsent_bytes: usize) -> bool {
        unsent_bytes <= MAX_UNSENT_BYTES || self.role == Role::Replica
    }

    /// Whether reading more of its commands would only let it outrun the engine.
    #[inline]
    pub(in crate::engine) fn has_enough_waiting(&self) -> bool {
        self.is_runnable() || (self.state == State::Held && self.has_backlog())
    }

    #[inline]
    fn has_backlog(&self) -> bool {
        self.session.as_ref().is_some_and(|session| !session.backlog.is_empty())
    }
}

/// Every client, and the lists of those that need attention.
#[derive(Debug, Default)]
pub(in crate::engine) struct Clients {
    slab: Slab<Client>,
    deliveries: Vec<ClientId>,
    /// Clients that have been closed, and may still be listed as subscribers, watchers or waiters.
    pub(in crate::engine) closed: Vec<ClientId>,
    /// Clients that may be runnable, in the order that they get their slices.
    scheduled: VecDeque<ClientId>,
    /// Clients that were pushed a message while they had many unsent.
    pub(in crate::engine) lagging: BTreeSet<ClientId>,
    memory_bytes: usize,
    /// The part of `memory_bytes` that belongs to clients with `CLIENT NO-EVICT` on.
    no_evict_bytes: usize,
    /// The client whose buffers were the largest of those that could be evicted, when that was last looked into.
    pub(super) largest: Option<ClientId>,
}

impl Clients {
    pub(super) fn insert(&mut self, identity: Identity, login: Login) -> ClientId {
        let session = Some(Box::new(Session { client: self.slab.vacant_key(), login, ..Session::default() }));
        let last_active = identity.connected_at;
        self.slab.insert(Client { session, last_active, identity: Box::new(identity), ..Client::default() })
    }

    pub(in crate::engine) fn remove(&mut self, client: ClientId) {
        self.set_no_evict(client, false);
        self.memory_bytes -= self.slab.remove(client).buffers.memory_bytes();
    }

    pub(in crate::engine) fn len(&self) -> usize {
        self.slab.len()
    }

    /// A client that may have gone since it was put on a list.
    pub(in crate::engine) fn get(&self, client: ClientId) -> Option<&Client> {
        self.slab.get(client)
    }

    /// The memory of all clients' buffers.
    #[inline]
    pub(in crate::engine) fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    /// Changes the account of a client's buffers.
    #[inline]
    pub(in crate::engine) fn account(&mut self, client: ClientId, change: impl FnOnce(&mut Buffers)) {
        let Client { buffers, is_no_evict, .. } = &mut self.slab[client];
        let old_bytes = buffers.memory_bytes();
        change(buffers);
        self.memory_bytes = self.memory_bytes - old_bytes + buffers.memory_bytes();
        if *is_no_evict {
            self.no_evict_bytes = self.no_evict_bytes - old_bytes + buffers.memory_bytes();
        }
    }

    /// The memory of the buffers of the clients that have `CLIENT NO-EVICT` off.
    #[inline]
    pub(super) fn evictable_bytes(&self) -> usize {
        self.memory_bytes - self.no_evict_bytes
    }

    pub(in crate::engine) fn set_no_evict(&mut self, client: ClientId, is_on: bool) {
        let client = &mut self.slab[client];
        match (mem::replace(&mut client.is_no_evict, is_on), is_on) {
            (false, true) => self.no_evict_bytes += client.buffers.memory_bytes(),
            (true, false) => self.no_evict_bytes -= client.buffers.memory_bytes(),
            _ => {}
        }
    }

    pub(in crate::engine) fn all(&self) -> impl Iterator<Item = (ClientId, &Client)> {
        self.slab.iter()
    }

    /// The clients that are not closing.
    pub(in crate::engine) fn open(&self) -> impl Iterator<Item = (ClientId, &Client)> {
        self.all().filter(|(_, client)| client.closing().is_none())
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

    /// Closes a client, with an error as the last thing that it is sent, unless it is closing already.
    pub(in crate::engine) fn dismiss(&mut self, client: ClientId, error: &str) {
        if self[client].closing().is_none() || self[client].role == Role::Replica {
            self.interrupt(client, error);
        }
    }

    /// Like [`Self::dismiss`], and also for a client that was about to be closed after its last reply. A replica gets no
    /// error: it would take that for a damaged stream, and ask for a full sync.
    pub(in crate::engine) fn interrupt(&mut self, client: ClientId, error: &str) {
        if self[client].role == Role::Replica {
            self.close(client, Close::Abort);
        } else {
            self[client].output.error(error);
            self.close(client, Close::Graceful);
        }
    }

    /// Lets a client that was held go on with its backlog.
    pub(in crate::engine) fn resume(&mut self, client: ClientId, now: Duration) {
        if self[client].closing().is_none() {
            (self[client].state, self[client].last_active) = (State::Ready, now);
            self.schedule(client);
        }
    }

    /// Has a client's backlog looked at before the loop sleeps.
    pub(in crate::engine) fn schedule(&mut self, id: ClientId) {
        let client = &mut self.slab[id];
        // A client whose commands are running has no session here, and may be about to get a backlog.
        if (client.is_runnable() || client.session.is_none()) && !mem::replace(&mut client.is_scheduled, true) {
            self.scheduled.push_back(id);
        }
    }

    #[inline]
    pub(in crate::engine) fn scheduled_count(&self) -> usize {
        self.scheduled.len()
    }

    /// The runnable client that has waited longest.
    pub(in crate::engine) fn next_scheduled(&mut self) -> Option<ClientId> {
        std::iter::from_fn(|| self.scheduled.pop_front()).find(|client| {
            self.slab.get_mut(*client).is_some_and(|client| mem::take(&mut client.is_scheduled) && client.is_runnable())
        })
    }

    /// Notes that no more commands will come from a client, perhaps because of an `error` that it is to be told last.
    pub(in crate::engine) fn end_input(&mut self, client: ClientId, error: Option<String>) {
        self[client].input_end.get_or_insert(error.map(Into::into));
        self.close_if_finished(client);
    }

    /// Closes a client whose input has ended, once its commands have run. One that would have to wait is closed at
    /// once, since an element popped for a client that has left would be lost.
    pub(in crate::engine) fn close_if_finished(&mut self, id: ClientId) {
        let client = &mut self.slab[id];
        let is_finished = match client.state {
            State::Ready => !client.has_backlog(),
            State::Blocked | State::Paused => true,
            State::Held | State::Scripting | State::Closing(_) => false,
        };
        match client.input_end.take_if(|_| is_finished) {
            Some(Some(error)) => self.dismiss(id, &error),
            Some(None) => self.close(id, Close::Graceful),
            None => {}
        }
    }

    /// Adds an encoded message to a client's output, without a copy if it is large.
    pub(super) fn push(&mut self, client: ClientId, message: &Bytes) {
        let output = &mut self[client].output;
        if message.len() < Payload::MIN_SHARED_BYTES {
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

    /// The clients that are listed for delivery. Some may have gone since.
    pub(in crate::engine) fn deliveries(&self) -> &[ClientId] {
        &self.deliveries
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
