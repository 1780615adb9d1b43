//! A list: a deque of packed chunks of a few kilobytes. A small list is one chunk.

use std::collections::VecDeque;
use std::ops::Range;

use super::packed::{Packed, packed_size};
use super::{Format, allocated};

/// One end of a list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End {
    Front,
    Back,
}

#[derive(Debug, Default)]
pub(crate) struct List {
    /// None is empty.
    chunks: VecDeque<Packed>,
    len: usize,
    chunk_bytes: usize,
}

/// How much one chunk may hold. A single element may be larger.
#[derive(Clone, Copy)]
struct ChunkLimit {
    len: usize,
    size: usize,
}

impl ChunkLimit {
    #[inline]
    fn new(format: Format<'_>) -> Self {
        match format.packing.list_size {
            len @ 0.. => Self { len: len as usize, size: 8 << 10 },
            level => Self { len: usize::MAX, size: 2048 << level.unsigned_abs().min(5) },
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
        self.len
    }

    pub(super) fn is_packed(&self) -> bool {
        self.chunks.len() <= 1
    }

    #[inline]
    pub(super) fn bytes(&self) -> usize {
        allocated(self.chunks.capacity() * size_of::<Packed>()) + self.chunk_bytes
    }

    pub(super) fn prefetch(&self) {
        if self.is_packed() {
            self.chunks.iter().for_each(Packed::prefetch);
        }
    }

    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.chunks.iter().flat_map(Packed::iter)
    }

    /// The elements from `index` on, which must exist.
    pub(crate) fn iter_from(&self, index: usize) -> impl Iterator<Item = &[u8]> {
        let (chunk, offset) = self.locate(index);
        self.chunks[chunk].iter_from(offset).chain(self.chunks.range(chunk + 1..).flat_map(Packed::iter))
    }

    #[inline]
    pub(crate) fn push(&mut self, end: End, element: &[u8], format: Format<'_>) {
        let limit = ChunkLimit::new(format);
        let has_room = |chunk: &Packed| limit.allows(chunk.len() + 1, chunk.size() + packed_size(element));
        if !self.chunks.get(self.chunk_at(end)).is_some_and(has_room) {
            self.start_chunk(end);
        }
        self.edit(self.chunk_at(end), |chunk| match end {
            End::Front => chunk.push_front(element),
            End::Back => chunk.push_back(element),
        });
    }

    #[inline]
    pub(crate) fn peek(&self, end: End) -> Option<&[u8]> {
        let mut elements = self.chunks.get(self.chunk_at(end))?.iter();
        if end == End::Front { elements.next() } else { elements.next_back() }
    }

    /// Shows `take` the element at one end and removes it. Returns `None` if the list is empty.
    #[inline]
    pub(crate) fn pop<R>(&mut self, end: End, take: impl FnOnce(&[u8]) -> R) -> Option<R> {
        let (index, element) = (self.chunk_at(end), self.peek(end)?);
        let size = packed_size(element);
        let start = if end == End::Front { 0 } else { self.chunks[index].size() - size };
        let taken = take(element);
        self.edit(index, |chunk| chunk.cut(start..start + size, 1));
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
        if index == self.len {
            return self.push(End::Back, element, format);
        }
        let (chunk, offset) = self.locate(index);
        self.edit(chunk, |chunk| chunk.insert(offset, element));
        self.split(chunk, ChunkLimit::new(format));
    }

    /// Keeps only the elements in `range`.
    pub(crate) fn trim(&mut self, range: Range<usize>) {
        for (end, mut excess) in [(End::Back, self.len - range.end), (End::Front, range.start)] {
            while excess > 0 {
                excess -= self.edit(self.chunk_at(end), |chunk| {
                    let count = excess.min(chunk.len());
                    let span = match end {
                        End::Front => 0..chunk.offset_of(count),
                        End::Back => chunk.offset_of(chunk.len() - count)..chunk.size(),
                    };
                    chunk.cut(span, count);
                    count
                });
            }
        }
    }

