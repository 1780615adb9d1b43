//! The queue of bytes on their way to one socket.

use std::collections::VecDeque;
use std::fs::File;
use std::mem;
use std::sync::Arc;

use bytes::Bytes;

use crate::pool;

/// Bytes to send, in order. An empty queue holds no memory.
#[derive(Debug, Default)]
pub struct Output {
    sealed: VecDeque<Segment>,
    /// The chunk being filled, which follows every sealed segment.
    tail: Vec<u8>,
    is_last: bool,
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

impl Segment {
    /// How many bytes it has.
    #[inline]
    pub fn size(&self) -> u64 {
        match self {
            Self::Chunk(bytes) => bytes.len() as u64,
            Self::Shared(bytes) => bytes.len() as u64,
            Self::File(region) => region.len,
        }
    }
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
    /// Shared bytes shorter than this are copied, which is cheaper than another entry in a vectored send.
    pub const MIN_SHARED_BYTES: usize = 8 << 10;

    /// Whether nothing is queued.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.tail.is_empty() && self.sealed.is_empty()
    }

    /// Whether [`mark_as_last`](Self::mark_as_last) has been called.
    #[inline]
    pub fn is_last(&self) -> bool {
        self.is_last
    }

    /// Promises that the socket is shut down or closed as soon as these bytes have been sent. A driver may then keep
    /// back their last packet, so that the end of the stream needs none of its own.
    #[inline]
    pub fn mark_as_last(&mut self) {
        self.is_last = true;
    }

    /// Queues a copy of `bytes`.
    #[inline]
    pub fn copy(&mut self, bytes: &[u8]) {
        if bytes.len() <= self.tail.capacity() - self.tail.len() {
            self.tail.extend_from_slice(bytes);
        } else {
            self.copy_past_tail(bytes);
        }
    }

    /// The chunk being filled, with room for `size_hint` more bytes. What the caller appends to it is queued.
    #[inline]
    pub fn tail(&mut self, size_hint: usize) -> &mut Vec<u8> {
        if size_hint > self.tail.capacity() - self.tail.len() {
            self.grow_tail(size_hint);
        }
        &mut self.tail
    }

    /// Queues `bytes`, without a copy unless they are few.
    pub fn share(&mut self, bytes: Bytes) {
        if bytes.len() < Self::MIN_SHARED_BYTES { self.copy(&bytes) } else { self.push(Segment::Shared(bytes)) }
    }

    /// Queues a range of a file.
    pub fn file(&mut self, region: FileRegion) {
        self.push(Segment::File(region));
    }

    /// Queues a segment as it is, such as one from another queue.
    pub fn push(&mut self, segment: Segment) {
        if segment.size() > 0 {
            self.seal_tail();
            self.sealed.push_back(segment);
        }
    }

    /// Takes the first segment, which is never empty.
    #[inline]
    pub fn pop(&mut self) -> Option<Segment> {
        let Some(segment) = self.sealed.pop_front() else { return self.take_tail() };
        if self.sealed.is_empty() {
            pool::give_back_queue(mem::take(&mut self.sealed));
        }
        Some(segment)
    }

    /// The segments in order, borrowed.
    #[inline]
    pub(crate) fn pieces(&self) -> impl Iterator<Item = Piece<'_>> {
        let sealed = self.sealed.iter().map(|segment| match segment {
            Segment::Chunk(bytes) => Piece::Memory(bytes),
            Segment::Shared(bytes) => Piece::Memory(bytes),
            Segment::File(FileRegion { file, offset, len }) => Piece::File { file, offset: *offset, len: *len },
        });
        sealed.chain((!self.tail.is_empty()).then(|| Piece::Memory(&self.tail)))
    }

    /// Moves to a larger chunk while there is one, so that most sends are one piece; then fills chunk after chunk.
    fn copy_past_tail(&mut self, mut bytes: &[u8]) {
        let fitting = bytes.len().min(pool::MAX_CHUNK_BYTES.saturating_sub(self.tail.len()));
        pool::reserve(&mut self.tail, fitting);
        while let Some((fitting, rest)) = bytes.split_at_checked(self.tail.capacity() - self.tail.len())
            && !rest.is_empty()
        {
            self.tail.extend_from_slice(fitting);
            self.seal_tail();
            self.tail = pool::take_chunk(rest.len());
            bytes = rest;
        }
        self.tail.extend_from_slice(bytes);
    }

    fn grow_tail(&mut self, additional: usize) {
        if !self.tail.is_empty() && self.tail.len() + additional > pool::MAX_CHUNK_BYTES {
            self.seal_tail();
        }
        pool::reserve(&mut self.tail, additional);
    }

    fn seal_tail(&mut self) {
        if self.sealed.capacity() == 0 {
            self.sealed = pool::take_queue();
        }
        let tail = self.take_tail();
        self.sealed.extend(tail);
    }

    #[inline]
    fn take_tail(&mut self) -> Option<Segment> {
        (!self.tail.is_empty()).then(|| Segment::Chunk(mem::take(&mut self.tail)))
    }
}

/// A borrowed [`Segment`], or what is left of one.
#[derive(Clone, Copy)]
pub(crate) enum Piece<'a> {
    Memory(&'a [u8]),
    File { file: &'a File, offset: u64, len: u64 },
}

impl Piece<'_> {
    pub(crate) fn len(self) -> u64 {
        match self {
            Self::Memory(bytes) => bytes.len() as u64,
            Self::File { len, .. } => len,
        }
    }

    pub(crate) fn skip(self, count: u64) -> Self {
        match self {
            Self::Memory(bytes) => Self::Memory(&bytes[count as usize..]),
            Self::File { file, offset, len } => Self::File { file, offset: offset + count, len: len - count },
        }
    }
}
