//! The streams that outlast the read in which they opened: their turns, their deadlines and their ends.

use std::task::Context;
use std::time::{Duration, Instant};

use eddyline::pipeline::Stream;
use eddyline::{Channel, time};

use super::Connection;
use super::held_heads::HeldHead;
use super::output::Output;
use crate::http2::{Code, StreamId, StreamOutput, StreamWaker};
use crate::server::content::Place;
use crate::server::exchange::{Demand, Exchange, Progress};
use crate::{Error, Headers};

/// Requests are deferred while there is no place for the content of their responses. One is started this often
/// regardless, since the client may be waiting for it before it reads on.
const MAX_DEFERRAL: Duration = Duration::from_secs(1);
/// How many responses that were started so, with no room to send them, may hold content at once.
const MAX_FORCED: usize = 16;
/// How long after its response a request may go on before it is reset. Some clients lose a response that comes together
/// with a reset.
const LINGER: Duration = Duration::from_secs(1);
/// How long after a stream's end the memory that was needed for it is kept.
const MEMORY_KEPT: Duration = Duration::from_secs(1);

pub(super) enum StreamState {
    Serving(Box<Serving>),
    /// The response is complete, and the rest of the request is dropped until this time.
    Lingering(Instant),
}

pub(super) struct Serving {
    exchange: Exchange,
    waker: StreamWaker,
    place: Option<Place>,
    /// It counts against [`MAX_FORCED`] while it has a place.
    is_forced: bool,
    /// Until the response starts.
    head: Option<HeldHead>,
    trailers: Option<HeldHead>,
}

impl Connection {
    #[inline]
    pub(super) fn may_start_request(&self) -> bool {
        self.deferred.is_empty() && self.has_room_for_content()
    }

    #[inline]
    fn has_room_for_content(&self) -> bool {
        self.places.has_room(self.scope.reserve())
    }

    /// Advances a new exchange, and keeps it unless that finishes it.
    #[inline(never)]
    pub(super) fn adopt(
        &mut self,
        id: StreamId,
        mut exchange: Exchange,
        head_bytes: usize,
        channel: &mut Channel<'_, Stream>,
    ) {
        let output = &mut Output { stream: StreamOutput::new(&mut self.session, channel, id), date: &self.date };
        let progress = exchange.advance(&self.scope, output, &mut Context::from_waker(self.spare_waker.arm(id)));
        if matches!(progress, Progress::Finished | Progress::Broken) {
            return self.finish(id, progress, channel);
        }
        let waker = std::mem::replace(&mut self.spare_waker, StreamWaker::new(&self.woken));
        let head = Some(self.held_heads.hold(head_bytes));
        self.keep(
            id,
            Box::new(Serving { exchange, waker, place: None, is_forced: false, head, trailers: None }),
            progress,
            channel,
        );
    }

    /// Like [`adopt`](Self::adopt), for an exchange that has not been started.
    pub(super) fn adopt_deferred(
        &mut self,
        id: StreamId,
        mut exchange: Exchange,
        head_bytes: usize,
        channel: &mut Channel<'_, Stream>,
    ) {
        if self.may_start_request() {
            exchange.start(&self.scope);
        } else {
            if self.deferred.is_empty() {
                self.deferred_since = channel.recent_time();
            }
            self.deferred.retain(|&other| self.session.state(other).is_some());
            self.deferred.push_back(id);
        }
        self.adopt(id, exchange, head_bytes, channel);
    }

    /// Advances a stream's exchange, if it still has one.
    pub(super) fn resume(&mut self, id: StreamId, channel: &mut Channel<'_, Stream>) {
        let is_serving = |state: &mut StreamState| matches!(state, StreamState::Serving(_));
        let state = self.session.state(id).and_then(|state| state.take_if(is_serving));
        let Some(StreamState::Serving(mut serving)) = state else { return };
        let output = &mut Output { stream: StreamOutput::new(&mut self.session, channel, id), date: &self.date };
        match serving.exchange.advance(&self.scope, output, &mut Context::from_waker(serving.waker.arm(id))) {
            progress @ (Progress::Finished | Progress::Broken) => self.finish(id, progress, channel),
            progress => self.keep(id, serving, progress, channel),
        }
    }

