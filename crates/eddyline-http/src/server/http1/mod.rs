//! One HTTP/1.1 connection. It has one exchange at a time, and later requests wait behind that, which keeps responses
//! in order.

mod current;
mod output;

use std::time::{Duration, Instant};

use eddyline::channel::Control;
use eddyline::pipeline::{Input, Stream};
use eddyline::{Application, Channel, Event, Pipeline, time};
use http::{StatusCode, Version};

use self::current::Current;
use self::output::{Mode, Next, Output};
use super::date::{self, DateLine};
use super::exchange::{self, Arrival, Exchange, Scope};
use super::{Http, http2};
use crate::Error;
use crate::alarm::Alarm;
use crate::http1::{Framing, HeadParser, RequestHead};

/// How long a connection that has not been used yet may still bring a request once the server is stopping. Its client
/// would not try again, as it does when a reused connection closes.
const FIRST_REQUEST_GRACE: Duration = Duration::from_secs(1);
/// Enough of HTTP/2's preface to tell it from any request.
const PREFACE_LINE: &[u8] = b"PRI * HTTP/2.0\r\n";

pub(super) struct Connection {
    scope: Scope,
    parser: HeadParser,
    current: Option<Box<Current>>,
    /// Until the first bytes have shown otherwise.
    may_be_http2: bool,
    has_partial_head: bool,
    /// When the wait for a head, or for the next request, is over.
    deadline: Option<Instant>,
    alarm: Alarm,
}

impl Connection {
    pub(super) fn new(http: Http) -> Self {
        Self {
            parser: HeadParser::new(http.0.limits.max_head_bytes),
            scope: Scope::new(http),
            current: None,
            may_be_http2: true,
            has_partial_head: false,
            deadline: None,
            alarm: Alarm::default(),
        }
    }

    /// Serves requests until the input runs out or one has to wait.
    #[inline]
    fn serve(&mut self, input: &mut &[u8], channel: &mut Channel<'_, Stream>) {
        let date = &date::line(channel.recent_time());
        while !input.is_empty() && !channel.is_paused() {
            if let Some(current) = &mut self.current {
                if !current.read_body(input) {
                    current.hold_next_request(channel);
                }
                self.advance(channel);
                continue;
            }
            // Old clients send a blank line after a body, and it is not the start of another request.
            if let Some(rest) = input.strip_prefix(b"\r\n") {
                // The parser starts afresh, since it may have counted the CR as the start of a head.
                (*input, self.parser) = (rest, HeadParser::new(self.scope.limits().max_head_bytes));
                continue;
            }
            match self.parser.request(input) {
                Ok(Some(head)) => self.begin(head, input, date, channel),
                Ok(None) => return self.await_rest_of_head(channel),
                Err(error) => return self.refuse(error, channel),
            }
        }
    }

    #[inline(always)]
    fn begin(&mut self, head: RequestHead<'_>, input: &mut &[u8], date: &DateLine, channel: &mut Channel<'_, Stream>) {
        *input = &input[head.len..];
        (self.has_partial_head, self.deadline) = (false, None);
        let len = head.framing.exact_len();
        let arrival = match len.and_then(|len| input.split_off(..usize::try_from(len).ok()?)) {
            Some(body) => Arrival::Whole(body),
            None => Arrival::Streaming { len, expects_continue: head.expects_continue },
        };
        let RequestHead { method, target, version, field_lines, .. } = head;
        let mut request = exchange::RequestHead { method, target, version, field_lines };
        let from_url;
        if !target.starts_with(b"/") {
            from_url = (head.target(), head.headers());
            (request.target, request.field_lines) = (from_url.0.as_bytes(), from_url.1.as_bytes());
        }

        let control = channel.control();
        let mut output = Output::new(channel, date, Mode::new(version, head.keep_alive && !self.scope.is_draining));
        match (Exchange::begin(&self.scope, request, arrival, &mut output, || control.waker()), output.mode) {
            (None, mode) if mode.next == Next::Close => control.close(),
            (None, _) => {}
            (Some(exchange), mode) => {
                let framing = Some(head.framing).filter(|_| matches!(arrival, Arrival::Streaming { .. }));
                self.continue_with(exchange, mode, framing, input, channel);
            }
        }
    }

    /// Takes on an exchange that is not over yet, with the `framing` of a body that is still to be read.
    #[inline(never)]
    fn continue_with(
        &mut self,
        exchange: Exchange,
        mode: Mode,
        framing: Option<Framing>,
        input: &mut &[u8],
        channel: &mut Channel<'_, Stream>,
    ) {
        let mut current = Current::new(exchange, mode, framing);
        current.read_body(input);
        self.scope.has_input_ended |= channel.peer_has_ended();
        if !current.advance(&self.scope, channel) {
            self.current = Some(Box::new(current));
        }
    }

    fn advance(&mut self, channel: &mut Channel<'_, Stream>) {
        // The event comes only behind all requests, which may be waiting for this one.
        self.scope.has_input_ended |= channel.peer_has_ended();
        if self.current.take_if(|current| current.advance(&self.scope, channel)).is_some() {
            self.deadline = None;
        }
    }

    fn resume(&mut self, channel: &mut Channel<'_, Stream>) {
        if self.current.is_some() {
            self.advance(channel);
            self.watch(channel);
        }
    }

