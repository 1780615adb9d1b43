//! Writing a session's frames to a channel.

use std::io;
use std::task::{Context, Poll};

use bytes::Bytes;
use eddyline::Channel;
use eddyline::channel::Control;
use eddyline::fs::RegionReader;
use eddyline::memory::pool;
use eddyline::pipeline::Stream;

use super::frame::{HEADER_BYTES, MAX_PAYLOAD_BYTES};
use super::session::{RequestHead, ResponseHead};
use super::{Session, StreamId};
use crate::Headers;
use crate::body::BodySink;

/// How much a stream sends before the next has its turn: whole pages of a file, which nearly fill seven frames.
const TURN_BYTES: usize = 108 << 10;
/// Long bodies stop at the channel's high water mark, and other frames this far above it.
const HEADROOM_BYTES: u64 = 512 << 10;
/// Copying from the page cache is far slower to some addresses that are not a multiple of this.
const READ_ALIGNMENT: usize = 64;
/// About what a head takes besides its fields.
const HEAD_BYTES: usize = 96;

/// Writes the frames that the session sends of its own accord.
#[inline]
pub(crate) fn transmit_control<T>(session: &mut Session<T>, channel: &mut Channel<'_, Stream>) {
    if session.has_control() {
        channel.write_with(0, |output| session.transmit_control(output));
    }
}

/// Whether to read more frames, given that each may be answered. Reading must go on while a long body keeps the channel
/// unwritable, or new requests and resets would wait behind it.
#[inline]
pub(crate) fn has_room_for_replies(channel: &Control) -> bool {
    channel.is_writable() || channel.backlog() < channel.limits().high_water_bytes.saturating_add(HEADROOM_BYTES)
}

/// One stream's turn to send.
pub(crate) struct StreamOutput<'o, 'c, T> {
    session: &'o mut Session<T>,
    pub(crate) channel: &'o mut Channel<'c, Stream>,
    id: StreamId,
    turn_bytes: usize,
}

impl<'o, 'c, T> StreamOutput<'o, 'c, T> {
    #[inline]
    pub(crate) fn new(session: &'o mut Session<T>, channel: &'o mut Channel<'c, Stream>, id: StreamId) -> Self {
        Self { session, channel, id, turn_bytes: TURN_BYTES }
    }

    pub(crate) fn id(&self) -> StreamId {
        self.id
    }

    /// Sends the head of a response, and its `whole_body` too if that is given and short and the windows allow. Returns
    /// whether the response is complete.
    #[inline(always)]
    pub(crate) fn response(&mut self, head: ResponseHead<'_>, whole_body: Option<&[u8]>) -> bool {
        let Self { session, channel, id, .. } = self;
        let body = whole_body.filter(|body| body.len() <= MAX_PAYLOAD_BYTES && body.len() <= session.window(*id));
        let size_hint = HEAD_BYTES + head.headers.as_bytes().len() + body.map_or(0, <[u8]>::len);
        channel.write_with(size_hint, |output| {
            session.send_response(*id, head, body.is_some_and(<[u8]>::is_empty), output);
            if let Some(body) = body.filter(|body| !body.is_empty()) {
                output.extend_from_slice(&session.send_data(*id, body.len(), true));
                output.extend_from_slice(body);
            }
        });
        body.is_some()
    }

    pub(crate) fn request(&mut self, head: RequestHead<'_>, is_end: bool) {
        let size_hint = HEAD_BYTES + head.target.len() + head.headers.as_bytes().len();
        self.channel.write_with(size_hint, |output| self.session.send_request(self.id, head, is_end, output));
    }

    /// Sends what follows the first [`HEADER_BYTES`] of `buffer`. Each frame's header overwrites the end of the frame
    /// before it, so a frame is one slice, which TLS encrypts as one record without gathering it first.
    fn frame_in_place(&mut self, mut buffer: &mut [u8], is_last: bool) {
        self.turn_bytes -= buffer.len() - HEADER_BYTES;
        while let left @ 1.. = buffer.len() - HEADER_BYTES {
            let len = left.div_ceil(left.div_ceil(MAX_PAYLOAD_BYTES - HEADER_BYTES));
            buffer[..HEADER_BYTES].copy_from_slice(&self.session.send_data(self.id, len, is_last && len == left));
            self.channel.write(&buffer[..HEADER_BYTES + len]);
            buffer = &mut buffer[len..];
        }
    }

    fn copy_frame(&mut self, data: &[u8], is_last: bool) {
        let header = self.session.send_data(self.id, data.len(), is_last);
        self.channel.write_with(HEADER_BYTES + data.len(), |output| {
            output.extend_from_slice(&header);
            output.extend_from_slice(data);
        });
    }
}

impl<T> BodySink for StreamOutput<'_, '_, T> {
    fn room(&mut self) -> usize {
        // The peer must hear that its settings are in force before it gets data in a window that they have widened.
        transmit_control(self.session, self.channel);
        if self.channel.is_writable() { self.session.window(self.id).min(self.turn_bytes) } else { 0 }
    }

    fn data(&mut self, data: Bytes, is_last: bool) {
        self.turn_bytes -= data.len();
        let mut payloads = data.chunks(MAX_PAYLOAD_BYTES).peekable();
        while let Some(payload) = payloads.next() {
            self.copy_frame(payload, is_last && payloads.peek().is_none());
        }
    }

    fn file(&mut self, file: &mut RegionReader, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let (mut buffer, len) = (Vec::new(), self.room());
        pool::reserve(&mut buffer, HEADER_BYTES + READ_ALIGNMENT + len);
        let start = HEADER_BYTES + (buffer.as_ptr().addr() + HEADER_BYTES).wrapping_neg() % READ_ALIGNMENT;
        buffer.resize(start, 0);
        let read = file.poll_read_into(context, &mut buffer, len);
        self.frame_in_place(&mut buffer[start - HEADER_BYTES..], file.remaining() == 0);
        pool::give_back(buffer);
        read.map_ok(drop)
    }

    fn end(&mut self, trailers: Option<Headers<'_>>) {
        let Some(trailers) = trailers else { return self.copy_frame(&[], true) };
        let size_hint = HEAD_BYTES + trailers.as_bytes().len();
        self.channel.write_with(size_hint, |output| self.session.send_trailers(self.id, &trailers, output));
    }
}
