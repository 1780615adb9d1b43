//! Encoding messages, and taking turns at the windows.

use std::collections::VecDeque;

use eddyline::memory::pool;
use http::{Method, StatusCode};

use super::Session;
use crate::Headers;
use crate::http2::StreamId;
use crate::http2::frame::{self, HEADER_BYTES, MAX_PAYLOAD_BYTES, flag, kind};
use crate::http2::hpack::Encoder;
use crate::http2::stream::Stream;

/// A peer that opens windows by less than this at a time makes a frame's cost far exceed its worth.
pub(super) const TINY_BYTES: usize = 128;

#[derive(Clone, Copy)]
pub(crate) struct RequestHead<'a> {
    pub(crate) method: &'a Method,
    pub(crate) is_secure: bool,
    pub(crate) authority: &'a [u8],
    pub(crate) target: &'a [u8],
    pub(crate) headers: &'a Headers<'a>,
    pub(crate) len: Option<u64>,
}

#[derive(Clone, Copy)]
pub(crate) struct ResponseHead<'a> {
    pub(crate) status: StatusCode,
    pub(crate) headers: &'a Headers<'a>,
    /// A whole line to add to `headers`.
    pub(crate) date: Option<&'a [u8]>,
    pub(crate) len: Option<u64>,
}

impl<T> Session<T> {
    /// Whether [`transmit_control`](Self::transmit_control) has anything to add.
    #[inline]
    pub(in crate::http2) fn has_control(&self) -> bool {
        !self.control.is_empty()
    }

    /// Appends the frames that the session sends of its own accord.
    #[inline]
    pub(in crate::http2) fn transmit_control(&mut self, output: &mut Vec<u8>) {
        if self.has_control() {
            output.extend_from_slice(&self.control);
            pool::give_back(std::mem::take(&mut self.control));
        }
    }

    /// Appends the head of a response.
    #[inline]
    pub(in crate::http2) fn send_response(
        &mut self,
        id: StreamId,
        ResponseHead { status, headers, date, len }: ResponseHead<'_>,
        is_end: bool,
        output: &mut Vec<u8>,
    ) {
        if !status.is_informational() {
            self.resets.earn(1);
            self.overhead.earn(2);
        }
        self.send_block(id, is_end, output, |encoder, block| {
            encoder.status(status, block);
            encoder.fields(headers.as_bytes(), block);
            date.inspect(|line| encoder.date(line, block));
            len.inspect(|&len| encoder.content_length(len, block));
        });
    }

    /// Appends the head of a request.
    pub(in crate::http2) fn send_request(
        &mut self,
        id: StreamId,
        head: RequestHead<'_>,
        is_end: bool,
        output: &mut Vec<u8>,
    ) {
        self.send_block(id, is_end, output, |encoder, block| {
            encoder.request_line(head, block);
            encoder.fields(head.headers.as_bytes(), block);
            head.len.inspect(|&len| encoder.content_length(len, block));
        });
    }

    pub(in crate::http2) fn send_trailers(&mut self, id: StreamId, trailers: &Headers<'_>, output: &mut Vec<u8>) {
        self.send_block(id, true, output, |encoder, block| encoder.fields(trailers.as_bytes(), block));
    }

    #[inline(always)]
    fn send_block(
        &mut self,
        id: StreamId,
        is_end: bool,
        output: &mut Vec<u8>,
        encode: impl FnOnce(&mut Encoder, &mut Vec<u8>),
    ) {
        // The peer must hear that its settings are in force before it gets a block that follows them.
        self.transmit_control(output);
        let start = output.len();
        output.extend_from_slice(&[0; HEADER_BYTES]);
        self.encoder.begin(output);
        encode(&mut self.encoder, output);
        let (len, flags) = (output.len() - start - HEADER_BYTES, if is_end { flag::END_STREAM } else { 0 });
        if len <= MAX_PAYLOAD_BYTES {
            let header = frame::header(kind::HEADERS, flags | flag::END_HEADERS, id, len);
            output[start..start + HEADER_BYTES].copy_from_slice(&header);
        } else {
            split_block(id, flags, start, output);
        }
        if is_end && let Some(stream) = self.streams.get(id) {
            stream.has_sent_end = true;
        }
    }