    /// Removes up to `limit` elements equal to `unwanted`, starting from one end. Returns how many.
    pub(crate) fn remove(&mut self, unwanted: &[u8], from: End, limit: usize, format: Format<'_>) -> usize {
        let (mut removed, mut visited) = (0, 0);
        let chunk_count = self.chunks.len();
        while removed < limit && visited < chunk_count {
            let chunk = &mut self.chunks[if from == End::Front { visited } else { chunk_count - 1 - visited }];
            visited += 1;
            let matches = chunk.iter().filter(|&element| element == unwanted).count();
            let count = matches.min(limit - removed);
            if count > 0 {
                let doomed = if from == End::Front { 0..count } else { matches - count..matches };
                let mut ranks = 0..;
                let kept = |&element: &&[u8]| element != unwanted || !ranks.next().is_some_and(|n| doomed.contains(&n));
                let rest: Packed = chunk.iter().filter(kept).collect();
                self.chunk_bytes = self.chunk_bytes + rest.bytes() - chunk.bytes();
                *chunk = rest;
                removed += count;
            }
        }
        self.len -= removed;
        if removed > 0 {
            let span = if from == End::Front { 0..visited } else { chunk_count - visited..chunk_count };
            self.coalesce(span, ChunkLimit::new(format));
        }
        removed
    }

    /// Drops the empty chunks in `span`, and joins neighbours that together fill at most half a chunk.
    fn coalesce(&mut self, span: Range<usize>, limit: ChunkLimit) {
        let mut kept = span.start;
        for index in span.clone() {
            let chunk = std::mem::take(&mut self.chunks[index]);
            match kept.checked_sub(1).map(|previous| &mut self.chunks[previous]) {
                _ if chunk.len() == 0 => {}
                Some(last) if limit.allows((last.len() + chunk.len()) * 2, (last.size() + chunk.size()) * 2) => {
                    self.chunk_bytes -= last.bytes() + chunk.bytes();
                    chunk.iter().for_each(|element| last.push_back(element));
                    self.chunk_bytes += last.bytes();
                }
                _ => {
                    self.chunks[kept] = chunk;
                    kept += 1;
                }
            }
        }
        self.chunks.drain(kept..span.end);
    }

    #[inline]
    fn chunk_at(&self, end: End) -> usize {
        if end == End::Front { 0 } else { self.chunks.len().saturating_sub(1) }
    }

    fn start_chunk(&mut self, end: End) {
        if self.chunks.is_empty() {
            self.chunks.reserve_exact(1);
        } else {
            self.edit(self.chunk_at(end), Packed::shrink);
        }
        self.chunks.insert(if end == End::Front { 0 } else { self.chunks.len() }, Packed::default());
    }

    /// The chunk that holds the element at `index`, and its offset there.
    fn locate(&self, index: usize) -> (usize, usize) {
        let (mut chunk, mut start) = if index < self.len / 2 { (0, 0) } else { (self.chunks.len(), self.len) };
        while start > index {
            chunk -= 1;
            start -= self.chunks[chunk].len();
        }
        while start + self.chunks[chunk].len() <= index {
            start += self.chunks[chunk].len();
            chunk += 1;
        }
        (chunk, self.chunks[chunk].offset_of(index - start))
    }

    /// Changes a chunk, keeps the totals, and drops the chunk if it is left empty.
    #[inline]
    fn edit<R>(&mut self, index: usize, change: impl FnOnce(&mut Packed) -> R) -> R {
        let chunk = &mut self.chunks[index];
        self.len -= chunk.len();
        self.chunk_bytes -= chunk.bytes();
        let result = change(chunk);
        if chunk.len() == 0 {
            self.chunks.remove(index);
        } else {
            self.len += chunk.len();
            self.chunk_bytes += chunk.bytes();
        }
        result
    }

    /// Halves a chunk until each part is within the limit.
    fn split(&mut self, index: usize, limit: ChunkLimit) {
        let chunk = &self.chunks[index];
        if chunk.len() == 1 || limit.allows(chunk.len(), chunk.size()) {
            return;
        }
        let middle = chunk.offset_of(chunk.len() / 2);
        let back: Packed = chunk.iter_from(middle).collect();
        self.edit(index, |chunk| {
            chunk.cut(middle..chunk.size(), back.len());
            chunk.shrink();
        });
        self.chunks.insert(index + 1, Packed::default());
        self.edit(index + 1, |chunk| *chunk = back);
        self.split(index + 1, limit);
        self.split(index, limit);
    }
}

impl Clone for List {
    /// A copy has less spare room than its original, so its memory is counted afresh.
    fn clone(&self) -> Self {
        let chunks = self.chunks.clone();
        Self { len: self.len, chunk_bytes: chunks.iter().map(Packed::bytes).sum(), chunks }
    }
}
