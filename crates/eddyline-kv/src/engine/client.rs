//! What the engine knows about each connection.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::ops::{Index, IndexMut};
use std::time::Duration;

use eddyline::Bytes;
use slab::Slab;

use super::blocking::Blocked;
use super::outbox::Outbox;
use super::transaction::Transaction;
use crate::config::{OutputLimit, OutputLimits};
use crate::resp::{Limits, Protocol, Queue};

/// A connection's place in the engine, from `connect` until `disconnect`. Places are reused.
pub(crate) type Seat = usize;

/// Where a connection comes from.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Peer {
    Tcp { remote: SocketAddr, local: SocketAddr },
    Unix,
}

/// How the connection's I/O must be handled from now on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Terms {
    pub(crate) input: Limits,
    pub(crate) output: OutputLimit,
    pub(crate) fate: Fate,
}

impl Terms {
    /// The terms of a connection that the engine has not seen yet.
    pub(crate) fn strictest() -> Self {
        Self { input: super::UNAUTHENTICATED, output: OutputLimit::default(), fate: Fate::Open }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    Open,
    /// Send what is left, then close.
    Close,
    Abort,
}

#[derive(Debug, Default)]
pub(super) enum State {
    #[default]
    Ready,
    Blocked(Box<Blocked>),
    /// Its script is overdue and runs a slice at a time.
    Scripting,
    /// Its next command waits for the end of `CLIENT PAUSE`.
    Paused,
    Ended(Fate),
}

/// The setting of `CLIENT REPLY`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Replies {
    #[default]
    On,
    Off,
    /// The command that is running asked to skip the next one's reply.
    SkipNext,
    Skip,
}

#[derive(Debug, Default)]
pub(super) struct Client {
    pub(super) state: State,
    pub(super) db: usize,
    pub(super) protocol: Protocol,
    pub(super) replies: Replies,
    pub(super) authenticated: bool,
    /// `CLIENT NO-TOUCH` is on.
    pub(super) is_no_touch: bool,
    pub(super) transaction: Option<Box<Transaction>>,
    /// Bytes for the client that do not answer the batch it is running.
    pub(super) outbox: Outbox,
    is_listed_for_delivery: bool,
    /// Commands that arrived while it was not ready.
    pub(super) backlog: Queue,
    /// Channels, patterns and shard channels.
    pub(super) subscriptions: [BTreeSet<Box<[u8]>>; 3],
    pub(super) is_subscribed: bool,
    pub(super) watched: Vec<(usize, Box<[u8]>)>,
    pub(super) watched_key_changed: bool,
    pub(super) last_active: Duration,
    pub(super) last_command: Option<usize>,
    pub(super) identity: Box<Identity>,
}

/// What only `CLIENT` and `SLOWLOG` look at.
#[derive(Debug, Default)]
pub(super) struct Identity {
    pub(super) id: u64,
    pub(super) address: String,
    pub(super) local_address: String,
    pub(super) connected_at: Duration,
    pub(super) name: String,
    pub(super) library_name: String,
    pub(super) library_version: String,
}

impl Client {
    pub(super) fn new(identity: Box<Identity>, authenticated: bool) -> Self {
        Self { authenticated, last_active: identity.connected_at, identity, ..Self::default() }
    }

    #[inline]
    pub(super) fn is_ready(&self) -> bool {
        matches!(self.state, State::Ready)
    }

    #[inline]
    pub(super) fn fate(&self) -> Fate {
        if let State::Ended(fate) = self.state { fate } else { Fate::Open }
    }

    #[inline]
    pub(super) fn output_limit(&self, limits: &OutputLimits) -> OutputLimit {
        if self.is_subscribed { limits.pubsub } else { limits.normal }
    }
}

/// Every client, and which of them have something to be told.
#[derive(Debug, Default)]
pub(super) struct Clients {
    pub(super) seats: Slab<Client>,
    deliveries: Vec<Seat>,
    /// Clients whose outboxes passed their limits. They are ended once no subscriber list is being walked.
    pub(super) overflowed: Vec<Seat>,
}

impl Clients {
    /// Has the client's outbox and terms delivered before the loop sleeps.
    pub(super) fn list_for_delivery(&mut self, seat: Seat) {
        if !std::mem::replace(&mut self[seat].is_listed_for_delivery, true) {
            self.deliveries.push(seat);
        }
    }

    pub(super) fn next_delivery(&mut self) -> Option<Seat> {
        std::iter::from_fn(|| self.deliveries.pop()).find(|seat| {
            self.seats.get_mut(*seat).is_some_and(|client| std::mem::take(&mut client.is_listed_for_delivery))
        })
    }

    pub(super) fn push(&mut self, seat: Seat, message: &Bytes, limit: OutputLimit) {
        if limit.is_exceeded_by(self[seat].outbox.len() + message.len()) {
            self.overflowed.push(seat);
        } else {
            self[seat].outbox.push(message);
            self.list_for_delivery(seat);
        }
    }

    /// The clients that have not been told to go.
    pub(super) fn open(&self) -> impl Iterator<Item = (Seat, &Client)> {
        self.seats.iter().filter(|(_, client)| client.fate() == Fate::Open)
    }
}

impl Index<Seat> for Clients {
    type Output = Client;

    #[inline]
    fn index(&self, seat: Seat) -> &Client {
        &self.seats[seat]
    }
}

impl IndexMut<Seat> for Clients {
    #[inline]
    fn index_mut(&mut self, seat: Seat) -> &mut Client {
        &mut self.seats[seat]
    }
}
