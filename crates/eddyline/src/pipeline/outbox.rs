//! Output that waits in a handler which has to see every byte, as encryption and compression do.

use std::io;
use std::ops::Deref;
use std::task::{Context, Poll};

use bytes::Bytes;
use eddyline_driver::{Output, Segment, pool};

use super::{Payload, Sink, Size, Stream, Tail};
use crate::Error;
use crate::control::{Control, Held};
use crate::fs::{self, RegionReader};

const MAX_SLICE_BYTES: usize = 128 << 10;

/// Output that waits in a handler which has to see every byte. It counts towards the channel's backlog.
///
/// Small writes gather, so that a turn's replies make one slice. Large [`Bytes`] and file regions come out a slice at a
/// time while there is room below, so a slow reader costs little memory, and a slow disk never stalls the loop. Call
/// [`pull`](Self::pull) from [`Handler::flush`](super::Handler::flush) until it gives `None`.
#[derive(Default)]
pub struct Outbox {
    /// What is left of the segment that is coming out.
    front: Option<Front>,
    queue: Output,
    held: Option<Held>,
}

crate::opaque_debug!(Outbox);

enum Front {
    Shared(Bytes),
    File(Box<RegionReader>),
}

/// The next bytes of an [`Outbox`]: at least one, and at most 128 KiB.
#[derive(Debug)]
pub struct Slice(Memory);

#[derive(Debug)]
enum Memory {
    Pooled(Vec<u8>),
    Shared(Bytes),
}

impl Outbox {
    /// Whether nothing waits.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.front.is_none() && self.queue.is_empty()
    }

    /// How many bytes wait.
    pub fn len(&self) -> u64 {
        self.held.as_ref().map_or(0, |held| held.size().total())
    }

    /// The answer to [`Handler::has_room`](super::Handler::has_room) for the handler that has this outbox.
    pub fn has_room(&self, below: &dyn Sink<Stream>) -> bool {
        self.len() < fs::SLICE_BYTES as u64 && below.has_room()
    }

    /// Queues a write to `channel`.
    #[inline]
    pub fn push(&mut self, payload: Payload<'_>, channel: &Control) {
        self.held.get_or_insert_with(|| channel.hold()).add(payload.size());
        match payload {
            Payload::Borrowed(bytes) => self.queue.copy(bytes),
            Payload::Shared(bytes) => self.queue.share(bytes),
            Payload::File(region) => self.queue.file(region),
        }
    }

    /// The answer to [`Handler::tail`](super::Handler::tail) for the handler that has this outbox.
    #[inline]
    pub fn tail(&mut self, size_hint: usize, channel: &Control) -> Tail<'_> {
        Tail::new(self.queue.tail(size_hint), self.held.get_or_insert_with(|| channel.hold()))
    }

    /// The next slice; or `None` if there is none, there is no room below, or the disk has to be waited for. In the
    /// last two cases another flush follows when the wait is over.
    ///
    /// # Errors
    /// If a file cannot be read or is too short. The stream then has a gap, so [abort](Control::abort) the channel.
    pub fn pull(&mut self, below: &dyn Sink<Stream>) -> Result<Option<Slice>, Error> {
        if self.is_empty() || !below.has_room() {
            return Ok(None);
        }
        let next = match self.front.take() {
            Some(Front::Shared(bytes)) => Some(self.split_shared(bytes)),
            Some(Front::File(reader)) => self.read_file(reader, below.control())?,
            None => match self.queue.pop().map(share_if_oversized) {
                None => None,
                Some(Segment::Chunk(chunk)) => Some((Size::memory(chunk.len()), Memory::Pooled(chunk))),
                Some(Segment::Shared(bytes)) => Some(self.split_shared(bytes)),
                Some(Segment::File(region)) => self.read_file(Box::new(RegionReader::new(region)), below.control())?,
            },
        };
        let Some((size, memory)) = next else { return Ok(None) };
        if let Some(held) = &mut self.held {
            held.remove(size);
        }
        Ok(Some(Slice(memory)))
    }

    fn split_shared(&mut self, mut bytes: Bytes) -> (Size, Memory) {
        let slice = bytes.split_to(bytes.len().min(fs::SLICE_BYTES));
        self.front = (!bytes.is_empty()).then_some(Front::Shared(bytes));
        (Size::memory(slice.len()), Memory::Shared(slice))
    }

    fn read_file(&mut self, mut reader: Box<RegionReader>, channel: &Control) -> io::Result<Option<(Size, Memory)>> {
        let read = reader.poll_read(&mut Context::from_waker(channel.waker()), fs::SLICE_BYTES)?;
        self.front = (reader.remaining() > 0).then_some(Front::File(reader));
        let Poll::Ready(slice) = read else { return Ok(None) };
        Ok(Some((Size { memory: 0, file: slice.len() as u64 }, Memory::Shared(slice))))
    }
}

/// An encoder can grow a chunk to any length, and only shared bytes can be cut into slices.
fn share_if_oversized(segment: Segment) -> Segment {
    match segment {
        Segment::Chunk(chunk) if chunk.len() > MAX_SLICE_BYTES => Segment::Shared(pool::share(chunk)),
        segment => segment,
    }
}

impl Deref for Slice {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Memory::Pooled(bytes) => bytes,
            Memory::Shared(bytes) => bytes,
        }
    }
}

impl Drop for Slice {
    #[inline]
    fn drop(&mut self) {
        if let Memory::Pooled(chunk) = &mut self.0 {
            pool::give_back(std::mem::take(chunk));
        }
    }
}
