//! From QUIC's events to the parts of requests.

use std::ops::Range;

use eddyline_quic::raw::{self, Dir, Paused, ReadEnd, StreamEvent};

use super::{Output, Session, Stream, quic_id};
use crate::http2::{Head, HeadBuffer, StreamId};
use crate::http3::control::closed_critical_stream;
use crate::http3::request::{Fault, Parts, RequestReader};
use crate::http3::{Violation, code};

/// The most that is read of a stream at once, and how much of a body is passed on before its reader must ask for more.
const READ_BYTES: usize = 64 << 10;

/// What has happened to a request.
pub(crate) enum Event {
    /// Some of it has arrived: a head if it is new, and a part of the input that is body.
    Parts { id: StreamId, head: Option<Head>, body: Range<usize>, trailers: Option<Head>, is_end: bool },
    /// A stream has opened, and its head is not whole yet.
    Opened { id: StreamId },
    /// A stream is gone: the client has cancelled it or broken a rule, or has acknowledged all of its response.
    Closed,
}

#[derive(Default)]
pub(super) struct Input {
    pub(super) reader: RequestReader,
    /// How much of the body has been passed on since its reader last asked for more.
    unasked_bytes: usize,
    paused: Option<Paused>,
}

impl<T> Session<T> {
    /// Acts on QUIC's events until one means something to a request. Its bytes replace `input`, and its head `heads`.
    #[inline]
    pub(crate) fn receive(&mut self, input: &mut Vec<u8>, heads: &mut HeadBuffer) -> Result<Option<Event>, Violation> {
        loop {
            let event = match self.quic.next_event() {
                Some(StreamEvent::Opened(id)) if id.dir() == Dir::Bi => self.open(id, input, heads)?,
                Some(StreamEvent::Readable(id)) if id.dir() == Dir::Bi => self.read(number(id), input, heads)?,
                Some(StreamEvent::Delivered(_)) => Some(Event::Closed),
                Some(event) => self.receive_unusual(event)?,
                None => match self.unread.pop_front() {
                    Some(id) => self.read(id, input, heads)?,
                    None => return Ok(None),
                },
            };
            if event.is_some() {
                return Ok(event);
            }
        }
    }

    fn receive_unusual(&mut self, event: StreamEvent) -> Result<Option<Event>, Violation> {
        match event {
            StreamEvent::Opened(id) => self.control.accept(id, &self.quic)?,
            StreamEvent::Readable(id) => self.control.receive(id, &self.quic)?,
            StreamEvent::Writable(id) if id.dir() == Dir::Bi => self.note_writable(number(id)),
            StreamEvent::Writable(_) => self.control.flush(&self.quic),
            StreamEvent::Stopped(id, _) if id.dir() == Dir::Bi => {
                return self.reject(number(id), code::REQUEST_CANCELLED).map(|()| Some(Event::Closed));
            }
            StreamEvent::Stopped(..) => return Err(closed_critical_stream()),
            _ => {}
        }
        Ok(None)
    }

    #[inline]
    fn open(
        &mut self,
        new: raw::StreamId,
        input: &mut Vec<u8>,
        heads: &mut HeadBuffer,
    ) -> Result<Option<Event>, Violation> {
        let id = number(new);
        self.next_id = id.checked_add(1).ok_or_else(|| Violation::new(code::EXCESSIVE_LOAD, "GOAWAY was ignored"))?;
        self.streams.push(Stream { id, input: Input::default(), output: Output::default(), state: None });
        if !self.takes_new_streams {
            return self.reject(id, code::REQUEST_REJECTED).map(|()| None);
        }
        Ok(Some(self.read(id, input, heads)?.unwrap_or(Event::Opened { id })))
    }

    #[inline]
    fn read(&mut self, id: StreamId, input: &mut Vec<u8>, heads: &mut HeadBuffer) -> Result<Option<Event>, Violation> {
        let Some(Stream { input: state, .. }) = self.streams.get(id).filter(|stream| !stream.input.reader.has_ended())
        else {
            return Ok(None);
        };
        input.clear();
        heads.clear();
        // A paused stream is still looked at, since it may have been reset.
        let end = self.quic.read(quic_id(id), input, if state.paused.is_some() { 0 } else { READ_BYTES });
        let is_end = match end {
            ReadEnd::Reset(_) => return self.reject(id, code::REQUEST_CANCELLED).map(|()| Some(Event::Closed)),
            end => end == ReadEnd::Finished,
        };
        self.partial_bytes -= state.reader.held_bytes();
        let read = state.reader.read(input, is_end, heads, self.max_head_bytes);
        self.partial_bytes += state.reader.held_bytes();
        let Parts { head, body, trailers } = match read {
            Ok(parts) => parts,
            Err(Fault::Stream(code)) => return self.reject(id, code).map(|()| Some(Event::Closed)),
            Err(Fault::Connection(violation)) => return Err(violation),
        };
        state.unasked_bytes += body.len();
        if state.unasked_bytes >= READ_BYTES && !is_end {
            state.paused.get_or_insert_with(|| self.quic.pause());
        } else if end == ReadEnd::Limit {
            self.unread.push_back(id);
        }
        let has_news = head.is_some() || !body.is_empty() || is_end;
        Ok(has_news.then_some(Event::Parts { id, head, body, trailers, is_end }))
    }

    /// Whether [`receive`](Self::receive) has more to give, though no packet has come.
    pub(crate) fn has_unread(&self) -> bool {
        !self.unread.is_empty()
    }

    /// How much is kept of heads and trailers that cannot be used yet.
    pub(crate) fn partial_bytes(&self) -> Option<usize> {
        Some(self.partial_bytes).filter(|&bytes| bytes > 0)
    }

    /// Whether the client has yet to end its side of a stream.
    pub(crate) fn is_receiving(&mut self, id: StreamId) -> bool {
        self.streams.get(id).is_some_and(|stream| !stream.input.reader.has_ended())
    }

    /// Says that the reader of a stream's body has room.
    pub(crate) fn refill_window(&mut self, id: StreamId) {
        if let Some(Stream { input, .. }) = self.streams.get(id) {
            input.unasked_bytes = 0;
            if input.paused.take().is_some() {
                self.unread.push_back(id);
            }
        }
    }
}

/// A connection ends before its streams' numbers outgrow the type.
#[inline]
fn number(id: raw::StreamId) -> StreamId {
    id.index() as StreamId
}
