//! From the head of a request to its exchange.

use http::StatusCode;

use super::{Requests, Wire};
use crate::http1::{MAX_FIELDS, check_expectation, too_long, too_many_fields};
use crate::http2::{Code, Head, HeadBuffer, StreamId};
use crate::server::exchange::{Arrival, Exchange, RequestHead};
use crate::{Error, Headers};

impl Requests {
    /// Begins a request whose body is given whole, or else follows by [`receive_body`](Self::receive_body).
    #[inline(always)]
    pub(in crate::server) fn begin<W: Wire>(
        &mut self,
        id: StreamId,
        head: &Head,
        whole_body: Option<&[u8]>,
        heads: &HeadBuffer,
        wire: &mut W,
    ) {
        (self.last_active, self.first_deadline) = (wire.channel().recent_time(), None);
        let (method, target, field_lines) = (heads.get(head.method), heads.get(head.path), heads.get(head.lines));
        let request = RequestHead { method, target, version: W::VERSION, field_lines };
        let streaming = Arrival::Streaming { len: head.content_length, expects_continue: head.has_expect };
        let arrival = whole_body.map_or(streaming, Arrival::Whole);
        let is_unusual = head.is_oversized || head.field_count > MAX_FIELDS || head.has_expect || method == b"CONNECT";
        if is_unusual || !self.may_start_request() || !self.held_heads.has_room(wire.channel()) {
            return self.begin_unusual(id, request, arrival, head, heads.get(head.protocol), wire);
        }
        let exchange =
            Exchange::begin(&self.scope, request, arrival, &mut wire.responder(id), || self.spare_waker.arm(id));
        match exchange.or_else(|| wire.has_unsent(id).then(Exchange::answered)) {
            None => wire.close(id, Code::NO_ERROR),
            Some(exchange) => self.adopt(id, exchange, request.len(), wire),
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
        wire: &mut impl Wire,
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
        } else if !self.held_heads.has_room(wire.channel()) {
            Err(Error::over_budget())
        } else if is_connect && (protocol.is_empty() || matches!(arrival, Arrival::Whole(_))) {
            Err(Error::new(StatusCode::NOT_IMPLEMENTED, "CONNECT is not supported"))
        } else {
            check_expectation(request.field_lines)
        };
        let exchange = match checked {
            Err(error) => Exchange::refusal(&self.scope, error, request.method == b"HEAD", wire.channel()),
            Ok(()) if is_connect => {
                let headers = upgrade_fields(request.field_lines, protocol);
                let request = RequestHead { method: b"GET", field_lines: headers.as_bytes(), ..request };
                Exchange::defer(&self.scope, request, Arrival::Tunnel, wire.channel())
            }
            Ok(()) => Exchange::defer(&self.scope, request, arrival, wire.channel()),
        };
        self.adopt_deferred(id, exchange, request.len(), wire);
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
