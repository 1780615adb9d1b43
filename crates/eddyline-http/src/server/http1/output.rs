//! Encoding responses. Those to one batch of pipelined requests gather in a buffer and go down in one write.

use std::cell::Cell;
use std::mem;

use eddyline::Channel;
use eddyline::pipeline::Stream;
use http::{StatusCode, Version};

use crate::http1::{BodyWriter, Framing};
use crate::server::date;
use crate::server::stats;
use crate::{Headers, Response};

/// A longer body is handed to the channel as it is, rather than copied behind its head.
const MAX_COPIED_BODY_BYTES: usize = 4096;
/// The buffer is passed down at this size, so that the channel's water marks see it.
const MAX_GATHERED_BYTES: usize = 32 << 10;

thread_local! {
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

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

/// A channel with a buffer in front of it, which is written when this is dropped.
pub(super) struct Output<'o, 'c> {
    channel: &'o mut Channel<'c, Stream>,
    buffer: Vec<u8>,
    date_field: [u8; 37],
}

impl<'o, 'c> Output<'o, 'c> {
    #[inline]
    pub(super) fn new(channel: &'o mut Channel<'c, Stream>) -> Self {
        let mut date_field = *b"date: Thu, 01 Jan 1970 00:00:00 GMT\r\n";
        date_field[6..35].copy_from_slice(&date::at(channel.recent_time()));
        Self { date_field, channel, buffer: SPARE.take() }
    }

    /// The channel, with everything gathered so far written to it.
    #[inline]
    pub(super) fn channel(&mut self) -> &mut Channel<'c, Stream> {
        if !self.buffer.is_empty() {
            self.channel.write(&self.buffer);
            self.buffer.clear();
        }
        self.channel
    }

    /// Writes the head, and the body if it is small; else returns what will write it. Clears `terms.keep_alive` if the
    /// connection has to end with this response.
    #[inline]
    pub(super) fn respond(&mut self, response: &mut Response, mode: &mut ResponseMode) -> Option<Box<BodyWriter>> {
        let length = response.finalize(mode.is_head);
        let framing = match length.declared {
            _ if !length.is_sent => Framing::Length(0),
            Some(len) => Framing::Length(len),
            None if mode.version == Version::HTTP_10 => Framing::UntilClose,
            None => Framing::Chunked,
        };
        self.status_line(response.status);
        if response.headers.needs_review() {
            mode.keep_alive &= !response.headers.lists("connection", "close");
            self.reviewed_fields(&response.headers);
        } else {
            self.buffer.extend_from_slice(response.headers.as_bytes());
            self.date_field();
        }
        mode.keep_alive &= framing != Framing::UntilClose;
        if !mode.keep_alive {
            self.buffer.extend_from_slice(b"connection: close\r\n");
        } else if mode.version == Version::HTTP_10 {
            self.buffer.extend_from_slice(b"connection: keep-alive\r\n");
        }
        if let Some(len) = length.declared {
            self.buffer.extend_from_slice(b"content-length: ");
            self.buffer.extend_from_slice(itoa::Buffer::new().format(len).as_bytes());
            self.buffer.extend_from_slice(b"\r\n\r\n");
        } else if framing == Framing::Chunked {
            self.buffer.extend_from_slice(b"transfer-encoding: chunked\r\n\r\n");
        } else {
            self.buffer.extend_from_slice(b"\r\n");
        }

        let Some(body) = response.body.as_bytes().filter(|body| body.len() <= MAX_COPIED_BODY_BYTES) else {
            return Some(Box::new(BodyWriter::new(mem::take(&mut response.body), framing)));
        };
        self.buffer.extend_from_slice(body);
        if self.buffer.len() > MAX_GATHERED_BYTES {
            self.channel();
        }
        None
    }

    /// Writes the head that ends HTTP on this connection.
    pub(super) fn switch_protocols(&mut self, headers: &Headers<'_>) {
        stats::count(StatusCode::SWITCHING_PROTOCOLS);
        self.status_line(StatusCode::SWITCHING_PROTOCOLS);
        self.buffer.extend_from_slice(headers.as_bytes());
        self.buffer.extend_from_slice(b"\r\n");
    }

    pub(super) fn ask_for_body(&mut self) {
        self.buffer.extend_from_slice(b"HTTP/1.1 100 Continue\r\n\r\n");
    }

    #[inline(always)]
    fn status_line(&mut self, status: StatusCode) {
        if status == StatusCode::OK {
            return self.buffer.extend_from_slice(b"HTTP/1.1 200 OK\r\n");
        }
        self.other_status_line(status);
    }

    #[inline(never)]
    fn other_status_line(&mut self, status: StatusCode) {
        for part in ["HTTP/1.1 ", status.as_str(), " ", status.canonical_reason().unwrap_or_default(), "\r\n"] {
            self.buffer.extend_from_slice(part.as_bytes());
        }
    }

    #[inline]
    fn date_field(&mut self) {
        self.buffer.extend_from_slice(&self.date_field);
    }

    /// Leaves out what would contradict the server's own account of the connection and the body.
    #[inline(never)]
    fn reviewed_fields(&mut self, headers: &Headers<'_>) {
        let is_ours = |name: &str| {
            ["connection", "content-length", "transfer-encoding"].iter().any(|ours| name.eq_ignore_ascii_case(ours))
        };
        for (name, value) in headers.iter().filter(|(name, _)| !is_ours(name)) {
            for part in [name.as_bytes(), b": ", value, b"\r\n"] {
                self.buffer.extend_from_slice(part);
            }
        }
        if headers.contains("upgrade") {
            self.buffer.extend_from_slice(b"connection: upgrade\r\n");
        }
        if !headers.contains("date") {
            self.date_field();
        }
    }
}

impl Drop for Output<'_, '_> {
    #[inline]
    fn drop(&mut self) {
        self.channel();
        SPARE.set(mem::take(&mut self.buffer));
    }
}
