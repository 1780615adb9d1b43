//! One HTTP/3 connection: a session, and the requests on its streams.
//!
//! This file has the connection's own life: its events, its deadlines and its end.

mod wire;

use std::io;
use std::time::{Duration, Instant};

use eddyline::memory::pool;
use eddyline::net::UdpProtocol;
use eddyline::time;
use eddyline_quic::raw::{Listener, Multiplexer, Streams};
use eddyline_tls::Acceptor;

use self::wire::Http3Wire;
use super::exchange::Scope;
use super::multiplex::{Requests, StreamState, Wire};
use super::{Http, date};
use crate::http2::HeadBuffer;
use crate::http3::{Event, MAX_ONE_WAY_STREAMS, Session, Violation, code};

/// QUIC gives up on a silent peer this much later than HTTP closes an idle connection, which it does in good order.
const IDLE_MARGIN: Duration = Duration::from_secs(5);
/// The least and the most time that a client has to hear of a shutdown, or to read a response that it has acknowledged.
const MIN_GRACE: Duration = Duration::from_millis(100);
const MAX_GRACE: Duration = Duration::from_secs(2);

impl Http {
    /// The same service over HTTP/3, for [`Server::also_serve_udp`](eddyline::Server::also_serve_udp). It has the same
    /// limits and observer, and the certificates and client authentication of `tls`.
    ///
    /// Browsers try HTTP/3 only once a response has told them of it, which [`AltSvc`](crate::middleware::AltSvc) does.
    ///
    /// # Errors
    /// If `tls` has a configuration of your own that lacks TLS 1.3 or AES-128-GCM, which QUIC needs.
    pub fn http3(&self, tls: &Acceptor) -> io::Result<impl UdpProtocol + use<>> {
        let (http, limits) = (self.clone(), &self.0.limits);
        let idle_timeout = limits.idle_timeout.saturating_add(IDLE_MARGIN);
        let limits = eddyline_quic::Limits { max_streams: limits.max_streams, idle_timeout, datagram_buffer_bytes: 0 };
        Listener::new(&tls.clone().alpn(["h3"]), limits, move |streams| Http3(Connection::new(http.clone(), streams)))
    }
}

/// It is empty if the client left no way to greet it.
struct Http3(Option<Box<Connection>>);

struct Connection {
    wire: Http3Wire,
    requests: Requests,
    head_timeout: Duration,
    /// Once the client has been told that the connection is closing, when the next step of that began.
    closing_since: Option<Instant>,
}

impl Multiplexer for Http3 {
    const NO_ERROR: u32 = code::NO_ERROR;
    const INTERNAL_ERROR: u32 = code::INTERNAL_ERROR;
    const MAX_ONE_WAY_STREAMS: u32 = MAX_ONE_WAY_STREAMS;

    fn advance(&mut self, streams: &Streams) -> Option<Instant> {
        let no_stream = || Violation::new(code::GENERAL_PROTOCOL_ERROR, "the server may open no control stream");
        self.0.as_mut().ok_or_else(no_stream).and_then(|it| it.advance(streams)).unwrap_or_else(|violation| {
            tracing::debug!(channel = %streams.control().id(), %violation, "an HTTP/3 connection failed");
            streams.close(violation.code, violation.reason);
            None
        })
    }

    fn is_busy(&self, _: &Streams) -> bool {
        self.0.as_ref().is_some_and(|it| it.wire.session.stream_count() > 0 || it.wire.session.is_delivering())
    }

    fn shut_down(&mut self, streams: &Streams) {
        if let Some(connection) = &mut self.0 {
            let now = connection.read_clock(streams);
            connection.announce_close(now);
            connection.requests.drain(&mut connection.wire);
        }
    }
}

impl Connection {
    fn new(http: Http, streams: &Streams) -> Option<Box<Self>> {
        let (limits, channel) = (http.0.limits, streams.control());
        channel.set_output_budget(&http.0.output_budget);
        let (session, now) = (Session::new(streams, limits.max_streams, limits.max_head_bytes)?, channel.recent_time());
        let requests = Requests::new(Scope::new(http), Some(time::later(now, limits.head_timeout)), channel);
        let wire = Http3Wire { session, date: date::line(now), alarm: Some(requests.first_check()) };
        Some(Box::new(Self { wire, requests, head_timeout: limits.head_timeout, closing_since: None }))
    }

