//! The dynamic table: recent fields, the oldest of which make room for the newest.

use std::collections::VecDeque;

use super::{Field, Kind};

/// The size that a table starts with. Neither of ours is ever larger.
pub(super) const MAX_TABLE_BYTES: usize = 4096;

#[derive(Debug)]
pub(super) struct Table {
    /// The entries' lines, oldest first, behind those of some evicted entries.
    lines: Vec<u8>,
    /// Newest first.
    entries: VecDeque<Entry>,
    size: usize,
    max_size: usize,
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    start: u16,
    len: u16,
    name_len: u16,
    size: u16,
    kind: Kind,
}

impl Table {
    pub(super) fn new() -> Self {
        Self { lines: Vec::new(), entries: VecDeque::new(), size: 0, max_size: MAX_TABLE_BYTES }
    }

    pub(super) fn max_size(&self) -> usize {
        self.max_size
    }

    /// The field that has `age` newer ones.
    #[inline(always)]
    pub(super) fn get(&self, age: usize) -> Option<Field<'_>> {
        let entry = self.entries.get(age)?;
        let line = &self.lines[entry.start.into()..][..entry.len.into()];
        Some(Field { line, name_len: entry.name_len.into(), kind: entry.kind })
    }

    /// The age of the field with this line.
    pub(super) fn find(&self, line: &[u8]) -> Option<usize> {
        let is_same =
            |entry: &Entry| usize::from(entry.len) == line.len() && self.lines[entry.start.into()..].starts_with(line);
        self.entries.iter().position(is_same)
    }

    /// Adds a field that counts for `size` bytes. One that cannot fit leaves the table empty.
    pub(super) fn insert(&mut self, field: Field<'_>, size: usize) {
        self.evict_down_to(self.max_size.saturating_sub(size));
        if size > self.max_size {
            return;
        }
        let evicted_bytes = self.entries.back().map_or(self.lines.len(), |oldest| oldest.start.into());
        if evicted_bytes > self.lines.len() / 2 {
            self.lines.drain(..evicted_bytes);
            self.entries.iter_mut().for_each(|entry| entry.start -= evicted_bytes as u16);
        }
        // No line is longer than its size, so these are all less than three times the size of the table.
        let [start, len, name_len, short_size] =
            [self.lines.len(), field.line.len(), field.name_len, size].map(|number| number as u16);
        self.entries.push_front(Entry { start, len, name_len, size: short_size, kind: field.kind });
        self.lines.extend_from_slice(field.line);
        self.size += size;
    }

    pub(super) fn resize(&mut self, max_size: usize) {
        self.max_size = max_size;
        self.evict_down_to(max_size);
    }

    fn evict_down_to(&mut self, size: usize) {
        while let Some(oldest) = self.entries.pop_back_if(|_| self.size > size) {
            self.size -= usize::from(oldest.size);
        }
    }
}
