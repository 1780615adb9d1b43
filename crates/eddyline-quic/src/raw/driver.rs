//! The application on a connection's channel, which runs quinn's state machine and the multiplexer above it.

use std::rc::Rc;
use std::task::Poll;
use std::time::{Duration, Instant};

use eddyline::channel::Control;
use eddyline::pipeline::{Input, Stream};
use eddyline::{Application, Channel, Event, Pipeline, time};
use quinn_proto::{ConnectionHandle, VarInt};

use super::endpoint::Endpoint;
use super::streams::State;
use super::{Multiplexer, Streams};
use crate::{Limits, QuicError, Session};

pub(super) struct Driver<M> {
    endpoint: Rc<Endpoint>,
    handle: ConnectionHandle,
    streams: Streams,
    phase: Phase<M>,
    ping_period: Duration,
    is_stopping: bool,
    /// When the channel's timer fires. It is moved only to make it earlier, so that most packets cost no timer.
    alarm: Option<Instant>,
}

enum Phase<M> {
    Handshaking(Handshake<M>),
    Open(M),
    /// This side has closed the connection, and tells that again to a peer that goes on sending.
    Closing,
}

pub(super) struct Handshake<M> {
    pub(super) deadline: Instant,
    pub(super) finish: Box<dyn FnOnce(&Streams) -> M>,
}

impl<M: Multiplexer> Driver<M> {
    pub(super) fn pipeline(
        endpoint: Rc<Endpoint>,
        handle: ConnectionHandle,
        streams: Streams,
        handshake: Handshake<M>,
        limits: &Limits,
    ) -> Pipeline {
        let (phase, ping_period) = (Phase::Handshaking(handshake), limits.ping_period());
        Pipeline::new().finish(Self { endpoint, handle, streams, phase, ping_period, is_stopping: false, alarm: None })
    }

    fn run(&mut self, channel: &mut Channel<'_, Stream>) {
        if !channel.is_open() {
            return;
        }
        self.streams.set_advancing(true);
        self.finish_handshake();
        let (mut deadline, is_busy) = match &mut self.phase {
            Phase::Handshaking(handshake) => (Some(handshake.deadline), true),
            Phase::Open(multiplexer) => (multiplexer.advance(&self.streams), multiplexer.is_busy(&self.streams)),
            Phase::Closing => (None, false),
        };
        self.streams.set_advancing(false);

        let (now, paused, mut state) = (time::now(), self.streams.paused_streams(), self.streams.state());
        if is_busy && matches!(self.phase, Phase::Open(_)) {
            if state.last_heard + self.ping_period <= now {
                state.quinn.ping();
                state.last_heard = now;
            }
            deadline = earlier(deadline, Some(state.last_heard + self.ping_period));
        }
        adjust_windows(&mut state, is_busy, paused, channel, now);
        let State { pieces, quinn, .. } = &mut *state;
        if let Err(error) = pieces.reserve(quinn) {
            return channel.fail(error.into());
        }
        while let Some(event) = state.quinn.poll_endpoint_events() {
            // The endpoint hears of the end when the channel has closed, so that the handle is not reused before.
            if !event.is_drained()
                && let Some(answer) = self.endpoint.quinn.borrow_mut().handle_event(self.handle, event)
            {
                state.quinn.handle_event(answer);
            }
        }
        self.endpoint.transmit(&mut state.quinn, channel, now);
        let (deadline, has_ended) = (earlier(deadline, state.quinn.poll_timeout()), state.quinn.is_closed());
        drop(state);

        if has_ended {
            self.end(is_busy, channel);
        }
        if let Some(deadline) = deadline.filter(|&deadline| self.alarm.is_none_or(|set| deadline < set)) {
            self.alarm = Some(deadline);
            channel.set_timer(deadline);
        }
    }

    fn finish_handshake(&mut self) {
        let is_established = |state: &State| !state.quinn.is_handshaking() && !state.quinn.is_closed();
        if matches!(self.phase, Phase::Handshaking(_))
            && is_established(&self.streams.state())
            && let Phase::Handshaking(handshake) = std::mem::replace(&mut self.phase, Phase::Closing)
        {
            let session = Session::new(self.streams.state().quinn.crypto_session());
            self.streams.control().set_state(session);
            self.phase = Phase::Open((handshake.finish)(&self.streams));
        }
    }

