//! The requests of a connection that has many at once, in HTTP/2 and HTTP/3 alike.
//!
//! Here is which request may start, whose turn it is to send, and when a stream has waited too long. There is an exchange
//! for each stream that outlasts the read in which it opened. A version supplies heads and bytes, and a [`Wire`].

mod begin;
mod held_heads;
mod streams;

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use eddyline::channel::Control;
use eddyline::time;
use http::Version;

use self::held_heads::{HeldHead, HeldHeads};
pub(super) use self::streams::StreamState;
use super::content::Places;
use super::date::DateLine;
use super::exchange::{Length, Responder, Scope};
use crate::Response;
use crate::http2::{Code, ResponseHead, StreamId, StreamWaker, WokenStreams};

/// One version's session and channel, for the length of a call.
pub(super) trait Wire {
    const VERSION: Version;

    fn channel(&self) -> &Control;

    /// Has the connection call [`Requests::pass_deadlines`] no later than `deadline`, if there is one.
    fn ring_by(&mut self, deadline: Option<Instant>);

    /// The open streams, lowest first.
    fn ids(&self) -> Vec<StreamId>;

    /// Where the state of an open stream is kept.
    fn state(&mut self, id: StreamId) -> Option<&mut Option<StreamState>>;

    /// Forgets a stream. Whichever of its directions has not ended is abandoned with `code`.
    fn close(&mut self, id: StreamId, code: Code);

    /// Whether memory would be freed once the streams have closed.
    fn has_grown(&self) -> bool;

    /// Whether the client has yet to end its side of a stream.
    fn is_receiving(&mut self, id: StreamId) -> bool;

    /// Says that the reader of a stream's body has room, so that the client may send more.
    fn refill_window(&mut self, id: StreamId);

    fn responder(&mut self, id: StreamId) -> impl Responder;

    /// Whether some of what was written to a stream waits for room, so that closing the stream would lose it.
    fn has_unsent(&mut self, id: StreamId) -> bool;

    /// Whether the transport has room, whatever the client's windows are.
    fn is_writable(&self) -> bool;

    /// Whether the client lets a stream send anything.
    fn has_window(&mut self, id: StreamId) -> bool;

    /// Whether a stream is sure to be able to send enough to count as progress.
    fn has_room_for_progress(&mut self, id: StreamId) -> bool;

    /// Says that a stream has more to send. [`next_turn`](Self::next_turn) names it once there is room.
    fn await_turn(&mut self, id: StreamId);

    /// Says that a stream has sent all that it has so far.
    fn note_caught_up(&mut self, id: StreamId);

    fn next_turn(&mut self) -> Option<StreamId>;

    /// When a blocked stream will have been behind for `timeout`, in which the client has made no progress.
    fn stalls_at(&mut self, id: StreamId, timeout: Duration) -> Option<Instant>;
}

pub(super) struct Requests {
    scope: Scope,
    woken: Arc<WokenStreams>,
    /// For the next request's first poll. A stream that then has to wait keeps it.
    spare_waker: StreamWaker,
    /// Requests that wait to be started because too many responses hold content. Some may have been reset.
    deferred: VecDeque<StreamId>,
    places: Places,
    /// When a deferred request was last started, or found overdue and unable to start.
    deferred_since: Instant,
    held_heads: Rc<HeldHeads>,
    partial_heads: Option<HeldHead>,
    /// When a stream last opened or closed.
    last_active: Instant,
    /// The deadline for the first request, until that has come.
    first_deadline: Option<Instant>,
}

impl Requests {
    pub(super) fn new(scope: Scope, first_deadline: Option<Instant>, channel: &Control) -> Self {
        let (now, woken) = (channel.recent_time(), WokenStreams::new(channel.waker().clone()));
        Self {
            scope,
            spare_waker: StreamWaker::new(&woken),
            woken,
            deferred: VecDeque::new(),
            places: Places::default(),
            deferred_since: now,
            held_heads: HeldHeads::new(channel),
            partial_heads: None,
            last_active: now,
            first_deadline,
        }
    }

    #[inline]
    pub(super) fn has_deferred(&self) -> bool {
        !self.deferred.is_empty()
    }

    #[cfg(feature = "http3")]
    pub(super) fn last_active(&self) -> Instant {
        self.last_active
    }

    /// Counts what is kept of heads that are not whole yet. Returns whether there is room for it.
    #[inline]
    pub(super) fn hold_partial_heads(&mut self, bytes: Option<usize>, channel: &Control) -> bool {
        self.partial_heads = bytes.map(|bytes| self.held_heads.hold(bytes));
        self.partial_heads.is_none() || self.held_heads.has_room(channel)
    }

    pub(super) fn resume_woken(&mut self, wire: &mut impl Wire) {
        self.woken.take().into_iter().for_each(|id| self.resume(id, wire));
    }

    /// The server is stopping, so responses that would never end are told to.
    pub(super) fn drain(&mut self, wire: &mut impl Wire) {
        self.scope.is_draining = true;
        wire.ids().into_iter().for_each(|id| self.resume(id, wire));
    }

    /// When [`pass_deadlines`](Self::pass_deadlines) is first due.
    pub(super) fn first_check(&self) -> Instant {
        self.idle_deadline().min(time::later(self.last_active, self.scope.limits().idle_timeout))
    }

    /// Acts on what is due. Returns whether the connection has been idle for too long.
    pub(super) fn pass_deadlines(&mut self, now: Instant, is_idle: bool, wire: &mut impl Wire) -> bool {
        self.pass_stream_deadlines(now, wire);
        if is_idle {
            self.deferred = VecDeque::new();
        } else {
            self.last_active = now;
        }
        let deadline = self.idle_deadline();
        wire.ring_by((now < deadline).then_some(deadline));
        deadline <= now
    }

    fn idle_deadline(&self) -> Instant {
        self.first_deadline.unwrap_or_else(|| time::later(self.last_active, self.scope.limits().idle_timeout))
    }
}

/// The head of `response`, with `date` unless it has its own.
#[inline(always)]
pub(super) fn response_head<'a>(response: &'a Response, length: Length, date: &'a DateLine) -> ResponseHead<'a> {
    let Response { status, headers, .. } = response;
    let has_date = headers.needs_review() && headers.contains("date");
    ResponseHead { status: *status, headers, date: (!has_date).then_some(&date[..]), len: length.declared }
}