    /// Answers what is not a request, after which the stream cannot be trusted.
    #[cold]
    fn refuse(&mut self, error: Error, channel: &mut Channel<'_, Stream>) {
        let exchange = Exchange::refusal(&self.scope, error, false, channel);
        self.continue_with(exchange, Mode::new(Version::HTTP_11, false), None, &mut &[][..], channel);
    }

    fn await_rest_of_head(&mut self, channel: &Control) {
        if !std::mem::replace(&mut self.has_partial_head, true) && self.scope.has_had_request() {
            self.deadline = Some(time::later(channel.recent_time(), self.scope.limits().head_timeout));
        }
    }

    /// Makes sure that the timer fires no later than the next deadline.
    #[inline]
    fn watch(&mut self, channel: &mut Channel<'_, Stream>) {
        let idle_deadline = || time::later(channel.recent_time(), self.scope.limits().idle_timeout);
        let deadline = match &self.current {
            // A handler may take as long as it likes.
            Some(current) => current.exchange.deadline(),
            None => Some(*self.deadline.get_or_insert_with(idle_deadline)),
        };
        self.alarm.ring_by(deadline, channel);
    }

    fn pass_deadline(&mut self, now: Instant, channel: &mut Channel<'_, Stream>) {
        let limits = self.scope.limits();
        let quiet_until = time::later(channel.last_sent(), limits.idle_timeout);
        if channel.backlog() > 0 {
            // The client is still reading, and the channel watches for a stall.
            self.deadline = None;
        } else if self.has_partial_head {
            let message = format!("the head did not arrive within {:?}", limits.head_timeout);
            self.refuse(Error::new(StatusCode::REQUEST_TIMEOUT, message), channel);
        } else if self.scope.has_had_request() && now < quiet_until {
            self.deadline = Some(quiet_until);
        } else {
            channel.close();
        }
    }

    fn drain(&mut self, channel: &mut Channel<'_, Stream>) {
        self.scope.is_draining = true;
        match self.current {
            Some(_) => self.advance(channel),
            None if self.has_partial_head => {}
            None if self.scope.has_had_request() => channel.close(),
            None => self.deadline = Some(channel.recent_time() + FIRST_REQUEST_GRACE),
        }
        self.watch(channel);
    }

    /// Hands the connection over if it opens with HTTP/2's preface. Returns whether it does, or still might.
    fn recognise_http2(&mut self, input: &[u8], channel: &Control) -> bool {
        if input.starts_with(PREFACE_LINE) {
            let successor = http2::Connection::new(self.scope.successor(), self.deadline, channel);
            channel.switch_application(Pipeline::new().finish(successor));
            if self.scope.is_draining {
                channel.fire_event(Event::Shutdown);
            }
            return true;
        }
        self.may_be_http2 = PREFACE_LINE.starts_with(input);
        self.has_partial_head |= self.may_be_http2;
        self.may_be_http2
    }
}

impl Application<Stream> for Connection {
    const DETECTS_TRUNCATION: bool = true;

    fn opened(&mut self, channel: &mut Channel<'_, Stream>) {
        channel.set_output_budget(self.scope.output_budget());
        // The wait counts from the accept, even if other handlers had the channel first. `last_sent` gives that time
        // until something is sent.
        self.deadline = Some(time::later(channel.last_sent(), self.scope.limits().head_timeout));
        self.watch(channel);
    }

    fn read(&mut self, input: Input<'_>, channel: &mut Channel<'_, Stream>) {
        let mut rest = input.bytes();
        if self.may_be_http2 && self.recognise_http2(rest, channel) {
            return;
        }
        self.serve(&mut rest, channel);
        let taken = input.bytes().len() - rest.len();
        input.take(taken);
        self.watch(channel);
    }

    fn woken(&mut self, channel: &mut Channel<'_, Stream>) {
        self.resume(channel);
    }

    fn event(&mut self, event: Event, channel: &mut Channel<'_, Stream>) {
        match (event, &mut self.current) {
            (Event::ReadComplete, _) => {}
            (Event::Writability(true), _) => self.resume(channel),
            (Event::Shutdown, _) => self.drain(channel),
            (Event::EndOfInput, Some(current)) => {
                self.scope.has_input_ended = true;
                current.end_input();
                self.resume(channel);
            }
            // The channel had no room for the part of a head that has arrived.
            (Event::Error(error @ eddyline::Error::OverBudget(_)), None) => {
                self.refuse(Error::over_budget(), channel);
                channel.pass(Event::Error(error));
            }
            (event, _) => channel.pass(event),
        }
    }

    fn timer(&mut self, channel: &mut Channel<'_, Stream>) {
        let now = self.alarm.rang();
        if let Some(current) = &mut self.current {
            current.exchange.check_deadline(now);
            self.advance(channel);
        } else if self.deadline.is_some_and(|deadline| deadline <= now) {
            self.pass_deadline(now, channel);
        }
        if channel.is_open() {
            self.watch(channel);
        }
    }

    fn closed(&mut self, _: &mut Channel<'_, Stream>) {
        // Its report counts what was not sent, which the handlers below forget when they are dropped.
        self.current = None;
    }
}