    /// Drops the multiplexer of a connection that has ended, and closes the channel unless the peer may need telling again.
    fn end(&mut self, was_busy: bool, channel: &Control) {
        while self.streams.next_event().is_some() {}
        let was_established = !matches!(std::mem::replace(&mut self.phase, Phase::Closing), Phase::Handshaking(_));
        let (ending, state) = (self.streams.ending(), self.streams.state());
        let may_linger = was_established && !self.is_stopping && state.quinn.side().is_server();
        match ending {
            Some(QuicError::Closed { .. }) if may_linger && !state.quinn.is_drained() => {}
            Some(ending) if ending.is_close_with(0) || ending.is_close_with(M::NO_ERROR) => channel.close(),
            Some(QuicError::TimedOut) if !was_busy => channel.close(),
            ending => channel.fail(ending.map_or(eddyline::Error::Closed, Into::into)),
        }
    }

    /// Tells the peer that the channel is closing, unless the connection has ended already.
    fn say_farewell(&mut self, channel: &Control) {
        self.streams.close(if channel.error().is_some() { M::INTERNAL_ERROR } else { M::NO_ERROR }, "");
        self.endpoint.transmit(&mut self.streams.state().quinn, channel, channel.recent_time());
        while self.streams.next_event().is_some() {}
        self.phase = Phase::Closing;
    }
}

fn adjust_windows(state: &mut State, is_busy: bool, paused: usize, channel: &Control, now: Instant) {
    let (State { quinn, receive_window, send_window, .. }, budget) = (state, channel.input_budget());
    if let Some(bytes) = receive_window.adjust(paused, budget, quinn.rtt(), now) {
        quinn.set_receive_window(VarInt::try_from(bytes).unwrap_or(VarInt::MAX));
    }
    if let Some(bytes) = send_window.grow(budget, || quinn.congestion_state().window()) {
        quinn.set_send_window(bytes as u64);
        channel.wake();
    } else if !is_busy && let Some(bytes) = send_window.release() {
        quinn.set_send_window(bytes as u64);
    }
}

fn earlier(first: Option<Instant>, second: Option<Instant>) -> Option<Instant> {
    first.into_iter().chain(second).min()
}

impl<M: Multiplexer> Application<Stream> for Driver<M> {
    fn read(&mut self, _: Input<'_>, _: &mut Channel<'_, Stream>) {}

    fn woken(&mut self, channel: &mut Channel<'_, Stream>) {
        self.run(channel);
    }

    fn timer(&mut self, channel: &mut Channel<'_, Stream>) {
        let now = time::now();
        self.alarm = None;
        if matches!(&self.phase, Phase::Handshaking(handshake) if handshake.deadline <= now)
            && self.streams.state().quinn.is_handshaking()
        {
            return channel.fail(QuicError::TimedOut.into());
        }
        self.streams.state().quinn.handle_timeout(now);
        self.run(channel);
    }

    fn event(&mut self, event: Event, channel: &mut Channel<'_, Stream>) {
        match event {
            Event::EndOfInput => {}
            Event::Shutdown => {
                self.is_stopping = true;
                self.finish_handshake();
                match &mut self.phase {
                    Phase::Open(multiplexer) => multiplexer.shut_down(&self.streams),
                    _ => self.streams.close(M::NO_ERROR, ""),
                }
                self.run(channel);
            }
            event => channel.pass(event),
        }
    }

    fn close(&mut self, channel: &mut Channel<'_, Stream>) -> Poll<()> {
        self.say_farewell(channel);
        Poll::Ready(())
    }

    fn closed(&mut self, channel: &mut Channel<'_, Stream>) {
        self.say_farewell(channel);
    }
}

impl<M> Drop for Driver<M> {
    fn drop(&mut self) {
        self.endpoint.remove(self.handle);
    }
}
