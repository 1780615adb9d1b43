//! [`UringDriver`]: routes calls and completions to the sockets' slots.

use std::collections::VecDeque;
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
use super::slot::{Operation, Shared, Slot, Turn};
use super::transfers::Transfers;
use crate::endpoint::{Arena, Endpoint, Report};
use crate::pool::Trimmer;
use crate::sys::{net, signal};
use crate::table::Table;
use crate::{Address, Close, Completion, Driver, Interest, Outcome, Output, Socket, SocketOptions, Token, Transfer};

/// A [`Driver`] on io_uring. Only the thread that made it can use it.
pub(super) struct UringDriver {
    options: UringOptions,
    shared: Shared,
    alarm: Arc<Alarm>,
    slots: Table<Slot>,
    transfers: Transfers,
    /// Sockets that wait their turn at the receive buffers.
    starved: VecDeque<Token>,
    /// Outcomes that arose between polls.
    pending: Vec<Completion>,
    reaped: Vec<cqueue::Entry>,
    /// The ring is being emptied, so nothing new may start.
    draining: bool,
    trimmer: Trimmer,
}

/// An eventfd under a multishot poll, which fires on every write. It is never read: the counter has 64 bits.
struct Alarm(OwnedFd);

impl Wake for Alarm {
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
        let alarm = Arc::new(Alarm(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?));
        let mut ring = Ring::open(&options)?;
        // To the SQPOLL thread, pending work looks like a signal, and TCP answers a signal at an urgent mark with
        // EAGAIN. A multishot receive would then wait for more bytes, with some still unread.
        let multishot_receive = ring.can_cap_receives()? && options.multishot_receive && options.sqpoll.is_none();
        let mut driver = Self {
            options,
            shared: Shared { ring, multishot_receive, arena: Arena::default(), spare_messages: Vec::new() },
            alarm,
            slots: Table::new(),
            transfers: Transfers::default(),
            starved: VecDeque::new(),
            pending: Vec::new(),
            reaped: Vec::new(),
            draining: false,
            trimmer: Trimmer::default(),
        };
        driver.arm_alarm();
        Ok(driver)
    }

    #[expect(unsafe_code, reason = "submits an entry")]
    fn arm_alarm(&mut self) {
        let entry = opcode::PollAdd::new(Fd(self.alarm.0.as_raw_fd()), libc::POLLIN as u32).multi(true).build();
        // SAFETY: the entry names only the eventfd, which the driver holds until the ring is drained.
        unsafe { self.shared.ring.push(entry.user_data(Operation::Wake.pack(Token(0)))) };
    }

    fn add(&mut self, token: Token, endpoint: io::Result<Endpoint>) {
        match endpoint {
            Ok(endpoint) => {
                self.slots.insert(token, Slot::new(endpoint));
                self.change(token, |_, _| ());
            }
            Err(error) => self.pending.push(Completion { token, outcome: Outcome::Failed(error) }),
        }
    }

    /// Changes what a slot wants, and has the ring follow.
    #[inline]
    fn change<T: Default>(&mut self, token: Token, change: impl FnOnce(&mut Slot, &mut Report<'_>) -> T) -> T {
        let Some(slot) = self.slots.get_mut(token) else { return T::default() };
        let result = change(slot, &mut Report::new(token, &mut self.pending));
        slot.arm(token, &mut self.shared);
        result
    }

    /// Restarts as many starved receives as there are buffers. Returns whether more could follow at once.
    fn feed_starved(&mut self) -> bool {
        let available = self.shared.ring.buffers.replenish();
        for _ in 0..available {
            let Some(token) = self.starved.pop_front() else { break };
            self.change(token, |slot, _| slot.turn = Turn::Called);
        }
        available > 0 && !self.starved.is_empty()
    }

    /// Returns whether the ring had anything.
    fn dispatch(&mut self, completions: &mut Vec<Completion>) -> bool {
        let mut reaped = mem::take(&mut self.reaped);
        let any = self.shared.ring.reap(&mut reaped);
        let mut passed_over = 0;
        for entry in reaped.drain(..) {
            let (operation, token) = Operation::unpack(entry.user_data());
            if operation == Operation::Wake {
                if !cqueue::more(entry.flags()) && !self.draining {
                    self.arm_alarm();
                }
                continue;
            }
            if operation == Operation::Transfer {
                self.transfers.complete(token, entry.result(), &mut Report::new(token, completions));
                continue;
            }
            let slot = self.slots.get_mut(token).expect("a slot outlives its operations");
            slot.complete(operation, &entry, &mut self.shared, &mut Report::new(token, completions));
            if slot.is_finished() {
                self.slots.remove(token);
                completions.push(Completion { token, outcome: Outcome::Closed });
                continue;
            }
            if operation == Operation::Receive {
                let found_no_buffer = entry.result() == -libc::ENOBUFS;
                slot.turn = if found_no_buffer && slot.turn == Turn::Called {
                    self.starved.insert(passed_over, token);
                    passed_over += 1;
                    Turn::Waiting
                } else if found_no_buffer || !(cqueue::more(entry.flags()) || self.starved.is_empty()) {
                    // A socket that has had its share must not go ahead of those that wait.
                    self.starved.push_back(token);
                    Turn::Waiting
                } else {
                    Turn::Free
                };
            }
            if !self.draining {
                slot.arm(token, &mut self.shared);
            }
        }
        self.reaped = reaped;
        any
    }

    /// Cancels every operation and waits for its last completion. Late results are kept for the next poll.
    fn drain(&mut self) -> io::Result<()> {
        self.draining = true;
        let mut late = mem::take(&mut self.pending);
        let mut result = Ok(());
        self.shared.ring.cancel_all();
        while result.is_ok() && !self.shared.ring.is_idle() {
            result = self.shared.ring.enter(Some(Duration::from_millis(10))).map(drop);
            // An operation that was between two attempts escapes a cancellation.
            if !self.dispatch(&mut late) {
                self.shared.ring.cancel_all();
            }
        }
        self.pending = late;
        self.draining = false;
        result
    }

    #[expect(unsafe_code, reason = "discards the receive buffers' pages")]
    fn trim(&mut self, wait: &mut Option<Duration>) {
        let ring = &mut self.shared.ring;
        let has_excess = ring.buffers.has_excess() && self.options.sqpoll.is_none();
        if self.trimmer.tick(self.slots.len(), has_excess, wait) && ring.is_at_rest() {
            // SAFETY: the ring is at rest.
            unsafe { ring.buffers.end_period() };
        }
    }
}

