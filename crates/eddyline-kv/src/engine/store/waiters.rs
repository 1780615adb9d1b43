//! Clients that wait in a blocking command. Each is served, in order of arrival, by running its command again.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::time::Duration;

use crate::call::{Args, Demand, Wait};
use crate::engine::registry::{Registry, cost_of};
use crate::engine::session::ClientId;
use crate::error::Error;
use crate::keyspace::{DATABASES, Kind};
use crate::resp::{Queue, Writer};

/// A place in a key's queue. Tickets sort by what they wait for, so a write never looks at waiters for another type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::engine) struct Ticket {
    condition: Condition,
    arrival: u64,
    pub(in crate::engine) client: ClientId,
}

/// What a waiter wants of a key. The number is that of a [`Kind`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Condition {
    Holds(u8),
    Lacks(u8),
}

/// Why a wait ends without a key.
#[derive(Debug)]
pub(in crate::engine) enum Interruption {
    Timeout,
    Error(Error),
    /// An error, after which the client is closed.
    Dismissal(Error),
}

#[derive(Debug, Default)]
pub(in crate::engine) struct Waiters {
    by_key: [Registry<Ticket>; DATABASES],
    by_client: BTreeMap<ClientId, Waiter>,
    deadlines: BTreeSet<(Duration, ClientId)>,
    /// The clients whose waits have a [`Demand`].
    demanding: BTreeSet<ClientId>,
    /// Keys that have waiters, and have changed since those were last served.
    signalled: VecDeque<(usize, Box<[u8]>)>,
    /// Waits that have ended, whose clients are owed a reply.
    interrupted: VecDeque<(ClientId, Waiter, Interruption)>,
    arrivals: u64,
}

/// One client's wait.
#[derive(Debug)]
pub(in crate::engine) struct Waiter {
    pub(in crate::engine) command: Queue,
    pub(in crate::engine) on_timeout: fn(&mut Writer),
    pub(in crate::engine) demand: Option<Demand>,
    db: usize,
    /// The positions of the keys among the command's words.
    keys: Range<usize>,
    tickets: [Option<Ticket>; 2],
    deadline: Option<Duration>,
}

impl Waiter {
    fn places(&self) -> impl Iterator<Item = (&[u8], Ticket)> {
        let keys = self.command.words(0).take(self.keys.end).skip(self.keys.start);
        keys.flat_map(|key| self.tickets.iter().flatten().map(move |ticket| (key, *ticket)))
    }
}

impl Waiters {
    pub(in crate::engine) fn count(&self) -> usize {
        self.by_client.len()
    }

    pub(in crate::engine) fn key_count(&self) -> usize {
        self.by_key.iter().map(Registry::len).sum()
    }

    pub(in crate::engine) fn deadline_count(&self) -> usize {
        self.deadlines.len()
    }

    pub(in crate::engine) fn next_deadline(&self) -> Option<Duration> {
        self.deadlines.first().map(|(deadline, _)| *deadline)
    }

    /// Whether a key has been signalled, or a wait interrupted.
    #[inline]
    pub(in crate::engine) fn has_news(&self) -> bool {
        !self.signalled.is_empty() || !self.interrupted.is_empty()
    }

    pub(in crate::engine) fn add(&mut self, client: ClientId, db: usize, args: Args<'_>, wait: Wait, now: Duration) {
        self.arrivals += 1;
        let (kind, ticket) = (wait.kind as u8, |condition| Ticket { condition, arrival: self.arrivals, client });
        let waiter = Waiter {
            command: wait.command.unwrap_or_else(|| Queue::of(args)),
            on_timeout: wait.on_timeout,
            demand: wait.demand,
            db,
            keys: wait.keys,
            tickets: [Some(Condition::Holds(kind)), wait.ends_with_key.then_some(Condition::Lacks(kind))]
                .map(|condition| condition.map(ticket)),
            deadline: (wait.timeout_ms > 0).then(|| now + Duration::from_millis(wait.timeout_ms)),
        };
        waiter.places().for_each(|(key, ticket)| _ = self.by_key[db].add(key, ticket));
        self.deadlines.extend(waiter.deadline.map(|deadline| (deadline, client)));
        self.demanding.extend(waiter.demand.map(|_| client));
        self.by_client.insert(client, waiter);
    }

