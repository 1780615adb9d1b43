//! Which blocks of which files the process has brought into the page cache within the last second.
//!
//! overlayfs cannot be asked whether a read would wait. The kernel evicts the pages that have been unused for longest,
//! so a block that was just loaded is taken to be cached still.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

pub(super) const BLOCK_BYTES: u64 = 64 << 10;
/// Enough for a gibibyte of different blocks in each second.
const SLOTS: usize = 1 << 14;

pub(super) static LOADS: LazyLock<RecentLoads> = LazyLock::new(|| RecentLoads::new(Instant::now()));

/// A device and an inode.
pub(super) type FileId = (u64, u64);

/// A table without locks or expiry. A block's tag is a hash of its file and of the current second, plus its number, so
/// no tag matches once the second is over. A block that loses its slot to another is only loaded again.
pub(super) struct RecentLoads {
    tags: Box<[AtomicU64]>,
    hasher: RandomState,
    created: Instant,
}

impl RecentLoads {
    fn new(now: Instant) -> Self {
        Self { tags: (0..SLOTS).map(|_| AtomicU64::new(0)).collect(), hasher: RandomState::new(), created: now }
    }

    /// Notes that every block which the range touches has been loaded.
    pub(super) fn record(&self, file: FileId, offset: u64, len: u64, now: Instant) {
        let first_tag = self.first_tag(file, now);
        for tag in blocks(offset, len).map(|block| first_tag.wrapping_add(block)) {
            self.slot(tag).store(tag, Relaxed);
        }
    }

    /// How many bytes of the range, counted from its start, are in recorded blocks.
    pub(super) fn loaded_len(&self, file: FileId, offset: u64, len: u64, now: Instant) -> u64 {
        let first_tag = self.first_tag(file, now);
        let is_missing = |tag| self.slot(tag).load(Relaxed) != tag;
        let missing = blocks(offset, len).find(|&block| is_missing(first_tag.wrapping_add(block)));
        missing.map_or(len, |block| (block * BLOCK_BYTES).saturating_sub(offset))
    }

    fn first_tag(&self, file: FileId, now: Instant) -> u64 {
        self.hasher.hash_one((file, now.saturating_duration_since(self.created).as_secs()))
    }

    fn slot(&self, tag: u64) -> &AtomicU64 {
        &self.tags[tag as usize % SLOTS]
    }
}

fn blocks(offset: u64, len: u64) -> Range<u64> {
    offset / BLOCK_BYTES..offset.saturating_add(len).div_ceil(BLOCK_BYTES)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_load_counts_for_its_own_file_and_blocks_until_the_second_is_over() {
        let (now, file) = (Instant::now(), (1, 2));
        let loads = RecentLoads::new(now);
        loads.record(file, BLOCK_BYTES, 2 * BLOCK_BYTES, now);
        assert_eq!(loads.loaded_len(file, BLOCK_BYTES + 5, 100, now + Duration::from_millis(999)), 100);
        assert_eq!(loads.loaded_len(file, BLOCK_BYTES + 5, 1 << 20, now), 2 * BLOCK_BYTES - 5);
        assert_eq!(loads.loaded_len(file, BLOCK_BYTES - 1, 100, now), 0);
        assert_eq!(loads.loaded_len(file, BLOCK_BYTES * (1 + SLOTS as u64), 100, now), 0);
        assert_eq!(loads.loaded_len((1, 3), BLOCK_BYTES, 100, now), 0);
        assert_eq!(loads.loaded_len(file, BLOCK_BYTES, 100, now + Duration::from_secs(1)), 0);
    }
}
