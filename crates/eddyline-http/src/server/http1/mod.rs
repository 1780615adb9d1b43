//! One HTTP/1.1 connection.
//!
//! A request that has arrived whole and is answered at once is served straight from the receive buffer, with no
//! allocation. Any other becomes the connection's one [`Exchange`], and later requests wait behind it, which keeps
//! responses in order.

mod exchange;
mod output;

use std::borrow::Cow;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use eddyline::channel::Control;
use eddyline::pipeline::{Input, Stream};
use eddyline::{Application, Channel, Event, Pipeline, time};
use http::StatusCode;

use self::exchange::{Exchange, Incoming, NextStep, Outgoing};
use self::output::{Output, ResponseMode};
use super::reply::contain;
use super::{Http, Limits, Settings, http2};
use crate::http1::{HeadParser, RequestHead};
use crate::request::{Content, MethodRef};
use crate::service::Outcome;
use crate::target::{Target, plain_path_len};
use crate::{ConnectionInfo, Error, Headers, IntoReply, Request};

/// How long a connection that has not been used yet may still bring a request once the server is stopping. Its client
/// would not try again, as it does when a reused connection closes.
const FIRST_REQUEST_GRACE: Duration = Duration::from_secs(1);

pub(super) struct Connection {
    http: Http,
    /// Made at the first request.
    info: Option<Arc<ConnectionInfo>>,
    parser: HeadParser,
    exchange: Option<Box<Exchange>>,
    /// Until the first bytes have shown otherwise.
    may_be_http2: bool,
    has_partial_head: bool,
    is_draining: bool,
    /// When the wait for a head, or for the next request, is over.
    deadline: Option<Instant>,
    /// When the timer fires. It is moved only to make it earlier, so that a request costs no timer.
    timer: Option<Instant>,
}

impl Connection {
    pub(super) fn new(http: Http) -> Self {
        Self {
            parser: HeadParser::new(http.0.limits.max_head_bytes),
            http,
            info: None,
            exchange: None,
            may_be_http2: true,
            has_partial_head: false,
            is_draining: false,
            deadline: None,
            timer: None,
        }
    }

    /// Serves requests until the input runs out or one has to wait.
    #[inline]
    fn serve(&mut self, input: &mut &[u8], output: &mut Output<'_, '_>, channel: &Control) {
        while !input.is_empty() && !channel.is_paused() {
            if let Some(exchange) = &mut self.exchange {
                exchange.read(input, channel);
                self.advance(output);
                continue;
            }
            // Old clients send a blank line after a body, and it is not the start of another request.
            if let Some(rest) = input.strip_prefix(b"\r\n") {
                // The parser starts afresh, since it may have counted the CR as the start of a head.
                (*input, self.parser) = (rest, HeadParser::new(self.http.0.limits.max_head_bytes));
                continue;
            }
            match self.parser.request(input) {
                Ok(Some(head)) => self.begin(head, input, output, channel),
                Ok(None) => return self.await_rest_of_head(channel),
                Err(error) => return refuse(error, output),
            }
        }
    }

