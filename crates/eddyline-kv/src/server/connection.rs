//! One loop's connections, as the executor's responses reach them: output, flow control and reports on buffers.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use eddyline::channel::{Pause, Reservation};
use eddyline::pipeline::{Payload, Stream};
use eddyline::{Error, Handle, time};
use slab::Slab;

use super::messages::{ConnectionId, OPENING_BYTES, Request, Requests, Responder};
use crate::engine::{BufferReport, Close, Peer, Policy, REPORT_STEP_BYTES};
use crate::resp::Batch;

/// A connection is left unread while this much of its input is on its way to the engine.
const MAX_IN_FLIGHT_BYTES: usize = 256 << 10;
/// How often a connection looks at output that is leaving slowly.
const POLL_PERIOD: Duration = Duration::from_millis(100);

pub(super) const OVER_BUDGET: &str = "ERR all clients' unfinished and waiting commands exceed total-query-buffer-limit";

/// The connections of one loop, and what they have to tell the executor.
#[derive(Clone, Default)]
pub(super) struct Connections {
    table: Rc<RefCell<Slab<Rc<Connection>>>>,
    pub(super) requests: Rc<RefCell<Requests>>,
}

pub(super) struct Connection {
    pub(super) id: ConnectionId,
    handle: Handle<Stream>,
    requests: Rc<RefCell<Requests>>,
    policy: Cell<Policy>,
    in_flight_bytes: Cell<usize>,
    pause: Cell<Option<Pause>>,
    written_bytes: Cell<u64>,
    partial_bytes: Cell<usize>,
    reported: Cell<BufferReport>,
    is_polling: Cell<bool>,
    /// The share of the server's input budget for what the channel does not count itself.
    reservation: RefCell<Reservation>,
    has_input_ended: Cell<bool>,
    /// The socket has failed, and what it had received is being read for the last time.
    is_disconnected: Cell<bool>,
}

impl Connections {
    pub(super) fn open(&self, handle: Handle<Stream>, peer: Peer) -> Rc<Connection> {
        let mut table = self.table.borrow_mut();
        let connection = Rc::new(Connection {
            id: table.vacant_key(),
            requests: self.requests.clone(),
            policy: Cell::new(Policy::strictest()),
            in_flight_bytes: Cell::new(OPENING_BYTES),
            pause: Cell::new(None),
            written_bytes: Cell::new(0),
            partial_bytes: Cell::new(0),
            reported: Cell::default(),
            is_polling: Cell::new(false),
            reservation: RefCell::new(handle.input_budget().reserve()),
            has_input_ended: Cell::new(false),
            is_disconnected: Cell::new(false),
            handle,
        });
        table.insert(connection.clone());
        connection.request(Request::Opened(Box::new(peer)));
        connection
    }
}

impl Responder for Connections {
    #[inline]
    fn write(&mut self, connection: ConnectionId, output: Payload<'_>) {
        let connection = &self.table.borrow()[connection];
        connection.count_written(output.size().total() as usize);
        // If the channel has closed, the executor is about to hear of it.
        _ = match output {
            Payload::Borrowed(bytes) => connection.handle.write_through(bytes),
            other => connection.handle.write(other.into_owned()),
        };
    }

    #[inline]
    fn update(&mut self, connection: ConnectionId, policy: Policy, acknowledged_bytes: usize) {
        self.table.borrow()[connection].update(policy, acknowledged_bytes);
    }

    fn release(&mut self, connection: ConnectionId) {
        self.table.borrow_mut().remove(connection);
    }
}

impl Connection {
    #[inline]
    pub(super) fn policy(&self) -> Policy {
        self.policy.get()
    }

    #[inline]
    pub(super) fn has_input_ended(&self) -> bool {
        self.has_input_ended.get()
    }

    #[inline]
    pub(super) fn request(&self, request: Request) {
        self.requests.borrow_mut().list.push((self.id, request));
    }

    /// Copies commands, which arrived as `bytes` bytes, into the loop's requests.
    #[inline]
    pub(super) fn submit(&self, batch: &Batch<'_>, bytes: usize) {
        batch.iter().for_each(|command| self.requests.borrow_mut().commands.push(command, batch.shared()));
        self.request(Request::Commands { count: batch.len(), bytes, report: self.take_report() });
        self.in_flight_bytes.update(|in_flight| in_flight + bytes);
        if self.in_flight_bytes.get() > MAX_IN_FLIGHT_BYTES {
            self.pause();
        }
    }

