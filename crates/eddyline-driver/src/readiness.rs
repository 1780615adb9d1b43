//! The driver for epoll and kqueue: it waits for readiness, makes the calls itself and reports completions.
//!
//! Events are edge-triggered, so each socket remembers that it is ready until a call proves otherwise. Ready sockets
//! take turns in one queue, and none can starve the rest. A request costs a share of one wait, a read and a write.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::{Arc, PoisonError, RwLock};
use std::task::{Wake, Waker};
use std::time::Duration;

use mio::{Events, Poll, Registry};

use crate::arena::Arena;
use crate::endpoint::{Endpoint, Readiness, Role};
use crate::outgoing::Outgoing;
use crate::report::{Report, Reports};
use crate::sys::stream::{SOCKET_INPUT, with_source};
use crate::sys::{datagram, net, platform, signal};
use crate::table::Table;
use crate::{
    Address, Close, Completion, Driver, Interest, Outcome, Output, Segment, Socket, SocketOptions, Token, Transmit,
};

const WAKER: mio::Token = mio::Token(usize::MAX);
/// The most events fetched, and sockets served, by one poll.
const BATCH: usize = 256;

/// A [`Driver`] on epoll, or on kqueue outside Linux.
#[derive(Debug)]
pub(crate) struct ReadinessDriver {
    poll: Poll,
    events: Events,
    waker: Arc<PollerWaker>,
    slots: Table<Slot>,
    /// Sockets that can make progress without another event.
    runnable: VecDeque<Token>,
    reports: Reports,
    arena: Arena,
}

#[derive(Debug)]
struct Slot {
    endpoint: Endpoint,
    interest: mio::Interest,
    readable: bool,
    writable: bool,
    /// A short read no longer proves that nothing waits: the end of input or an error is behind the data, or the peer
    /// sends urgent bytes, at which a read stops.
    reads_until_empty: bool,
    queued: bool,
}

/// The lock lets a rebuild point every waker at the new poller.
#[derive(Debug)]
struct PollerWaker(RwLock<mio::Waker>);

impl Wake for PollerWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        // The descriptor is ours and mio handles a full counter, so this has no way to fail.
        let _ = self.0.read().unwrap_or_else(PoisonError::into_inner).wake();
    }
}

impl ReadinessDriver {
    /// Opens a poller.
    pub(crate) fn new() -> io::Result<Self> {
        signal::ignore_broken_pipes();
        let poll = Poll::new()?;
        let waker = Arc::new(PollerWaker(RwLock::new(mio::Waker::new(poll.registry(), WAKER)?)));
        Ok(Self {
            poll,
            events: Events::with_capacity(BATCH),
            waker,
            slots: Table::new(),
            runnable: VecDeque::new(),
            reports: Reports::default(),
            arena: Arena::default(),
        })
    }

    fn add(&mut self, token: Token, endpoint: io::Result<Endpoint>) {
        if let Err(error) = endpoint.and_then(|endpoint| self.insert(token, endpoint)) {
            self.reports.about(token).push(Outcome::Failed(error));
        }
    }

    fn insert(&mut self, token: Token, endpoint: Endpoint) -> io::Result<()> {
        // Most sockets never fill up, and are spared the events that say they are writable.
        let interest = match endpoint.role {
            Role::Stream => SOCKET_INPUT,
            Role::Connecting => SOCKET_INPUT | mio::Interest::WRITABLE,
            Role::PipeWriter => mio::Interest::READABLE | mio::Interest::WRITABLE,
            _ => mio::Interest::READABLE,
        };
        let slot =
            Slot { endpoint, interest, readable: false, writable: false, reads_until_empty: false, queued: false };
        slot.register(self.poll.registry(), token)?;
        self.slots.insert(token, slot);
        Ok(())
    }

    fn note_events(&mut self) {
        for event in self.events.iter().filter(|event| event.token() != WAKER) {
            let token = Token(event.token().0 as u32);
            let Some(slot) = self.slots.get_mut(token) else { continue };
            slot.reads_until_empty |= event.is_read_closed() || event.is_error() || event.is_priority();
            slot.readable |= event.is_readable() || event.is_read_closed() || event.is_error();
            slot.writable |= event.is_writable() || event.is_write_closed() || event.is_error();
            slot.queue_if_runnable(token, &mut self.runnable);
        }
    }

