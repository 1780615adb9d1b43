//! One connection: parses what arrives, hands it to the engine, and holds the connection to the engine's policy.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use eddyline::channel::{Backpressure, Pause};
use eddyline::net::Pipelines;
use eddyline::pipeline::{Input, Stream};
use eddyline::{Application, Channel, Error, Event, Handle, Pipeline};

use super::Shared;
use crate::engine::{Close, Peer, Policy};
use crate::resp::{Batch, CommandParser, ProtocolError, Writer};

/// A connection is left unread while this much of its input is on its way to the engine.
const MAX_IN_FLIGHT_BYTES: usize = 1 << 20;

/// The way from a loop's connections to the engine.
pub(super) trait Backend: 'static {
    /// Names a connection.
    type Key: Copy;

    fn open(&self, outlet: &Rc<Outlet>, peer: Peer) -> Self::Key;
    /// `len` is the size of the batch as it arrived.
    fn submit(&self, key: Self::Key, outlet: &Outlet, batch: &Batch<'_>, len: usize, channel: &mut Channel<'_, Stream>);
    fn end_input(&self, key: Self::Key, error: Option<ProtocolError>);
    fn close(&self, key: Self::Key, has_overflowed: bool);
}

pub(super) fn pipelines<B: Backend>(backend: Rc<B>, shared: Arc<Shared>) -> Pipelines {
    Box::new(move || {
        let (backend, shared) = (backend.clone(), shared.clone());
        Pipeline::new().finish(Session {
            backend,
            shared,
            parser: CommandParser::default(),
            open: None,
            has_failed: false,
        })
    })
}

struct Session<B: Backend> {
    backend: Rc<B>,
    shared: Arc<Shared>,
    parser: CommandParser,
    open: Option<(B::Key, Rc<Outlet>)>,
    has_failed: bool,
}

impl<B: Backend> Application<Stream> for Session<B> {
    fn opened(&mut self, channel: &mut Channel<'_, Stream>) {
        // Clients write a whole pipeline before they read, so pausing would deadlock them.
        channel.set_backpressure(Backpressure::KeepReading);
        let Ok(local) = channel.local_address() else { return channel.close() };
        if let Some(acceptor) = self.shared.listeners.tls_at(&local, self.shared.handle.wait()) {
            channel.insert_first(acceptor.handler());
        }
        let peer = match channel.peer_address().as_ip() {
            Some(remote) => Peer::Tcp { remote, local: local.as_ip().unwrap_or(remote) },
            None => Peer::Unix,
        };
        let outlet = Rc::new(Outlet::new(channel.handle()));
        self.open = Some((self.backend.open(&outlet, peer), outlet));
    }

    fn read(&mut self, input: Input<'_>, channel: &mut Channel<'_, Stream>) {
        let Some((key, outlet)) = self.open.as_ref().filter(|_| !self.has_failed) else {
            input.take_all();
            return;
        };
        self.parser.limits = outlet.policy.get().input;
        let mut batch = Batch::default();
        match self.parser.parse(input.bytes(), &mut batch) {
            Ok(0) if input.is_last() => _ = input.take_all(),
            Ok(0) => {}
            Ok(len) => self.backend.submit(*key, outlet, &batch, input.take(len).len(), channel),
            // A command that has not run yet may be the `AUTH` that raises the limits.
            Err(_) if outlet.in_flight_bytes.get() > 0 => outlet.pause_until_acknowledged(),
            Err(error) => {
                input.take_all();
                self.has_failed = true;
                self.backend.end_input(*key, Some(error));
            }
        }
    }

    fn event(&mut self, event: Event, channel: &mut Channel<'_, Stream>) {
        match (event, &self.open) {
            // The engine closes the channel, after the replies that it still owes.
            (Event::EndOfInput, Some((key, _))) => self.backend.end_input(*key, None),
            (Event::Disconnected(_), Some((key, _))) => self.backend.end_input(*key, None),
            // Many clients end TLS without saying so. Commands have their own framing, so nothing is cut short.
            (Event::Error(_), Some((key, _))) if channel.peer_has_ended() && channel.error().is_none() => {
                self.backend.end_input(*key, None);
            }
            (event, _) => channel.pass(event),
        }
    }

    fn closed(&mut self, channel: &mut Channel<'_, Stream>) {
        if let Some((key, _)) = self.open.take() {
            self.backend.close(key, matches!(channel.error(), Some(Error::OutputOverflow(_))));
        }
    }
}

/// The side of a connection that the engine's deliveries reach.
pub(super) struct Outlet {
    pub(super) handle: Handle<Stream>,
    policy: Cell<Policy>,
    over_soft_limit_since: Cell<Option<Instant>>,
    in_flight_bytes: Cell<usize>,
    pause: Cell<Option<Pause>>,
}

impl Outlet {
    fn new(handle: Handle<Stream>) -> Self {
        Self {
            handle,
            policy: Cell::new(Policy::strictest()),
            over_soft_limit_since: Cell::new(None),
            in_flight_bytes: Cell::new(0),
            pause: Cell::new(None),
        }
    }

    pub(super) fn deliver(&self, mut outbox: Writer, policy: Policy) {
        // If the channel has closed, the engine is about to hear of it.
        outbox.drain(|bytes| _ = self.handle.write(bytes.into_owned()));
        self.enforce(policy);
    }

    #[inline]
    pub(super) fn adopt(&self, policy: Policy) {
        self.policy.set(policy);
    }

    /// Adopts policy and acts on them, once all that was to be written has been.
    #[inline]
    pub(super) fn enforce(&self, policy: Policy) {
        self.adopt(policy);
        self.limit_output();
        match policy.close {
            None => {}
            Some(Close::Graceful) => self.handle.close(),
            Some(Close::Abort) => self.handle.abort(Error::Closed),
        }
    }

    #[inline]
    pub(super) fn limit_output(&self) {
        let (limit, backlog) = (self.policy.get().output, self.handle.backlog() as usize);
        if limit.is_exceeded_by(backlog) {
            self.handle.abort(Error::OutputOverflow(limit.hard_bytes as u64));
        } else if limit.soft_bytes == 0 || backlog <= limit.soft_bytes {
            self.over_soft_limit_since.set(None);
        } else {
            let now = self.handle.recent_time();
            let since = self.over_soft_limit_since.get().unwrap_or(now);
            self.over_soft_limit_since.set(Some(since));
            if now - since > Duration::from_secs(limit.soft_seconds) {
                self.handle.abort(Error::OutputOverflow(limit.soft_bytes as u64));
            }
        }
    }

    /// Counts input that has been taken and has not run yet.
    pub(super) fn sent(&self, bytes: usize) {
        self.in_flight_bytes.update(|in_flight| in_flight + bytes);
        if self.in_flight_bytes.get() > MAX_IN_FLIGHT_BYTES {
            self.pause_until_acknowledged();
        }
    }

    pub(super) fn acknowledged(&self, bytes: usize) {
        self.in_flight_bytes.update(|in_flight| in_flight - bytes);
        if self.in_flight_bytes.get() <= MAX_IN_FLIGHT_BYTES {
            self.pause.set(None);
        }
    }

    fn pause_until_acknowledged(&self) {
        self.pause.set(Some(self.handle.pause()));
    }
}
