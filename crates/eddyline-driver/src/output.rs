//! The queue of bytes on their way to one socket.

use std::collections::VecDeque;
use std::fs::File;
use std::sync::Arc;

use bytes::Bytes;

use crate::pool;

/// Shared bytes shorter than this are copied, which is cheaper than another entry in a vectored send.
const MIN_SHARED_BYTES: usize = 4096;

/// Bytes to send, in order. An empty queue holds no memory.
#[derive(Debug, Default)]
pub struct Output {
    sealed: VecDeque<Segment>,
    /// The chunk being filled, which follows every sealed segment.
    tail: Vec<u8>,
}

/// One piece of an [`Output`].
#[derive(Debug)]
pub enum Segment {
    /// Copied bytes, in a vector from the [`pool`].
    Chunk(Vec<u8>),
    /// Bytes that were not copied.
    Shared(Bytes),
    /// Bytes that are still in a file.
    File(FileRegion),
}

/// A range of an open file. If the file turns out shorter, the send fails.
#[derive(Clone, Debug)]
pub struct FileRegion {
    /// The file. Its own position is neither used nor moved.
    pub file: Arc<File>,
    /// Where the range starts.
    pub offset: u64,
    /// How many bytes it has.
    pub len: u64,
}

impl Output {
    /// Whether nothing is queued.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.tail.is_empty() && self.sealed.is_empty()
    }

    /// Queues a copy of `bytes`.
    #[inline]
    pub fn copy(&mut self, bytes: &[u8]) {
        if self.tail.capacity() == 0 && !bytes.is_empty() {
            self.tail = pool::take();
        }
        self.tail.extend_from_slice(bytes);
    }

    /// Queues `bytes`, without a copy unless they are few.
    pub fn share(&mut self, bytes: Bytes) {
        if bytes.len() < MIN_SHARED_BYTES { self.copy(&bytes) } else { self.push(Segment::Shared(bytes)) }
    }

    /// Queues a range of a file.
    pub fn file(&mut self, region: FileRegion) {
        if region.len > 0 {
            self.push(Segment::File(region));
        }
    }

    /// Takes the first segment, which is never empty.
    pub fn pop(&mut self) -> Option<Segment> {
        self.sealed.pop_front().or_else(|| self.take_tail())
    }

    fn push(&mut self, segment: Segment) {
        let tail = self.take_tail();
        self.sealed.extend(tail);
        self.sealed.push_back(segment);
    }

    fn take_tail(&mut self) -> Option<Segment> {
        (!self.tail.is_empty()).then(|| Segment::Chunk(std::mem::take(&mut self.tail)))
    }
}
