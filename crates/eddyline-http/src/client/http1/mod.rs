//! One HTTP/1.1 connection to a server: the application on its channel, and the end of it that the pool lends to callers.

mod exchange;

use std::cell::Cell;
use std::ops::Deref;
use std::rc::Rc;

use eddyline::channel::Control;
use eddyline::pipeline::{Input, Stream};
use eddyline::pool::Lease;
use eddyline::{Application, Channel, Event, Pipeline, time};

use self::exchange::Exchange;
use super::origin::OriginPool;
use super::shares::Share;
use super::slot::{Failure, Head, ResponseSlot};
use super::{Answer, Message};

/// A connection as callers see it.
pub(super) struct Upstream {
    control: Control,
    slot: Rc<RequestSlot>,
}

/// Where a caller leaves its request for the application to pick up.
struct RequestSlot {
    pool: Rc<OriginPool>,
    request: Cell<Option<PendingRequest>>,
}

/// The lease goes with the request, because the response's body outlasts the caller's wait.
struct PendingRequest {
    lease: Lease<Upstream>,
    share: Option<Share>,
    message: Message,
    response_slot: Rc<ResponseSlot>,
}

/// Sends `message` and waits for the head of the response.
pub(super) async fn exchange(
    lease: Lease<Upstream>,
    share: Option<Share>,
    message: Message,
) -> Result<Answer, Failure> {
    let (control, slot, response_slot) = (lease.control.clone(), lease.slot.clone(), Rc::<ResponseSlot>::default());
    slot.request.set(Some(PendingRequest { lease, share, message, response_slot: response_slot.clone() }));
    if control.is_open() {
        control.wake()
    } else {
        slot.return_unsent(&control)
    }

    // HTTP/1.1 cancels a request by ending its connection.
    let Head { response, switched } = response_slot.wait(|| control.abort(eddyline::Error::Closed)).await?;
    let Some(switched) = switched else { return Ok((response, None)) };
    Ok((response, Some(switched.await.map_err(|error| Failure::Final(slot.pool.origin.failed(error)))?)))
}

impl Upstream {
    /// The pipeline for a new connection, and what makes an `Upstream` of its channel.
    pub(super) fn pipeline(pool: Rc<OriginPool>) -> (Pipeline, impl FnOnce(Control) -> Self) {
        let slot = Rc::new(RequestSlot { pool, request: Cell::new(None) });
        let application = Connection { slot: slot.clone(), exchange: None, has_timer: false };
        (Pipeline::new().finish(application), |control| Self { control, slot })
    }

    pub(super) fn pool(&self) -> &OriginPool {
        &self.slot.pool
    }
}

impl Deref for Upstream {
    type Target = Control;

    fn deref(&self) -> &Control {
        &self.control
    }
}

impl RequestSlot {
    /// Hands back a request that found the connection closed.
    fn return_unsent(&self, control: &Control) {
        if let Some(PendingRequest { message, response_slot, .. }) = self.request.take() {
            let error = self.pool.origin.failed(control.error().unwrap_or(eddyline::Error::Closed));
            response_slot.fill(Err(Failure::Unsent(Box::new(message), error)));
        }
    }
}

struct Connection {
    slot: Rc<RequestSlot>,
    exchange: Option<Exchange>,
    /// The timer is set again only when it fires, so that a request costs none.
    has_timer: bool,
}

impl Connection {
    /// Has the exchange take a step, from which it comes back unless it is over.
    fn step(&mut self, step: impl FnOnce(Exchange) -> Option<Exchange>) {
        self.exchange = self.exchange.take().and_then(step);
    }

    fn end(&mut self, error: Option<eddyline::Error>, channel: &Control) {
        if let Some(exchange) = self.exchange.take() {
            exchange.end_input(error);
        }
        channel.close();
        self.slot.return_unsent(channel);
    }

    fn watch(&mut self, channel: &mut Channel<'_, Stream>) {
        if let Some(exchange) = self.exchange.as_ref().filter(|_| !self.has_timer) {
            self.has_timer = true;
            channel.set_timer(exchange.deadline());
        }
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
            && let Some(request) = self.slot.request.take()
        {
            self.exchange = Some(Exchange::begin(request, channel));
            self.watch(channel);
        }
        self.step(|exchange| exchange.advance(channel));
    }

    fn event(&mut self, event: Event, channel: &mut Channel<'_, Stream>) {
        match event {
            Event::Writability(true) => self.step(|exchange| exchange.advance(channel)),
            Event::Disconnected(_) => self.exchange.iter_mut().for_each(Exchange::note_disconnection),
            Event::EndOfInput => self.end(None, channel),
            Event::Error(error) => {
                channel.pass(Event::Error(error.clone()));
                self.end(Some(error), channel);
            }
            event => channel.pass(event),
        }
    }

    fn timer(&mut self, channel: &mut Channel<'_, Stream>) {
        self.has_timer = false;
        self.step(|exchange| exchange.check_deadline(time::now()));
        self.watch(channel);
    }

    fn closed(&mut self, channel: &mut Channel<'_, Stream>) {
        self.end(Some(channel.error().unwrap_or(eddyline::Error::Closed)), channel);
    }
}
