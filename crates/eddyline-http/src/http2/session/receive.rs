//! The frames that carry messages: HEADERS, CONTINUATION and DATA.

use http::StatusCode;

use super::{CONNECTION_WINDOW_BYTES, Event, Expecting, Role, Session};
use crate::http2::frame::{Frame, MAX_PAYLOAD_BYTES, MAX_U31, flag, kind, number, wrong_length};
use crate::http2::stream::{Inbound, Stream};
use crate::http2::{Code, Head, HeadBuffer, PREFACE, StreamId, Violation};

/// A fragment of a header block that is shorter than this, and is not the last, counts as overhead.
const SMALL_FRAGMENT_BYTES: usize = 1 << 10;

pub(super) type Received<'i, T> = Result<Option<Event<'i, T>>, Violation>;

/// What a HEADERS frame says about its block.
#[derive(Clone, Copy)]
struct BlockStart {
    id: StreamId,
    is_end: bool,
    depends_on_itself: bool,
}

/// A header block of which more is to come.
pub(super) struct PartialBlock {
    start: BlockStart,
    bytes: Vec<u8>,
}

impl<T> Session<T> {
    /// Takes frames from the front of `input` until one makes an event, or no whole frame is left. A head is added to
    /// `heads`.
    #[inline(always)]
    pub(crate) fn receive<'i>(&mut self, input: &mut &'i [u8], heads: &mut HeadBuffer) -> Received<'i, T> {
        if self.expecting == Expecting::Preface && !self.take_preface(input)? {
            return Ok(None);
        }
        while let Some(frame) = Frame::take(input)? {
            let event = match (self.expecting, frame.kind) {
                (Expecting::AnyFrame, kind::HEADERS) => self.receive_headers(frame, heads)?,
                (Expecting::AnyFrame, kind::DATA) => self.receive_data(frame)?,
                (Expecting::Continuation, _) => self.receive_continuation(frame, heads)?,
                _ => self.receive_control(frame)?,
            };
            if event.is_some() {
                return Ok(event);
            }
        }
        Ok(None)
    }

    /// How much is kept of a header block that is not whole yet.
    #[inline]
    pub(crate) fn partial_block_bytes(&self) -> Option<usize> {
        self.partial_block.as_ref().map(|partial| partial.bytes.len())
    }

    #[cold]
    fn take_preface(&mut self, input: &mut &[u8]) -> Result<bool, Violation> {
        match input.strip_prefix(PREFACE) {
            Some(rest) => (*input, self.expecting) = (rest, Expecting::Settings),
            None if PREFACE.starts_with(input) => return Ok(false),
            None => return Err(Violation::protocol("the connection preface is wrong")),
        }
        Ok(true)
    }

    #[inline(always)]
    fn receive_headers<'i>(&mut self, frame: Frame<'_>, heads: &mut HeadBuffer) -> Received<'i, T> {
        let mut block = frame.unpadded()?;
        let mut start = BlockStart { id: frame.stream, is_end: frame.has(flag::END_STREAM), depends_on_itself: false };
        if frame.has(flag::PRIORITY) {
            start.depends_on_itself = number(block.split_off(..5).ok_or_else(wrong_length)?) & MAX_U31 == start.id;
        }
        if frame.has(flag::END_HEADERS) {
            return self.receive_block(start, block, heads);
        }
        self.partial_block = Some(Box::new(PartialBlock { start, bytes: block.to_vec() }));
        self.expecting = Expecting::Continuation;
        Ok(None)
    }

    #[cold]
    fn receive_continuation<'i>(&mut self, frame: Frame<'_>, heads: &mut HeadBuffer) -> Received<'i, T> {
        let continues = |partial: &PartialBlock| (frame.kind, frame.stream) == (kind::CONTINUATION, partial.start.id);
        let partial = self.partial_block.take().filter(|partial| continues(partial));
        let mut partial = partial.ok_or_else(|| Violation::protocol("another frame interrupts a header block"))?;
        // A head that is only somewhat too long is decoded, so that it can be refused alone.
        if partial.bytes.len() > 2 * self.max_head_bytes + MAX_PAYLOAD_BYTES {
            return Err(Violation::new(Code::ENHANCE_YOUR_CALM, "a header block is far longer than the limit"));
        }
        partial.bytes.extend_from_slice(frame.payload);
        if frame.has(flag::END_HEADERS) {
            self.expecting = Expecting::AnyFrame;
            return self.receive_block(partial.start, &partial.bytes, heads);
        }
        self.partial_block = Some(partial);
        if frame.payload.len() < SMALL_FRAGMENT_BYTES { self.count_overhead() } else { Ok(None) }
    }

    #[inline(always)]
    fn receive_block<'i>(&mut self, start: BlockStart, block: &[u8], heads: &mut HeadBuffer) -> Received<'i, T> {
        let BlockStart { id, is_end, depends_on_itself } = start;
        let head = heads.decode(block, &mut self.decoder, self.max_head_bytes)?;
        let max_streams = match self.role {
            Role::Server { max_streams } if id > self.last_id && id % 2 == 1 => max_streams,
            _ => return self.receive_later_head(start, head, heads),
        };
        self.last_id = id;
        let mut stream = Stream { expected_bytes: head.content_length, ..Stream::new(id) };
        let is_valid = head.is_request(heads) && !depends_on_itself && stream.note_body(0, is_end);
        if !is_valid || self.streams.len() >= max_streams as usize || !self.takes_new_streams() {
            heads.forget(&head);
            return self.reject(id, if is_valid { Code::REFUSED_STREAM } else { Code::PROTOCOL_ERROR });
        }
        if head.is_oversized {
            // It will be answered, which earns one back.
            self.count_reset()?;
            self.count_reset()?;
        }
        self.streams.push(stream);
        Ok(Some(Event::Head { id, head, is_end }))
    }

    /// A block on a stream that has been opened before: a response, or trailers.
    fn receive_later_head<'i>(&mut self, start: BlockStart, head: Head, heads: &mut HeadBuffer) -> Received<'i, T> {
        let event = self.judge_later_head(start, head)?;
        if !matches!(event, Some(Event::Head { .. } | Event::Trailers { .. })) {
            heads.forget(&head);
        }
        Ok(event)
    }

    fn judge_later_head<'i>(&mut self, start: BlockStart, head: Head) -> Received<'i, T> {
        let BlockStart { id, is_end, depends_on_itself } = start;
        let Some(stream) = self.streams.get(id) else {
            self.check_was_opened(id)?;
            return match id {
                _ if id <= self.last_reset_id => self.count_overhead(),
                _ if id == self.last_id => Err(Violation::new(Code::STREAM_CLOSED, "a head came on a closed stream")),
                _ => Err(Violation::protocol("a new stream has a lower id than an earlier one")),
            };
        };
        let event = match (stream.inbound, head.response_status()) {
            (Inbound::Nothing, _) => return self.reject(id, Code::STREAM_CLOSED),
            (Inbound::Body, _) if is_end && head.is_trailers() => Event::Trailers { id, trailers: head },
            (Inbound::Head, Some(status)) if status.is_informational() && !is_end => {
                return self.count_overhead().map(|_| Some(Event::Head { id, head, is_end }));
            }
            (Inbound::Head, Some(status)) if !status.is_informational() => {
                let has_body = !stream.is_head_request && status != StatusCode::NOT_MODIFIED;
                stream.expected_bytes = if has_body { head.content_length } else { Some(0) };
                self.overhead.earn(2);
                Event::Head { id, head, is_end }
            }
            _ => return self.reject(id, Code::PROTOCOL_ERROR),
        };
        if stream.note_body(0, is_end) && !depends_on_itself {
            Ok(Some(event))
        } else {
            self.reject(id, Code::PROTOCOL_ERROR)
        }
    }

    fn receive_data<'i>(&mut self, frame: Frame<'i>) -> Received<'i, T> {
        let (id, data, is_end) = (frame.stream, frame.unpadded()?, frame.has(flag::END_STREAM));
        self.received_bytes += frame.payload.len() as u32;
        if self.received_bytes >= CONNECTION_WINDOW_BYTES / 8 {
            let by = std::mem::take(&mut self.received_bytes);
            self.queue_frame(kind::WINDOW_UPDATE, 0, 0, &by.to_be_bytes());
        }
        let Some(stream) = self.streams.get(id) else {
            self.check_was_opened(id)?;
            return match data {
                _ if id > self.last_reset_id => self.reject(id, Code::STREAM_CLOSED),
                [] => self.count_overhead(),
                _ => Ok(None),
            };
        };
        let inbound = stream.inbound;
        let code = match inbound {
            Inbound::Nothing => Code::STREAM_CLOSED,
            Inbound::Head => Code::PROTOCOL_ERROR,
            Inbound::Body if !stream.receive_window.consume(frame.payload.len()) => Code::FLOW_CONTROL_ERROR,
            Inbound::Body if !stream.note_body(data.len(), is_end) => Code::PROTOCOL_ERROR,
            Inbound::Body => {
                if data.is_empty() && !is_end {
                    self.count_overhead()?;
                } else {
                    // gRPC sends a PING after data, to measure the round trip.
                    self.overhead.earn(1);
                }
                return Ok(Some(Event::Data { id, data, is_end }));
            }
        };
        self.reject(id, code)
    }

    pub(super) fn check_was_opened(&self, id: StreamId) -> Result<(), Violation> {
        let was_opened = id % 2 == 1 && id <= self.last_id;
        if was_opened { Ok(()) } else { Err(Violation::protocol("a frame names a stream that was never opened")) }
    }

    /// Resets a stream for the peer's mistake. That counts like a reset by the peer, which could otherwise get the same
    /// effect by making mistakes.
    #[cold]
    pub(super) fn reject<'i>(&mut self, id: StreamId, code: Code) -> Received<'i, T> {
        self.count_reset()?;
        self.queue_reset(id, code);
        Ok(self.remove(id).map(|stream| Event::Reset { id, code, state: stream.state }))
    }

    pub(super) fn count_reset(&mut self) -> Result<(), Violation> {
        self.resets.spend(self.now, "too many streams were reset or refused")
    }

    pub(super) fn count_overhead<'i>(&mut self) -> Received<'i, T> {
        self.overhead.spend(self.now, "too many frames carried no request and no data").map(|()| None)
    }
}