    fn keep(&mut self, id: StreamId, mut serving: Box<Serving>, progress: Progress, channel: &mut Channel<'_, Stream>) {
        if progress == Progress::NeedsRoom {
            if self.scope.has_input_ended && self.session.window(id) == 0 {
                return self.finish(id, Progress::Broken, channel);
            }
            self.session.await_turn(id);
            if serving.exchange.may_stall() {
                self.session.note_caught_up(id);
            }
            self.alarm.ring_by(self.session.stalls_at(id, channel.limits().stall_timeout), channel);
        } else if serving.exchange.content().is_none() {
            // A body that is being produced waits for its producer. A file that waits for the disk is still behind.
            self.session.note_caught_up(id);
        }
        if serving.exchange.upload().is_some_and(|upload| upload.demand() == Demand::Wanted) {
            self.session.refill_window(id);
        }
        self.alarm.ring_by(serving.exchange.deadline(), channel);
        serving.head.take_if(|_| serving.exchange.has_response_started());
        let (content, former) = (serving.exchange.content(), serving.place.take());
        serving.place = content.map(|content| {
            former
                .filter(|place| place.suits(content))
                .unwrap_or_else(|| self.places.take(content, self.scope.reserve()))
        });
        self.set_state(id, StreamState::Serving(serving));
    }

    fn finish(&mut self, id: StreamId, progress: Progress, channel: &mut Channel<'_, Stream>) {
        if progress == Progress::Finished && self.session.is_receiving(id) && !self.scope.has_input_ended {
            let until = channel.recent_time() + LINGER;
            self.session.refill_window(id);
            self.set_state(id, StreamState::Lingering(until));
            return self.alarm.ring_by(Some(until), channel);
        }
        self.close(id, if progress == Progress::Finished { Code::NO_ERROR } else { Code::INTERNAL_ERROR }, channel);
    }

    fn set_state(&mut self, id: StreamId, state: StreamState) {
        *self.session.state(id).expect("only its own end closes a stream") = Some(state);
    }

    fn close(&mut self, id: StreamId, code: Code, channel: &mut Channel<'_, Stream>) {
        self.session.close(id, code);
        self.note_closed(channel);
    }

    pub(super) fn note_closed(&mut self, channel: &mut Channel<'_, Stream>) {
        self.last_active = channel.recent_time();
        self.free_memory_soon(channel);
    }

    pub(super) fn free_memory_soon(&mut self, channel: &mut Channel<'_, Stream>) {
        if self.session.has_grown() {
            self.alarm.ring_by(Some(channel.recent_time() + MEMORY_KEPT), channel);
        }
    }

    fn serving(&mut self, id: StreamId) -> Option<&mut Serving> {
        match self.session.state(id)? {
            Some(StreamState::Serving(serving)) => Some(serving),
            _ => None,
        }
    }

    /// Takes part of a request's body, and perhaps its `end` with any trailers.
    pub(super) fn receive_body(
        &mut self,
        id: StreamId,
        data: &[u8],
        end: Option<Option<&Headers<'_>>>,
        channel: &mut Channel<'_, Stream>,
    ) {
        match self.session.state(id) {
            Some(Some(StreamState::Serving(serving))) => {
                if let Some(upload) = serving.exchange.upload() {
                    upload.push(data);
                    match end {
                        Some(Some(_)) if !self.held_heads.has_room(channel) => upload.fail(Error::over_budget()),
                        Some(trailers) => {
                            serving.trailers = trailers.map(|fields| self.held_heads.hold(fields.as_bytes().len()));
                            upload.finish(trailers);
                        }
                        None => {}
                    }
                }
                // It is advanced once for all the frames of this read.
                serving.waker.wake();
            }
            Some(_) if end.is_some() => self.close(id, Code::NO_ERROR, channel),
            _ => self.session.refill_window(id),
        }
    }

