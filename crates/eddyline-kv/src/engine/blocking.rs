//! Clients that wait for a key. Each is served, in order of arrival, by running its command again.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Bound;
use std::time::Duration;

use super::client::State;
use super::dispatch::Origin;
use super::index::Entry;
use super::registry::Registry;
use super::{Engine, Seat};
use crate::call::{Args, Wait};
use crate::error::Error;
use crate::keyspace::{DATABASES, Kind};
use crate::resp::Queue;

/// A number that gives the order of arrival, and whose it is.
type Ticket = (u64, Seat);

#[derive(Debug, Default)]
pub(super) struct Blocking {
    waiters: [Registry<Ticket>; DATABASES],
    deadlines: BTreeSet<(Duration, Seat)>,
    /// Keys with waiters that have changed since those were last served.
    signalled: VecDeque<(usize, Box<[u8]>)>,
    last_ticket: u64,
    count: usize,
}

/// The command that one client waits with.
#[derive(Debug)]
pub(super) struct Blocked {
    entry: &'static Entry,
    command: Queue,
    keys: std::ops::Range<usize>,
    kind: Kind,
    ticket: Ticket,
    deadline: Option<Duration>,
}

impl Blocking {
    pub(super) fn count(&self) -> usize {
        self.count
    }

    pub(super) fn key_count(&self) -> usize {
        self.waiters.iter().map(Registry::len).sum()
    }

    pub(super) fn next_deadline(&self) -> Option<Duration> {
        self.deadlines.first().map(|(deadline, _)| *deadline)
    }

    pub(super) fn signal(&mut self, db: usize, key: &[u8]) {
        let is_repeat = self.signalled.back().is_some_and(|last| last.0 == db && *last.1 == *key);
        if !is_repeat && self.waiters[db].get(key).is_some() {
            self.signalled.push_back((db, key.into()));
        }
    }

    pub(super) fn signal_all(&mut self, db: usize) {
        self.signalled.extend(self.waiters[db].iter().map(|(key, _)| (db, key.into())));
    }

    fn next_waiter(&self, db: usize, key: &[u8], after: Ticket) -> Option<Ticket> {
        self.waiters[db].get(key)?.range((Bound::Excluded(after), Bound::Unbounded)).next().copied()
    }
}

impl Engine {
    pub(super) fn block(&mut self, entry: &'static Entry, args: Args<'_>, wait: &Wait) {
        let (seat, db) = (self.current, self.client().db);
        let blocking = &mut self.blocking;
        blocking.count += 1;
        blocking.last_ticket += 1;
        let ticket = (blocking.last_ticket, seat);
        for key in &args[wait.keys.clone()] {
            blocking.waiters[db].add(key, ticket);
        }
        let deadline = (wait.timeout_ms > 0).then(|| self.now + Duration::from_millis(wait.timeout_ms));
        blocking.deadlines.extend(deadline.map(|deadline| (deadline, seat)));
        let mut command = Queue::default();
        command.push(args);
        let blocked = Blocked { entry, command, keys: wait.keys.clone(), kind: wait.kind, ticket, deadline };
        self.client().state = State::Blocked(Box::new(blocked));
        self.update_journal();
    }

    /// Takes a client off the lists of waiters, if it is on them, and makes it ready.
    pub(super) fn unblock(&mut self, seat: Seat) {
        let client = &self.clients[seat];
        let State::Blocked(blocked) = &client.state else { return };
        for key in blocked.command.words(0).take(blocked.keys.end).skip(blocked.keys.start) {
            self.blocking.waiters[client.db].remove(key, blocked.ticket);
        }
        if let Some(deadline) = blocked.deadline {
            self.blocking.deadlines.remove(&(deadline, seat));
        }
        self.blocking.count -= 1;
        self.resume(seat);
        self.update_journal();
    }

    /// Ends a wait as if it had timed out, or with an error. Returns whether the client was waiting.
    pub(super) fn interrupt(&mut self, seat: Seat, error: Option<Error>) -> bool {
        let State::Blocked(blocked) = &self.clients[seat].state else { return false };
        let entry = blocked.entry;
        self.unblock(seat);
        self.as_client(seat, |engine| {
            let start = engine.reply.len();
            match error {
                Some(error) => engine.fail(entry, start, error),
                None => engine.reply.null_array(),
            }
            engine.withhold_reply(start);
        });
        true
    }

    pub(super) fn time_out_blocked(&mut self) {
        while let Some(&(_, seat)) = self.blocking.deadlines.first().filter(|(deadline, _)| *deadline <= self.now) {
            self.interrupt(seat, None);
        }
    }

    /// Runs between commands, so waiters never see the middle of a transaction or a script.
    #[inline]
    pub(super) fn serve_blocked(&mut self) {
        while !self.blocking.signalled.is_empty() && !self.scripting.is_busy() {
            self.serve_next_key();
        }
    }

    #[inline(never)]
    fn serve_next_key(&mut self) {
        let Some((db, key)) = self.blocking.signalled.pop_front() else { return };
        let mut served = (0, 0);
        while let Some(ticket) = self.blocking.next_waiter(db, &key, served)
            && let Some(kind) = self.keyspace.kind_of(db, &key)
        {
            served = ticket;
            self.retry(ticket.1, kind);
        }
        self.act_on_events();
    }

    fn retry(&mut self, seat: Seat, kind: Kind) {
        let State::Blocked(blocked) = &self.clients[seat].state else { return };
        if blocked.kind != kind {
            return;
        }
        let (entry, command) = (blocked.entry, blocked.command.clone());
        self.as_client(seat, |engine| {
            let start = engine.reply.len();
            let args: Vec<_> = command.words(0).collect();
            if engine.invoke(entry, &args, Origin::Retry).is_none() {
                engine.withhold_reply(start);
                engine.unblock(seat);
            }
        });
    }
}
