//! The entries of a stream: a deque of chunks, searched by ID.

use std::collections::VecDeque;

use super::Id;
use super::chunk::{Chunk, Records, StreamEntry};
use crate::value::{Packing, Relocator, Shareable, allocated};

/// No chunk is appended to from this size on, however the limits are set, so offsets fit in 32 bits.
const MAX_CHUNK_BYTES: usize = 1 << 20;

/// Entries in order of ID, and the counters that outlast them.
#[derive(Debug, Default)]
pub(crate) struct Log {
    /// None is empty.
    chunks: VecDeque<Shareable<Chunk>>,
    len: usize,
    chunk_bytes: usize,
    /// Every new entry's ID must be above this.
    pub(crate) last_id: Id,
    /// The highest ID that [`Log::remove`] has removed. Trimming does not count.
    pub(crate) max_deleted_id: Id,
    pub(crate) entries_added: u64,
}

/// Which entries trimming keeps.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Retention {
    MaxLen(usize),
    MinId(Id),
}

impl Log {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn chunk_count(&self) -> usize {
        self.chunks.len()
    }

    #[inline]
    pub(super) fn bytes(&self) -> usize {
        allocated(self.chunks.capacity() * size_of::<Shareable<Chunk>>()) + self.chunk_bytes
    }

    /// The ID of the first entry, or zero if there is none.
    pub(crate) fn first_id(&self) -> Id {
        self.chunks.front().and_then(|chunk| chunk.entries().next()).map_or(Id::ZERO, |entry| entry.id)
    }

