//! One request and its response on a stream, which travel at the same time and each at its reader's pace.

use std::cell::Cell;
use std::io::{self, ErrorKind};
use std::mem;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use eddyline::pipeline::Stream;
use eddyline::{Channel, time};
use http::{HeaderMap, StatusCode};
use http_body::Body as _;

use crate::body::{BodyWriter, Written};
use crate::client::pools::OriginPool;
use crate::client::slot::{Answer, Failure, ResponseSlot};
use crate::client::{InProgress, Message};
use crate::http2::{Head, RequestHead, Session, StreamId, StreamOutput, StreamWaker};
use crate::{Body, BodySender, Error, Headers, Response};

/// A request that has no stream yet.
pub(super) struct Pending {
    pub(super) message: Box<Message>,
    /// It is gone if the caller has left.
    pub(super) slot: Weak<ResponseSlot>,
    /// Where the stream leaves its waker for the caller.
    pub(super) waker: Rc<Cell<Option<Waker>>>,
}

impl Pending {
    pub(super) fn hand_back(self, error: Error) {
        if let Some(slot) = self.slot.upgrade() {
            slot.fill(Err(Failure::Unsent(self.message, error)));
        }
    }
}

pub(super) struct Call {
    pool: Rc<OriginPool>,
    in_progress: Option<InProgress>,
    waker: StreamWaker,
    /// Until the request's body has been written.
    writer: Option<BodyWriter>,
    incoming: Incoming,
    /// It is the caller that holds a body up, and not the server.
    waits_for_caller: bool,
    /// The response has started, and is a stream of events or of gRPC messages.
    may_be_quiet: bool,
    /// The server is not late for anything before this.
    waiting_since: Instant,
}

enum Incoming {
    /// With the request, in case the server refuses the stream.
    Head {
        slot: Weak<ResponseSlot>,
        message: Box<Message>,
    },
    Body(BodySender),
    Complete,
}

impl Call {
    /// Sends the head of the request.
    pub(super) fn begin(
        pending: Pending,
        pool: Rc<OriginPool>,
        waker: StreamWaker,
        output: &mut StreamOutput<'_, '_, Box<Self>>,
    ) -> Self {
        let Pending { mut message, slot, waker: callers_waker } = pending;
        callers_waker.set(Some(waker.arm(output.id()).clone()));
        let len = message.framing.exact_len();
        let is_end = message.body.is_end_stream() && len.is_none_or(|len| len == 0);
        let headers = message.headers();
        let head = RequestHead {
            method: &message.method,
            is_secure: pool.origin.is_secure(),
            authority: headers.get_all("host").next().unwrap_or(pool.origin.authority().as_bytes()),
            target: message.target(),
            headers: &headers,
            len: headers.content_length(),
        };
        output.request(head, is_end);
        let (writer, incoming) =
            ((!is_end).then(|| BodyWriter::new(message.body_to_send(), len)), Incoming::Head { slot, message });
        Self {
            pool,
            in_progress: None,
            waker,
            writer,
            incoming,
            waits_for_caller: false,
            may_be_quiet: false,
            waiting_since: output.channel.recent_time(),
        }
    }

    pub(super) fn receive_head(&mut self, head: &Head, headers: Headers<'_>, is_end: bool) {
        let status = head.status.unwrap_or_default();
        if status.is_informational() {
            if let (StatusCode::EARLY_HINTS, Incoming::Head { slot, .. }) = (status, &self.incoming) {
                slot.upgrade().inspect(|slot| slot.add_early_hints(headers));
            }
            return;
        }
        self.may_be_quiet = headers.may_be_quiet();
        let (body, next) = if is_end {
            (Body::empty(), Incoming::Complete)
        } else {
            let (sender, body) = Body::channel(head.content_length);
            (body, Incoming::Body(sender))
        };
        if let Incoming::Head { slot, mut message } = mem::replace(&mut self.incoming, next)
            && let Some(slot) = slot.upgrade()
        {
            let response = Response::from_parts(status, headers.into_owned(), body);
            self.in_progress = message.in_progress.take();
            slot.fill(Ok(Answer { response, switched: None }));
        }
        // After a refusal the rest of the request is not worth sending.
        self.writer.take_if(|_| !status.is_success());
        self.note_input();
    }

