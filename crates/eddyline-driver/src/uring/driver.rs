//! [`UringDriver`]: routes calls and completions to the sockets' slots.

use std::mem::ManuallyDrop;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;
use std::{io, mem};

use io_uring::types::Fd;
use io_uring::{cqueue, opcode};
use rustix::event::{EventfdFlags, eventfd};

use super::UringOptions;
use super::ring::Ring;
use super::slot::{Operation, Shared, Slot};
use super::starved::{Starvation, StarvedQueue};
use super::transfers::Transfers;
use crate::arena::Arena;
use crate::endpoint::Endpoint;
use crate::report::{Report, Reports};
use crate::sys::{datagram, net, signal};
use crate::table::Table;
use crate::{
    Address, Close, Completion, Driver, Interest, Outcome, Output, Segment, Socket, SocketOptions, Token, Transfer,
    Transmit,
};

/// A [`Driver`] on io_uring. Only the thread that made it can use it.
pub(super) struct UringDriver {
    options: UringOptions,
    shared: Shared,
    waker: Arc<EventFd>,
    /// These two own memory that the kernel uses. They are freed only once the ring is drained, and leak if an error
    /// or a panic prevents that.
    slots: ManuallyDrop<Table<Slot>>,
    transfers: ManuallyDrop<Transfers>,
    starved: StarvedQueue,
    reports: Reports,
    reaped: Vec<cqueue::Entry>,
    /// How many slots are closed and wait for the kernel to let go of them.
    closing: usize,
    /// The ring is being emptied, so nothing new may start.
    draining: bool,
}

/// An eventfd under a multishot poll, which fires on every write. It is never read: the counter has 64 bits.
struct EventFd(OwnedFd);

impl Wake for EventFd {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }
}

impl UringDriver {
    /// Sets up a ring and tries a receive on it.
    ///
    /// # Errors
    ///
    /// Says why, if io_uring is blocked, too old or short of locked memory.
    pub(super) fn new(options: UringOptions) -> io::Result<Self> {
        signal::ignore_broken_pipes();
        let waker = Arc::new(EventFd(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?));
        let mut ring = Ring::open(&options)?;
        // To the SQPOLL thread, pending work looks like a signal, and TCP answers a signal at an urgent mark with
        // EAGAIN. A multishot receive would then wait for more bytes, with some still unread.
        let multishot_datagrams = options.multishot_receive && options.sqpoll.is_none();
        let multishot_receive = ring.can_cap_receives()? && multishot_datagrams;
        let mut driver = Self {
            options,
            shared: Shared {
                ring,
                multishot_receive,
                multishot_datagrams,
                arena: Arena::default(),
                spare_messages: Vec::new(),
            },
            waker,
            slots: ManuallyDrop::new(Table::new()),
            transfers: ManuallyDrop::default(),
            starved: StarvedQueue::default(),
            reports: Reports::default(),
            reaped: Vec::new(),
            closing: 0,
            draining: false,
        };
        driver.arm_waker();
        Ok(driver)
    }

    #[expect(unsafe_code, reason = "submits an entry")]
    fn arm_waker(&mut self) {
        let entry = opcode::PollAdd::new(Fd(self.waker.0.as_raw_fd()), libc::POLLIN as u32).multi(true).build();
        // SAFETY: the entry names only the eventfd, which the driver holds until the ring is drained.
        unsafe { self.shared.ring.push(entry.user_data(Operation::Wake.pack(Token(0)))) };
    }

    fn add(&mut self, token: Token, endpoint: io::Result<Endpoint>) {
        match endpoint.and_then(Slot::new) {
            Ok(slot) => {
                self.slots.insert(token, slot);
                self.change(token, |_, _| ());
            }
            Err(error) => self.reports.about(token).push(Outcome::Failed(error)),
        }
    }

    /// The kernel must have finished with the slot, if there is one.
    fn remove(&mut self, token: Token) {
        if let Some(slot) = self.slots.remove(token) {
            slot.endpoint.outgoing.abandon(&mut self.reports.spent);
        }
        self.reports.about(token).push(Outcome::Closed);
    }

