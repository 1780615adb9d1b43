//! The broadcasts that some member of a shard has yet to get.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;

use crate::link::{Payload, to_shared};

/// A position counts bytes from the shard's first broadcast.
#[derive(Default)]
pub(super) struct Log {
    /// Shared bytes, each with the position at which it ends.
    sealed: VecDeque<(u64, Bytes)>,
    /// What follows them. It gathers, so that many small messages become one slice.
    open: Vec<u8>,
    open_start: u64,
}

impl Log {
    pub(super) fn end(&self) -> u64 {
        self.open_start + self.open.len() as u64
    }

    pub(super) fn append(&mut self, bytes: Vec<u8>) {
        if self.open.is_empty() {
            self.open = bytes
        } else {
            self.open.extend(bytes)
        }
        if self.open.len() >= Payload::MIN_SHARED_BYTES {
            self.seal();
        }
    }

    /// Returns the end.
    pub(super) fn seal(&mut self) -> u64 {
        self.open_start = self.end();
        if !self.open.is_empty() {
            self.sealed.push_back((self.open_start, std::mem::take(&mut self.open).into()));
        }
        self.open_start
    }

    pub(super) fn forget_before(&mut self, position: u64) {
        while self.sealed.pop_front_if(|(end, _)| *end <= position).is_some() {}
    }

    /// The start of `range`, as far as it is in one piece; or `None` if that has been forgotten.
    pub(super) fn first_piece(&self, range: Range<u64>) -> Option<Bytes> {
        let sealed = self.sealed.get(self.sealed.partition_point(|(end, _)| *end <= range.start));
        let (end, len) = sealed.map_or((self.end(), self.open.len()), |(end, bytes)| (*end, bytes.len()));
        let start = end - len as u64;
        let within = range.start.checked_sub(start)? as usize..(range.end.min(end) - start) as usize;
        Some(match sealed {
            Some((_, bytes)) => bytes.slice(within),
            None => to_shared(&self.open[within]),
        })
    }
}