impl Driver for UringDriver {
    fn name(&self) -> &'static str {
        "uring"
    }

    fn waker(&self) -> Waker {
        Arc::clone(&self.alarm).into()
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
        self.transfers.add(token, Box::new(transfer), &mut Report::new(token, &mut self.pending));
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
        self.change(token, |slot, report| slot.start_send(output, report))
    }

    fn shutdown(&mut self, token: Token) {
        self.change(token, |slot, report| slot.endpoint.shutdown(report));
    }

    fn close(&mut self, token: Token, how: Close) {
        if let Some(slot) = self.slots.get_mut(token) {
            slot.endpoint.prepare_close(how);
            slot.close(token, &mut self.shared.ring);
            if !slot.is_finished() {
                return;
            }
        }
        self.slots.remove(token);
        self.pending.push(Completion { token, outcome: Outcome::Closed });
    }

    fn poll(&mut self, timeout: Option<Duration>, completions: &mut Vec<Completion>) -> io::Result<bool> {
        let has_work = self.feed_starved() || !self.pending.is_empty();
        completions.append(&mut self.pending);
        let mut wait = if has_work { Some(Duration::ZERO) } else { timeout };
        self.trim(&mut wait);
        self.transfers.submit(&mut self.shared.ring);
        let interrupted = self.shared.ring.enter(wait)?;
        Ok(self.dispatch(completions) || has_work || interrupted || wait != timeout)
    }

    fn rebuild(&mut self) -> io::Result<()> {
        let fresh = Ring::open(&self.options)?;
        self.drain()?;
        self.shared.ring = fresh;
        // The eventfd stays readable after its first use, so a wake-up that the drain swallowed is announced again.
        self.arm_alarm();
        self.slots.iter_mut().for_each(|(token, slot)| slot.arm(token, &mut self.shared));
        Ok(())
    }
}

impl Drop for UringDriver {
    fn drop(&mut self) {
        if let Err(error) = self.drain() {
            tracing::error!(%error, "io_uring could not be drained; leaking the memory that the kernel may still use");
            mem::forget((mem::replace(&mut self.slots, Table::new()), self.shared.ring.buffers.clone()));
            mem::forget(mem::take(&mut self.transfers));
        }
    }
}