    /// Changes what a slot wants, and starts or cancels its operations to match.
    #[inline]
    fn change(&mut self, token: Token, change: impl FnOnce(&mut Slot, &mut Report<'_>)) {
        if let Some(slot) = self.slots.get_mut(token) {
            change(slot, &mut self.reports.about(token));
            slot.arm(token, &mut self.shared);
        }
    }

    /// Restarts as many starved receives as there are buffers. Returns whether more could follow at once.
    fn restart_starved(&mut self) -> bool {
        let available = self.shared.ring.buffers.replenish();
        for _ in 0..available {
            let Some(token) = self.starved.pop() else { break };
            self.change(token, |slot, _| slot.starvation = Starvation::Retrying);
        }
        available > 0 && !self.starved.is_empty()
    }

    /// Handles the completions that have arrived. Returns whether there were any.
    fn dispatch(&mut self) -> bool {
        let mut reaped = mem::take(&mut self.reaped);
        let any = self.shared.ring.reap(&mut reaped);
        self.starved.begin_batch();
        for entry in reaped.drain(..) {
            match Operation::unpack(entry.user_data()) {
                // A full completion queue ends the multishot poll, which must then be started again.
                (Operation::Wake, _) if !cqueue::more(entry.flags()) && !self.draining => self.arm_waker(),
                (Operation::Wake, _) => {}
                (Operation::Transfer, token) => {
                    self.transfers.complete(token, entry.result(), &mut self.reports.about(token));
                }
                (operation, token) => self.complete(operation, token, &entry),
            }
        }
        self.reaped = reaped;
        any
    }

    #[inline]
    fn complete(&mut self, operation: Operation, token: Token, entry: &cqueue::Entry) {
        let slot = self.slots.get_mut(token).expect("a slot outlives its operations");
        slot.complete(operation, entry, &mut self.shared, &mut self.reports.about(token));
        if slot.is_finished() {
            self.closing -= 1;
            return self.remove(token);
        }
        if operation == Operation::Receive {
            slot.starvation = self.starved.after_receive(token, slot.starvation, entry);
        }
        if !self.draining {
            slot.arm(token, &mut self.shared);
        }
    }

    /// Cancels every operation and waits for its last completion. Late results are kept for the next poll.
    fn drain(&mut self) -> io::Result<()> {
        self.draining = true;
        let mut result = Ok(());
        self.shared.ring.cancel_all();
        while result.is_ok() && !self.shared.ring.is_idle() {
            result = self.shared.ring.enter(Some(Duration::from_millis(10))).map(drop);
            // An operation that was between two attempts escapes a cancellation.
            if !self.dispatch() {
                self.shared.ring.cancel_all();
            }
        }
        self.draining = false;
        result
    }
}

impl Driver for UringDriver {
    fn name(&self) -> &'static str {
        "uring"
    }

    fn waker(&self) -> Waker {
        Arc::clone(&self.waker).into()
    }

    fn listen(&mut self, address: &Address, options: &SocketOptions) -> io::Result<(Socket, Address)> {
        self.finish_closing()?;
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
        self.finish_closing()?;
        datagram::bind(address, options, count)
    }

    fn connect_datagram(&mut self, peer: SocketAddr, options: &SocketOptions) -> io::Result<(Socket, SocketAddr)> {
        datagram::connect(peer, options)
    }

    fn attach_datagram(&mut self, token: Token, socket: Socket) -> io::Result<()> {
        self.slots.insert(token, Slot::new(Endpoint::datagram(socket)?)?);
        Ok(())
    }