    /// Returns when it is next due.
    fn advance(&mut self, streams: &Streams) -> Result<Option<Instant>, Violation> {
        let now = self.read_clock(streams);
        self.requests.resume_woken(&mut self.wire);
        self.receive(now)?;
        if !self.requests.hold_partial_heads(self.wire.session.partial_bytes(), streams.control()) {
            return Err(Violation::new(code::EXCESSIVE_LOAD, "the server has no room for a header block"));
        }
        if self.wire.alarm.take_if(|alarm| *alarm <= now).is_some() {
            let is_idle = self.wire.session.stream_count() == 0;
            if is_idle {
                self.wire.session.shrink();
            }
            let has_timed_out = self.requests.pass_deadlines(now, is_idle, &mut self.wire);
            if has_timed_out || is_idle && self.wire.session.has_outsized_window() {
                self.announce_close(now);
            }
        }
        self.requests.take_turns(&mut self.wire);
        if self.wire.session.has_unread() {
            streams.control().wake();
        }
        if self.wire.session.is_worn_out() {
            self.announce_close(now);
        }
        Ok(self.close_step_by_step(now, streams).into_iter().chain(self.wire.alarm).min())
    }

    fn read_clock(&mut self, streams: &Streams) -> Instant {
        let now = streams.control().recent_time();
        self.wire.session.set_time(now);
        self.wire.date = date::line(now);
        now
    }

    fn receive(&mut self, now: Instant) -> Result<(), Violation> {
        let Self { wire, requests, head_timeout, .. } = self;
        let (mut input, mut heads, mut has_closed) = (Vec::new(), HeadBuffer::default(), false);
        while let Some(event) = wire.session.receive(&mut input, &mut heads)? {
            match event {
                Event::Parts { id, head: Some(head), body, trailers: None, is_end: true } => {
                    requests.begin(id, &head, Some(&input[body]), &heads, wire);
                }
                Event::Parts { id, head, body, trailers, is_end } => {
                    head.inspect(|head| requests.begin(id, head, None, &heads, wire));
                    let trailers = trailers.map(|trailers| heads.headers(&trailers));
                    if is_end || !body.is_empty() {
                        requests.receive_body(id, &input[body], is_end.then_some(trailers.as_ref()), wire);
                    }
                }
                Event::Opened { id } => {
                    let deadline = time::later(now, *head_timeout);
                    *wire.state(id).expect("the stream has just opened") = Some(StreamState::Expiring(deadline));
                    wire.ring_by(Some(deadline));
                }
                Event::Closed => has_closed = true,
            }
        }
        pool::give_back(input);
        if has_closed {
            requests.note_closed(wire);
        }
        Ok(())
    }

    fn announce_close(&mut self, now: Instant) {
        if self.closing_since.is_none() {
            self.closing_since = Some(now);
            self.wire.session.announce_shutdown();
        }
    }

    /// After the warning it names the last request that will be served, and closes once the client has had every response.
    /// A close drops whatever QUIC has not delivered. Returns when the next step is due.
    fn close_step_by_step(&mut self, now: Instant, streams: &Streams) -> Option<Instant> {
        let (since, session) = (self.closing_since?, &mut self.wire.session);
        let grace = (MIN_GRACE + 3 * streams.round_trip_time()).min(MAX_GRACE);
        if session.takes_new_streams() {
            if now < since + grace {
                return Some(since + grace);
            }
            session.refuse_new_streams();
            self.closing_since = Some(now);
        }
        if session.stream_count() > 0 {
            return None;
        }
        let wait = if session.is_delivering() { streams.control().limits().stall_timeout } else { grace };
        let due = time::later(self.closing_since?.max(self.requests.last_active()), wait);
        if due <= now {
            streams.close(code::NO_ERROR, "");
        }
        Some(due)
    }
}
