//! The simulation's state: its sockets, its clock, and the order in which sockets take their steps.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};
use std::{io, mem};

use slab::Slab;

use super::Faults;
use super::datagram::DatagramSocket;
use super::listener::Listener;
use super::stream::Stream;
use crate::report::Reports;
use crate::{Address, Close, Outcome, Socket, Token};

/// A key of [`World::sockets`].
pub(super) type Id = usize;

pub(super) struct World {
    pub(super) faults: Faults,
    pub(super) random: Random,
    pub(super) epoch: Instant,
    pub(super) now: Duration,
    pub(super) sockets: Slab<Node>,
    pub(super) listeners: Vec<Id>,
    /// The datagram sockets on each port that has any.
    pub(super) datagram_ports: HashMap<u16, Vec<Id>>,
    /// How many addresses have been handed out.
    pub(super) assigned: u32,
    /// How many connections [`Faults::resets`] has hit.
    pub(super) resets: u64,
    pub(super) reports: Reports,
    pub(super) spinning: bool,
    pub(super) has_driver: bool,
    /// Steps by time, then by the order in which they were scheduled.
    steps: BinaryHeap<Reverse<(Duration, u64, Id)>>,
    scheduled: u64,
    abandoned: (Sender<Id>, Receiver<Id>),
}

/// One open socket.
pub(super) struct Node {
    pub(super) address: Address,
    /// Set once the driver has taken the socket over.
    pub(super) token: Option<Token>,
    pub(super) reading: bool,
    pub(super) kind: Kind,
    scheduled: bool,
}

pub(super) enum Kind {
    Listener(Listener),
    Stream(Stream),
    Datagram(Box<DatagramSocket>),
}

/// A socket that no driver has taken over. It may be dropped on any thread.
struct Unattached {
    id: Id,
    abandoned: Option<Sender<Id>>,
}

impl Drop for Unattached {
    fn drop(&mut self) {
        if let Some(abandoned) = &self.abandoned {
            let _ = abandoned.send(self.id);
        }
    }
}

impl World {
    pub(super) fn new(seed: u64, faults: Faults) -> Self {
        Self {
            faults,
            random: Random(seed),
            epoch: Instant::now(),
            now: Duration::ZERO,
            sockets: Slab::new(),
            listeners: Vec::new(),
            datagram_ports: HashMap::new(),
            assigned: 0,
            resets: 0,
            reports: Reports::default(),
            spinning: false,
            has_driver: false,
            steps: BinaryHeap::new(),
            scheduled: 0,
            abandoned: channel(),
        }
    }

    pub(super) fn open(&mut self, address: Address, kind: Kind) -> Id {
        self.sockets.insert(Node { address, token: None, reading: true, kind, scheduled: false })
    }

    pub(super) fn export(&self, id: Id) -> Socket {
        Socket::Virtual(Box::new(Unattached { id, abandoned: Some(self.abandoned.0.clone()) }))
    }

    pub(super) fn import(socket: Socket) -> io::Result<Id> {
        let Socket::Virtual(socket) = socket else { return Err(real_descriptor()) };
        let mut unattached = socket.downcast::<Unattached>().map_err(|_| real_descriptor())?;
        unattached.abandoned = None;
        Ok(unattached.id)
    }

    pub(super) fn report(&mut self, id: Id, outcome: Outcome) {
        if let Some(token) = self.sockets[id].token {
            self.reports.about(token).push(outcome);
        }
    }

    /// Has the socket take a step after a delay. A step with nothing to do is harmless, even on a reused id.
    pub(super) fn schedule(&mut self, id: Id) {
        if !mem::replace(&mut self.sockets[id].scheduled, true) {
            let delay = self.random.duration_up_to(self.faults.max_delay);
            self.schedule_at(id, self.now + delay);
        }
    }

    pub(super) fn schedule_at(&mut self, id: Id, time: Duration) {
        self.scheduled += 1;
        self.steps.push(Reverse((time, self.scheduled, id)));
    }

    pub(super) fn next_step(&self) -> Option<Duration> {
        self.steps.peek().map(|Reverse((time, ..))| *time)
    }

    /// Takes the steps that are due, but none that they schedule, so that the loop can react in between.
    pub(super) fn take_due_steps(&mut self) {
        let last = self.scheduled;
        while let Some(&Reverse((time, order, id))) = self.steps.peek()
            && time <= self.now
            && order <= last
        {
            self.steps.pop();
            let Some(node) = self.sockets.get_mut(id) else { continue };
            node.scheduled = false;
            match node.kind {
                _ if node.token.is_none() => {}
                Kind::Listener(_) => self.step_listener(id),
                Kind::Stream(_) => self.step_stream(id),
                Kind::Datagram(_) => self.step_datagram(id),
            }
        }
    }

    pub(super) fn close(&mut self, id: Id, how: Close) {
        match self.sockets.remove(id).kind {
            Kind::Listener(listener) => self.close_listener(id, listener),
            Kind::Stream(stream) => self.close_stream(stream, how),
            Kind::Datagram(socket) => self.close_datagram(id, &socket),
        }
    }

    pub(super) fn close_abandoned(&mut self) {
        while let Ok(id) = self.abandoned.1.try_recv() {
            self.close(id, Close::Orderly);
        }
    }
}

pub(super) fn real_descriptor() -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, "a simulated network cannot use a real descriptor")
}

/// SplitMix64. It is spelled out so that a seed replays the same after any dependency is updated.
pub(super) struct Random(u64);

impl Random {
    pub(super) fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    pub(super) fn chance(&mut self, probability: f64) -> bool {
        ((self.next() >> 11) as f64) < probability * (1u64 << 53) as f64
    }

    /// All of `len`, or with the given probability a part that is not empty. Tiny parts are as likely as large ones,
    /// since that is where decoders go wrong.
    pub(super) fn part_of(&mut self, len: usize, probability: f64) -> usize {
        if len < 2 || !self.chance(probability) {
            return len;
        }
        let most = if self.chance(0.5) { len.min(8) } else { len };
        1 + self.up_to(most as u64 - 2) as usize
    }

    pub(super) fn duration_up_to(&mut self, most: Duration) -> Duration {
        Duration::from_nanos(self.up_to(most.as_nanos() as u64))
    }

    fn up_to(&mut self, most: u64) -> u64 {
        self.next() % most.saturating_add(1)
    }
}
