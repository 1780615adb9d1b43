//! One request and its response, which travel at the same time and each at its reader's pace.
//!
//! The steps take the exchange and give it back unless it is over. Only one that ends with both messages complete
//! returns its connection to the pool.

use std::io;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Instant;

use eddyline::channel::Pause;
use eddyline::pipeline::Stream;
use eddyline::{Channel, Pipeline, time};
use futures_lite::FutureExt;
use http::{HeaderMap, StatusCode};

use super::Loan;
use super::upload::Upload;
use crate::client::Message;
use crate::client::message::InProgress;
use crate::client::slot::{Answer, Failure, ResponseSlot};
use crate::http1::{BodyDecoder, HeadParser, Piece, ResponseHead};
use crate::{Body, BodySender, Error, Response, Result};

pub(super) struct Exchange {
    loan: Loan,
    in_progress: Option<InProgress>,
    upload: Upload,
    incoming: Incoming,
    has_heard: bool,
    keep_alive: bool,
    /// The response has started, and is a stream of events.
    may_be_quiet: bool,
    /// The socket has failed, so the input that has arrived is read now or never.
    is_disconnected: bool,
    /// The server is not late for anything before this.
    waiting_since: Instant,
    /// When the response was first left unread. The server may have sent the rest, and been idle, ever since.
    first_paused: Option<Instant>,
}

enum Incoming {
    Head { parser: HeadParser, message: Box<Message>, slot: Rc<ResponseSlot> },
    Body { decoder: BodyDecoder, sender: BodySender, pause: Option<Pause> },
    Complete,
}

impl Exchange {
    pub(super) fn new(loan: Loan, message: Box<Message>, slot: Rc<ResponseSlot>) -> Box<Self> {
        let parser = HeadParser::new(loan.lease.pool().settings.limits.max_head_bytes);
        Box::new(Self {
            waiting_since: loan.lease.recent_time(),
            loan,
            in_progress: None,
            upload: Upload::default(),
            incoming: Incoming::Head { parser, message, slot },
            has_heard: false,
            keep_alive: false,
            may_be_quiet: false,
            is_disconnected: false,
            first_paused: None,
        })
    }

    pub(super) fn begin(&mut self, channel: &mut Channel<'_, Stream>) {
        if let Incoming::Head { message, .. } = &mut self.incoming {
            self.upload.begin(message, &self.loan.lease.pool().origin, channel);
        }
    }

    pub(super) fn read(mut self: Box<Self>, input: &mut &[u8], channel: &mut Channel<'_, Stream>) -> Option<Box<Self>> {
        self.has_heard = true;
        while let Incoming::Head { parser, message, slot } = &mut self.incoming {
            let head = match parser.response(input, &message.method) {
                Ok(Some(head)) => head,
                Ok(None) => return self.advance(channel),
                Err(error) => return self.blame_server(io::ErrorKind::InvalidData, error.message()),
            };
            *input = &input[head.len..];
            match head.status {
                StatusCode::SWITCHING_PROTOCOLS => return self.switch(head),
                StatusCode::CONTINUE => self.upload.release(message),
                StatusCode::EARLY_HINTS => slot.add_early_hints(head.headers),
                // Some servers announce that they close an idle connection so, and that may cross a request.
                StatusCode::REQUEST_TIMEOUT if self.loan.lease.is_reused() && message.is_repeatable() => {
                    self.has_heard = false;
                    self.end_input(None);
                    return None;
                }
                status if status.is_informational() => {}
                _ => self.begin_body(head, input),
            }
        }
        self.waiting_since = channel.recent_time();
        if let Err(error) = self.read_body(input) {
            return self.blame_server(io::ErrorKind::InvalidData, error.message());
        }
        if !std::mem::take(input).is_empty() {
            self.keep_alive = false;
        }
        self.advance(channel)
    }

