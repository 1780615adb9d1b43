//! One HTTP/2 connection: a session, and an exchange for each stream that outlasts the read in which it opened.
//!
//! This file has the connection's own life: its events, its deadlines and its end.

mod held_heads;
mod output;
mod requests;
mod streams;

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use eddyline::channel::{Backpressure, Control, Pause};
use eddyline::pipeline::{Input, Stream};
use eddyline::{Application, Channel, Event, time};

use self::held_heads::{HeldHead, HeldHeads};
use self::streams::StreamState;
use super::content::Places;
use super::date::{self, DateLine};
use super::exchange::Scope;
use crate::alarm::Alarm;
use crate::http2::{Head, Role, Session, StreamId, StreamWaker, WokenStreams, transmit_control};

/// How long a client has to show that it has heard of a shutdown.
const GOAWAY_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Connection {
    scope: Scope,
    session: Session<StreamState>,
    woken: Arc<WokenStreams>,
    /// For the next request's first poll. A stream that then has to wait keeps it.
    spare_waker: StreamWaker,
    /// Requests of the current read whose bodies may yet arrive in it.
    expecting_body: VecDeque<(StreamId, Head)>,
    /// Requests that wait to be started because too many responses hold content. Some may have been reset.
    deferred: VecDeque<StreamId>,
    places: Places,
    /// When a deferred request was last started, or found overdue and unable to start.
    deferred_since: Instant,
    held_heads: Rc<HeldHeads>,
    partial_head: Option<HeldHead>,
    date: DateLine,
    /// Holds back input while the client does not take the replies that it has asked for.
    pause: Option<Pause>,
    /// When a stream last opened or closed.
    last_active: Instant,
    /// The deadline for the first request, until that has come.
    first_deadline: Option<Instant>,
    /// Once the client has been told that the connection is closing, when its time to open streams is over.
    goaway_deadline: Option<Instant>,
    alarm: Alarm,
}

impl Connection {
    pub(super) fn new(scope: Scope, first_deadline: Option<Instant>, channel: &Control) -> Self {
        let (limits, now, woken) = (scope.limits(), channel.recent_time(), WokenStreams::new(channel.waker().clone()));
        Self {
            session: Session::new(Role::Server { max_streams: limits.max_streams }, limits.max_head_bytes, now),
            scope,
            spare_waker: StreamWaker::new(&woken),
            woken,
            expecting_body: VecDeque::new(),
            deferred: VecDeque::new(),
            places: Places::default(),
            deferred_since: now,
            held_heads: HeldHeads::new(channel),
            partial_head: None,
            date: date::line(now),
            pause: None,
            last_active: now,
            first_deadline,
            goaway_deadline: None,
            alarm: Alarm::default(),
        }
    }

    /// Does `work` at the present time, and then sends what there is room for.
    #[inline(always)]
    fn run<T>(
        &mut self,
        channel: &mut Channel<'_, Stream>,
        work: impl FnOnce(&mut Self, &mut Channel<'_, Stream>) -> T,
    ) -> T {
        self.session.set_time(channel.recent_time());
        self.date = date::line(channel.recent_time());
        let result = work(self, channel);
        if self.session.has_waiting_streams() || !self.deferred.is_empty() {
            self.take_turns(channel);
        }
        transmit_control(&mut self.session, channel);
        if !self.session.takes_new_streams() && self.session.stream_count() == 0 {
            channel.close();
        }
        result
    }

    /// Warns the client, and after a round trip names the last stream that will be served.
    fn announce_close(&mut self, channel: &mut Channel<'_, Stream>) {
        if self.goaway_deadline.is_none() {
            self.session.announce_shutdown();
            self.goaway_deadline = Some(channel.recent_time() + GOAWAY_TIMEOUT);
            self.alarm.ring_by(self.goaway_deadline, channel);
        }
    }

    fn pass_deadlines(&mut self, now: Instant, channel: &mut Channel<'_, Stream>) {
        if self.goaway_deadline.is_some_and(|deadline| deadline <= now) {
            self.session.refuse_new_streams();
        } else {
            self.alarm.ring_by(self.goaway_deadline, channel);
        }
        self.pass_stream_deadlines(now, channel);
        if self.session.stream_count() > 0 || channel.backlog() > 0 {
            self.last_active = now;
        } else {
            self.session.shrink();
            (self.expecting_body, self.deferred) = Default::default();
        }
        match self.idle_deadline() {
            deadline if deadline <= now => self.announce_close(channel),
            deadline => self.alarm.ring_by(Some(deadline), channel),
        }
    }

    fn idle_deadline(&self) -> Instant {
        self.first_deadline.unwrap_or_else(|| time::later(self.last_active, self.scope.limits().idle_timeout))
    }
}

impl Application<Stream> for Connection {
    const DETECTS_TRUNCATION: bool = true;

    fn opened(&mut self, channel: &mut Channel<'_, Stream>) {
        // A long response keeps the channel full, and new requests and resets must still get through.
        channel.set_backpressure(Backpressure::KeepReading);
        transmit_control(&mut self.session, channel);
        let idle_deadline = time::later(self.last_active, self.scope.limits().idle_timeout);
        self.alarm.ring_by(Some(self.idle_deadline().min(idle_deadline)), channel);
    }

    fn read(&mut self, input: Input<'_>, channel: &mut Channel<'_, Stream>) {
        let mut rest = input.bytes();
        self.run(channel, |this, channel| {
            if let Err(violation) = this.receive(&mut rest, channel) {
                tracing::debug!(channel = %channel.id(), %violation, "an HTTP/2 connection failed");
                this.session.fail(violation);
                this.session.drop_streams().for_each(drop);
                transmit_control(&mut this.session, channel);
                channel.close();
            }
        });
        let taken = input.bytes().len() - rest.len();
        input.take(taken);
    }

    fn woken(&mut self, channel: &mut Channel<'_, Stream>) {
        self.run(channel, |this, channel| this.woken.take().into_iter().for_each(|id| this.resume(id, channel)));
    }

    fn event(&mut self, event: Event, channel: &mut Channel<'_, Stream>) {
        match event {
            Event::ReadComplete => {}
            Event::Writability(true) => self.run(channel, |this, _| this.pause = None),
            Event::Shutdown => self.run(channel, |this, channel| {
                this.scope.is_draining = true;
                this.announce_close(channel);
                this.session.ids().into_iter().for_each(|id| this.resume(id, channel));
            }),
            Event::EndOfInput => self.run(channel, |this, channel| {
                this.scope.has_input_ended = true;
                this.session.refuse_new_streams();
                this.session.ids().into_iter().for_each(|id| this.end_input(id, channel));
            }),
            event => channel.pass(event),
        }
    }

    fn timer(&mut self, channel: &mut Channel<'_, Stream>) {
        let now = self.alarm.rang();
        self.run(channel, |this, channel| this.pass_deadlines(now, channel));
    }

    fn closed(&mut self, _: &mut Channel<'_, Stream>) {
        // Their reports count what was not sent, which the handlers below forget when they are dropped.
        self.session.drop_streams().for_each(drop);
    }
}