    pub(in crate::engine) fn clients(&self) -> impl Iterator<Item = ClientId> {
        self.by_client.keys().copied()
    }

    #[inline]
    pub(in crate::engine) fn has_demands(&self) -> bool {
        !self.demanding.is_empty()
    }

    pub(in crate::engine) fn demands(&self) -> impl Iterator<Item = (ClientId, Demand)> {
        self.demanding.iter().filter_map(|client| Some((*client, self.by_client[client].demand?)))
    }

    pub(in crate::engine) fn get(&self, client: ClientId) -> Option<&Waiter> {
        self.by_client.get(&client)
    }

    /// The memory of a client's command and of its places in queues, if it is waiting.
    pub(in crate::engine) fn bytes_of(&self, client: ClientId) -> usize {
        self.get(client).map_or(0, |waiter| waiter.command.words(0).map(cost_of).sum())
    }

    pub(in crate::engine) fn remove(&mut self, client: ClientId) -> Option<Waiter> {
        let waiter = self.by_client.remove(&client)?;
        waiter.places().for_each(|(key, ticket)| self.by_key[waiter.db].remove(key, ticket));
        if let Some(deadline) = waiter.deadline {
            self.deadlines.remove(&(deadline, client));
        }
        self.demanding.remove(&client);
        Some(waiter)
    }

    /// Ends a client's wait. Returns whether it was waiting.
    pub(in crate::engine) fn interrupt(&mut self, client: ClientId, why: Interruption) -> bool {
        self.remove(client).map(|waiter| self.interrupted.push_back((client, waiter, why))).is_some()
    }

    /// Ends the waits whose time is up.
    pub(in crate::engine) fn time_out(&mut self, now: Duration) {
        while let Some(&(_, client)) = self.deadlines.first().filter(|(deadline, _)| *deadline <= now) {
            self.interrupt(client, Interruption::Timeout);
        }
    }

    pub(in crate::engine) fn next_interrupted(&mut self) -> Option<(ClientId, Waiter, Interruption)> {
        self.interrupted.pop_front()
    }

    /// Records that a key has changed.
    pub(in crate::engine) fn signal(&mut self, db: usize, key: &[u8]) {
        let is_repeat = self.signalled.back().is_some_and(|last| last.0 == db && *last.1 == *key);
        if !is_repeat && self.by_key[db].get(key).is_some() {
            self.signalled.push_back((db, key.into()));
        }
    }

    pub(super) fn signal_all(&mut self, db: usize) {
        self.signalled.extend(self.by_key[db].iter().map(|(key, _)| (db, key.into())));
    }

    pub(in crate::engine) fn next_signalled(&mut self) -> Option<(usize, Box<[u8]>)> {
        self.signalled.pop_front()
    }

    /// The first ticket after `served` whose condition is met by a key that holds `kind`.
    pub(in crate::engine) fn next_due(
        &self,
        (db, key): (usize, &[u8]),
        kind: Option<Kind>,
        served: Option<Ticket>,
    ) -> Option<Ticket> {
        let (tickets, kind) = (self.by_key[db].get(key)?, kind.map(|kind| kind as u8));
        let first_from = |condition| {
            let start = Ticket { condition, arrival: 0, client: 0 };
            let next = served.map(|served| Ticket { arrival: served.arrival + 1, client: 0, ..served });
            tickets.range(next.map_or(start, |next| next.max(start))..).next().copied()
        };
        let holds = kind.map(Condition::Holds);
        let wants_this_kind = holds.and_then(first_from).filter(|ticket| Some(ticket.condition) == holds);
        wants_this_kind.or_else(|| match (first_from(Condition::Lacks(0))?, kind) {
            (first, Some(kind)) if first.condition == Condition::Lacks(kind) => first_from(Condition::Lacks(kind + 1)),
            (first, _) => Some(first),
        })
    }
}
