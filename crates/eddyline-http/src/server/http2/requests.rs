//! From a session's events to exchanges.

use eddyline::Channel;
use eddyline::pipeline::Stream;
use http::{StatusCode, Version};

use super::Connection;
use super::output::Output;
use super::streams::StreamState;
use crate::http1::{MAX_FIELDS, check_expectation, too_long, too_many_fields};
use crate::http2::{Code, Event, Head, HeadBuffer, StreamId, StreamOutput, Violation, has_room_for_replies};
use crate::server::exchange::{Arrival, Exchange, RequestHead};
use crate::{Error, Headers};

/// Requests stop waiting for their bodies when their heads take this much.
const MAX_WAITING_HEAD_BYTES: usize = 128 << 10;

impl Connection {
    /// Acts on the whole frames at the front of `input`.
    #[inline]
    pub(super) fn receive(&mut self, input: &mut &[u8], channel: &mut Channel<'_, Stream>) -> Result<(), Violation> {
        let mut heads = HeadBuffer::default();
        while let Some(event) = self.session.receive(input, &mut heads).inspect_err(|_| self.expecting_body.clear())? {
            match event {
                Event::Head { id, head, is_end: true } => self.begin(id, &head, Some(&[]), &heads, channel),
                // A short body usually follows in the same read, though perhaps behind other heads. If the request
                // waits for it, it can be served from the input like one that has no body.
                Event::Head { id, head, is_end: false } => self.expecting_body.push_back((id, head)),
                event => self.continue_request(event, &heads, channel),
            }
            if heads.len() > MAX_WAITING_HEAD_BYTES {
                self.begin_streaming(&heads, channel);
            }
            if self.expecting_body.is_empty() {
                heads.clear();
            }
            if !has_room_for_replies(channel) {
                self.pause = Some(channel.pause());
                break;
            }
        }
        self.begin_streaming(&heads, channel);
        self.partial_head = self.session.partial_block_bytes().map(|bytes| self.held_heads.hold(bytes));
        if self.partial_head.is_some() && !self.held_heads.has_room(channel) {
            return Err(Violation::new(Code::ENHANCE_YOUR_CALM, "the server has no room for a header block"));
        }
        Ok(())
    }

    #[inline(never)]
    fn continue_request(
        &mut self,
        event: Event<'_, StreamState>,
        heads: &HeadBuffer,
        channel: &mut Channel<'_, Stream>,
    ) {
        let (Event::Data { id, .. } | Event::Trailers { id, .. } | Event::Reset { id, .. }) = event else { return };
        let place = self.expecting_body.iter().position(|(waiting, _)| *waiting == id);
        match (place.and_then(|place| self.expecting_body.remove(place)), &event) {
            (_, Event::Reset { .. }) => return self.note_closed(channel),
            (Some((_, head)), Event::Data { data, is_end: true, .. }) => {
                self.free_memory_soon(channel);
                return self.begin_with_body(id, &head, Some(data), heads, channel);
            }
            (Some((_, head)), _) => self.begin_with_body(id, &head, None, heads, channel),
            (None, _) => {}
        }
        match event {
            Event::Data { data, is_end, .. } => self.receive_body(id, data, is_end.then_some(None), channel),
            Event::Trailers { trailers, .. } => {
                self.receive_body(id, &[], Some(Some(&heads.headers(&trailers))), channel)
            }
            _ => {}
        }
    }

    /// Begins the requests whose bodies are not here yet.
    #[inline]
    fn begin_streaming(&mut self, heads: &HeadBuffer, channel: &mut Channel<'_, Stream>) {
        while let Some((id, head)) = self.expecting_body.pop_front() {
            self.begin_with_body(id, &head, None, heads, channel);
        }
    }

    #[inline(never)]
    fn begin_with_body(
        &mut self,
        id: StreamId,
        head: &Head,
        whole_body: Option<&[u8]>,
        heads: &HeadBuffer,
        channel: &mut Channel<'_, Stream>,
    ) {
        self.begin(id, head, whole_body, heads, channel);
    }

