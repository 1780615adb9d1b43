//! A UDP socket as the loop sees it: what has arrived, what waits to be sent, and who waits for either.

use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind};
use std::rc::Rc;

use eddyline_driver::{Close, Datagrams, Outcome, Socket, Token, Transmit};
use event_listener::{Event, listener};

use super::queue::{Queue, is_one_run};
use crate::Error;
use crate::event_loop::{Core, Source, current};

/// Receiving pauses when this much has not been taken. Later datagrams wait in the kernel, which drops what does not fit.
const MAX_UNREAD_BYTES: usize = 256 << 10;
/// The most that waits for room in the kernel before sends are refused.
const MAX_QUEUED_BYTES: usize = 4 << 20;
/// This much is sent without waiting for the end of the turn.
const EAGER_BYTES: usize = 120 << 10;
/// Copying a run of this length to the queue costs more than a system call of its own.
const DIRECT_BYTES: usize = 16 << 10;

pub(super) struct State {
    core: Rc<Core>,
    token: Token,
    phase: Cell<Phase>,
    output: Cell<Output>,
    queue: RefCell<Queue>,
    /// Why a queued datagram was dropped, until `flush` reports it.
    send_error: Cell<Option<io::Error>>,
    is_reading: Cell<bool>,
    unread: RefCell<Datagrams>,
    /// Why an earlier datagram was not delivered, until `receive` reports it.
    undelivered: Cell<Option<io::Error>>,
    /// Why the socket is of no more use.
    failure: RefCell<Option<Error>>,
    /// Tells waiting tasks that any of the above may have changed.
    changed: Event,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Open,
    /// Its handles have been dropped, and it closes when its queue is empty.
    Finishing,
    /// The driver has been told to close it.
    Closing,
    Closed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Output {
    /// The queue is empty.
    Idle,
    /// The queue is sent in this turn's flush phase.
    Scheduled,
    /// The queue waits for the driver to say that the kernel has room.
    Blocked,
}

/// What [`State::receive`] found.
pub(super) enum Received {
    Datagrams,
    Undelivered(io::Error),
}

impl State {
    pub(super) fn attach(socket: Socket) -> io::Result<Rc<Self>> {
        let core = current();
        let state = core.sources.insert(|token| {
            let (queue, send_error, is_reading, unread, undelivered, failure, changed) = Default::default();
            let (core, phase, output) = (core.clone(), Cell::new(Phase::Open), Cell::new(Output::Idle));
            Rc::new(Self {
                core,
                token,
                phase,
                output,
                queue,
                send_error,
                is_reading,
                unread,
                undelivered,
                failure,
                changed,
            })
        });
        core.sources.keep_loop_alive(state.token, false);
        let attached = core.driver().attach_datagram(state.token, socket);
        attached.inspect_err(|_| state.close()).map(|()| state)
    }

    pub(super) fn is_blocked(&self) -> bool {
        self.output.get() == Output::Blocked
    }

    /// Queues all of the transmit's datagrams, or none.
    pub(super) fn enqueue(&self, transmit: &Transmit<'_>) -> io::Result<()> {
        self.check()?;
        if transmit.bytes.len() >= DIRECT_BYTES && is_one_run(transmit) && self.send_directly(transmit) {
            return Ok(());
        }
        let is_full = || self.queue.borrow().memory_bytes() >= MAX_QUEUED_BYTES;
        if is_full() {
            self.send_queued(0);
            if is_full() {
                return Err(io::Error::new(ErrorKind::WouldBlock, "the socket's send queue is full; await `flush`"));
            }
        }
        if self.output.get() == Output::Idle {
            self.set_output(Output::Scheduled);
            self.core.sources.mark_dirty(self.token);
        }
        for payload in transmit.payloads() {
            let began_a_run = self.queue.borrow_mut().push(payload, transmit.route, transmit.ecn);
            if began_a_run && !self.is_blocked() && self.queue.borrow().memory_bytes() >= EAGER_BYTES {
                // The new run stays, since more datagrams may join it.
                self.send_queued(1);
            }
        }
        Ok(())
    }

    /// Sends the queue and then `transmit`. If the kernel does not take it, the queue's rules deal with the reason.
    fn send_directly(&self, transmit: &Transmit<'_>) -> bool {
        Source::flush(self);
        self.output.get() == Output::Idle
            && matches!(self.core.driver().send_datagrams(self.token, &[*transmit]), Ok(1))
    }

    pub(super) async fn flushed(&self) -> io::Result<()> {
        self.wait_for(|| {
            // Only the end of `Blocked` wakes this task, and another may have queued more before this one runs.
            Source::flush(self);
            (self.output.get() == Output::Idle).then_some(())
        })
        .await;
        self.check()?;
        self.send_error.take().map_or(Ok(()), Err)
    }

