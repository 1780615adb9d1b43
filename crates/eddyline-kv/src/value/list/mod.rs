//! A list: one chunk of a few kilobytes, or a deque of them.

mod chunk;

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;

use self::chunk::{Chunk, stored_size};
use super::{Format, Relocator, Shareable, allocated};

/// One end of a list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End {
    Front,
    Back,
}

#[derive(Clone, Debug)]
pub(crate) enum List {
    Packed(Chunk),
    Chunks(Box<Chunks>),
}

impl Default for List {
    fn default() -> Self {
        Self::Packed(Chunk::default())
    }
}

/// Between calls there are two or more, and none is empty.
#[derive(Clone, Debug, Default)]
pub(crate) struct Chunks {
    deque: VecDeque<Shareable<Chunk>>,
    len: usize,
    bytes: usize,
}

/// How much one chunk may hold. A single element may be larger.
#[derive(Clone, Copy)]
struct ChunkLimit {
    len: usize,
    size: usize,
}

impl ChunkLimit {
    /// Leaves room for a chunk's header within the power of two, which is a size that allocators serve without waste.
    const SLACK: usize = 16;

    #[inline]
    fn new(format: Format<'_>) -> Self {
        match format.packing.list_size {
            len @ 0.. => Self { len: len as usize, size: (8 << 10) - Self::SLACK },
            level => Self { len: usize::MAX, size: (2048 << level.unsigned_abs().min(5)) - Self::SLACK },
        }
    }

    #[inline]
    fn allows(self, len: usize, size: usize) -> bool {
        len <= self.len && size <= self.size
    }
}