    /// Writes more of the request, lets in more of the response, and ends the exchange if both are through.
    pub(super) fn advance(mut self: Box<Self>, channel: &mut Channel<'_, Stream>) -> Option<Box<Self>> {
        if let Err(error) = self.upload.write(channel) {
            return self.fail(error);
        }
        let now = channel.recent_time();
        match &mut self.incoming {
            Incoming::Head { .. } => {}
            Incoming::Body { sender, pause, .. } => {
                match sender.poll_ready(&mut Context::from_waker(channel.control().waker())) {
                    Poll::Ready(Ok(())) if pause.take().is_some() => self.waiting_since = now,
                    Poll::Ready(Ok(())) => {}
                    Poll::Ready(Err(_)) => {
                        // The reader has gone, or has been given an orderly end because its own server is stopping.
                        channel.abort(eddyline::Error::Closed);
                        return None;
                    }
                    Poll::Pending if self.is_disconnected => {}
                    Poll::Pending => {
                        *pause = Some(channel.pause());
                        self.first_paused.get_or_insert(now);
                    }
                }
            }
            Incoming::Complete if self.keep_alive && self.upload.is_written() && !self.is_disconnected => {
                self.loan.lease.note_idle(self.first_paused.unwrap_or(now));
                self.loan.lease.release();
                return None;
            }
            // A server that answers early and keeps the connection still wants the rest of the request.
            Incoming::Complete if self.keep_alive => {}
            Incoming::Complete => return None,
        }
        Some(self)
    }

    /// Lets in the input that has arrived, however far behind its reader is, since it may complete the response.
    pub(super) fn note_disconnection(&mut self) {
        self.is_disconnected = true;
        if let Incoming::Body { pause, .. } = &mut self.incoming {
            *pause = None;
        }
    }

    pub(super) fn deadline(&self) -> Instant {
        self.upload.held_until().unwrap_or_else(|| {
            let since = self.waiting_since.max(self.loan.lease.last_sent());
            time::later(since, self.loan.lease.pool().settings.limits.response_timeout)
        })
    }

    pub(super) fn check_deadline(
        mut self: Box<Self>,
        now: Instant,
        channel: &mut Channel<'_, Stream>,
    ) -> Option<Box<Self>> {
        let waits_for_upload = self.upload.is_writing() && channel.backlog() == 0;
        if waits_for_upload || self.may_be_quiet || matches!(self.incoming, Incoming::Body { pause: Some(_), .. }) {
            self.waiting_since = now;
        }
        if now < self.deadline() {
            return Some(self);
        }
        if let (Some(_), Incoming::Head { message, .. }) = (self.upload.held_until(), &mut self.incoming) {
            self.upload.release(message);
            return self.advance(channel);
        }
        let timeout = self.loan.lease.pool().settings.limits.response_timeout;
        self.blame_server(io::ErrorKind::TimedOut, &format!("the server did not answer for {timeout:?}"))
    }

    /// The connection has ended, in good order unless there is an `error`.
    pub(super) fn end_input(self: Box<Self>, error: Option<eddyline::Error>) {
        let may_have_run = self.upload.may_have_arrived(&self.loan.lease, error.is_none());
        let cause = match (error, &self.incoming) {
            (Some(error), _) => error.into(),
            (None, Incoming::Body { decoder, sender, .. }) if decoder.end_of_input().is_ok() => {
                return sender.end(Ok(None));
            }
            (None, _) => {
                io::Error::new(io::ErrorKind::UnexpectedEof, "the server closed before its response was whole")
            }
        };
        let is_unanswered = !self.has_heard && cause.kind() != io::ErrorKind::TimedOut;
        let error = self.loan.lease.pool().origin.failed(cause);
        match self.incoming {
            Incoming::Head { message, slot, .. } if is_unanswered => {
                self.loan.lease.abort(eddyline::Error::Closed);
                slot.fill(Err(Failure::without_reply(message, may_have_run, error)));
            }
            _ => _ = self.fail(error),
        }
    }

