//! A request that outlasts the call in which its head arrived, because its body or its response takes time.

use std::mem;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use eddyline::Pipeline;
use eddyline::channel::{Control, Pause};
use http::{HeaderMap, StatusCode, Version};

use super::output::{Output, ResponseMode};
use crate::body::EndHandle;
use crate::http1::{BodyDecoder, BodyWriter, Framing, Piece, RequestHead};
use crate::server::limits::{BodyDeadline, MAX_DISCARDED_BYTES};
use crate::service::Outcome;
use crate::{Body, BodySender, Error, IntoReply, Reply, Result};

pub(super) struct Exchange {
    mode: ResponseMode,
    incoming: Option<Incoming>,
    /// Keeps a body that has arrived in the input budget, until the response starts.
    received: Option<BodySender>,
    outgoing: Outgoing,
    /// Holds back the next request, or more of a body whose reader is behind.
    pause: Option<Pause>,
    has_input_ended: bool,
}

/// A request body that is still arriving.
pub(super) struct Incoming {
    decoder: BodyDecoder,
    sender: BodySender,
    deadline: BodyDeadline,
    declared_len: Option<u64>,
    /// The client has not been told to send it yet.
    awaits_continue: bool,
    /// How much has been dropped since its reader went.
    discarded_bytes: Option<u64>,
}

pub(super) enum Outgoing {
    Awaited(Reply),
    Streaming(Box<BodyWriter>),
    Sent,
}

/// What becomes of the connection after an exchange.
pub(super) enum NextStep {
    NextRequest,
    Close,
    Switch(Pipeline),
}

impl Incoming {
    pub(super) fn new(head: &RequestHead<'_>, timeout: Duration, channel: &Control) -> (Self, Body) {
        let declared_len = head.framing.exact_len();
        let (sender, body) = Body::counted_channel(declared_len, channel.input_budget());
        let incoming = Self {
            decoder: BodyDecoder::new(head.framing),
            sender,
            deadline: BodyDeadline::new(timeout),
            declared_len,
            awaits_continue: head.expects_continue,
            discarded_bytes: None,
        };
        (incoming, body)
    }

    /// Returns whether the body has ended.
    fn feed(&mut self, input: &mut &[u8]) -> Result<bool> {
        self.awaits_continue = false;
        loop {
            match self.decoder.decode(input)? {
                Piece::Data(data) => {
                    self.deadline.note_bytes(data.len());
                    self.discarded_bytes = self.discarded_bytes.map(|discarded| discarded + data.len() as u64);
                    self.sender.try_push(data)?;
                }
                Piece::Incomplete => return Ok(false),
                Piece::End(trailers) => {
                    self.sender.end(Ok(trailers.as_ref().map(HeaderMap::try_from).transpose()?));
                    return Ok(true);
                }
            }
        }
    }

    /// Whether the reader can take more, or has gone so that more can be dropped.
    fn has_room(&mut self, context: &mut Context<'_>) -> bool {
        let readiness = self.sender.poll_ready(context);
        if let Poll::Ready(Err(_)) = readiness {
            self.discarded_bytes.get_or_insert(0);
        }
        readiness.is_ready()
    }

    fn is_not_worth_reading(&self) -> bool {
        self.discarded_bytes.is_some_and(|discarded| {
            self.awaits_continue || self.declared_len.unwrap_or(discarded) > MAX_DISCARDED_BYTES
        })
    }
}

impl Exchange {
    pub(super) fn new(mode: ResponseMode, incoming: Option<Incoming>, outgoing: Outgoing) -> Self {
        Self { mode, incoming, received: None, outgoing, pause: None, has_input_ended: false }
    }

    /// Takes what belongs to the request's body. Anything behind that has to wait for its turn.
    pub(super) fn read(&mut self, input: &mut &[u8], channel: &Control) {
        match self.incoming.as_mut().map(|incoming| incoming.feed(input)) {
            Some(Ok(false)) => {}
            Some(Ok(true)) => self.received = self.incoming.take().map(|incoming| incoming.sender),
            Some(Err(error)) => self.fail_request(error),
            None => self.pause = Some(channel.pause()),
        }
    }