impl List {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Packed(chunk) => chunk.len(),
            Self::Chunks(chunks) => chunks.len,
        }
    }

    #[inline]
    pub(super) fn bytes(&self) -> usize {
        match self {
            Self::Packed(chunk) => chunk.bytes(),
            Self::Chunks(chunks) => {
                size_of::<Chunks>() + allocated(chunks.deque.capacity() * size_of::<Shareable<Chunk>>()) + chunks.bytes
            }
        }
    }

    pub(super) fn prefetch(&self) {
        if let Self::Packed(chunk) = self {
            chunk.prefetch();
        }
    }

    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.chunks().flat_map(Chunk::iter)
    }

    /// The elements from `index` on, which must exist.
    pub(crate) fn iter_from(&self, index: usize) -> impl Iterator<Item = &[u8]> {
        let (chunk, offset) = self.locate(index);
        self.chunk(chunk)
            .iter_from(offset)
            .chain((chunk + 1..self.chunk_count()).flat_map(|next| self.chunk(next).iter()))
    }

    #[inline]
    pub(crate) fn push(&mut self, end: End, element: &[u8], format: Format<'_>) {
        let chunk = self.chunk(self.chunk_at(end));
        if chunk.len() > 0 && !ChunkLimit::new(format).allows(chunk.len() + 1, chunk.size() + stored_size(element)) {
            self.edit(self.chunk_at(end), Chunk::shrink);
            self.add_chunk(if end == End::Front { 0 } else { self.chunk_count() });
        }
        self.edit(self.chunk_at(end), |chunk| chunk.push(end, element));
    }

    #[inline]
    pub(crate) fn peek(&self, end: End) -> Option<&[u8]> {
        let mut elements = self.chunk(self.chunk_at(end)).iter();
        if end == End::Front { elements.next() } else { elements.next_back() }
    }

    /// Shows `take` the element at one end and removes it. Returns `None` if the list is empty.
    #[inline]
    pub(crate) fn pop<R>(&mut self, end: End, take: impl FnOnce(&[u8]) -> R) -> Option<R> {
        let (index, element) = (self.chunk_at(end), self.peek(end)?);
        let size = stored_size(element);
        let start = if end == End::Front { 0 } else { self.chunk(index).size() - size };
        let taken = take(element);
        self.cut(index, start..start + size, 1);
        Some(taken)
    }

    /// Replaces the element at `index`, which must exist.
    pub(crate) fn set(&mut self, index: usize, element: &[u8], format: Format<'_>) {
        let (chunk, offset) = self.locate(index);
        self.edit(chunk, |chunk| chunk.replace(offset, element));
        self.split(chunk, ChunkLimit::new(format));
    }

    /// Inserts an element so that it stands at `index`, which is at most the length.
    pub(crate) fn insert(&mut self, index: usize, element: &[u8], format: Format<'_>) {
        if index == self.len() {
            return self.push(End::Back, element, format);
        }
        let (chunk, offset) = self.locate(index);
        self.edit(chunk, |chunk| chunk.insert(offset, element));
        self.split(chunk, ChunkLimit::new(format));
    }

    /// Keeps only the elements in `range`.
    pub(crate) fn trim(&mut self, range: Range<usize>) {
        for (end, mut excess) in [(End::Back, self.len() - range.end), (End::Front, range.start)] {
            while excess > 0 {
                let (index, chunk) = (self.chunk_at(end), self.chunk(self.chunk_at(end)));
                let count = excess.min(chunk.len());
                let span = match end {
                    End::Front => 0..chunk.offset_of(count),
                    End::Back => chunk.offset_of(chunk.len() - count)..chunk.size(),
                };
                self.cut(index, span, count);
                excess -= count;
            }
        }
    }

    /// Removes up to `limit` elements equal to `unwanted`, starting from one end. Returns how many.
    pub(crate) fn remove(&mut self, unwanted: &[u8], from: End, limit: usize, format: Format<'_>) -> usize {
        let (mut removed, mut visited, chunk_count) = (0, 0, self.chunk_count());
        while removed < limit && visited < chunk_count {
            let index = if from == End::Front { visited } else { chunk_count - 1 - visited };
            removed += self.edit(index, |chunk| chunk.remove_matching(unwanted, from, limit - removed));
            visited += 1;
        }
        if let (Self::Chunks(chunks), 1..) = (&mut *self, removed) {
            let span = if from == End::Front { 0..visited } else { chunk_count - visited..chunk_count };
            chunks.coalesce(span, ChunkLimit::new(format));
            self.simplify();
        }
        removed
    }

    /// Shows `take` the elements of the first chunk, and removes them.
    pub(crate) fn pop_chunk(&mut self, take: impl FnMut(&[u8])) {
        self.chunk(0).iter().for_each(take);
        let Self::Chunks(chunks) = self else { return *self = Self::default() };
        let chunk = chunks.deque.pop_front().unwrap_or_default();
        (chunks.len, chunks.bytes) = (chunks.len - chunk.len(), chunks.bytes - chunk.bytes());
        self.simplify();
    }

    /// Has clones share the chunks.
    pub(super) fn make_shared(&mut self) {
        if let Self::Chunks(chunks) = self {
            chunks.deque.iter_mut().for_each(Shareable::make_shared);
        }
    }

    /// As [`Value::relocate`](super::Value::relocate).
    pub(super) fn relocate(&mut self, cursor: usize, relocator: &mut Relocator) -> Option<usize> {
        match self {
            Self::Packed(chunk) => chunk.relocate(relocator),
            Self::Chunks(chunks) => return relocator.each(&mut chunks.deque, cursor, Chunk::relocate),
        }
        None
    }

    fn chunks(&self) -> impl DoubleEndedIterator<Item = &Chunk> {
        (0..self.chunk_count()).map(|index| self.chunk(index))
    }

    #[inline]
    fn chunk(&self, index: usize) -> &Chunk {
        match self {
            Self::Packed(chunk) => chunk,
            Self::Chunks(chunks) => &chunks.deque[index],
        }
    }

    #[inline]
    fn chunk_count(&self) -> usize {
        if let Self::Chunks(chunks) = self { chunks.deque.len() } else { 1 }
    }

    #[inline]
    fn chunk_at(&self, end: End) -> usize {
        if end == End::Front { 0 } else { self.chunk_count() - 1 }
    }

    /// The chunk that holds the element at `index`, and its offset there.
    fn locate(&self, index: usize) -> (usize, usize) {
        let (mut chunk, mut start) = if index < self.len() / 2 { (0, 0) } else { (self.chunk_count(), self.len()) };
        while start > index {
            chunk -= 1;
            start -= self.chunk(chunk).len();
        }
        while start + self.chunk(chunk).len() <= index {
            start += self.chunk(chunk).len();
            chunk += 1;
        }
        (chunk, self.chunk(chunk).offset_of(index - start))
    }

    /// Changes a chunk, and keeps the totals.
    #[inline]
    fn edit<R>(&mut self, index: usize, change: impl FnOnce(&mut Chunk) -> R) -> R {
        match self {
            Self::Packed(chunk) => change(chunk),
            Self::Chunks(chunks) => {
                let chunk = &mut *chunks.deque[index];
                let (old_len, old_bytes) = (chunk.len(), chunk.bytes());
                let result = change(chunk);
                chunks.len = chunks.len + chunk.len() - old_len;
                chunks.bytes = chunks.bytes + chunk.bytes() - old_bytes;
                result
            }
        }
    }

    /// As [`Chunk::cut`], and drops the chunk if it is left empty.
    #[inline]
    fn cut(&mut self, index: usize, span: Range<usize>, count: usize) {
        self.edit(index, |chunk| chunk.cut(span, count));
        if let Self::Chunks(chunks) = self
            && chunks.deque[index].len() == 0
        {
            chunks.bytes -= chunks.deque[index].bytes();
            chunks.deque.remove(index);
            self.simplify();
        }
    }

    /// Adds an empty chunk, which the caller must fill.
    fn add_chunk(&mut self, index: usize) {
        if let Self::Packed(chunk) = self {
            let (len, bytes) = (chunk.len(), chunk.bytes());
            *self = Self::Chunks(Box::new(Chunks { deque: [Shareable::Owned(mem::take(chunk))].into(), len, bytes }));
        }
        if let Self::Chunks(chunks) = self {
            chunks.deque.insert(index, Shareable::default());
        }
    }

    /// Goes back to the packed form once a deque is no longer needed.
    fn simplify(&mut self) {
        if let Self::Chunks(chunks) = self
            && chunks.deque.len() <= 1
        {
            *self = Self::Packed(mem::take(&mut *chunks.deque.pop_front().unwrap_or_default()));
        }
    }

    /// Halves a chunk until each part is within the limit.
    fn split(&mut self, index: usize, limit: ChunkLimit) {
        let chunk = self.chunk(index);
        if chunk.len() == 1 || limit.allows(chunk.len(), chunk.size()) {
            return;
        }
        let (middle, mut back) = (chunk.offset_of(chunk.len() / 2), Chunk::default());
        back.append(chunk, middle, chunk.len().div_ceil(2));
        self.edit(index, |chunk| {
            chunk.cut(middle..chunk.size(), back.len());
            chunk.shrink();
        });
        self.add_chunk(index + 1);
        self.edit(index + 1, |chunk| *chunk = back);
        self.split(index + 1, limit);
        self.split(index, limit);
    }
}

impl Chunks {
    /// Drops the empty chunks in `span`, and joins neighbours that together fill at most half a chunk.
    fn coalesce(&mut self, span: Range<usize>, limit: ChunkLimit) {
        let mut kept = span.start;
        for index in span.clone() {
            let chunk = mem::take(&mut self.deque[index]);
            match kept.checked_sub(1).map(|previous| &mut self.deque[previous]) {
                _ if chunk.len() == 0 => self.bytes -= chunk.bytes(),
                Some(last) if limit.allows((last.len() + chunk.len()) * 2, (last.size() + chunk.size()) * 2) => {
                    self.bytes -= last.bytes() + chunk.bytes();
                    last.append(&chunk, 0, chunk.len());
                    self.bytes += last.bytes();
                }
                _ => {
                    self.deque[kept] = chunk;
                    kept += 1;
                }
            }
        }
        self.deque.drain(kept..span.end);
    }
}