    #[inline(always)]
    fn begin<'a>(
        &mut self,
        head: RequestHead<'a>,
        input: &mut &'a [u8],
        output: &mut Output<'_, '_>,
        channel: &Control,
    ) {
        *input = &input[head.len..];
        (self.has_partial_head, self.deadline) = (false, None);
        let (Settings { limits, service }, info) =
            (&*self.http.0, &*self.info.get_or_insert_with(|| ConnectionInfo::of(channel).into()));
        let (version, keep_alive) = (head.version, head.keep_alive && !self.is_draining);
        let mut mode = ResponseMode { version, is_head: head.method == b"HEAD", keep_alive };
        let whole_body = head.framing.exact_len().and_then(|len| input.split_off(..usize::try_from(len).ok()?));

        // A request and a reply are large, and copying one just after it was written costs as much as parsing it. So
        // the usual request is made where it is passed, and its reply is used where it is returned.
        let (mut incoming, mut outgoing) = (None, None);
        let served = contain(|| {
            let mut reply = match (whole_body, MethodRef::usual(head.method), plain_path_len(head.target)) {
                (Some(body), Some(method), Some(path_len)) => service.call(Request::from_parts(
                    method,
                    Target::plain(head.target, path_len),
                    version,
                    Headers::parsed(head.field_lines),
                    Content::Borrowed(body),
                    limits.max_body_bytes,
                    Cow::Borrowed(info),
                )),
                _ => service.call(any_request(head, whole_body, &mut incoming, limits, info, channel)),
            };
            if matches!(reply.0, Outcome::Later(_)) && incoming.is_none() {
                let _ = reply.poll_settled(&mut Context::from_waker(channel.waker()));
            }
            match &mut reply.0 {
                Outcome::Now(response) if incoming.is_none() && !response.has_upgrade() => {
                    if let Some(writer) = output.respond(response, &mut mode) {
                        outgoing = Some(Outgoing::Streaming(writer));
                    }
                }
                _ => outgoing = Some(Outgoing::Awaited(reply)),
            }
        });
        if let Err(failure) = served {
            outgoing = Some(Outgoing::Awaited(failure.into_reply()));
        }
        if let Some(outgoing) = outgoing {
            self.exchange = Some(Box::new(Exchange::new(mode, incoming, outgoing)));
            self.advance(output);
        } else if !mode.keep_alive {
            output.channel.close();
        }
    }

    fn advance(&mut self, output: &mut Output<'_, '_>) {
        let Some(exchange) = &mut self.exchange else { return };
        let Poll::Ready(next_step) = exchange.advance(output) else {
            if self.is_draining {
                exchange.drain();
            }
            return;
        };
        (self.exchange, self.deadline) = (None, None);
        let channel = &mut *output.channel;
        match next_step {
            NextStep::NextRequest => {}
            NextStep::Close => channel.close(),
            NextStep::Switch(successor) => {
                channel.switch_application(successor);
                if self.is_draining {
                    channel.fire_event(Event::Shutdown);
                }
            }
        }
    }

    fn resume(&mut self, channel: &mut Channel<'_, Stream>) {
        if self.exchange.is_some() {
            self.advance(&mut Output::new(channel));
            self.watch(channel);
        }
    }

    fn await_rest_of_head(&mut self, channel: &Control) {
        if !std::mem::replace(&mut self.has_partial_head, true) && self.info.is_some() {
            self.deadline = Some(time::later(channel.recent_time(), self.http.0.limits.head_timeout));
        }
    }

    /// Makes sure that the timer fires no later than the next deadline.
    #[inline]
    fn watch(&mut self, channel: &mut Channel<'_, Stream>) {
        let idle_deadline = || time::later(channel.recent_time(), self.http.0.limits.idle_timeout);
        let deadline = match self.exchange.as_ref().map(|exchange| exchange.deadline()) {
            Some(Some(body_deadline)) => body_deadline,
            // A handler may take as long as it likes, unless the client may well have gone.
            Some(None) if !channel.peer_has_ended() => return,
            _ => *self.deadline.get_or_insert_with(idle_deadline),
        };
        if self.timer.is_none_or(|timer| deadline < timer) {
            self.timer = Some(deadline);
            channel.set_timer(deadline);
        }
    }

    fn pass_deadline(&mut self, now: Instant, channel: &mut Channel<'_, Stream>) {
        let limits = &self.http.0.limits;
        let quiet_until = time::later(channel.last_sent(), limits.idle_timeout);
        if channel.backlog() > 0 {
            // The client is still reading, and the channel watches for a stall.
            self.deadline = None;
        } else if self.has_partial_head {
            let message = format!("the head did not arrive within {:?}", limits.head_timeout);
            refuse(Error::new(StatusCode::REQUEST_TIMEOUT, message), &mut Output::new(channel));
        } else if self.info.is_some() && now < quiet_until {
            self.deadline = Some(quiet_until);
        } else {
            channel.close();
        }
    }

    fn drain(&mut self, channel: &mut Channel<'_, Stream>) {
        self.is_draining = true;
        match &mut self.exchange {
            Some(exchange) => exchange.drain(),
            None if self.has_partial_head => {}
            None if self.info.is_some() => channel.close(),
            None => self.deadline = Some(channel.recent_time() + FIRST_REQUEST_GRACE),
        }
        self.watch(channel);
    }

    /// Hands the connection over if it opens with HTTP/2's preface. Returns whether it does, or still might.
    fn recognise_http2(&mut self, input: &[u8], channel: &Control) -> bool {
        if input.starts_with(http2::PREFACE_LINE) {
            let successor =
                http2::Connection::new(self.http.clone(), ConnectionInfo::of(channel).into(), channel, self.deadline);
            channel.switch_application(Pipeline::new().finish(successor));
            if self.is_draining {
                channel.fire_event(Event::Shutdown);
            }
            return true;
        }
        self.may_be_http2 = http2::PREFACE_LINE.starts_with(input);
        self.has_partial_head |= self.may_be_http2;
        self.may_be_http2
    }
}

