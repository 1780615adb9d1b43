//! One HTTP/2 connection: the h2 crate, polled over two buffers.

mod buffers;
mod message;
mod quota;
mod stream;

use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use eddyline::channel::{Backpressure, Control, Pause};
use eddyline::pipeline::{Input, Stream};
use eddyline::{Application, Channel, Event, time};

use self::buffers::Buffers;
use self::stream::Streams;
use super::{Http, Limits};
use crate::ConnectionInfo;

/// How every HTTP/2 connection starts. h2 checks the rest of the preface.
pub(super) const PREFACE_LINE: &[u8] = b"PRI * HTTP/2.0\r\n";

/// What the streams' windows share. The connection's window is their sum, so that streams which wait, for their handler
/// or for the quota, can never take the window from the one that they are waiting for.
const ALL_WINDOWS_BYTES: u32 = 64 << 20;
/// The protocol's own first window, which a client may use before it has seen the settings.
const MIN_STREAM_WINDOW_BYTES: u32 = 65_535;
const MAX_STREAM_WINDOW_BYTES: u32 = 1 << 20;
const MAX_CONNECTION_WINDOW_BYTES: u32 = u32::MAX >> 1;
const MAX_SEND_BUFFER_BYTES: usize = 128 << 10;
/// How long a peer with no request open has to acknowledge the GOAWAY frame that says that the connection is closing.
const GOAWAY_TIMEOUT: Duration = Duration::from_secs(2);

fn stream_window(limits: &Limits) -> u32 {
    (ALL_WINDOWS_BYTES / limits.max_streams.max(1)).clamp(MIN_STREAM_WINDOW_BYTES, MAX_STREAM_WINDOW_BYTES)
}

pub(super) struct Connection {
    protocol: Protocol,
    buffers: Buffers,
    streams: Rc<Streams>,
    /// Holds back input while h2 cannot read on, because the peer does not take the replies that it has asked for.
    pause: Option<Pause>,
    /// The deadline for the first request, until that has come.
    first_deadline: Option<Instant>,
    is_draining: bool,
}

enum Protocol {
    Handshaking(Box<h2::server::Handshake<Buffers, Bytes>>),
    Serving(Box<h2::server::Connection<Buffers, Bytes>>),
    Over,
}

impl Connection {
    pub(super) fn new(
        http: Http,
        info: Arc<ConnectionInfo>,
        channel: &Control,
        first_deadline: Option<Instant>,
    ) -> Self {
        let (buffers, limits) = (Buffers::default(), http.0.limits);
        let max_streams = limits.max_streams.max(1);
        let window = stream_window(&limits);
        let handshake = h2::server::Builder::new()
            .max_concurrent_streams(limits.max_streams)
            .max_pending_accept_reset_streams(limits.max_streams as usize)
            .max_header_list_size(limits.max_head_bytes.try_into().unwrap_or(u32::MAX))
            .initial_window_size(window)
            .initial_connection_window_size(window.saturating_mul(max_streams).min(MAX_CONNECTION_WINDOW_BYTES))
            .max_send_buffer_size(MAX_SEND_BUFFER_BYTES)
            .handshake(buffers.clone());
        let streams = Rc::new(Streams::new(http, info, channel));
        let protocol = Protocol::Handshaking(Box::new(handshake));
        Self { protocol, buffers, streams, pause: None, first_deadline, is_draining: false }
    }

    /// Lets h2 read and write until it has to wait.
    fn drive(&mut self, channel: &mut Channel<'_, Stream>) {
        let context = &mut Context::from_waker(channel.control().waker());
        loop {
            if let Poll::Ready(outcome) = self.poll(context) {
                if let Err(error) = outcome {
                    tracing::debug!(channel = %channel.id(), %error, "an HTTP/2 connection failed");
                }
                self.protocol = Protocol::Over;
                self.buffers.transmit(channel);
                return channel.close();
            }
            if !channel.is_writable() {
                break;
            }
            if !self.buffers.transmit(channel) {
                if channel.peer_has_ended() && self.is_draining && self.streams.running.get() == 0 {
                    channel.close();
                }
                break;
            }
        }
        self.pause = self.buffers.has_input().then(|| channel.pause());
    }

