//! Compressed copies of static text, made once for the whole process in a [`lane`].
//!
//! A copy is filed under its file's stamp, so a changed file finds none, and the old copy is evicted in time.

mod lane;

use std::hash::RandomState;
use std::sync::LazyLock;

use bytes::Bytes;
use eddyline::fs::Stamp;
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{OptionsBuilder, Weighter};

use self::lane::Lane;
use super::asset::{Content, Representation};
use crate::coding::{Coding, Codings};
use crate::middleware::compression::{MIN_BYTES, is_compressible};
use crate::totals::MEMORY_BYTES;

/// A longer file would keep its first client waiting for seconds.
const MAX_FILE_BYTES: u64 = 32 << 20;
static MAX_CACHE_BYTES: LazyLock<usize> = LazyLock::new(|| (*MEMORY_BYTES / 16).min(64 << 20));
/// What a copy is charged besides its bytes.
const OVERHEAD_BYTES: u64 = 256;
/// About how many copies of web pages and scripts fill the cache.
const USUAL_COPIES: usize = 8 << 10;

static COPIES: LazyLock<Cache<Key, CompressedCopy, ByLength, RandomState>> = LazyLock::new(|| {
    // With more shards, each would be too small for the longest copy.
    let mut options = OptionsBuilder::new();
    let options =
        options.shards(1).weight_capacity(*MAX_CACHE_BYTES as u64).estimated_items_capacity(USUAL_COPIES).build();
    Cache::with_options(
        options.expect("both capacities are set"),
        ByLength,
        RandomState::new(),
        DefaultLifecycle::default(),
    )
});

/// `None` for a file that compression does not shrink.
type CompressedCopy = Option<Bytes>;

/// Names one compressed copy.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Key {
    stamp: Stamp,
    coding: Coding,
    tie_breaker: TieBreaker,
}

/// Tells apart two states of a file that came so close together that they have one stamp.
#[derive(Clone, PartialEq, Eq, Hash)]
enum TieBreaker {
    /// For a file that has been read into memory.
    Checksum(u32),
    /// Any other is compressed once more when its stamp can be trusted.
    IsSettled(bool),
}

impl Key {
    /// The copy to send in place of `plain` to a client that accepts `codings`, if one is worth making.
    pub(super) fn for_copy_of(plain: &Representation, codings: Codings) -> Option<Self> {
        let coding = codings.iter().next().filter(|_| {
            plain.coding.is_none()
                && (MIN_BYTES..=MAX_FILE_BYTES).contains(&plain.content.len())
                && is_compressible(plain.media_type.essence)
        })?;
        let tie_breaker = match &plain.content {
            Content::Memory(bytes) => {
                let mut checksum = flate2::Crc::new();
                checksum.update(bytes);
                TieBreaker::Checksum(checksum.sum())
            }
            Content::File(_) => TieBreaker::IsSettled(plain.is_settled()),
        };
        Some(Self { stamp: plain.stamp, coding, tie_breaker })
    }

    /// Puts the copy in place of the content of `file`, if it has been made. Returns whether it has.
    pub(super) fn apply_if_cached(&self, file: &mut Representation) -> bool {
        COPIES.get(self).map(|copy| self.substitute(copy, file)).is_some()
    }

    /// Makes the copy, or waits for whoever is making it, and puts it in place of the content of `file`. If the lane
    /// is full or the file has changed meanwhile, the content stays plain.
    pub(super) async fn apply(&self, file: &mut Representation) {
        let copy = match COPIES.get_value_or_guard_async(self).await {
            Ok(copy) => copy,
            Err(vacancy) => {
                // The job fills the vacancy itself, so that a client that leaves wastes no work.
                let keep = move |copy| _ = vacancy.insert(copy);
                Lane::of(&file.content).compress(file.content.clone(), self.coding, keep).await.flatten()
            }
        };
        self.substitute(copy, file);
    }

    fn substitute(&self, copy: CompressedCopy, file: &mut Representation) {
        if let Some(bytes) = copy {
            (file.content, file.coding) = (Content::Memory(bytes), Some(self.coding));
        }
    }
}

#[derive(Clone)]
struct ByLength;

impl Weighter<Key, CompressedCopy> for ByLength {
    fn weight(&self, _: &Key, copy: &CompressedCopy) -> u64 {
        OVERHEAD_BYTES + copy.as_ref().map_or(0, |bytes| bytes.len() as u64)
    }
}
