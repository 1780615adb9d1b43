//! One request and its response, which travel at the same time and each at its reader's pace.
//!
//! The steps take the exchange and give it back unless it is over. Only one that ends with both messages complete
//! returns its connection to the pool.

use std::io;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Instant;

use bytes::Bytes;
use eddyline::channel::Pause;
use eddyline::pipeline::Stream;
use eddyline::pool::Lease;
use eddyline::{Channel, Pipeline, time};
use http::{HeaderMap, Method, StatusCode};

use super::{PendingRequest, Upstream};
use crate::body::{BodyWriter, Written};
use crate::client::Message;
use crate::client::shares::Share;
use crate::client::slot::{Failure, Head, ResponseSlot};
use crate::http1::{BodyDecoder, BodyOutput, Framing, HeadParser, Piece, ResponseHead};
use crate::{Body, BodySender, Error, Response, Result};

pub(super) struct Exchange {
    lease: Lease<Upstream>,
    _share: Option<Share>,
    method: Method,
    asks_to_upgrade: bool,
    /// Until the request's body has been written.
    writer: Option<BodyWriter>,
    is_chunked: bool,
    incoming: Incoming,
    has_heard: bool,
    keep_alive: bool,
    /// The socket has failed, so the input that has arrived is read now or never.
    is_disconnected: bool,
    /// The server is not late for anything before this.
    waiting_since: Instant,
}

enum Incoming {
    Head { parser: HeadParser, response_slot: Rc<ResponseSlot> },
    Body { decoder: BodyDecoder, sender: BodySender, pause: Option<Pause> },
    Complete,
}

impl Exchange {
    pub(super) fn begin(
        PendingRequest { lease, share, message, response_slot }: PendingRequest,
        channel: &mut Channel<'_, Stream>,
    ) -> Self {
        let Message { method, head, framing, body, asks_to_upgrade, .. } = message;
        channel.write(head);
        let incoming =
            Incoming::Head { parser: HeadParser::new(lease.pool().settings.limits.max_head_bytes), response_slot };
        let (writer, waiting_since) = (Some(BodyWriter::new(body, framing.exact_len())), channel.recent_time());
        Self {
            lease,
            _share: share,
            is_chunked: framing == Framing::Chunked,
            method,
            asks_to_upgrade,
            writer,
            incoming,
            has_heard: false,
            keep_alive: false,
            is_disconnected: false,
            waiting_since,
        }
    }

