//! Framing a body on a channel.

use std::io::{self, Write};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use eddyline::Channel;
use eddyline::channel::Control;
use eddyline::fs::RegionReader;
use eddyline::pipeline::{Payload, Stream};

use crate::Headers;
use crate::body::BodySink;
use crate::headers::is_about_transport;

/// A long body is written in pieces of this size, so that its message stays under way until the peer has nearly all.
const PIECE_BYTES: usize = 256 << 10;
/// A file's pieces take no memory, and one of this size refills a socket's buffer with a single `sendfile`.
const FILE_PIECE_BYTES: u64 = 4 << 20;
/// Sixteen hexadecimal digits and a line ending.
const MAX_SIZE_LINE_BYTES: usize = 18;

pub(crate) struct BodyOutput<'o, 'c> {
    pub(crate) channel: &'o mut Channel<'c, Stream>,
    pub(crate) is_chunked: bool,
}

impl BodySink for BodyOutput<'_, '_> {
    fn room(&mut self) -> usize {
        if self.channel.is_writable() { PIECE_BYTES } else { 0 }
    }

    fn data(&mut self, data: Bytes, is_last: bool) {
        self.write(data.into(), is_last);
    }

    fn file(&mut self, file: &mut RegionReader, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let piece = match file.remaining_as_regions() {
            0 => ready!(file.poll_read(context, PIECE_BYTES))?.into(),
            _ => file.take_region(FILE_PIECE_BYTES).into(),
        };
        self.write(piece, file.remaining() == 0);
        Poll::Ready(Ok(()))
    }

    fn region_queue(&self) -> Option<&Control> {
        Some(self.channel)
    }

    fn end(&mut self, trailers: Option<Headers<'_>>) {
        if self.is_chunked {
            let mut trailers = trailers.unwrap_or_default();
            trailers.retain(|name, _| !is_about_transport(name));
            for part in [b"0\r\n", trailers.as_bytes(), b"\r\n"] {
                self.channel.write(part);
            }
        }
    }
}

impl BodyOutput<'_, '_> {
    fn write(&mut self, data: Payload<'_>, is_last: bool) {
        if !self.is_chunked {
            return self.channel.write(data);
        }
        self.channel.write_with(MAX_SIZE_LINE_BYTES, |buffer| write!(buffer, "{:x}\r\n", data.size().total()));
        self.channel.write(data);
        self.channel.write("\r\n");
        if is_last {
            self.end(None);
        }
    }
}
