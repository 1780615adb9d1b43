//! A large string that a snapshot is reading while commands change it in place, as they do a bitmap.

use std::collections::BTreeMap;
use std::ops::Range;

use super::KeptBytes;

/// A change keeps the old contents of this many bytes around it.
const PAGE_BYTES: usize = 4096;

#[derive(Debug)]
pub(crate) struct FrozenString {
    /// The string as it is now. [`FrozenString::keep`] must come before any change to it but growth.
    pub(super) bytes: Vec<u8>,
    pub(super) ticket: usize,
    /// The part of the old string that has not been read. It starts with a page.
    unread: Range<usize>,
    /// The old contents of the unread pages that have been changed, by their offsets.
    kept: BTreeMap<usize, Box<[u8]>>,
    kept_bytes: KeptBytes,
}

impl FrozenString {
    pub(super) fn new(bytes: Vec<u8>, ticket: usize, kept_bytes: &KeptBytes) -> Self {
        Self { unread: 0..bytes.len(), bytes, ticket, kept: BTreeMap::new(), kept_bytes: kept_bytes.clone() }
    }

    /// Keeps the old contents of a part that is about to be changed.
    pub(crate) fn keep(&mut self, part: Range<usize>) {
        let first = (part.start - part.start % PAGE_BYTES).max(self.unread.start);
        for start in (first..part.end.min(self.unread.end)).step_by(PAGE_BYTES) {
            self.kept.entry(start).or_insert_with(|| {
                self.kept_bytes.add(PAGE_BYTES);
                self.bytes[start..self.unread.end.min(start + PAGE_BYTES)].into()
            });
        }
    }

    /// Shows `visit` the next page of the old string. Returns whether that was the last.
    pub(crate) fn read_page(&mut self, visit: impl FnOnce(&[u8])) -> bool {
        let page = self.unread.start..self.unread.end.min(self.unread.start + PAGE_BYTES);
        self.unread.start = page.end;
        let kept = self.kept.remove(&page.start).inspect(|_| self.kept_bytes.subtract(PAGE_BYTES));
        visit(kept.as_deref().unwrap_or_else(|| &self.bytes[page]));
        self.unread.is_empty()
    }
}
