//! Encoding responses, straight into the buffer in which the channel's output gathers.

use std::mem;
use std::rc::Rc;

use eddyline::Channel;
use eddyline::pipeline::{Payload, Stream};
use http::{StatusCode, Version};

use crate::http1::{BodyWriter, Framing};
use crate::server::date;
use crate::server::stats::Counters;
use crate::{Headers, Response};

/// Room for the status line and the fields that the server adds.
const OWN_HEAD_BYTES: usize = 160;

/// What a request means for the form of its response.
#[derive(Clone, Copy)]
pub(super) struct ResponseMode {
    pub(super) version: Version,
    pub(super) is_head: bool,
    pub(super) keep_alive: bool,
}

impl ResponseMode {
    /// For answering what could not be parsed.
    pub(super) const CLOSING: Self = Self { version: Version::HTTP_11, is_head: false, keep_alive: false };
}

/// A channel, with what all the responses to one batch of pipelined requests have in common.
pub(super) struct Output<'o, 'c> {
    pub(super) channel: &'o mut Channel<'c, Stream>,
    counters: Rc<Counters>,
    date_field: [u8; 37],
}

impl<'o, 'c> Output<'o, 'c> {
    #[inline]
    pub(super) fn new(channel: &'o mut Channel<'c, Stream>) -> Self {
        let mut date_field = *b"date: Thu, 01 Jan 1970 00:00:00 GMT\r\n";
        date_field[6..35].copy_from_slice(&date::at(channel.recent_time()));
        Self { date_field, channel, counters: Counters::of_this_loop() }
    }

    /// Writes the head, and the body if it is small; else returns what will write it. Clears `mode.keep_alive` if the
    /// connection has to end with this response.
    #[inline]
    pub(super) fn respond(&mut self, response: &mut Response, mode: &mut ResponseMode) -> Option<Box<BodyWriter>> {
        let length = response.finalize(mode.is_head, &self.counters);
        let framing = match length.declared {
            _ if !length.is_sent => Framing::Length(0),
            Some(len) => Framing::Length(len),
            None if mode.version == Version::HTTP_10 => Framing::UntilClose,
            None => Framing::Chunked,
        };
        let (headers, date_field) = (&response.headers, &self.date_field);
        let needs_review = headers.needs_review();
        mode.keep_alive &= framing != Framing::UntilClose && !(needs_review && headers.lists("connection", "close"));
        let small_body = response.body.as_bytes().filter(|body| body.len() < Payload::MIN_SHARED_BYTES);

        let size_hint = OWN_HEAD_BYTES + headers.as_bytes().len() + small_body.map_or(0, <[u8]>::len);
        self.channel.write_with(size_hint, |buffer| {
            status_line(response.status, buffer);
            if needs_review {
                reviewed_fields(headers, date_field, buffer);
            } else {
                buffer.extend_from_slice(headers.as_bytes());
                buffer.extend_from_slice(date_field);
            }
            if !mode.keep_alive {
                buffer.extend_from_slice(b"connection: close\r\n");
            } else if mode.version == Version::HTTP_10 {
                buffer.extend_from_slice(b"connection: keep-alive\r\n");
            }
            if let Some(len) = length.declared {
                buffer.extend_from_slice(b"content-length: ");
                buffer.extend_from_slice(itoa::Buffer::new().format(len).as_bytes());
                buffer.extend_from_slice(b"\r\n\r\n");
            } else if framing == Framing::Chunked {
                buffer.extend_from_slice(b"transfer-encoding: chunked\r\n\r\n");
            } else {
                buffer.extend_from_slice(b"\r\n");
            }
            if let Some(body) = small_body {
                buffer.extend_from_slice(body);
            }
        });
        small_body.is_none().then(|| Box::new(BodyWriter::new(mem::take(&mut response.body), framing)))
    }

    /// Writes the head that ends HTTP on this connection.
    pub(super) fn switch_protocols(&mut self, headers: &Headers<'_>) {
        self.counters.count(StatusCode::SWITCHING_PROTOCOLS);
        self.channel.write_with(OWN_HEAD_BYTES + headers.as_bytes().len(), |buffer| {
            status_line(StatusCode::SWITCHING_PROTOCOLS, buffer);
            buffer.extend_from_slice(headers.as_bytes());
            buffer.extend_from_slice(b"\r\n");
        });
    }

    pub(super) fn ask_for_body(&mut self) {
        self.channel.write("HTTP/1.1 100 Continue\r\n\r\n");
    }
}

#[inline(always)]
fn status_line(status: StatusCode, buffer: &mut Vec<u8>) {
    if status == StatusCode::OK {
        return buffer.extend_from_slice(b"HTTP/1.1 200 OK\r\n");
    }
    other_status_line(status, buffer);
}

#[inline(never)]
fn other_status_line(status: StatusCode, buffer: &mut Vec<u8>) {
    for part in ["HTTP/1.1 ", status.as_str(), " ", status.canonical_reason().unwrap_or_default(), "\r\n"] {
        buffer.extend_from_slice(part.as_bytes());
    }
}

/// Leaves out what would contradict the server's own account of the connection and the body.
#[inline(never)]
fn reviewed_fields(headers: &Headers<'_>, date_field: &[u8], buffer: &mut Vec<u8>) {
    let is_ours = |name: &str| {
        ["connection", "content-length", "transfer-encoding"].iter().any(|ours| name.eq_ignore_ascii_case(ours))
    };
    for (name, value) in headers.iter().filter(|(name, _)| !is_ours(name)) {
        for part in [name.as_bytes(), b": ", value, b"\r\n"] {
            buffer.extend_from_slice(part);
        }
    }
    if headers.contains("upgrade") {
        buffer.extend_from_slice(b"connection: upgrade\r\n");
    }
    if !headers.contains("date") {
        buffer.extend_from_slice(date_field);
    }
}
