//! The way down, and the end: flushing, watching for a stall, lingering and closing.

use std::time::Duration;

use eddyline_driver::Close;

use super::{Inner, SocketState};
use crate::control::{Control, Facts, InputState, OutputState, State, Trigger};
use crate::pipeline::{Pipeline, Visit};
use crate::{Error, time};

/// How often in a stall timeout the kernel is asked whether the peer has taken anything. It reports room for more only
/// once a third of its buffer has gone, which can take a slow reader minutes.
const STALL_CHECKS: u32 = 8;
/// How often it is asked at least, once only a slow reader keeps a channel lingering.
const LINGER_CHECK_PERIOD: Duration = Duration::from_secs(1);

impl Inner {
    #[inline]
    pub(super) fn flush_handlers(&mut self, control: &Control) {
        let state = &*control.0;
        if state.output() == OutputState::Open {
            return self.visit(Visit::Flush, control);
        }
        // Handlers may have a last word about an error, and an edit may change who says farewell.
        self.settle(control);
        self.after_input(control);
        if matches!(state.output(), OutputState::Ending | OutputState::Flushing) {
            let close = |pipeline: &mut Pipeline| pipeline.0.close(&mut self.wire, control).is_ready();
            let has_ended = self.pipeline.as_mut().is_none_or(close);
            self.visit(Visit::Flush, control);
            if has_ended && state.held.get() == 0 {
                state.apply(Trigger::HandlersFinished);
            }
        }
    }

    #[inline]
    pub(super) fn flush_socket(&mut self, control: &Control) {
        let state = &*control.0;
        if !state.output().is_over() {
            state.note_flushed();
            self.wire.send();
            self.wire.check_limit();
        }
        self.wire.claim_backlog();
        if state.output() != OutputState::Open {
            self.wind_down(control);
        }
        if self.deadline.is_none() && self.waits_for_progress(state) {
            self.deadline =
                control.timer_at(time::later(state.last_sent.get(), state.limits().stall_timeout / STALL_CHECKS));
        }
    }

    fn wind_down(&mut self, control: &Control) {
        let state = &*control.0;
        let both_sides_are_done = control.is_closing() && control.peer_has_ended();
        if state.output() == OutputState::Draining && self.wire.is_empty() {
            state.apply(Trigger::AllSent);
            if let Some(mut driver) = state.driver().filter(|_| !both_sides_are_done) {
                driver.shutdown(state.token);
            }
        }
        match (state.output(), state.input()) {
            (OutputState::Aborted, _) => self.close_socket(Close::Reset, control),
            (OutputState::Finished, InputState::Aborted) => self.close_socket(Close::Orderly, control),
            (OutputState::Finished, _) if both_sides_are_done => self.close_socket(Close::Orderly, control),
            // The application kept the end of its input in order to go on writing, and has now ended its output too.
            (OutputState::Finished, InputState::Ended) => control.close(),
            (OutputState::Finished, InputState::Closing | InputState::Failed)
                if self.socket == SocketState::Open && !state.facts.any(Facts::SOCKET_UNREAD) =>
            {
                self.socket = SocketState::Lingering;
                self.deadline = control.timer_at(time::later(state.core.now(), state.limits().linger));
            }
            _ => {}
        }
    }

    #[inline]
    fn waits_for_progress(&self, state: &State) -> bool {
        match state.output() {
            OutputState::Open => !self.wire.is_empty(),
            OutputState::Ending | OutputState::Flushing | OutputState::Draining => true,
            OutputState::Finished | OutputState::Aborted => false,
        }
    }

    pub(super) fn pass_deadline(&mut self, control: &Control) {
        let state = &*control.0;
        let is_lingering = self.socket == SocketState::Lingering;
        if !is_lingering && !self.waits_for_progress(state) {
            return;
        }
        let (limits, now) = (state.limits(), state.core.phase_start.get());
        let undelivered = state.driver().and_then(|driver| driver.undelivered_bytes(state.token));
        if std::mem::replace(&mut self.undelivered, undelivered).is_some_and(|before| Some(before) != undelivered) {
            state.last_sent.set(now);
        }
        let stalls_at = time::later(state.last_sent.get(), limits.stall_timeout);
        // A closed socket answers input with a reset, which would destroy what the kernel still holds for a slow
        // reader. The end of the stream counts as one byte there.
        if is_lingering && (stalls_at <= now || undelivered.is_none_or(|bytes| bytes <= 1)) {
            self.close_socket(Close::Orderly, control);
        } else if stalls_at <= now {
            control.abort(Error::Stalled(limits.stall_timeout));
        } else {
            let period = limits.stall_timeout / STALL_CHECKS;
            let period = if is_lingering { period.min(LINGER_CHECK_PERIOD) } else { period };
            self.deadline = control.timer_at(stalls_at.min(time::later(now, period)));
        }
    }

    /// Stops lingering for a peer that sends too much.
    #[cold]
    pub(super) fn note_discarded(&mut self, bytes: usize, control: &Control) {
        self.discarded += bytes as u64;
        if self.discarded > control.limits().max_linger_bytes {
            self.close_socket(Close::Orderly, control);
        }
    }

    pub(super) fn close_socket(&mut self, how: Close, control: &Control) {
        if std::mem::replace(&mut self.socket, SocketState::Closing) != SocketState::Closing {
            match control.0.driver() {
                Some(mut driver) => driver.close(control.0.token, how),
                None => control.0.core.sources.mark_closed(control.0.token),
            }
        }
    }
}