    /// How much data the windows let a stream send.
    #[inline]
    pub(crate) fn window(&mut self, id: StreamId) -> usize {
        let own = self.streams.get(id).map_or(0, |stream| stream.send_credit + self.peer_initial_window);
        own.min(self.send_window).max(0) as usize
    }

    /// Takes `len` bytes from the windows. Returns the header of the DATA frame that must carry them.
    #[inline]
    pub(in crate::http2) fn send_data(&mut self, id: StreamId, len: usize, is_end: bool) -> [u8; HEADER_BYTES] {
        self.send_window -= len as i64;
        self.progress.note_taken(len, self.now);
        if let Some(stream) = self.streams.get(id) {
            stream.send_credit -= len as i64;
            (stream.has_sent_end, stream.is_blocked) = (is_end, false);
            // The peer may answer the frame with two small window updates and a PING.
            if len >= TINY_BYTES || (stream.send_credit + self.peer_initial_window).min(self.send_window) > 0 {
                self.overhead.earn(3);
            }
        }
        frame::header(kind::DATA, if is_end { flag::END_STREAM } else { 0 }, id, len)
    }

    /// Says that a stream has more to send. [`next_turn`](Self::next_turn) names it once the windows allow.
    pub(crate) fn await_turn(&mut self, id: StreamId) {
        if let Some(stream) = self.streams.get(id) {
            stream.is_blocked = true;
            stream.behind_since.get_or_insert(self.now);
            stream.join_if_ready(&mut self.queue, self.peer_initial_window);
        }
    }

    /// Says that a stream has sent all that it has so far.
    pub(crate) fn note_caught_up(&mut self, id: StreamId) {
        if let Some(stream) = self.streams.get(id) {
            stream.behind_since = None;
        }
    }

    /// Whether any stream waits for its turn, rather than for its own window.
    #[inline]
    pub(crate) fn has_waiting_streams(&self) -> bool {
        !self.queue.is_empty()
    }

    /// The stream that has waited longest to send, if the connection has window.
    #[inline]
    pub(crate) fn next_turn(&mut self) -> Option<StreamId> {
        let id = self.queue.pop_front_if(|_| self.send_window > 0)?;
        let stream = self.streams.get(id).expect("a stream leaves the queue when it closes");
        (stream.is_queued, stream.is_blocked) = (false, false);
        Some(id)
    }
}

impl<T> Stream<T> {
    /// Joins `queue` if the stream has something to send and window for it.
    pub(super) fn join_if_ready(&mut self, queue: &mut VecDeque<StreamId>, initial_window: i64) {
        if self.is_blocked && !self.is_queued && self.send_credit + initial_window > 0 {
            self.is_queued = true;
            queue.push_back(self.id);
        }
    }
}

/// Turns the oversized frame at `start` into a HEADERS frame and CONTINUATION frames.
#[cold]
fn split_block(id: StreamId, first_flags: u8, start: usize, output: &mut Vec<u8>) {
    let frame = output.split_off(start);
    let mut fragments = frame[HEADER_BYTES..].chunks(MAX_PAYLOAD_BYTES).peekable();
    let (mut kind, mut flags) = (kind::HEADERS, first_flags);
    while let Some(fragment) = fragments.next() {
        let end = if fragments.peek().is_none() { flag::END_HEADERS } else { 0 };
        output.extend_from_slice(&frame::header(kind, flags | end, id, fragment.len()));
        output.extend_from_slice(fragment);
        (kind, flags) = (kind::CONTINUATION, 0);
    }
}
