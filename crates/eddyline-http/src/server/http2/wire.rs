//! An HTTP/2 session as its requests see it.

use std::time::{Duration, Instant};

use eddyline::Channel;
use eddyline::channel::Control;
use eddyline::pipeline::Stream;
use http::Version;

use super::output::Output;
use crate::alarm::Alarm;
use crate::http2::{Code, PROGRESS_BYTES, Session, StreamId, StreamOutput};
use crate::server::date::DateLine;
use crate::server::exchange::Responder;
use crate::server::multiplex::{StreamState, Wire};

pub(super) struct Link {
    pub(super) session: Session<StreamState>,
    pub(super) date: DateLine,
    pub(super) alarm: Alarm,
}

pub(super) struct Http2Wire<'w, 'c> {
    link: &'w mut Link,
    channel: &'w mut Channel<'c, Stream>,
}

impl Link {
    #[inline(always)]
    pub(super) fn on<'w, 'c>(&'w mut self, channel: &'w mut Channel<'c, Stream>) -> Http2Wire<'w, 'c> {
        Http2Wire { link: self, channel }
    }
}

impl Wire for Http2Wire<'_, '_> {
    const VERSION: Version = Version::HTTP_2;

    #[inline(always)]
    fn channel(&self) -> &Control {
        self.channel
    }

    fn ring_by(&mut self, deadline: Option<Instant>) {
        self.link.alarm.ring_by(deadline, self.channel);
    }

    fn ids(&self) -> Vec<StreamId> {
        self.link.session.ids()
    }

    fn state(&mut self, id: StreamId) -> Option<&mut Option<StreamState>> {
        self.link.session.state(id)
    }

    #[inline(always)]
    fn close(&mut self, id: StreamId, code: Code) {
        self.link.session.close(id, code);
    }

    fn has_grown(&self) -> bool {
        self.link.session.has_grown()
    }

    fn is_receiving(&mut self, id: StreamId) -> bool {
        self.link.session.is_receiving(id)
    }

    fn refill_window(&mut self, id: StreamId) {
        self.link.session.refill_window(id);
    }

    #[inline(always)]
    fn responder(&mut self, id: StreamId) -> impl Responder {
        Output { stream: StreamOutput::new(&mut self.link.session, self.channel, id), date: &self.link.date }
    }

    #[inline(always)]
    fn has_unsent(&mut self, _: StreamId) -> bool {
        false
    }

    fn is_writable(&self) -> bool {
        self.channel.is_writable()
    }

    fn has_window(&mut self, id: StreamId) -> bool {
        self.link.session.window(id) > 0
    }

    fn has_room_for_progress(&mut self, id: StreamId) -> bool {
        self.is_writable() && self.link.session.window(id) >= PROGRESS_BYTES
    }

    fn await_turn(&mut self, id: StreamId) {
        self.link.session.await_turn(id);
    }

    fn note_caught_up(&mut self, id: StreamId) {
        self.link.session.note_caught_up(id);
    }

    fn next_turn(&mut self) -> Option<StreamId> {
        self.link.session.next_turn()
    }

    fn stalls_at(&mut self, id: StreamId, timeout: Duration) -> Option<Instant> {
        self.link.session.stalls_at(id, timeout)
    }
}
