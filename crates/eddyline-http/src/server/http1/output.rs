//! Encoding responses.

use eddyline::Channel;
use eddyline::channel::Control;
use eddyline::pipeline::{Payload, Stream};
use http::{StatusCode, Version};

use crate::headers::value_if_named;
use crate::http1::{BodyOutput, Framing};
use crate::response::Successor;
use crate::server::date::DateLine;
use crate::server::exchange::{Length, Responder};
use crate::{Headers, Response};

/// About what a head takes besides its handler's fields.
const HEAD_BYTES: usize = 160;

/// The form of one response, and what follows it.
#[derive(Clone, Copy)]
pub(super) struct Mode {
    pub(super) is_http_10: bool,
    pub(super) next: Next,
    /// How the body ends, once the head has been sent.
    pub(super) framing: Option<Framing>,
}

/// What becomes of the connection after a response.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Next {
    Request,
    Close,
    OtherProtocol,
}

impl Mode {
    #[inline]
    pub(super) fn new(version: Version, keep_alive: bool) -> Self {
        let next = if keep_alive { Next::Request } else { Next::Close };
        Self { is_http_10: version == Version::HTTP_10, next, framing: None }
    }
}

pub(super) struct Output<'o, 'c> {
    body: BodyOutput<'o, 'c>,
    date: &'o DateLine,
    pub(super) mode: Mode,
}

impl<'o, 'c> Output<'o, 'c> {
    #[inline]
    pub(super) fn new(channel: &'o mut Channel<'c, Stream>, date: &'o DateLine, mode: Mode) -> Self {
        Self { body: BodyOutput { channel, is_chunked: mode.framing == Some(Framing::Chunked) }, date, mode }
    }
}

impl<'o, 'c> Responder for Output<'o, 'c> {
    type Sink = BodyOutput<'o, 'c>;

    const VERSION: Version = Version::HTTP_11;
    const MUST_READ_WHOLE_REQUESTS: bool = true;
    const IS_MULTIPLEXED: bool = false;

    #[inline]
    fn channel(&self) -> &Control {
        self.body.channel
    }

    fn interim(&mut self, status: StatusCode, headers: &Headers<'_>) {
        if !self.mode.is_http_10 {
            self.body.channel.write_with(HEAD_BYTES + headers.as_bytes().len(), |buffer| {
                status_line(status, buffer);
                buffer.extend_from_slice(headers.as_bytes());
                buffer.extend_from_slice(b"\r\n");
            });
        }
    }

    #[inline(always)]
    fn head(
        &mut self,
        response: &Response,
        length: Length,
        whole_body: Option<&[u8]>,
        will_read_request: bool,
    ) -> bool {
        let (headers, mode, date) = (&response.headers, &mut self.mode, self.date);
        let body = whole_body.filter(|body| body.len() < Payload::MIN_SHARED_BYTES);
        let framing = match length.declared.or(body.map(|_| 0)) {
            Some(len) => Framing::Length(len),
            None if mode.is_http_10 => Framing::UntilClose,
            None => Framing::Chunked,
        };
        let says_close = headers.needs_review() && headers.lists("connection", "close");
        if !will_read_request || says_close || framing == Framing::UntilClose {
            mode.next = Next::Close;
        }
        (mode.framing, self.body.is_chunked) = (Some(framing), framing == Framing::Chunked);
        let size_hint = HEAD_BYTES + headers.as_bytes().len() + body.map_or(0, <[u8]>::len);
        let announced = Some(framing).filter(|_| length.is_sent || length.declared.is_some());
        let (mode, copied) = (Mode { framing: announced, ..*mode }, body.unwrap_or_default());
        self.body.channel.write_with(size_hint, |buffer| encode(response, date, &mode, copied, buffer));
        body.is_some()
    }

    fn body(&mut self) -> &mut Self::Sink {
        &mut self.body
    }

    fn switch_protocols(&mut self, headers: &Headers<'_>, successor: Successor) -> bool {
        if self.mode.is_http_10 {
            return false;
        }
        self.interim(StatusCode::SWITCHING_PROTOCOLS, headers);
        self.body.channel.switch_application(successor());
        self.mode.next = Next::OtherProtocol;
        true
    }
}

/// Appends a head, and then `body`. It is a function of its own so that its short copies are compiled in line.
#[inline(never)]
fn encode(
    Response { status, headers, .. }: &Response,
    date: &DateLine,
    mode: &Mode,
    body: &[u8],
    buffer: &mut Vec<u8>,
) {
    status_line(*status, buffer);
    if headers.needs_review() {
        reviewed_fields(headers, date, buffer);
    } else {
        buffer.extend_from_slice(headers.as_bytes());
        buffer.extend_from_slice(date);
    }
    if mode.next == Next::Close {
        buffer.extend_from_slice(b"connection: close\r\n");
    } else if mode.is_http_10 {
        buffer.extend_from_slice(b"connection: keep-alive\r\n");
    }
    match mode.framing {
        Some(Framing::Length(len)) => {
            buffer.extend_from_slice(b"content-length: ");
            buffer.extend_from_slice(itoa::Buffer::new().format(len).as_bytes());
            buffer.extend_from_slice(b"\r\n");
        }
        Some(Framing::Chunked) => buffer.extend_from_slice(b"transfer-encoding: chunked\r\n"),
        Some(Framing::UntilClose) | None => {}
    }
    buffer.extend_from_slice(b"\r\n");
    buffer.extend_from_slice(body);
}

#[inline(always)]
fn status_line(status: StatusCode, buffer: &mut Vec<u8>) {
    if status == StatusCode::OK {
        buffer.extend_from_slice(b"HTTP/1.1 200 OK\r\n")
    } else {
        other_status_line(status, buffer)
    }
}

#[inline(never)]
fn other_status_line(status: StatusCode, buffer: &mut Vec<u8>) {
    for part in ["HTTP/1.1 ", status.as_str(), " ", status.canonical_reason().unwrap_or_default(), "\r\n"] {
        buffer.extend_from_slice(part.as_bytes());
    }
}

/// Leaves out what would contradict the server's own account of the connection and the body.
#[inline(never)]
fn reviewed_fields(headers: &Headers<'_>, date: &DateLine, buffer: &mut Vec<u8>) {
    let (mut has_upgrade, mut has_date) = (false, false);
    for line in headers.lines() {
        let is = |name: &str| value_if_named(line, name).is_some();
        (has_upgrade, has_date) = (has_upgrade || is("upgrade"), has_date || is("date"));
        if !(is("connection") || is("content-length") || is("transfer-encoding")) {
            buffer.extend_from_slice(line);
            buffer.push(b'\n');
        }
    }
    if has_upgrade {
        buffer.extend_from_slice(b"connection: upgrade\r\n");
    }
    if !has_date {
        buffer.extend_from_slice(date);
    }
}