    #[inline(always)]
    fn begin(
        &mut self,
        id: StreamId,
        head: &Head,
        whole_body: Option<&[u8]>,
        heads: &HeadBuffer,
        channel: &mut Channel<'_, Stream>,
    ) {
        (self.last_active, self.first_deadline) = (channel.recent_time(), None);
        let (method, target, field_lines) = (heads.get(head.method), heads.get(head.path), heads.get(head.lines));
        let request = RequestHead { method, target, version: Version::HTTP_2, field_lines };
        let streaming = Arrival::Streaming { len: head.content_length, expects_continue: head.has_expect };
        let arrival = whole_body.map_or(streaming, Arrival::Whole);
        let is_unusual = head.is_oversized || head.field_count > MAX_FIELDS || head.has_expect || method == b"CONNECT";
        if is_unusual || !self.may_start_request() || !self.held_heads.has_room(channel) {
            return self.begin_unusual(id, request, arrival, head, heads.get(head.protocol), channel);
        }
        let output = &mut Output { stream: StreamOutput::new(&mut self.session, channel, id), date: &self.date };
        match Exchange::begin(&self.scope, request, arrival, output, || self.spare_waker.arm(id)) {
            None => drop(self.session.close(id, Code::NO_ERROR)),
            Some(exchange) => self.adopt(id, exchange, request.len(), channel),
        }
    }

    /// Begins a request that may have to be refused, translated or deferred.
    #[cold]
    fn begin_unusual(
        &mut self,
        id: StreamId,
        request: RequestHead<'_>,
        arrival: Arrival<'_>,
        head: &Head,
        protocol: &[u8],
        channel: &mut Channel<'_, Stream>,
    ) {
        let is_connect = request.method == b"CONNECT";
        let checked = if head.is_oversized {
            let status = if request.target.is_empty() {
                StatusCode::URI_TOO_LONG
            } else {
                StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE
            };
            Err(too_long(status, self.scope.limits().max_head_bytes))
        } else if head.field_count > MAX_FIELDS {
            Err(too_many_fields())
        } else if !self.held_heads.has_room(channel) {
            Err(Error::over_budget())
        } else if is_connect && (protocol.is_empty() || matches!(arrival, Arrival::Whole(_))) {
            Err(Error::new(StatusCode::NOT_IMPLEMENTED, "CONNECT is not supported"))
        } else {
            check_expectation(request.field_lines)
        };
        let exchange = match checked {
            Err(error) => Exchange::refusal(&self.scope, error, request.method == b"HEAD", channel),
            Ok(()) if is_connect => {
                let headers = upgrade_fields(request.field_lines, protocol);
                let request = RequestHead { method: b"GET", field_lines: headers.as_bytes(), ..request };
                Exchange::defer(&self.scope, request, Arrival::Tunnel, channel)
            }
            Ok(()) => Exchange::defer(&self.scope, request, arrival, channel),
        };
        self.adopt_deferred(id, exchange, request.len(), channel);
    }
}

/// The fields with which HTTP/1.1 would have asked for `protocol`, so that a service needs one way to accept an upgrade.
fn upgrade_fields<'a>(lines: &'a [u8], protocol: &[u8]) -> Headers<'a> {
    /// Only HTTP/1.1 has a key, to confound caches that do not know WebSocket. Any 16 bytes do here.
    const WEBSOCKET_KEY: &[u8] = b"AAAAAAAAAAAAAAAAAAAAAA==";
    let mut headers = Headers::parsed(lines);
    headers.push("connection", b"upgrade");
    headers.push("upgrade", protocol);
    if protocol.eq_ignore_ascii_case(b"websocket") && !headers.contains("sec-websocket-key") {
        headers.push("sec-websocket-key", WEBSOCKET_KEY);
    }
    headers
}
