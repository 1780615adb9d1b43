//! One HTTP/1.1 connection to a server: the application on its channel, and the end of it that the pool lends to callers.

mod exchange;
mod upload;

use std::cell::Cell;
use std::ops::Deref;
use std::rc::Rc;
use std::time::{Duration, Instant};

use eddyline::channel::Control;
use eddyline::pipeline::{Input, Stream};
use eddyline::pool::Lease;
use eddyline::{Application, Channel, Event, Pipeline, time};

use self::exchange::Exchange;
use super::Message;
use super::pools::OriginPool;
use super::send::is_just_used;
use super::shares::Share;
use super::slot::{Answer, Failure, OnHints, ResponseSlot};
use crate::Headers;
use crate::alarm::Alarm;

/// A connection as callers see it.
pub(super) struct Upstream {
    control: Control,
    shared: Rc<Shared>,
}

/// What callers and the connection's application share.
struct Shared {
    pool: Rc<OriginPool>,
    /// Where a caller leaves its request for the application to pick up.
    waiting: Cell<Option<Box<Exchange>>>,
    idle_since: Cell<Instant>,
    /// How long the server has said that it keeps an idle connection.
    announced_timeout: Cell<Option<Duration>>,
}

/// The use of a connection. It goes with the request, because the response's body outlasts the caller's wait.
pub(super) struct Loan {
    pub(super) lease: Lease<Upstream>,
    pub(super) _share: Option<Share>,
}

/// A request that a connection has been given.
pub(super) struct Call {
    control: Control,
    slot: Rc<ResponseSlot>,
}

/// Has the lent connection send `message`.
pub(super) fn exchange(loan: Loan, message: Box<Message>) -> Call {
    let (control, shared, slot) =
        (loan.lease.control.clone(), loan.lease.shared.clone(), Rc::<ResponseSlot>::default());
    let exchange = Exchange::new(loan, message, slot.clone());
    if control.is_open() {
        shared.waiting.set(Some(exchange));
        control.wake();
    } else {
        exchange.end_input(Some(control.error().unwrap_or(eddyline::Error::Closed)));
    }
    Call { control, slot }
}

impl Call {
    /// Waits for the head of the response. HTTP/1.1 cancels a request by ending its connection.
    pub(super) fn outcome(&self, on_hints: OnHints) -> impl Future<Output = Result<Answer, Failure>> {
        self.slot.wait(on_hints, || self.control.abort(eddyline::Error::Closed))
    }
}

impl Upstream {
    /// The pipeline for a new connection, and what makes an `Upstream` of its channel.
    pub(super) fn pipeline(pool: Rc<OriginPool>) -> (Pipeline, impl FnOnce(Control) -> Self) {
        let (waiting, announced_timeout) = Default::default();
        let shared = Rc::new(Shared { pool, waiting, idle_since: time::recent().into(), announced_timeout });
        let application = Connection { shared: shared.clone(), exchange: None, alarm: Alarm::default() };
        (Pipeline::new().finish(application), |control| Self { control, shared })
    }

    /// Whether it is too soon for the server to close the connection for being idle.
    pub(super) fn is_just_used(&self) -> bool {
        is_just_used(self.shared.idle_since.get(), self.shared.announced_timeout.get())
    }

    fn pool(&self) -> &OriginPool {
        &self.shared.pool
    }

    fn note_idle(&self, since: Instant) {
        self.shared.idle_since.set(since);
    }

    /// Reads a field such as `Keep-Alive: timeout=5, max=100`.
    fn note_announced_timeout(&self, headers: &Headers<'_>) {
        let seconds = headers.list("keep-alive").find_map(|item| item.strip_prefix("timeout=")?.parse().ok());
        self.shared.announced_timeout.set(seconds.map(Duration::from_secs));
    }
}

impl Deref for Upstream {
    type Target = Control;

    fn deref(&self) -> &Control {
        &self.control
    }
}

struct Connection {
    shared: Rc<Shared>,
    exchange: Option<Box<Exchange>>,
    alarm: Alarm,
}

impl Connection {
    /// Has the exchange take a step, from which it comes back unless it is over.
    #[inline]
    fn step(&mut self, step: impl FnOnce(Box<Exchange>) -> Option<Box<Exchange>>) {
        self.exchange = self.exchange.take().and_then(step);
    }

    fn end(&mut self, error: Option<eddyline::Error>, channel: &Control) {
        if let Some(exchange) = self.exchange.take().or_else(|| self.shared.waiting.take()) {
            exchange.end_input(error);
        }
        channel.close();
    }

    fn watch(&mut self, channel: &mut Channel<'_, Stream>) {
        self.alarm.ring_by(self.exchange.as_ref().map(|exchange| exchange.deadline()), channel);
    }
}

impl Application<Stream> for Connection {
    fn read(&mut self, input: Input<'_>, channel: &mut Channel<'_, Stream>) {
        if self.exchange.is_none() {
            // Bytes that come with no request open end the connection, or they would pass for the next response.
            return self.end(None, channel);
        }
        let mut rest = input.bytes();
        self.step(|exchange| exchange.read(&mut rest, channel));
        let taken = input.bytes().len() - rest.len();
        input.take(taken);
    }

    fn woken(&mut self, channel: &mut Channel<'_, Stream>) {
        if channel.is_open()
            && !channel.peer_has_ended()
            && let Some(mut exchange) = self.shared.waiting.take()
        {
            exchange.begin(channel);
            self.exchange = Some(exchange);
            self.watch(channel);
        }
        self.step(|exchange| exchange.advance(channel));
    }

    fn event(&mut self, event: Event, channel: &mut Channel<'_, Stream>) {
        match event {
            Event::Writability(true) => self.step(|exchange| exchange.advance(channel)),
            Event::Disconnected(_) => self.exchange.iter_mut().for_each(|exchange| exchange.note_disconnection()),
            Event::EndOfInput => self.end(None, channel),
            Event::Error(error) => {
                channel.pass(Event::Error(error.clone()));
                self.end(Some(error), channel);
            }
            event => channel.pass(event),
        }
    }

    fn timer(&mut self, channel: &mut Channel<'_, Stream>) {
        let now = self.alarm.rang();
        self.step(|exchange| exchange.check_deadline(now, channel));
        self.watch(channel);
    }

    fn closed(&mut self, channel: &mut Channel<'_, Stream>) {
        self.end(Some(channel.error().unwrap_or(eddyline::Error::Closed)), channel);
    }
}