    /// Waits for datagrams and moves them to `datagrams`, which is empty.
    pub(super) async fn receive(&self, datagrams: &mut Datagrams) -> io::Result<Received> {
        self.wait_for(|| {
            self.set_reading(true);
            datagrams.append(self.unread.take());
            if !datagrams.is_empty() {
                return Some(Ok(Received::Datagrams));
            }
            self.undelivered
                .take()
                .map(|error| Ok(Received::Undelivered(error)))
                .or_else(|| self.check().err().map(Err))
        })
        .await
    }

    /// Closes the socket once its queue has been sent.
    pub(super) fn finish(&self) {
        if self.phase.get() == Phase::Open {
            self.phase.set(Phase::Finishing);
            self.send_queued(0);
        }
    }

    /// Closes the socket at once, and drops its queue.
    pub(super) fn close(&self) {
        if matches!(self.phase.get(), Phase::Open | Phase::Finishing) {
            self.phase.set(Phase::Closing);
            self.fail(Error::Stopped);
            self.core.driver().close(self.token, Close::Orderly);
        }
    }

    pub(super) async fn until_closed(&self) {
        self.wait_for(|| (self.phase.get() == Phase::Closed).then_some(())).await;
    }

    /// Sends all but the last `kept_runs`, as far as the kernel has room. A datagram that the kernel refuses is dropped,
    /// so that it holds up no other.
    fn send_queued(&self, kept_runs: usize) {
        while let Some(due @ 1..) = { self.queue.borrow().run_count().checked_sub(kept_runs) } {
            let send = |transmits: &[Transmit<'_>]| self.core.driver().send_datagrams(self.token, transmits);
            let Err(error) = self.queue.borrow_mut().send_some(due, send) else { continue };
            match error.kind() {
                ErrorKind::WouldBlock => return self.set_output(Output::Blocked),
                ErrorKind::Interrupted => continue,
                // This is news of an earlier datagram, which the kernel tells once.
                ErrorKind::ConnectionRefused => {}
                // A run is refused if its datagrams need fragmenting, or if the device cannot compute their checksums.
                _ if self.queue.borrow_mut().split_first() => continue,
                _ => self.queue.borrow_mut().discard(1),
            }
            tracing::debug!(%error, "a datagram was not delivered");
            self.send_error.set(self.send_error.take().or(Some(error)));
        }
        if self.queue.borrow().is_empty() {
            self.set_output(Output::Idle);
            if self.phase.get() == Phase::Finishing {
                self.close();
            }
        }
    }

    /// Queued datagrams keep the loop running, even after the future of `block_on` has finished.
    fn set_output(&self, output: Output) {
        let former = self.output.replace(output);
        let (was_busy, is_busy) = (former != Output::Idle, output != Output::Idle);
        if was_busy != is_busy {
            self.core.sources.keep_loop_alive(self.token, is_busy);
            self.core.unfinished_output.update(|count| count + usize::from(is_busy) - usize::from(was_busy));
        }
        if former == Output::Blocked && !is_busy {
            self.changed.notify(usize::MAX);
        }
    }

    fn set_reading(&self, reading: bool) {
        if self.phase.get() == Phase::Open && self.is_reading.replace(reading) != reading {
            self.core.driver().set_reading(self.token, reading);
        }
    }

    pub(super) fn check(&self) -> io::Result<()> {
        self.failure.borrow().clone().map_or(Ok(()), |error| Err(error.into()))
    }

    fn fail(&self, error: Error) {
        self.failure.borrow_mut().get_or_insert(error);
        self.queue.take();
        self.set_output(Output::Idle);
        self.changed.notify(usize::MAX);
    }

    async fn wait_for<T>(&self, mut outcome: impl FnMut() -> Option<T>) -> T {
        loop {
            if let Some(outcome) = outcome() {
                return outcome;
            }
            listener!(self.changed => change);
            change.await;
        }
    }
}

impl Source for State {
    fn complete(&self, _: &Core, outcome: Outcome) {
        match outcome {
            Outcome::Datagrams(datagrams) => {
                self.unread.borrow_mut().append(datagrams);
                if self.unread.borrow().memory_bytes() >= MAX_UNREAD_BYTES {
                    self.set_reading(false);
                }
            }
            Outcome::Undelivered(error) => self.undelivered.set(Some(error)),
            Outcome::Ready(_) => self.send_queued(0),
            Outcome::Failed(error) => {
                self.fail(error.into());
                self.close();
            }
            _ => {}
        }
        self.changed.notify(usize::MAX);
    }

    fn flush(&self) {
        if self.output.get() == Output::Scheduled {
            self.send_queued(0);
        }
    }

    fn abandon(&self) {
        self.close();
    }

    fn closed(&self) {
        self.phase.set(Phase::Closed);
        self.changed.notify(usize::MAX);
    }
}
