//! Output that waits in a handler which has to see every byte, as encryption and compression do.

use std::io;
use std::ops::Deref;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use eddyline_driver::{Output, Segment, pool};

use super::{FileRegion, Payload, Sink, Size, Stream, Tail};
use crate::control::{Control, Held};
use crate::{Error, fs};

const MAX_SLICE_BYTES: usize = 128 << 10;

type FileRead = Pin<Box<dyn Future<Output = io::Result<Bytes>>>>;

/// Output that waits in a handler which has to see every byte. It counts towards the channel's backlog.
///
/// Small writes gather, so that a turn's replies make one slice. Large [`Bytes`] and file regions come out a slice at a
/// time while there is room below, so a slow reader costs little memory, and a slow disk never stalls the loop. Call
/// [`pull`](Self::pull) from [`Handler::flush`](super::Handler::flush) until it gives `None`.
#[derive(Default)]
pub struct Outbox {
    /// What is left of the segment that is coming out.
    front: Option<Segment>,
    queue: Output,
    read: Option<FileRead>,
    held: Option<Held>,
}

crate::opaque_debug!(Outbox);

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
        let (size, memory) = match self.front.take().or_else(|| self.queue.pop().map(share_if_oversized)) {
            None => return Ok(None),
            Some(Segment::Chunk(chunk)) => (Size::memory(chunk.len()), Memory::Pooled(chunk)),
            Some(Segment::Shared(mut bytes)) => {
                let slice = bytes.split_to(bytes.len().min(fs::SLICE_BYTES));
                self.front = (!bytes.is_empty()).then_some(Segment::Shared(bytes));
                (Size::memory(slice.len()), Memory::Shared(slice))
            }
            Some(Segment::File(region)) => {
                let Some(slice) = self.read_file(region, below.control())? else { return Ok(None) };
                (Size { memory: 0, file: slice.len() as u64 }, Memory::Shared(slice))
            }
        };
        if let Some(held) = &mut self.held {
            held.remove(size);
        }
        Ok(Some(Slice(memory)))
    }

    fn read_file(&mut self, region: FileRegion, channel: &Control) -> io::Result<Option<Bytes>> {
        let mut read = self.read.take().unwrap_or_else(|| Box::pin(fs::first_slice(region.clone())));
        let Poll::Ready(slice) = read.as_mut().poll(&mut Context::from_waker(channel.waker()))? else {
            (self.read, self.front) = (Some(read), Some(Segment::File(region)));
            return Ok(None);
        };
        self.front = fs::without_first(region, slice.len()).map(Segment::File);
        Ok(Some(slice))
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