    pub(crate) fn get(&self, id: Id) -> Option<StreamEntry<'_>> {
        self.entries_from(id).next().filter(|entry| entry.id == id)
    }

    /// The entries from `first` on, oldest first.
    pub(crate) fn entries_from(&self, first: Id) -> impl Iterator<Item = StreamEntry<'_>> {
        let chunks = self.chunks.range(self.chunk_of(first)..);
        chunks.flat_map(|chunk| chunk.entries()).skip_while(move |entry| entry.id < first)
    }

    /// The entries up to `last`, newest first.
    pub(crate) fn entries_back_from(&self, last: Id) -> impl Iterator<Item = StreamEntry<'_>> {
        self.chunks.range(..self.chunks.partition_point(|chunk| chunk.base <= last)).rev().flat_map(move |chunk| {
            // Records can be read only forwards.
            let mut entries = Vec::with_capacity(chunk.len());
            entries.extend(chunk.entries().take_while(|entry| entry.id <= last));
            entries.into_iter().rev()
        })
    }

    /// Adds an entry whose ID is above [`Log::last_id`].
    pub(crate) fn append(&mut self, id: Id, pairs: &[[&[u8]; 2]], packing: &Packing) {
        let size: usize = pairs.as_flattened().iter().map(|word| word.len()).sum();
        let unless_zero = |limit| if limit == 0 { usize::MAX } else { limit };
        let has_room = |chunk: &Chunk| {
            chunk.appended() < unless_zero(packing.stream_entries)
                && chunk.size() + size < unless_zero(packing.stream_bytes).min(MAX_CHUNK_BYTES)
        };
        if !self.chunks.back().is_some_and(|chunk| has_room(chunk)) {
            self.start_chunk(id, pairs);
        }
        self.append_to_chunk(id, pairs);
    }

    /// As [`Log::append`], in the last chunk however full that is.
    #[inline]
    pub(crate) fn append_to_chunk(&mut self, id: Id, pairs: &[[&[u8]; 2]]) {
        self.edit(self.chunks.len() - 1, |chunk| chunk.append(id, pairs));
        self.last_id = id;
        self.entries_added = self.entries_added.wrapping_add(1);
    }

    /// Sets [`Log::last_id`] to an ID that is below no entry's.
    pub(crate) fn set_last_id(&mut self, id: Id) {
        self.last_id = id;
        // The ID may be below entries that have been removed, which chunks must not go on counting as theirs.
        if let Some(last) = self.chunks.len().checked_sub(1) {
            self.edit(last, |chunk| chunk.last = chunk.last.min(id));
        }
    }

    /// Returns whether the entry was there.
    pub(crate) fn remove(&mut self, id: Id) -> bool {
        let index = self.chunk_of(id);
        let removed = index < self.chunks.len() && self.edit(index, |chunk| chunk.remove(id));
        if removed {
            self.max_deleted_id = self.max_deleted_id.max(id);
        }
        removed
    }

    /// Removes the oldest chunks that hold nothing to keep, up to `limit` entries. Returns how many entries.
    pub(crate) fn trim_chunks(&mut self, retention: Retention, limit: usize) -> usize {
        let old_len = self.len;
        while let Some(chunk) = self.chunks.front()
            && old_len - self.len + chunk.len() <= limit
            && match retention {
                Retention::MaxLen(len) => self.len - chunk.len() >= len,
                Retention::MinId(id) => chunk.last < id,
            }
        {
            self.remove_first_chunk();
        }
        old_len - self.len
    }

    /// Removes every entry that is not to be kept. Returns how many.
    pub(crate) fn trim(&mut self, retention: Retention) -> usize {
        let removed = self.trim_chunks(retention, usize::MAX);
        let mut lens = (1..=self.len).rev();
        let is_unwanted = |id| match retention {
            Retention::MaxLen(max) => lens.next().is_some_and(|len| len > max),
            Retention::MinId(min) => id < min,
        };
        if self.chunks.is_empty() { removed } else { removed + self.edit(0, |chunk| chunk.trim(is_unwanted)) }
    }

    /// The entries of each chunk.
    pub(crate) fn chunks(&self) -> impl Iterator<Item = Records<'_>> {
        self.chunks.iter().map(|chunk| chunk.entries())
    }

    /// Removes the oldest chunk, of which there must be one.
    pub(crate) fn remove_first_chunk(&mut self) {
        self.len -= self.chunks[0].len();
        self.chunk_bytes -= self.chunks[0].bytes();
        self.drop_chunk(0);
    }

    /// Has clones share the chunks.
    pub(super) fn make_shared(&mut self) {
        self.chunks.iter_mut().for_each(Shareable::make_shared);
    }

    /// As [`Value::relocate`](crate::value::Value::relocate).
    pub(in crate::value) fn relocate(&mut self, cursor: usize, relocator: &mut Relocator) -> Option<usize> {
        relocator.each(&mut self.chunks, cursor, Chunk::relocate)
    }

    /// Whether no entry after `id` has been deleted, so that counting entries from there gives their positions.
    pub(super) fn has_no_gap_after(&self, id: Id) -> bool {
        self.len == 0 || self.max_deleted_id == Id::ZERO || self.max_deleted_id < id
    }

    /// How many entries were ever added up to and including `id`, if that can be told without counting.
    pub(crate) fn position_of(&self, id: Id) -> Option<u64> {
        if self.entries_added == 0 || (self.len == 0 && id <= self.last_id) {
            return Some(self.entries_added);
        }
        if id != Id::ZERO && id < self.max_deleted_id {
            return None;
        }
        if id >= self.last_id {
            return (id == self.last_id).then_some(self.entries_added);
        }
        let first = self.first_id();
        let trimmed = self.entries_added.wrapping_sub(self.len as u64);
        (self.max_deleted_id < first && id <= first).then(|| trimmed.wrapping_add((id == first).into()))
    }

    /// The index of the first chunk that may hold `id` or a later entry.
    #[inline]
    fn chunk_of(&self, id: Id) -> usize {
        match self.chunks.back() {
            // Most readers follow the end of the stream.
            Some(chunk) if chunk.base <= id => self.chunks.len() - usize::from(id <= chunk.last),
            _ => self.chunks.partition_point(|chunk| chunk.last < id),
        }
    }

    /// Adds a chunk whose entries mostly have the fields of `pairs`. The entry `id` must be appended to it at once.
    pub(crate) fn start_chunk(&mut self, id: Id, pairs: &[[&[u8]; 2]]) {
        // The new chunk will probably grow as large as the last, if that one held several entries.
        let capacity = self.chunks.back().filter(|chunk| chunk.appended() > 1).map_or(0, |chunk| chunk.bytes());
        match self.chunks.len().checked_sub(1) {
            Some(last) => self.edit(last, Chunk::shrink),
            None => self.chunks.reserve_exact(1),
        }
        let chunk = Chunk::new(id, pairs, capacity);
        self.chunk_bytes += chunk.bytes();
        self.chunks.push_back(Shareable::Owned(chunk));
    }

    /// Changes a chunk, keeps the totals, and drops the chunk if it is left empty.
    #[inline]
    fn edit<R>(&mut self, index: usize, change: impl FnOnce(&mut Chunk) -> R) -> R {
        let chunk = &mut self.chunks[index];
        self.len -= chunk.len();
        self.chunk_bytes -= chunk.bytes();
        let result = change(chunk);
        if chunk.len() == 0 {
            self.drop_chunk(index);
        } else {
            self.len += chunk.len();
            self.chunk_bytes += chunk.bytes();
        }
        result
    }

    fn drop_chunk(&mut self, index: usize) {
        self.chunks.remove(index);
        if self.chunks.len() < self.chunks.capacity() / 8 {
            self.chunks.shrink_to(self.chunks.len() * 2);
        }
    }
}

impl Clone for Log {
    /// A copy has less spare room than its original, so its memory is counted afresh.
    fn clone(&self) -> Self {
        let chunks = self.chunks.clone();
        Self { chunk_bytes: chunks.iter().map(|chunk| chunk.bytes()).sum(), chunks, ..*self }
    }
}