    pub(super) fn read(mut self, input: &mut &[u8], channel: &mut Channel<'_, Stream>) -> Option<Self> {
        self.has_heard = true;
        while let Incoming::Head { parser, .. } = &mut self.incoming {
            let head = match parser.response(input, &self.method) {
                Ok(Some(head)) => head,
                Ok(None) => return Some(self),
                Err(error) => return self.blame_server(io::ErrorKind::InvalidData, error.message()),
            };
            *input = &input[head.len..];
            if head.status == StatusCode::SWITCHING_PROTOCOLS {
                return self.switch(head);
            }
            if !head.status.is_informational() {
                self.begin_body(head, input);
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
    pub(super) fn advance(mut self, channel: &mut Channel<'_, Stream>) -> Option<Self> {
        let context = &mut Context::from_waker(channel.control().waker());
        let output = &mut BodyOutput { channel, is_chunked: self.is_chunked };
        match self.writer.as_mut().map(|writer| writer.write(output, context)) {
            Some(Ok(Written::All)) => self.writer = None,
            Some(Err(error)) => return self.fail(Failure::Final(error)),
            _ => {}
        }
        match &mut self.incoming {
            Incoming::Head { .. } => {}
            Incoming::Body { sender, pause, .. } => match sender.poll_ready(context) {
                Poll::Ready(Ok(())) if pause.take().is_some() => self.waiting_since = channel.recent_time(),
                Poll::Ready(Ok(())) => {}
                Poll::Ready(Err(gone)) => return self.fail(Failure::Final(Error::internal(gone))),
                Poll::Pending if self.is_disconnected => {}
                Poll::Pending => *pause = Some(channel.pause()),
            },
            Incoming::Complete if self.keep_alive && self.writer.is_none() && !self.is_disconnected => {
                self.lease.release();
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
        let since = self.waiting_since.max(self.lease.last_sent());
        time::later(since, self.lease.pool().settings.limits.response_timeout)
    }

    pub(super) fn check_deadline(mut self, now: Instant) -> Option<Self> {
        let waits_for_upload = self.writer.is_some() && self.lease.backlog() == 0;
        if waits_for_upload || matches!(self.incoming, Incoming::Body { pause: Some(_), .. }) {
            self.waiting_since = now;
        }
        if now < self.deadline() {
            return Some(self);
        }
        let message = format!("the server did not answer for {:?}", self.lease.pool().settings.limits.response_timeout);
        self.blame_server(io::ErrorKind::TimedOut, &message)
    }

    /// The connection has ended, in good order unless there is an `error`.
    pub(super) fn end_input(self, error: Option<eddyline::Error>) {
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
        let error = self.lease.pool().origin.failed(cause);
        self.fail(if is_unanswered { Failure::Unanswered(error) } else { Failure::Final(error) });
    }

    /// Gives the caller its response. A body that is all there needs no stream.
    fn begin_body(&mut self, head: ResponseHead<'_>, input: &mut &[u8]) {
        let len = head.framing.exact_len();
        let (body, next) = match len.and_then(|len| input.split_off(..usize::try_from(len).ok()?)) {
            Some(whole) => (Bytes::copy_from_slice(whole).into(), Incoming::Complete),
            None => {
                let (sender, body) = Body::channel(len);
                (body, Incoming::Body { decoder: BodyDecoder::new(head.framing), sender, pause: None })
            }
        };
        // After a refusal the rest of the request is not worth sending, and without it the connection is of no use.
        self.keep_alive = head.keep_alive && (self.writer.is_none() || head.status.is_success());
        if let Incoming::Head { response_slot, .. } = std::mem::replace(&mut self.incoming, next) {
            let response = Response::from_parts(head.status, head.headers.into_owned(), body);
            response_slot.fill(Ok(Head { response, switched: None }));
        }
    }

    fn read_body(&mut self, input: &mut &[u8]) -> Result<()> {
        while let Incoming::Body { decoder, sender, .. } = &mut self.incoming {
            match decoder.decode(input)? {
                Piece::Data(data) => sender.push(data),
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
    fn switch(self, head: ResponseHead<'_>) -> Option<Self> {
        match self.incoming {
            Incoming::Head { response_slot, .. } if self.asks_to_upgrade && self.writer.is_none() => {
                let (successor, switched) = Pipeline::new().into_connection();
                self.lease.detach().switch_application(successor);
                let response = Response::from_parts(head.status, head.headers.into_owned(), Body::empty());
                response_slot.fill(Ok(Head { response, switched: Some(Box::pin(switched)) }));
                None
            }
            _ => self.blame_server(io::ErrorKind::InvalidData, "the server switched protocols unasked"),
        }
    }

    fn blame_server(self, kind: io::ErrorKind, message: &str) -> Option<Self> {
        let error = self.lease.pool().origin.failed(io::Error::new(kind, message));
        self.fail(Failure::Final(error))
    }

    /// Resets the connection, so that the server never takes part of a request for the whole.
    fn fail(self, failure: Failure) -> Option<Self> {
        self.lease.abort(eddyline::Error::Closed);
        match self.incoming {
            Incoming::Head { response_slot, .. } => response_slot.fill(Err(failure)),
            Incoming::Body { sender, .. } => sender.fail(failure.into()),
            Incoming::Complete => {}
        }
        None
    }
}