    /// Gives the sockets at the front of the queue one turn each. The loop sees no outcome until all are made, so no
    /// event can reach a token that has since been reused.
    fn serve(&mut self) {
        self.arena.rewind();
        for _ in 0..self.runnable.len().min(BATCH) {
            let Some(token) = self.runnable.pop_front() else { break };
            let Some(slot) = self.slots.get_mut(token) else { continue };
            slot.queued = false;
            let report = &mut self.reports.about(token);
            if slot.can_write() {
                slot.writable = slot.endpoint.on_writable(report) == Readiness::Ready;
                slot.await_room(self.poll.registry(), token, report);
                // A datagram socket would otherwise get an event for every send from now on.
                if matches!(slot.endpoint.role, Role::Datagram(_)) {
                    slot.set_interest(mio::Interest::READABLE, self.poll.registry(), token, report);
                }
            }
            if slot.can_read() {
                let readiness = slot.endpoint.on_readable(&mut self.arena, report);
                slot.readable =
                    readiness == Readiness::Ready || (readiness == Readiness::Drained && slot.reads_until_empty);
            }
            slot.queue_if_runnable(token, &mut self.runnable);
            if self.arena.is_full() {
                break;
            }
        }
    }
}

impl Slot {
    fn can_read(&self) -> bool {
        self.readable && self.endpoint.wants_input()
    }

    fn can_write(&self) -> bool {
        self.writable && self.endpoint.wants_output()
    }

    fn queue_if_runnable(&mut self, token: Token, runnable: &mut VecDeque<Token>) {
        if !self.queued && (self.can_read() || self.can_write()) {
            self.queued = true;
            runnable.push_back(token);
        }
    }

    fn register(&self, registry: &Registry, token: Token) -> io::Result<()> {
        with_source(&self.endpoint.fd, |source| registry.register(source, mio::Token(token.0 as usize), self.interest))
    }

    fn add_interest(&mut self, interest: mio::Interest, registry: &Registry, token: Token, report: &mut Report<'_>) {
        self.set_interest(self.interest | interest, registry, token, report);
    }

    /// Registering again also makes the kernel announce whatever is ready now.
    fn set_interest(&mut self, interest: mio::Interest, registry: &Registry, token: Token, report: &mut Report<'_>) {
        self.interest = interest;
        let key = mio::Token(token.0 as usize);
        if let Err(error) = with_source(&self.endpoint.fd, |source| registry.reregister(source, key, self.interest)) {
            self.endpoint.fail(error, report);
        }
    }

    /// Asks for writability events the first time that the socket is full.
    fn await_room(&mut self, registry: &Registry, token: Token, report: &mut Report<'_>) {
        if !self.writable && self.endpoint.wants_output() && !self.interest.is_writable() {
            self.add_interest(mio::Interest::WRITABLE, registry, token, report);
        }
    }
}