    /// Ready when the connection is over.
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<(), h2::Error>> {
        if let Protocol::Handshaking(handshake) = &mut self.protocol {
            self.protocol = Protocol::Serving(Box::new(ready!(Pin::new(handshake).poll(context))?));
            if self.is_draining {
                self.drain();
            }
        }
        let Protocol::Serving(connection) = &mut self.protocol else { return Poll::Ready(Ok(())) };
        // Each poll also writes, so taking every request first has all their responses encoded in one pass.
        let mut accepted = Vec::new();
        // New input is followed by another pass in any case, so its responses need not wake the channel.
        let mut is_new_input = self.buffers.has_input();
        loop {
            let waker = if is_new_input { Waker::noop() } else { context.waker() };
            while let Poll::Ready(next) = connection.poll_accept(&mut Context::from_waker(waker))? {
                let Some(next) = next else { return Poll::Ready(Ok(())) };
                accepted.push(next);
            }
            if !std::mem::take(&mut is_new_input) && accepted.is_empty() {
                return Poll::Pending;
            }
            self.first_deadline.take_if(|_| !accepted.is_empty());
            accepted.drain(..).for_each(|(request, respond)| self.streams.begin(request, respond));
        }
    }

    /// Warns the peer, and after a round trip names the last stream that will be served.
    fn drain(&mut self) {
        self.is_draining = true;
        self.streams.drain();
        if let Protocol::Serving(connection) = &mut self.protocol {
            connection.graceful_shutdown();
        }
    }

    fn wind_down(&mut self, channel: &mut Channel<'_, Stream>) {
        self.drain();
        self.drive(channel);
        channel.set_timer(channel.recent_time() + GOAWAY_TIMEOUT);
    }

    /// When the connection will have been quiet for too long, as things stand.
    fn deadline(&self, now: Instant, channel: &Control) -> Instant {
        let (idle_timeout, last_progress) = (self.streams.http.0.limits.idle_timeout, self.streams.last_progress.get());
        let has_streams = matches!(&self.protocol, Protocol::Serving(connection) if connection.has_streams());
        let timeout = if self.is_draining && !has_streams { GOAWAY_TIMEOUT } else { idle_timeout };
        let is_busy = channel.backlog() > 0 || (self.streams.running.get() > 0 && !channel.peer_has_ended());
        self.first_deadline.unwrap_or_else(|| time::later(if is_busy { now } else { last_progress }, timeout))
    }
}

impl Application<Stream> for Connection {
    const DETECTS_TRUNCATION: bool = true;

    fn opened(&mut self, channel: &mut Channel<'_, Stream>) {
        // A long response keeps the channel full, and new requests and resets must still get through.
        channel.set_backpressure(Backpressure::KeepReading);
        let now = channel.recent_time();
        let idle_deadline = time::later(now, self.streams.http.0.limits.idle_timeout);
        channel.set_timer(self.deadline(now, channel).min(idle_deadline));
    }

    fn read(&mut self, input: Input<'_>, channel: &mut Channel<'_, Stream>) {
        self.buffers.receive(input.take_all());
        self.drive(channel);
    }

    fn woken(&mut self, channel: &mut Channel<'_, Stream>) {
        self.drive(channel);
    }

    fn event(&mut self, event: Event, channel: &mut Channel<'_, Stream>) {
        match event {
            Event::Writability(true) => self.drive(channel),
            // A peer that has only ended its input still gets its answers. One that has gone answers GOAWAY with a reset.
            Event::Shutdown | Event::EndOfInput => self.wind_down(channel),
            event => channel.pass(event),
        }
    }

    fn timer(&mut self, channel: &mut Channel<'_, Stream>) {
        let now = time::now();
        let deadline = self.deadline(now, channel);
        if self.is_draining && (deadline <= now || self.first_deadline.is_some()) {
            channel.close();
        } else if deadline <= now {
            self.wind_down(channel);
        } else {
            channel.set_timer(if self.is_draining { deadline.min(now + GOAWAY_TIMEOUT) } else { deadline });
        }
    }
}
