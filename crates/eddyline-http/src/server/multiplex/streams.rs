//! The streams that outlast the read in which they opened: their turns, their deadlines and their ends.

use std::task::Context;
use std::time::{Duration, Instant};

use eddyline::time;

use super::held_heads::HeldHead;
use super::{Requests, Wire};
use crate::http2::{Code, StreamId, StreamWaker};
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

pub(in crate::server) enum StreamState {
    Serving(Box<Serving>),
    /// The stream is closed at this time. Until then the rest of a request that has been answered is dropped, or a head
    /// that is not whole yet is awaited.
    Expiring(Instant),
}

pub(in crate::server) struct Serving {
    exchange: Exchange,
    waker: StreamWaker,
    place: Option<Place>,
    /// It counts against [`MAX_FORCED`] while it has a place.
    is_forced: bool,
    /// Until the response has started and none of it waits unsent, since its head may repeat much of the request's.
    head: Option<HeldHead>,
    trailers: Option<HeldHead>,
}

impl Requests {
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
    pub(super) fn adopt(&mut self, id: StreamId, mut exchange: Exchange, head_bytes: usize, wire: &mut impl Wire) {
        let progress = self.advance(id, &mut exchange, &self.spare_waker, wire);
        if matches!(progress, Progress::Finished | Progress::Broken) {
            return self.finish(id, progress, wire);
        }
        let waker = std::mem::replace(&mut self.spare_waker, StreamWaker::new(&self.woken));
        let head = Some(self.held_heads.hold(head_bytes));
        self.keep(
            id,
            Box::new(Serving { exchange, waker, place: None, is_forced: false, head, trailers: None }),
            progress,
            wire,
        );
    }

    /// Like [`adopt`](Self::adopt), for an exchange that has not been started.
    pub(super) fn adopt_deferred(
        &mut self,
        id: StreamId,
        mut exchange: Exchange,
        head_bytes: usize,
        wire: &mut impl Wire,
    ) {
        if self.may_start_request() {
            exchange.start(&self.scope);
        } else {
            if self.deferred.is_empty() {
                self.deferred_since = wire.channel().recent_time();
            }
            self.deferred.retain(|&other| wire.state(other).is_some());
            self.deferred.push_back(id);
        }
        self.adopt(id, exchange, head_bytes, wire);
    }

    /// Advances a stream's exchange, if it still has one.
    pub(super) fn resume(&mut self, id: StreamId, wire: &mut impl Wire) {
        let is_serving = |state: &mut StreamState| matches!(state, StreamState::Serving(_));
        let state = wire.state(id).and_then(|state| state.take_if(is_serving));
        let Some(StreamState::Serving(mut serving)) = state else { return };
        match self.advance(id, &mut serving.exchange, &serving.waker, wire) {
            progress @ (Progress::Finished | Progress::Broken) => self.finish(id, progress, wire),
            progress => self.keep(id, serving, progress, wire),
        }
    }

    fn advance(&self, id: StreamId, exchange: &mut Exchange, waker: &StreamWaker, wire: &mut impl Wire) -> Progress {
        let progress = exchange.advance(&self.scope, &mut wire.responder(id), &mut Context::from_waker(waker.arm(id)));
        if progress == Progress::Finished && wire.has_unsent(id) { Progress::NeedsRoom } else { progress }
    }

    fn keep(&mut self, id: StreamId, mut serving: Box<Serving>, progress: Progress, wire: &mut impl Wire) {
        if progress == Progress::NeedsRoom {
            if self.scope.has_input_ended && !wire.has_window(id) {
                return self.finish(id, Progress::Broken, wire);
            }
            wire.await_turn(id);
            if serving.exchange.may_stall() {
                wire.note_caught_up(id);
            }
            let stalls_at = wire.stalls_at(id, wire.channel().limits().stall_timeout);
            wire.ring_by(stalls_at);
        } else if serving.exchange.content().is_none() {
            // A body that is being produced waits for its producer. A file that waits for the disk is still behind.
            wire.note_caught_up(id);
        }
        if serving.exchange.upload().is_some_and(|upload| upload.demand() == Demand::Wanted) {
            wire.refill_window(id);
        }
        wire.ring_by(serving.exchange.deadline());
        let has_unsent = wire.has_unsent(id);
        serving.head.take_if(|_| serving.exchange.has_response_started() && !has_unsent);
        serving.place = match (serving.exchange.content(), serving.place.take()) {
            (Some(content), former) => former
                .filter(|place| place.suits(content))
                .or_else(|| Some(self.places.take(content, self.scope.reserve()))),
            // The last piece of a body keeps all of it in memory.
            (None, former) => former.filter(|_| has_unsent),
        };
        set_state(id, StreamState::Serving(serving), wire);
    }

    fn finish(&mut self, id: StreamId, progress: Progress, wire: &mut impl Wire) {
        if progress == Progress::Finished && wire.is_receiving(id) && !self.scope.has_input_ended {
            let until = wire.channel().recent_time() + LINGER;
            wire.refill_window(id);
            set_state(id, StreamState::Expiring(until), wire);
            return wire.ring_by(Some(until));
        }
        self.close(id, if progress == Progress::Finished { Code::NO_ERROR } else { Code::INTERNAL_ERROR }, wire);
    }

    fn close(&mut self, id: StreamId, code: Code, wire: &mut impl Wire) {
        wire.close(id, code);
        self.note_closed(wire);
    }

    pub(in crate::server) fn note_closed(&mut self, wire: &mut impl Wire) {
        self.last_active = wire.channel().recent_time();
        self.free_memory_soon(wire);
    }