impl Driver for ReadinessDriver {
    fn name(&self) -> &'static str {
        platform::POLLER
    }

    fn waker(&self) -> Waker {
        Arc::clone(&self.waker).into()
    }

    fn listen(&mut self, address: &Address, options: &SocketOptions) -> io::Result<(Socket, Address)> {
        net::listen(address, options)
    }

    fn accept(&mut self, token: Token, listener: Socket) {
        self.add(token, Endpoint::listener(listener));
    }

    fn attach(&mut self, token: Token, socket: Socket) {
        self.add(token, Endpoint::attached(socket));
    }

    fn connect(&mut self, token: Token, address: &Address, options: &SocketOptions) {
        self.add(token, Endpoint::connecting(address, options));
    }

    fn bind_datagram(
        &mut self,
        address: SocketAddr,
        options: &SocketOptions,
        count: usize,
    ) -> io::Result<(Vec<Socket>, SocketAddr)> {
        datagram::bind(address, options, count)
    }

    fn connect_datagram(&mut self, peer: SocketAddr, options: &SocketOptions) -> io::Result<(Socket, SocketAddr)> {
        datagram::connect(peer, options)
    }

    fn attach_datagram(&mut self, token: Token, socket: Socket) -> io::Result<()> {
        self.insert(token, Endpoint::datagram(socket)?)
    }

    fn send_datagrams(&mut self, token: Token, transmits: &[Transmit<'_>]) -> io::Result<usize> {
        let slot = self.slots.get_mut(token).ok_or(io::ErrorKind::NotConnected)?;
        let sent = slot.endpoint.send_datagrams(transmits);
        if slot.endpoint.awaits_writable && sent.is_err() {
            slot.writable = false;
            slot.add_interest(mio::Interest::WRITABLE, self.poll.registry(), token, &mut self.reports.about(token));
        }
        sent
    }

    fn watch(&mut self, token: Token, descriptor: OwnedFd) {
        self.add(token, Ok(Endpoint::watched(descriptor)));
    }

    fn await_ready(&mut self, token: Token, interest: Interest) {
        let Some(slot) = self.slots.get_mut(token) else { return };
        // The caller's own reads and writes have made what we remember stale.
        let interest = match interest {
            Interest::Read => {
                (slot.endpoint.reading, slot.readable) = (true, false);
                mio::Interest::READABLE
            }
            Interest::Write => {
                (slot.endpoint.awaits_writable, slot.writable) = (true, false);
                mio::Interest::WRITABLE
            }
        };
        slot.add_interest(interest, self.poll.registry(), token, &mut self.reports.about(token));
    }

    fn local_address(&self, token: Token) -> io::Result<Address> {
        self.slots.get(token)?.endpoint.local_address()
    }

    fn undelivered_bytes(&self, token: Token) -> Option<u32> {
        self.slots.get(token).ok()?.endpoint.undelivered_bytes()
    }

    fn set_reading(&mut self, token: Token, reading: bool) {
        let Some(slot) = self.slots.get_mut(token) else { return };
        slot.endpoint.set_reading(reading, &mut self.reports.about(token));
        slot.queue_if_runnable(token, &mut self.runnable);
    }

    fn send(&mut self, token: Token, output: Output) -> u64 {
        let Some(slot) = self.slots.get_mut(token).filter(|slot| !slot.endpoint.failed) else {
            self.reports.abandon(output);
            return 0;
        };
        assert!(slot.endpoint.outgoing.is_empty(), "a send is already under way on {token:?}");
        slot.endpoint.outgoing = Outgoing::new(output);
        if slot.endpoint.role == Role::Connecting {
            return 0;
        }
        let report = &mut self.reports.about(token);
        let (sent, readiness) = slot.endpoint.send_now(report);
        slot.writable = readiness == Readiness::Ready;
        slot.await_room(self.poll.registry(), token, report);
        slot.queue_if_runnable(token, &mut self.runnable);
        sent
    }

    fn shutdown(&mut self, token: Token) {
        if let Some(slot) = self.slots.get_mut(token) {
            slot.endpoint.shutdown(&mut self.reports.about(token));
        }
    }

    fn close(&mut self, token: Token, how: Close) {
        if let Some(slot) = self.slots.remove(token) {
            slot.endpoint.prepare_close(how);
            // Closing alone would leave it registered for as long as a duplicate is open anywhere.
            let _ = with_source(&slot.endpoint.fd, |source| self.poll.registry().deregister(source));
            slot.endpoint.outgoing.abandon(&mut self.reports.spent);
        }
        self.reports.about(token).push(Outcome::Closed);
    }

    fn close_all(&mut self) {
        self.slots.tokens().into_iter().for_each(|token| self.close(token, Close::Orderly));
        self.reports.discard_completions();
    }

    fn pop_spent(&mut self) -> Option<Segment> {
        self.reports.spent.pop()
    }

    fn poll(&mut self, timeout: Option<Duration>, completions: &mut Vec<Completion>) -> io::Result<bool> {
        let has_work = self.reports.has_completions() || !self.runnable.is_empty();
        let is_interrupted =
            match self.poll.poll(&mut self.events, if has_work { Some(Duration::ZERO) } else { timeout }) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => true,
                result => result.map(|()| false)?,
            };
        self.note_events();
        self.serve();
        self.reports.deliver(completions);
        Ok(has_work || is_interrupted || !self.events.is_empty())
    }

    fn rebuild(&mut self) -> io::Result<()> {
        let poll = Poll::new()?;
        let waker = mio::Waker::new(poll.registry(), WAKER)?;
        self.slots.iter_mut().try_for_each(|(token, slot)| slot.register(poll.registry(), token))?;
        // The old poller may hold a wake-up that nobody has seen.
        waker.wake()?;
        *self.waker.0.write().unwrap_or_else(PoisonError::into_inner) = waker;
        self.poll = poll;
        Ok(())
    }
}