    /// Does what can be done now.
    pub(super) fn advance(&mut self, output: &mut Output<'_, '_>) -> Poll<NextStep> {
        let channel = output.channel.control();
        let context = &mut Context::from_waker(channel.waker());
        if let Outgoing::Awaited(reply) = &mut self.outgoing
            && reply.poll_settled(context).is_ready()
            && let Some(successor) = self.begin_response(output, context)
        {
            return Poll::Ready(if self.has_input_ended { NextStep::Close } else { NextStep::Switch(successor) });
        }
        if let Outgoing::Streaming(writer) = &mut self.outgoing
            && let Poll::Ready(written) = writer.poll(output.channel)
        {
            if let Err(error) = written {
                tracing::warn!(channel = %channel.id(), %error, "a response was cut short");
                // Where an orderly close would pass for the end of the body, only a reset says otherwise.
                if writer.framing() == Framing::UntilClose {
                    channel.abort(eddyline::Error::other(error));
                }
                return Poll::Ready(NextStep::Close);
            }
            self.outgoing = Outgoing::Sent;
        }

        let is_answered = matches!(self.outgoing, Outgoing::Sent);
        let Some(incoming) = &mut self.incoming else {
            let next_step = if self.mode.keep_alive { NextStep::NextRequest } else { NextStep::Close };
            return if is_answered { Poll::Ready(next_step) } else { Poll::Pending };
        };
        let has_room = incoming.has_room(context);
        if is_answered && incoming.is_not_worth_reading() {
            return Poll::Ready(NextStep::Close);
        }
        if incoming.awaits_continue && incoming.sender.is_wanted() && matches!(self.outgoing, Outgoing::Awaited(_)) {
            incoming.awaits_continue = false;
            incoming.deadline.renew();
            output.ask_for_body();
        }
        if !has_room {
            self.pause.get_or_insert_with(|| channel.pause());
        } else if self.pause.take().is_some() {
            incoming.deadline.renew();
        }
        Poll::Pending
    }

    /// When the request's body will have stalled.
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.incoming.as_ref().map(|incoming| incoming.deadline.at)
    }

    /// Gives up on the request's body if it is overdue and that is the client's doing.
    pub(super) fn check_deadline(&mut self, now: Instant, channel: &Control) {
        let Some(incoming) = self.incoming.as_mut().filter(|incoming| incoming.deadline.at <= now) else { return };
        if channel.is_paused() || incoming.awaits_continue || matches!(self.outgoing, Outgoing::Streaming(_)) {
            incoming.deadline.renew();
        } else {
            let error = incoming.deadline.error();
            self.fail_request(error);
        }
    }

    /// The server is stopping: this is the last exchange, and an event stream ends.
    pub(super) fn drain(&mut self) {
        self.mode.keep_alive = false;
        if let Outgoing::Streaming(writer) = &self.outgoing {
            writer.body().end_handle().into_iter().for_each(EndHandle::end);
        }
    }

    /// The client has sent all that it will. A complete request is still answered.
    pub(super) fn end_input(&mut self) {
        (self.has_input_ended, self.mode.keep_alive) = (true, false);
        if let Some(Err(error)) = self.incoming.as_ref().map(|incoming| incoming.decoder.end_of_input()) {
            self.fail_request(error);
        }
    }

    fn fail_request(&mut self, error: Error) {
        self.mode.keep_alive = false;
        if let Some(incoming) = self.incoming.take() {
            incoming.sender.fail(error.without_cause());
        }
        if let Outgoing::Awaited(reply) = &mut self.outgoing {
            *reply = error.into_reply();
        }
    }

    /// Writes the head of the settled reply. Returns the pipeline that takes over, if it is an upgrade.
    fn begin_response(&mut self, output: &mut Output<'_, '_>, context: &mut Context<'_>) -> Option<Pipeline> {
        let Outgoing::Awaited(Reply(outcome)) = mem::replace(&mut self.outgoing, Outgoing::Sent) else { return None };
        self.received = None;
        let Outcome::Now(mut response) = outcome else { unreachable!("the reply has settled") };
        if let Some(successor) = response.take_upgrade().filter(|_| response.status == StatusCode::SWITCHING_PROTOCOLS)
        {
            if self.incoming.is_none() && self.mode.version == Version::HTTP_11 {
                output.switch_protocols(&response.headers);
                return Some(successor());
            }
            response = Error::bad_request("an upgrade needs HTTP/1.1 and a complete request").into();
        }
        if let Some(incoming) = &mut self.incoming {
            incoming.has_room(context);
            if incoming.is_not_worth_reading() {
                self.mode.keep_alive = false;
            } else if mem::take(&mut incoming.awaits_continue) {
                // The body has a reader, perhaps the response itself, and this is the last chance to ask for it.
                output.ask_for_body();
            }
        }
        self.outgoing = output.respond(&mut response, &mut self.mode).map_or(Outgoing::Sent, Outgoing::Streaming);
        None
    }
}