/// Makes a request of any kind. If its body is still arriving, `incoming` becomes the way to feed it.
#[inline(never)]
fn any_request<'a>(
    head: RequestHead<'a>,
    whole_body: Option<&'a [u8]>,
    incoming: &mut Option<Incoming>,
    limits: &Limits,
    info: &'a Arc<ConnectionInfo>,
    channel: &Control,
) -> Request<'a> {
    let content = whole_body.map(Content::Borrowed).unwrap_or_else(|| {
        let (arriving, body) = Incoming::new(&head, limits.body_timeout, channel);
        *incoming = Some(arriving);
        Content::Owned(body)
    });
    let (method, target, info) = (head.method().into(), Target::new(head.target()), Cow::Borrowed(info));
    Request::from_parts(method, target, head.version, head.headers(), content, limits.max_body_bytes, info)
}

/// Answers what is not a request, after which the stream cannot be trusted.
#[cold]
fn refuse(error: Error, output: &mut Output<'_, '_>) {
    tracing::debug!(channel = %output.channel.id(), %error, "refused a request");
    output.respond(&mut error.into(), &mut { ResponseMode::CLOSING });
    output.channel.close();
}

impl Application<Stream> for Connection {
    const DETECTS_TRUNCATION: bool = true;

    fn opened(&mut self, channel: &mut Channel<'_, Stream>) {
        // The wait counts from the accept, even if other handlers had the channel first. `last_sent` gives that time
        // until something is sent.
        self.deadline = Some(time::later(channel.last_sent(), self.http.0.limits.head_timeout));
        self.watch(channel);
    }

    fn read(&mut self, input: Input<'_>, channel: &mut Channel<'_, Stream>) {
        let (mut rest, control) = (input.bytes(), channel.control());
        if self.may_be_http2 && self.recognise_http2(rest, control) {
            return;
        }
        self.serve(&mut rest, &mut Output::new(channel), control);
        let taken = input.bytes().len() - rest.len();
        input.take(taken);
        self.watch(channel);
    }

    fn woken(&mut self, channel: &mut Channel<'_, Stream>) {
        self.resume(channel);
    }

    fn event(&mut self, event: Event, channel: &mut Channel<'_, Stream>) {
        match (event, &mut self.exchange) {
            (Event::ReadComplete, _) => {}
            (Event::Writability(true), _) => self.resume(channel),
            (Event::Shutdown, _) => self.drain(channel),
            (Event::EndOfInput, Some(exchange)) => {
                exchange.end_input();
                self.resume(channel);
            }
            // The channel had no room for the part of a head that has arrived.
            (Event::Error(error @ eddyline::Error::OverBudget(_)), None) => {
                refuse(Error::over_budget(), &mut Output::new(channel));
                channel.pass(Event::Error(error));
            }
            (event, _) => channel.pass(event),
        }
    }

    fn timer(&mut self, channel: &mut Channel<'_, Stream>) {
        let now = time::now();
        self.timer = None;
        if let Some(exchange) = &mut self.exchange {
            exchange.check_deadline(now, channel);
            self.advance(&mut Output::new(channel));
        }
        if self.deadline.is_some_and(|deadline| deadline <= now) {
            self.pass_deadline(now, channel);
        }
        if channel.is_open() {
            self.watch(channel);
        }
    }
}
