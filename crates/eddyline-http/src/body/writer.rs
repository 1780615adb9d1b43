//! Sending a body no faster than the peer takes it, and at the length that its head declared, on any version of HTTP.

use std::borrow::Cow;
use std::task::{Context, Poll};
use std::{io, mem};

use bytes::Bytes;
use eddyline::channel::Control;
use eddyline::event_loop::contain_panic;
use eddyline::fs::RegionReader;
use futures_lite::FutureExt;
use futures_lite::future::BoxedLocal;
use http_body::{Body as _, Frame};

use super::{Body, Source};
use crate::{Error, Headers, Result};

/// A body that is always ready gives way to others after this many pieces.
const MAX_PIECES_PER_TURN: usize = 256;
/// About how much of a stream piles up while nobody reads it: a piece here, one in the body, and a back end's next.
const STREAM_BYTES: u64 = 256 << 10;
/// What bytes that others hold too count for at most. A short file's stay in memory when its cache has let go of them.
const MAX_SHARED_BYTES: usize = 64 << 10;

/// How one version of HTTP frames a body.
pub(crate) trait BodySink {
    /// How many bytes are welcome now.
    fn room(&mut self) -> usize;

    /// Sends at least one byte, and no more than there is room for. If they are the last, that also ends the body.
    fn data(&mut self, data: Bytes, is_last: bool);

    /// Like [`data`](Self::data), for the next part of a file, as far as there is room.
    fn file(&mut self, file: &mut RegionReader, context: &mut Context<'_>) -> Poll<io::Result<()>>;

    /// The channel in which parts of a file wait unread, if [`file`](Self::file) queues regions and does not copy.
    fn region_queue(&self) -> Option<&Control> {
        None
    }

    /// Ends the body.
    fn end(&mut self, trailers: Option<Headers<'_>>);
}

pub(crate) struct BodyWriter {
    body: Body,
    /// What has been taken from the body, and has not had room yet.
    rest: Bytes,
    /// What is left of the declared length, besides `rest`.
    owed: Option<u64>,
    written_bytes: u64,
    held_bytes: usize,
    /// The body is a gRPC response.
    pub(crate) is_grpc: bool,
    /// Ends when the regions of a file have been sent, after which the reader can tell whether they were all intact.
    regions_sent: Option<BoxedLocal<Result<(), eddyline::Error>>>,
}

/// Why a [`BodyWriter`] has stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Written {
    All,
    NeedsRoom,
    /// It waits for whatever produces the body, which has the waker.
    NeedsProducer,
    /// It waits for the disk, for a file to be sent or for its next turn, and will be woken.
    Interrupted,
}

impl BodyWriter {
    pub(crate) fn new(body: Body, declared_len: Option<u64>) -> Self {
        let held_bytes = match &body.0 {
            Source::Plain(Cow::Borrowed(_)) | Source::File(_) => 0,
            Source::Plain(Cow::Owned(bytes)) => bytes.len(),
            Source::Shared(bytes) if bytes.is_unique() => bytes.len(),
            Source::Shared(bytes) => bytes.len().min(MAX_SHARED_BYTES),
            Source::Channel(_) | Source::Stream(_) => declared_len.unwrap_or(u64::MAX).min(STREAM_BYTES) as usize,
        };
        let (rest, owed) = (Bytes::new(), declared_len);
        Self { body, rest, owed, written_bytes: 0, held_bytes, is_grpc: false, regions_sent: None }
    }

    /// About how much memory the body keeps while it waits for room.
    pub(crate) fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    pub(crate) fn body(&self) -> &Body {
        &self.body
    }

    pub(crate) fn written_bytes(&self) -> u64 {
        self.written_bytes
    }

    /// The declared length, or else what has been taken from the body so far.
    pub(crate) fn known_len(&self) -> u64 {
        self.written_bytes + self.rest.len() as u64 + self.owed.unwrap_or(0)
    }

    /// Whether all of a declared length has been written, even if the body has yet to say that it has ended.
    pub(crate) fn has_written_declared_len(&self) -> bool {
        self.owed == Some(0) && self.rest.is_empty()
    }

    /// Writes what there is, as far as there is room. After an error the message is incomplete, and the caller must end
    /// it in a way that tells the peer so.
    pub(crate) fn write(&mut self, sink: &mut impl BodySink, context: &mut Context<'_>) -> Result<Written> {
        for _ in 0..MAX_PIECES_PER_TURN {
            if self.rest.is_empty() && self.body.is_end_stream() {
                return self.end(None, sink);
            }
            let room = sink.room();
            // A body of unknown length may have only its end to give, which takes no room. So it is read a piece ahead.
            if room == 0 && (!self.rest.is_empty() || self.owed.is_some_and(|owed| owed > 0)) {
                return Ok(Written::NeedsRoom);
            }
            let is_last = if let Source::File(file) = &mut self.body.0 {
                if file.remaining_as_regions() == 0
                    && self.written_bytes > 0
                    && let Some(channel) = sink.region_queue().filter(|channel| channel.backlog() > 0)
                {
                    let sent = self.regions_sent.get_or_insert_with(|| channel.flushed().boxed_local());
                    let Poll::Ready(sent) = sent.poll(context) else { return Ok(Written::Interrupted) };
                    self.regions_sent = None;
                    sent.map_err(Error::internal)?;
                }
                let before = file.remaining();
                if sink.file(file, context)?.is_pending() {
                    return Ok(Written::Interrupted);
                }
                let len = before - file.remaining();
                // A file's own length is the one that is declared.
                self.deduct(len)?;
                self.written_bytes += len;
                len == before
            } else if self.rest.is_empty() {
                match self.poll_frame(context)?.map(|frame| frame.map(Frame::into_data)) {
                    Poll::Pending => return Ok(Written::NeedsProducer),
                    Poll::Ready(None) => return self.end(None, sink),
                    Poll::Ready(Some(Err(frame))) => return self.end(frame.trailers_ref().map(Headers::from), sink),
                    Poll::Ready(Some(Ok(data))) => self.rest = data,
                }
                self.deduct(self.rest.len() as u64)?;
                false
            } else {
                let piece = if room < self.rest.len() { self.rest.split_to(room) } else { mem::take(&mut self.rest) };
                let is_last =
                    self.rest.is_empty() && self.owed.is_none_or(|owed| owed == 0) && self.body.is_end_stream();
                self.written_bytes += piece.len() as u64;
                sink.data(piece, is_last);
                is_last
            };
            if is_last {
                return Ok(Written::All);
            }
        }
        context.waker().wake_by_ref();
        Ok(Written::Interrupted)
    }

    /// A stream that panics fails nothing but its own message.
    fn poll_frame(&mut self, context: &mut Context<'_>) -> super::NextFrame {
        contain_panic(|| self.body.poll_next(context))
            .unwrap_or_else(|| Poll::Ready(Some(Err(Error::internal("the body's stream panicked")))))
    }

    fn deduct(&mut self, len: u64) -> Result<()> {
        if let Some(owed) = &mut self.owed {
            *owed = owed.checked_sub(len).ok_or_else(|| Error::internal("a body is longer than it declared"))?;
        }
        Ok(())
    }

    fn end(&self, trailers: Option<Headers<'_>>, sink: &mut impl BodySink) -> Result<Written> {
        if self.owed.is_some_and(|owed| owed > 0) {
            return Err(Error::internal("a body is shorter than it declared"));
        }
        sink.end(trailers);
        Ok(Written::All)
    }
}