    pub(in crate::server) fn free_memory_soon(&mut self, wire: &mut impl Wire) {
        if wire.has_grown() {
            wire.ring_by(Some(wire.channel().recent_time() + MEMORY_KEPT));
        }
    }

    /// Takes part of a request's body, and perhaps its `end` with any trailers.
    pub(in crate::server) fn receive_body(
        &mut self,
        id: StreamId,
        data: &[u8],
        end: Option<Option<&Headers<'_>>>,
        wire: &mut impl Wire,
    ) {
        let has_room_for_trailers = self.held_heads.has_room(wire.channel());
        match wire.state(id) {
            Some(Some(StreamState::Serving(serving))) => {
                if let Some(upload) = serving.exchange.upload() {
                    upload.push(data);
                    match end {
                        Some(Some(_)) if !has_room_for_trailers => upload.fail(Error::over_budget()),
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
            Some(_) if end.is_some() => self.close(id, Code::NO_ERROR, wire),
            _ => wire.refill_window(id),
        }
    }

    /// The client will send nothing more on any stream, since its input has ended.
    pub(in crate::server) fn end_input(&mut self, wire: &mut impl Wire) {
        self.scope.has_input_ended = true;
        for id in wire.ids() {
            let Some(serving) = serving(id, wire) else {
                self.close(id, Code::NO_ERROR, wire);
                continue;
            };
            serving.exchange.upload().into_iter().for_each(|upload| upload.cut_short());
            self.resume(id, wire);
        }
    }

    /// Lets the streams that wait for room send in turn, and starts deferred requests as others end.
    pub(in crate::server) fn take_turns(&mut self, wire: &mut impl Wire) {
        loop {
            if let Some(id) = self.next_to_start(wire) {
                if let Some(Some(StreamState::Serving(serving))) = wire.state(id) {
                    serving.exchange.start(&self.scope);
                    self.deferred_since = wire.channel().recent_time();
                    self.resume(id, wire);
                }
            } else if let Some(id) = wire.is_writable().then(|| wire.next_turn()).flatten() {
                self.resume(id, wire);
            } else {
                let next_start = self.deferred_since + MAX_DEFERRAL;
                return wire.ring_by((!self.deferred.is_empty()).then_some(next_start));
            }
        }
    }

    fn next_to_start(&mut self, wire: &mut impl Wire) -> Option<StreamId> {
        if self.deferred.is_empty() || self.has_room_for_content() {
            return self.deferred.pop_front();
        }
        if wire.channel().recent_time() < self.deferred_since + MAX_DEFERRAL {
            return None;
        }
        self.deferred_since = wire.channel().recent_time();
        self.next_overdue(wire)
    }

    /// The first deferred request whose response the client has room for, or else the first of all, within a limit.
    #[cold]
    fn next_overdue(&mut self, wire: &mut impl Wire) -> Option<StreamId> {
        self.deferred.retain(|&id| wire.state(id).is_some());
        if let Some(at) = self.deferred.iter().position(|&id| wire.has_room_for_progress(id)) {
            return self.deferred.remove(at);
        }
        let ids = wire.ids().into_iter();
        let forced = ids.filter(|&id| serving(id, wire).is_some_and(|it| it.is_forced && it.place.is_some())).count();
        let id = self.deferred.pop_front_if(|_| forced < MAX_FORCED)?;
        serving(id, wire)?.is_forced = true;
        Some(id)
    }

    pub(super) fn pass_stream_deadlines(&mut self, now: Instant, wire: &mut impl Wire) {
        let stall_timeout = wire.channel().limits().stall_timeout;
        // While it is the socket that is full, the channel watches for a stall itself.
        let stalls_at = wire.ids().into_iter().filter_map(|id| wire.stalls_at(id, stall_timeout)).min();
        if wire.is_writable() && stalls_at.is_some_and(|at| at <= now) {
            self.reset_blocked_streams(wire);
        } else {
            wire.ring_by(stalls_at.map(|at| if now < at { at } else { time::later(now, stall_timeout) }));
        }
        for id in wire.ids() {
            let deadline = match wire.state(id) {
                Some(Some(StreamState::Serving(serving))) => {
                    let deadline = serving.exchange.deadline();
                    if deadline.is_some_and(|deadline| deadline <= now) {
                        serving.exchange.check_deadline(now);
                        serving.waker.wake();
                    }
                    deadline
                }
                Some(&mut Some(StreamState::Expiring(until))) if now < until => Some(until),
                _ => {
                    self.close(id, Code::NO_ERROR, wire);
                    continue;
                }
            };
            wire.ring_by(deadline.filter(|&deadline| now < deadline));
        }
    }

    /// The client has made no progress for too long, so every stream that waits for it ends at once.
    fn reset_blocked_streams(&mut self, wire: &mut impl Wire) {
        for id in std::mem::take(&mut self.deferred) {
            self.close(id, Code::REFUSED_STREAM, wire);
        }
        for id in wire.ids() {
            if wire.stalls_at(id, Duration::ZERO).is_some() {
                self.close(id, Code::CANCEL, wire);
            }
        }
    }
}

fn set_state(id: StreamId, state: StreamState, wire: &mut impl Wire) {
    *wire.state(id).expect("only its own end closes a stream") = Some(state);
}

fn serving(id: StreamId, wire: &mut impl Wire) -> Option<&mut Serving> {
    match wire.state(id)? {
        Some(StreamState::Serving(serving)) => Some(serving),
        _ => None,
    }
}
