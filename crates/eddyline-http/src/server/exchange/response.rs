//! From a response to a head that is fit to send.

use std::mem;
use std::time::Instant;

use eddyline::channel::Control;
use http::{StatusCode, Version};
use http_body::Body as _;

use super::Scope;
use crate::body::{BodySink, BodyWriter};
use crate::http1::status_allows_body;
use crate::response::Successor;
use crate::{Body, Error, Headers, Response};

/// How one version of HTTP sends the response to one request.
pub(in crate::server) trait Responder {
    type Sink: BodySink;

    const VERSION: Version;

    /// Whether the next request lies behind this one's body, so that leaving any of it unread ends the connection.
    const MUST_READ_WHOLE_REQUESTS: bool;

    /// Whether a connection can have many responses under way, each with a file open.
    const IS_MULTIPLEXED: bool = true;

    fn channel(&self) -> &Control;

    /// Sends an informational response, such as `100 Continue`, if the version has them.
    fn interim(&mut self, status: StatusCode, headers: &Headers<'_>);

    /// Sends the head. The `whole_body`, if it is given, may go with it. Returns whether it did, which it must if empty.
    fn head(&mut self, response: &Response, length: Length, whole_body: Option<&[u8]>, will_read_request: bool)
    -> bool;

    /// Where the body goes.
    fn body(&mut self) -> &mut Self::Sink;

    /// How much of what has been written the transport has had no room for. Only a version that cannot tell its room
    /// exactly has any.
    fn unsent_bytes(&mut self) -> u64 {
        0
    }

    /// Sends `101 Switching Protocols` and gives up the connection, if the version allows it. Returns whether it did.
    fn switch_protocols(&mut self, headers: &Headers<'_>, successor: Successor) -> bool;
}

/// What the head of a response says about its body.
#[derive(Clone, Copy)]
pub(in crate::server) struct Length {
    /// The `Content-Length`, if it has one.
    pub(in crate::server) declared: Option<u64>,
    /// Whether a body follows at all.
    pub(in crate::server) is_sent: bool,
}

/// Counts the response and sends its head. Unless that completes it, its body is moved to the writer that is returned.
#[inline(always)]
pub(super) fn send<R: Responder>(
    response: &mut Response,
    is_head: bool,
    will_read_request: bool,
    began: Option<Instant>,
    scope: &Scope,
    responder: &mut R,
) -> Option<BodyWriter> {
    if response.status.is_informational() {
        *response = not_final(response.status);
    }
    scope.started(responder.channel()).counters.count(response.status, R::VERSION, began);
    let allows_body = status_allows_body(response.status);
    let declared = match response.body.exact_len().filter(|&len| len > 0 || !is_head) {
        _ if !allows_body => None,
        None => response.headers.content_length(),
        known => known,
    };
    let length = Length { declared, is_sent: allows_body && !is_head };
    if !length.is_sent {
        response.body = Body::empty();
    }
    // A gRPC error is a head that ends its stream, so a stream that is already over must not get a frame of its own.
    let is_over = || response.body.is_end_stream() && declared.is_none_or(|len| len == 0);
    let whole_body = response.body.as_bytes().or_else(|| is_over().then_some(&[]));
    if responder.head(response, length, whole_body, will_read_request) {
        return None;
    }
    let mut writer = BodyWriter::new(mem::take(&mut response.body), declared);
    writer.is_grpc = response.headers.get("content-type").is_some_and(|kind| kind.starts_with("application/grpc"));
    Some(writer)
}

#[cold]
fn not_final(status: StatusCode) -> Response {
    Error::internal(format!("{status} cannot be a final status")).into()
}