    /// Gives the caller its response. A body that is all there needs no stream.
    fn begin_body(&mut self, head: ResponseHead<'_>, input: &mut &[u8]) {
        let len = head.framing.exact_len();
        let (body, next) = match len.and_then(|len| input.split_off(..usize::try_from(len).ok()?)) {
            Some(whole) => (whole.to_vec().into(), Incoming::Complete),
            None => {
                self.may_be_quiet = head.headers.may_be_quiet();
                let (sender, body) = Body::received(len, None);
                (body, Incoming::Body { decoder: BodyDecoder::lenient(head.framing), sender, pause: None })
            }
        };
        // After a refusal the rest of the request is not worth sending, and without it the connection is of no use.
        self.keep_alive = head.keep_alive && (self.upload.is_written() || head.status.is_success());
        if !self.loan.lease.is_reused() {
            self.loan.lease.note_announced_timeout(&head.headers);
        }
        if let Incoming::Head { mut message, slot, .. } = std::mem::replace(&mut self.incoming, next) {
            if head.status.is_success() {
                self.upload.release(&mut message)
            } else {
                self.upload.withhold()
            }
            self.in_progress = message.in_progress.take();
            let response = Response::from_parts(head.status, head.headers.into_owned(), body);
            slot.fill(Ok(Answer { response, switched: None }));
        }
    }

    fn read_body(&mut self, input: &mut &[u8]) -> Result<()> {
        while let Incoming::Body { decoder, sender, .. } = &mut self.incoming {
            let mut piece = decoder.decode(input);
            if let Ok(Piece::Data(first)) = piece {
                // One push takes all the chunks that have arrived, since there may be hundreds of small ones.
                sender.try_push_with(first.len() + input.len(), |unread| {
                    while let Ok(Piece::Data(data)) = piece {
                        unread.extend_from_slice(data);
                        piece = decoder.decode(input);
                    }
                })?;
            }
            match piece? {
                // The body's reader has gone.
                Piece::Data(_) => {}
                Piece::Incomplete => break,
                Piece::End(trailers) => {
                    sender.end(Ok(trailers.as_ref().map(HeaderMap::try_from).transpose()?));
                    self.incoming = Incoming::Complete;
                }
            }
        }
        Ok(())
    }

    /// Hands the channel, and every byte behind `head`, to a connection for the caller.
    fn switch(self: Box<Self>, head: ResponseHead<'_>) -> Option<Box<Self>> {
        match self.incoming {
            Incoming::Head { message, slot, .. } if message.asks_to_upgrade && self.upload.is_written() => {
                let (successor, switched) = Pipeline::new().into_connection();
                let origin = self.loan.lease.pool().origin.clone();
                self.loan.lease.detach().switch_application(successor);
                let switched = async move { switched.await.map_err(|error| origin.failed(error)) }.boxed_local();
                let response = Response::from_parts(head.status, head.headers.into_owned(), Body::empty());
                slot.fill(Ok(Answer { response, switched: Some(switched) }));
                None
            }
            _ => self.blame_server(io::ErrorKind::InvalidData, "the server switched protocols unasked"),
        }
    }

    fn blame_server(self: Box<Self>, kind: io::ErrorKind, message: &str) -> Option<Box<Self>> {
        let error = self.loan.lease.pool().origin.failed(io::Error::new(kind, message));
        self.fail(error)
    }

    /// Resets the connection, so that the server never takes part of a request for the whole.
    fn fail(self: Box<Self>, error: Error) -> Option<Box<Self>> {
        self.loan.lease.abort(eddyline::Error::Closed);
        match self.incoming {
            Incoming::Head { slot, .. } => slot.fill(Err(Failure::Final(error))),
            Incoming::Body { sender, .. } => sender.fail(error),
            Incoming::Complete => {}
        }
        None
    }
}
