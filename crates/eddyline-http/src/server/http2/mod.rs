//! One HTTP/2 connection: a session, and the requests on its streams.
//!
//! This file has the connection's own life: its events, its deadlines and its end.

mod output;
mod requests;
mod wire;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use eddyline::channel::{Backpressure, Control, Pause};
use eddyline::pipeline::{Input, Stream};
use eddyline::{Application, Channel, Event};

use self::wire::Link;
use super::date;
use super::exchange::Scope;
use super::multiplex::Requests;
use crate::alarm::Alarm;
use crate::http2::{Head, Role, Session, StreamId, transmit_control};

/// How long a client has to show that it has heard of a shutdown.
const GOAWAY_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Connection {
    link: Link,
    requests: Requests,
    /// Requests of the current read whose bodies may yet arrive in it.
    expecting_body: VecDeque<(StreamId, Head)>,
    /// Holds back input while the client does not take the replies that it has asked for.
    pause: Option<Pause>,
    /// Once the client has been told that the connection is closing, when its time to open streams is over.
    goaway_deadline: Option<Instant>,
}

impl Connection {
    pub(super) fn new(scope: Scope, first_deadline: Option<Instant>, channel: &Control) -> Self {
        let (limits, now) = (scope.limits(), channel.recent_time());
        let session = Session::new(Role::Server { max_streams: limits.max_streams }, limits.max_head_bytes, now);
        Self {
            link: Link { session, date: date::line(now), alarm: Alarm::default() },
            requests: Requests::new(scope, first_deadline, channel),
            expecting_body: VecDeque::new(),
            pause: None,
            goaway_deadline: None,
        }
    }

    /// Does `work` at the present time, and then sends what there is room for.
    #[inline(always)]
    fn run<T>(
        &mut self,
        channel: &mut Channel<'_, Stream>,
        work: impl FnOnce(&mut Self, &mut Channel<'_, Stream>) -> T,
    ) -> T {
        self.link.session.set_time(channel.recent_time());
        self.link.date = date::line(channel.recent_time());
        let result = work(self, channel);
        if self.link.session.has_waiting_streams() || self.requests.has_deferred() {
            self.requests.take_turns(&mut self.link.on(channel));
        }
        transmit_control(&mut self.link.session, channel);
        if !self.link.session.takes_new_streams() && self.link.session.stream_count() == 0 {
            channel.close();
        }
        result
    }

    /// Warns the client, and after a round trip names the last stream that will be served.
    fn announce_close(&mut self, channel: &mut Channel<'_, Stream>) {
        if self.goaway_deadline.is_none() {
            self.link.session.announce_shutdown();
            self.goaway_deadline = Some(channel.recent_time() + GOAWAY_TIMEOUT);
            self.link.alarm.ring_by(self.goaway_deadline, channel);
        }
    }

    fn pass_deadlines(&mut self, now: Instant, channel: &mut Channel<'_, Stream>) {
        if self.goaway_deadline.is_some_and(|deadline| deadline <= now) {
            self.link.session.refuse_new_streams();
        } else {
            self.link.alarm.ring_by(self.goaway_deadline, channel);
        }
        let is_idle = self.link.session.stream_count() == 0 && channel.backlog() == 0;
        if is_idle {
            self.link.session.shrink();
            self.expecting_body = VecDeque::new();
        }
        if self.requests.pass_deadlines(now, is_idle, &mut self.link.on(channel)) {
            self.announce_close(channel);
        }
    }
}

impl Application<Stream> for Connection {
    const DETECTS_TRUNCATION: bool = true;

    fn opened(&mut self, channel: &mut Channel<'_, Stream>) {
        // A long response keeps the channel full, and new requests and resets must still get through.
        channel.set_backpressure(Backpressure::KeepReading);
        transmit_control(&mut self.link.session, channel);
        self.link.alarm.ring_by(Some(self.requests.first_check()), channel);
    }

    fn read(&mut self, input: Input<'_>, channel: &mut Channel<'_, Stream>) {
        let mut rest = input.bytes();
        self.run(channel, |this, channel| {
            if let Err(violation) = this.receive(&mut rest, channel) {
                tracing::debug!(channel = %channel.id(), %violation, "an HTTP/2 connection failed");
                this.link.session.fail(violation);
                this.link.session.drop_streams().for_each(drop);
                transmit_control(&mut this.link.session, channel);
                channel.close();
            }
        });
        let taken = input.bytes().len() - rest.len();
        input.take(taken);
    }

    fn woken(&mut self, channel: &mut Channel<'_, Stream>) {
        self.run(channel, |this, channel| this.requests.resume_woken(&mut this.link.on(channel)));
    }

    fn event(&mut self, event: Event, channel: &mut Channel<'_, Stream>) {
        match event {
            Event::ReadComplete => {}
            Event::Writability(true) => self.run(channel, |this, _| this.pause = None),
            Event::Shutdown => self.run(channel, |this, channel| {
                this.announce_close(channel);
                this.requests.drain(&mut this.link.on(channel));
            }),
            Event::EndOfInput => self.run(channel, |this, channel| {
                this.link.session.refuse_new_streams();
                this.requests.end_input(&mut this.link.on(channel));
            }),
            event => channel.pass(event),
        }
    }

    fn timer(&mut self, channel: &mut Channel<'_, Stream>) {
        let now = self.link.alarm.rang();
        self.run(channel, |this, channel| this.pass_deadlines(now, channel));
    }

    fn closed(&mut self, _: &mut Channel<'_, Stream>) {
        // Their reports count what was not sent, which the handlers below forget when they are dropped.
        self.link.session.drop_streams().for_each(drop);
    }
}