    /// The client will send nothing more on this stream, since its input has ended.
    pub(super) fn end_input(&mut self, id: StreamId, channel: &mut Channel<'_, Stream>) {
        let Some(serving) = self.serving(id) else { return self.close(id, Code::NO_ERROR, channel) };
        serving.exchange.upload().into_iter().for_each(|upload| upload.cut_short());
        self.resume(id, channel);
    }

    /// Lets the streams that wait for room send in turn, and starts deferred requests as others end.
    pub(super) fn take_turns(&mut self, channel: &mut Channel<'_, Stream>) {
        loop {
            if let Some(id) = self.next_to_start(channel) {
                if let Some(Some(StreamState::Serving(serving))) = self.session.state(id) {
                    serving.exchange.start(&self.scope);
                    self.deferred_since = channel.recent_time();
                    self.resume(id, channel);
                }
            } else if let Some(id) = channel.is_writable().then(|| self.session.next_turn()).flatten() {
                self.resume(id, channel);
            } else {
                let next_start = self.deferred_since + MAX_DEFERRAL;
                return self.alarm.ring_by((!self.deferred.is_empty()).then_some(next_start), channel);
            }
        }
    }

    fn next_to_start(&mut self, channel: &Channel<'_, Stream>) -> Option<StreamId> {
        if self.deferred.is_empty() || self.has_room_for_content() {
            return self.deferred.pop_front();
        }
        if channel.recent_time() < self.deferred_since + MAX_DEFERRAL {
            return None;
        }
        self.deferred_since = channel.recent_time();
        self.next_overdue(channel.is_writable())
    }

    /// The first deferred request whose response the client has room for, or else the first of all, within a limit.
    #[cold]
    fn next_overdue(&mut self, is_writable: bool) -> Option<StreamId> {
        self.deferred.retain(|&id| self.session.state(id).is_some());
        if is_writable && let Some(at) = self.deferred.iter().position(|&id| self.session.has_window_for_progress(id)) {
            return self.deferred.remove(at);
        }
        let ids = self.session.ids().into_iter();
        let forced = ids.filter(|&id| self.serving(id).is_some_and(|it| it.is_forced && it.place.is_some())).count();
        let id = self.deferred.pop_front_if(|_| forced < MAX_FORCED)?;
        self.serving(id)?.is_forced = true;
        Some(id)
    }

    pub(super) fn pass_stream_deadlines(&mut self, now: Instant, channel: &mut Channel<'_, Stream>) {
        let stall_timeout = channel.limits().stall_timeout;
        // While it is the socket that is full, the channel watches for a stall itself.
        let stalls_at = self.session.ids().into_iter().filter_map(|id| self.session.stalls_at(id, stall_timeout)).min();
        if channel.is_writable() && stalls_at.is_some_and(|at| at <= now) {
            self.reset_blocked_streams(channel);
        } else {
            self.alarm
                .ring_by(stalls_at.map(|at| if now < at { at } else { time::later(now, stall_timeout) }), channel);
        }
        for id in self.session.ids() {
            let deadline = match self.session.state(id) {
                Some(Some(StreamState::Serving(serving))) => {
                    let deadline = serving.exchange.deadline();
                    if deadline.is_some_and(|deadline| deadline <= now) {
                        serving.exchange.check_deadline(now);
                        serving.waker.wake();
                    }
                    deadline
                }
                Some(&mut Some(StreamState::Lingering(until))) if now < until => Some(until),
                _ => {
                    self.close(id, Code::NO_ERROR, channel);
                    continue;
                }
            };
            self.alarm.ring_by(deadline.filter(|&deadline| now < deadline), channel);
        }
    }

    /// The client has made no progress for too long, so every stream that waits for it ends at once.
    fn reset_blocked_streams(&mut self, channel: &mut Channel<'_, Stream>) {
        for id in std::mem::take(&mut self.deferred) {
            self.close(id, Code::REFUSED_STREAM, channel);
        }
        for id in self.session.ids() {
            if self.session.stalls_at(id, Duration::ZERO).is_some() {
                self.close(id, Code::CANCEL, channel);
            }
        }
    }
}
