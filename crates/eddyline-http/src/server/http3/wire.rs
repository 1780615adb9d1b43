//! An HTTP/3 session as its requests see it.

use std::time::{Duration, Instant};

use eddyline::channel::Control;
use http::{StatusCode, Version};

use crate::http2::{Code, ResponseHead, StreamId};
use crate::http3::{Session, StreamOutput, code};
use crate::response::Successor;
use crate::server::date::DateLine;
use crate::server::exchange::{Length, Responder};
use crate::server::multiplex::{StreamState, Wire, response_head};
use crate::{Headers, Response};

pub(super) struct Http3Wire {
    pub(super) session: Session<StreamState>,
    pub(super) date: DateLine,
    /// When the requests' deadlines are next looked at.
    pub(super) alarm: Option<Instant>,
}

impl Wire for Http3Wire {
    const VERSION: Version = Version::HTTP_3;

    #[inline]
    fn channel(&self) -> &Control {
        self.session.channel()
    }

    fn ring_by(&mut self, deadline: Option<Instant>) {
        self.alarm = self.alarm.into_iter().chain(deadline).min();
    }

    fn ids(&self) -> Vec<StreamId> {
        self.session.ids()
    }

    fn state(&mut self, id: StreamId) -> Option<&mut Option<StreamState>> {
        self.session.state(id)
    }

    #[inline]
    fn close(&mut self, id: StreamId, reason: Code) {
        let code = match reason {
            Code::NO_ERROR => code::NO_ERROR,
            Code::REFUSED_STREAM => code::REQUEST_REJECTED,
            Code::CANCEL => code::REQUEST_CANCELLED,
            _ => code::INTERNAL_ERROR,
        };
        self.session.close(id, code);
    }

    fn has_grown(&self) -> bool {
        self.session.has_grown()
    }

    fn is_receiving(&mut self, id: StreamId) -> bool {
        self.session.is_receiving(id)
    }

    fn refill_window(&mut self, id: StreamId) {
        self.session.refill_window(id);
    }

    #[inline]
    fn responder(&mut self, id: StreamId) -> impl Responder {
        Output { stream: StreamOutput::new(&mut self.session, id), date: &self.date }
    }

    #[inline]
    fn has_unsent(&mut self, id: StreamId) -> bool {
        self.session.unsent_bytes(id) > 0
    }

    /// A full socket is one more reason for QUIC to have no room on a stream.
    fn is_writable(&self) -> bool {
        true
    }

    fn has_window(&mut self, id: StreamId) -> bool {
        !self.has_unsent(id)
    }

    /// QUIC does not tell before something is written.
    fn has_room_for_progress(&mut self, _: StreamId) -> bool {
        false
    }

    fn await_turn(&mut self, id: StreamId) {
        self.session.await_turn(id);
    }

    fn note_caught_up(&mut self, id: StreamId) {
        self.session.note_caught_up(id);
    }

    fn next_turn(&mut self) -> Option<StreamId> {
        self.session.next_turn()
    }

    fn stalls_at(&mut self, id: StreamId, timeout: Duration) -> Option<Instant> {
        self.session.stalls_at(id, timeout)
    }
}

struct Output<'o> {
    stream: StreamOutput<'o, StreamState>,
    date: &'o DateLine,
}

impl<'o> Responder for Output<'o> {
    type Sink = StreamOutput<'o, StreamState>;

    const VERSION: Version = Version::HTTP_3;
    const MUST_READ_WHOLE_REQUESTS: bool = false;

    #[inline]
    fn channel(&self) -> &Control {
        self.stream.session.channel()
    }

    fn interim(&mut self, status: StatusCode, headers: &Headers<'_>) {
        // Hints would pile up for a client that takes none.
        if status == StatusCode::CONTINUE || self.stream.unsent_bytes() == 0 {
            self.stream.response(ResponseHead { status, headers, date: None, len: None }, None);
        }
    }

    #[inline]
    fn head(&mut self, response: &Response, length: Length, whole_body: Option<&[u8]>, _: bool) -> bool {
        self.stream.response(response_head(response, length, self.date), whole_body)
    }

    fn body(&mut self) -> &mut Self::Sink {
        &mut self.stream
    }

    fn unsent_bytes(&mut self) -> u64 {
        self.stream.unsent_bytes() as u64
    }

    fn switch_protocols(&mut self, _: &Headers<'_>, _: Successor) -> bool {
        false
    }
}