    /// Takes part of the response's body, and perhaps its `end` with any trailers.
    pub(super) fn receive_body(&mut self, data: &[u8], end: Option<Option<&Headers<'_>>>) {
        if let Incoming::Body(sender) = &self.incoming {
            sender.push(data);
            if let Some(trailers) = end {
                sender.end(trailers.map(HeaderMap::try_from).transpose());
                self.incoming = Incoming::Complete;
            }
        }
        self.note_input();
    }

    /// Has the call advanced once for all the frames of a read.
    fn note_input(&mut self) {
        self.waiting_since = time::recent();
        self.waker.wake();
    }

    /// Writes more of the request and lets in more of the response. Returns whether the call is over.
    pub(super) fn advance(
        &mut self,
        id: StreamId,
        session: &mut Session<Box<Self>>,
        channel: &mut Channel<'_, Stream>,
    ) -> bool {
        let (now, context) = (channel.recent_time(), &mut Context::from_waker(self.waker.arm(id)));
        if mem::take(&mut self.waits_for_caller) {
            self.waiting_since = now;
        }
        if let Some(writer) = &mut self.writer {
            let before = writer.written_bytes();
            let written = writer.write(&mut StreamOutput::new(session, channel, id), context);
            if writer.written_bytes() > before {
                self.waiting_since = now;
            }
            match written {
                Ok(Written::All) => self.writer = None,
                Ok(Written::NeedsRoom) => session.await_turn(id),
                Ok(Written::NeedsProducer | Written::Interrupted) => self.waits_for_caller = true,
                Err(error) => {
                    self.report(error, |_, error| Failure::Final(error));
                    return true;
                }
            }
        }
        match &self.incoming {
            Incoming::Head { slot, .. } => return slot.strong_count() == 0,
            Incoming::Complete => return self.writer.is_none(),
            Incoming::Body(sender) => match sender.poll_ready(context) {
                Poll::Ready(Err(_)) => return true,
                Poll::Ready(Ok(())) if sender.is_wanted() => session.refill_window(id),
                _ => self.waits_for_caller = true,
            },
        }
        false
    }

    pub(super) fn deadline(&self) -> Instant {
        time::later(self.waiting_since, self.pool.settings.limits.response_timeout)
    }

    /// The next deadline, unless the server is late.
    pub(super) fn check_deadline(&mut self, now: Instant) -> Option<Instant> {
        if self.waits_for_caller || self.may_be_quiet {
            self.waiting_since = now;
        }
        Some(self.deadline()).filter(|&deadline| now < deadline)
    }

    pub(super) fn time_out(self) {
        let message = format!("the server did not answer for {:?}", self.pool.settings.limits.response_timeout);
        self.fail(io::Error::new(ErrorKind::TimedOut, message), false);
    }

    /// If the server has said that it has not acted on the request, the caller gets it back to send again.
    pub(super) fn fail(mut self, cause: io::Error, is_unprocessed: bool) {
        let error = self.pool.origin.failed(cause);
        self.report(error, |message, error| {
            if is_unprocessed { Failure::without_reply(message, false, error) } else { Failure::Final(error) }
        });
    }

    pub(super) fn lose_connection(mut self, cause: io::Error) {
        let is_worth_a_retry = !matches!(cause.kind(), ErrorKind::TimedOut | ErrorKind::InvalidData);
        let error = self.pool.origin.failed(cause);
        self.report(error, |message, error| {
            if is_worth_a_retry { Failure::without_reply(message, true, error) } else { Failure::Final(error) }
        });
    }

    /// Gives `error` to the body's reader, or else a `failure` to the caller that waits for the head.
    fn report(&mut self, error: Error, failure: impl FnOnce(Box<Message>, Error) -> Failure) {
        match mem::replace(&mut self.incoming, Incoming::Complete) {
            Incoming::Head { slot, message } => _ = slot.upgrade().map(|slot| slot.fill(Err(failure(message, error)))),
            Incoming::Body(sender) => sender.fail(error),
            Incoming::Complete => {}
        }
    }
}
