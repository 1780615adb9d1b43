//! Writing a body to a channel, no faster than the peer reads it.

use std::io::Write;
use std::task::{Context, Poll, ready};

use eddyline::Channel;
use eddyline::pipeline::{Payload, Stream};
use http_body::Body as _;

use super::Framing;
use crate::body::{Source, deduct, too_short};
use crate::headers::is_about_transport;
use crate::{Body, Headers, Result};

/// A body that is always ready gives way to other channels after this many frames.
const MAX_FRAMES_PER_TURN: usize = 256;
/// Sixteen hexadecimal digits and a line ending.
const MAX_SIZE_LINE_BYTES: usize = 18;
/// A file is written in ranges of this size, so that its message stays under way until the peer has nearly all of it.
const FILE_FRAME_BYTES: u64 = 1 << 20;

pub(crate) struct BodyWriter {
    body: Body,
    /// A length here is what is still owed.
    framing: Framing,
}

impl BodyWriter {
    pub(crate) fn new(body: Body, framing: Framing) -> Self {
        Self { body, framing }
    }

    /// Writes what there is. Call it again when the channel is woken or becomes writable, until it is ready.
    ///
    /// After an error the message is incomplete, and only closing the channel can tell the peer so.
    pub(crate) fn poll(&mut self, channel: &mut Channel<'_, Stream>) -> Poll<Result<()>> {
        for _ in 0..MAX_FRAMES_PER_TURN {
            if self.body.is_end_stream() {
                return Poll::Ready(self.end(Headers::new(), channel));
            }
            if !channel.is_writable() {
                return Poll::Pending;
            }
            if let Source::File(file) = &mut self.body.0 {
                let part = file.take_region(FILE_FRAME_BYTES);
                self.write(part.into(), channel)?;
                continue;
            }
            let context = &mut Context::from_waker(channel.control().waker());
            let frame = ready!(self.body.poll_contained(context)).transpose()?;
            match frame.map(http_body::Frame::into_data) {
                Some(Ok(data)) => self.write(data.into(), channel)?,
                Some(Err(frame)) => {
                    return Poll::Ready(self.end(frame.trailers_ref().map(Headers::from).unwrap_or_default(), channel));
                }
                None => return Poll::Ready(self.end(Headers::new(), channel)),
            }
        }
        channel.wake();
        Poll::Pending
    }

    pub(crate) fn body(&self) -> &Body {
        &self.body
    }

    pub(crate) fn framing(&self) -> Framing {
        self.framing
    }

    fn write(&mut self, data: Payload<'_>, channel: &mut Channel<'_, Stream>) -> Result<()> {
        let len = data.size().total();
        match &mut self.framing {
            _ if len == 0 => {}
            Framing::Length(owed) => {
                deduct(owed, len)?;
                channel.write(data);
            }
            Framing::Chunked => {
                channel.write_with(MAX_SIZE_LINE_BYTES, |buffer| write!(buffer, "{len:x}\r\n"));
                channel.write(data);
                channel.write("\r\n");
            }
            Framing::UntilClose => channel.write(data),
        }
        Ok(())
    }

    fn end(&self, mut trailers: Headers<'_>, channel: &mut Channel<'_, Stream>) -> Result<()> {
        match self.framing {
            Framing::Length(1..) => return Err(too_short()),
            Framing::Chunked => {
                trailers.retain(|name, _| !is_about_transport(name));
                for part in [b"0\r\n", trailers.as_bytes(), b"\r\n"] {
                    channel.write(part);
                }
            }
            Framing::Length(0) | Framing::UntilClose => {}
        }
        Ok(())
    }
}