    /// Stops reading until the next update, if one is due. Returns whether it is.
    pub(super) fn await_policy(&self) -> bool {
        let is_due = self.in_flight_bytes.get() > 0;
        if is_due {
            self.pause();
        }
        is_due
    }

    /// Submits no more commands. The engine closes the connection once it has answered those that it has.
    pub(super) fn end_input(&self, error: Option<String>) {
        if !self.has_input_ended.replace(true) {
            self.request(Request::InputEnded(error));
        }
    }

    pub(super) fn disconnect(&self) {
        self.is_disconnected.set(true);
        self.pause.set(None);
    }

    /// Acts on the engine's policy, once all that was to be written has been.
    #[inline]
    pub(super) fn update(self: &Rc<Self>, policy: Policy, acknowledged_bytes: usize) {
        let earlier = self.policy.replace(policy);
        self.in_flight_bytes.update(|in_flight| in_flight - acknowledged_bytes);
        if policy.pauses_input || self.in_flight_bytes.get() > MAX_IN_FLIGHT_BYTES {
            self.pause();
        } else {
            self.pause.set(None);
        }
        if policy.queued_bytes != earlier.queued_bytes {
            self.reserve();
        }
        match policy.close {
            None => self.report_progress(),
            Some(Close::Graceful) => self.handle.close(),
            Some(Close::Abort) => self.handle.abort(Error::Closed),
        }
    }

    #[inline]
    pub(super) fn count_written(&self, bytes: usize) {
        self.written_bytes.update(|written| written + bytes as u64);
    }

    /// Says how much of an unfinished command the handler is holding.
    pub(super) fn set_partial(self: &Rc<Self>, bytes: usize) {
        self.partial_bytes.set(bytes);
        self.reserve();
        if bytes == 0 { self.request(Request::Report(self.take_report())) } else { self.report_progress() }
    }

    /// The state of the buffers, which the caller must pass to the engine.
    #[inline]
    pub(super) fn take_report(&self) -> BufferReport {
        self.reported.set(self.buffers());
        self.reported.get()
    }

    /// Reports if much has changed, and goes on looking for as long as the engine takes much output to be unsent.
    #[inline]
    pub(super) fn report_progress(self: &Rc<Self>) {
        let is_behind = self.written_bytes.get() - self.reported.get().sent_bytes >= REPORT_STEP_BYTES as u64;
        if is_behind || self.partial_bytes.get() > 0 {
            self.report_and_poll(is_behind);
        }
    }

    #[inline(never)]
    fn report_and_poll(self: &Rc<Self>, is_behind: bool) {
        if !self.handle.is_open() {
            return;
        }
        let (now, reported) = (self.buffers(), self.reported.get());
        let change =
            (now.sent_bytes - reported.sent_bytes) as usize + now.partial_bytes.abs_diff(reported.partial_bytes);
        if change >= REPORT_STEP_BYTES {
            self.request(Request::Report(self.take_report()));
        }
        if is_behind && !self.is_polling.replace(true) {
            let connection = Rc::downgrade(self);
            let poll = time::after(POLL_PERIOD, move || {
                let Some(connection) = connection.upgrade() else { return };
                connection.is_polling.set(false);
                connection.report_progress();
            });
            poll.keep_loop_alive(false);
        }
    }

    #[inline]
    fn buffers(&self) -> BufferReport {
        // The backlog includes what TLS adds, so the difference can dip.
        let sent_bytes = self.written_bytes.get().saturating_sub(self.handle.backlog());
        BufferReport {
            sent_bytes: sent_bytes.max(self.reported.get().sent_bytes),
            partial_bytes: self.partial_bytes.get(),
        }
    }

    fn reserve(&self) {
        let bytes = self.policy.get().queued_bytes + self.partial_bytes.get();
        if self.reservation.borrow_mut().resize(bytes).is_err() {
            self.end_input(Some(OVER_BUDGET.to_owned()));
        }
    }

    fn pause(&self) {
        if !self.is_disconnected.get() {
            self.pause.set(Some(self.handle.pause()));
        }
    }
}