    fn send_datagrams(&mut self, token: Token, transmits: &[Transmit<'_>]) -> io::Result<usize> {
        let slot = self.slots.get_mut(token).ok_or(io::ErrorKind::NotConnected)?;
        let sent = slot.endpoint.send_datagrams(transmits);
        slot.arm(token, &mut self.shared);
        sent
    }

    fn watch(&mut self, token: Token, descriptor: OwnedFd) {
        self.add(token, Ok(Endpoint::watched(descriptor)));
    }

    fn await_ready(&mut self, token: Token, interest: Interest) {
        self.change(token, |slot, _| match interest {
            Interest::Read => slot.endpoint.reading = true,
            Interest::Write => slot.endpoint.awaits_writable = true,
        });
    }

    fn transfers_files(&self) -> bool {
        true
    }

    fn transfer(&mut self, token: Token, transfer: Transfer) {
        self.transfers.add(token, Box::new(transfer), &mut self.reports.about(token));
    }

    fn local_address(&self, token: Token) -> io::Result<Address> {
        self.slots.get(token)?.endpoint.local_address()
    }

    fn undelivered_bytes(&self, token: Token) -> Option<u32> {
        self.slots.get(token).ok()?.endpoint.undelivered_bytes()
    }

    fn set_reading(&mut self, token: Token, reading: bool) {
        self.change(token, |slot, report| slot.endpoint.set_reading(reading, report));
    }

    fn send(&mut self, token: Token, output: Output) -> u64 {
        let Some(slot) = self.slots.get_mut(token) else {
            self.reports.abandon(output);
            return 0;
        };
        let sent = slot.start_send(output, &mut self.reports.about(token));
        slot.arm(token, &mut self.shared);
        sent
    }

    fn shutdown(&mut self, token: Token) {
        self.change(token, |slot, report| slot.endpoint.shutdown(report));
    }

    fn close(&mut self, token: Token, how: Close) {
        if let Some(slot) = self.slots.get_mut(token) {
            slot.endpoint.prepare_close(how);
            let was_closing = slot.is_closing();
            slot.close(token, &mut self.shared.ring);
            if !slot.is_finished() {
                self.closing += usize::from(!was_closing);
                return;
            }
        }
        self.remove(token);
    }

    fn finish_closing(&mut self) -> io::Result<()> {
        // A closed socket keeps its descriptor and its output until its cancellations complete. The kernel completes
        // only a few operations in each call, in order, so those of a busy loop may take many calls.
        while self.closing > 0 {
            self.shared.ring.enter(Some(Duration::ZERO))?;
            if !self.dispatch() {
                break;
            }
        }
        Ok(())
    }

    fn close_all(&mut self) {
        self.slots.tokens().into_iter().for_each(|token| self.close(token, Close::Orderly));
        // If this fails, so does the drain in `drop`, which says so.
        let _ = self.drain();
        self.arm_waker();
        self.transfers.abandon_waiting(&mut self.reports.spent);
        self.reports.discard_completions();
    }

    fn pop_spent(&mut self) -> Option<Segment> {
        self.reports.spent.pop()
    }

    fn poll(&mut self, timeout: Option<Duration>, completions: &mut Vec<Completion>) -> io::Result<bool> {
        let has_work = self.restart_starved() || self.reports.has_completions();
        self.shared.ring.datagram_buffers.iter().for_each(|buffers| _ = buffers.replenish());
        self.transfers.submit(&mut self.shared.ring);
        let is_interrupted = self.shared.ring.enter(if has_work { Some(Duration::ZERO) } else { timeout })?;
        let has_reaped = self.dispatch();
        self.reports.deliver(completions);
        Ok(has_reaped || has_work || is_interrupted)
    }

    fn rebuild(&mut self) -> io::Result<()> {
        let fresh = Ring::open(&self.options)?;
        self.drain()?;
        self.shared.ring = fresh;
        // The eventfd stays readable after its first use, so a wake-up that the drain swallowed is announced again.
        self.arm_waker();
        self.slots.iter_mut().for_each(|(token, slot)| slot.arm(token, &mut self.shared));
        Ok(())
    }

    fn holds_spare_memory(&self) -> bool {
        // An SQPOLL thread may be filling a buffer at any time.
        self.shared.ring.all_buffers().any(|buffers| buffers.holds_spare_memory()) && self.options.sqpoll.is_none()
    }

    #[expect(unsafe_code, reason = "discards the receive buffers' pages")]
    fn trim(&mut self) {
        if self.shared.ring.is_at_rest() {
            // SAFETY: the ring is at rest.
            self.shared.ring.all_buffers().for_each(|buffers| unsafe { buffers.end_period() });
        }
    }
}

impl Drop for UringDriver {
    fn drop(&mut self) {
        match self.drain() {
            Ok(()) => drop((mem::replace(&mut *self.slots, Table::new()), mem::take(&mut *self.transfers))),
            Err(error) => {
                tracing::error!(%error, "io_uring could not be drained; leaking what the kernel may still use")
            }
        }
    }
}
