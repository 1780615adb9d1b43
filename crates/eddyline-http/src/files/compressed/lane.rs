//! Where copies are made, and the limits on the work that waits and on the memory that copies take.
//!
//! A *lane* is a stage with such limits. Short and long files each have one, so that a page's script never waits
//! behind downloads that take seconds to compress.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use eddyline::stage::{self, Closures};

use super::{CompressedCopy, MAX_CACHE_BYTES};
use crate::coding::Coding;
use crate::files::asset::Content;
use crate::middleware::compression::Effort;

const MAX_SHORT_BYTES: u64 = 1 << 20;
const MAX_WAITING_FILES: usize = 256;
/// About a second's work for a thread.
const MAX_WAITING_BYTES: usize = 32 << 20;
/// A copy that the cache has dropped lives on while a slow client reads it. This is more than the cache holds, since
/// only a new copy makes the cache drop one.
static MAX_LIVE_BYTES: LazyLock<usize> = LazyLock::new(|| *MAX_CACHE_BYTES / 2 * 3);

static SHORT: LazyLock<Lane> = LazyLock::new(|| Lane::new("file-compression", 8, *MAX_LIVE_BYTES));
/// Each thread holds a whole file in memory.
static LONG: LazyLock<Lane> = LazyLock::new(|| Lane::new("long-file-compression", 2, *MAX_LIVE_BYTES));

pub(super) struct Lane {
    stage: Closures,
    /// The length of all the copies that it has made and that still exist.
    live_bytes: Arc<AtomicUsize>,
    max_live_bytes: usize,
}

/// A copy's bytes, which count against their lane for as long as they exist.
struct Counted {
    /// With no spare capacity, which nothing would count.
    bytes: Box<[u8]>,
    live_bytes: Arc<AtomicUsize>,
}

impl Lane {
    pub(super) fn of(content: &Content) -> &'static Self {
        if content.len() <= MAX_SHORT_BYTES { &SHORT } else { &LONG }
    }

    fn new(name: &str, max_threads: usize, max_live_bytes: usize) -> Self {
        let stage = stage::service(name).threads(1..=max_threads);
        let stage = stage.max_jobs(MAX_WAITING_FILES).max_bytes(MAX_WAITING_BYTES).max_waiters(0).closures();
        Self { stage, live_bytes: Arc::default(), max_live_bytes }
    }

    /// Makes a copy, which `keep` gets even if this future is dropped. `None` if the lane is full or the file has changed.
    pub(super) async fn compress(
        &self,
        content: Content,
        coding: Coding,
        keep: impl FnOnce(CompressedCopy) + Send + 'static,
    ) -> Option<CompressedCopy> {
        if self.live_bytes.load(Ordering::Relaxed) >= self.max_live_bytes {
            return None;
        }
        let (len, live_bytes) = (content.len() as usize, self.live_bytes.clone());
        let job = move || {
            let bytes = compress(&content, coding).ok()?;
            let copy = (bytes.len() < len).then(|| Bytes::from_owner(Counted::new(bytes, live_bytes)));
            keep(copy.clone());
            Some(copy)
        };
        self.stage.run_holding(len, job).await.ok()?
    }
}

fn compress(content: &Content, coding: Coding) -> io::Result<Vec<u8>> {
    match content {
        Content::Memory(bytes) => coding.compress(bytes, Effort::THOROUGH),
        Content::File(revision) => coding.compress(&revision.read()?, Effort::THOROUGH),
    }
}

impl Counted {
    fn new(bytes: Vec<u8>, live_bytes: Arc<AtomicUsize>) -> Self {
        live_bytes.fetch_add(bytes.len(), Ordering::Relaxed);
        Self { bytes: bytes.into(), live_bytes }
    }
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.live_bytes.fetch_sub(self.bytes.len(), Ordering::Relaxed);
    }
}

/// Reaching the real limits would take seconds, and would fill the lanes that other tests share.
#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use futures_lite::future::{block_on, poll_once};

    use super::*;

    fn text(len: usize) -> Content {
        Content::Memory(vec![b'a'; len].into())
    }

    #[test]
    fn no_copy_is_made_while_earlier_ones_fill_the_lane() {
        let lane = Lane::new("full-of-copies", 1, 1);
        let copy = || block_on(lane.compress(text(2000), Coding::Gzip, drop));
        let unsent_part = copy().unwrap().unwrap().slice(1..);
        assert_eq!(copy(), None);
        drop(unsent_part);
        assert!(copy().is_some());
    }

    #[test]
    fn a_file_is_refused_at_once_while_too_many_bytes_wait() {
        let lane = Lane::new("full-of-work", 1, usize::MAX);
        let ((started, has_started), (_release, released)) = (mpsc::channel(), mpsc::channel::<()>());
        let _blocker = lane.stage.run(move || (started.send(()), released.recv()));
        has_started.recv().unwrap();
        let is_refused = |len| block_on(poll_once(lane.compress(text(len), Coding::Zstd, drop))) == Some(None);
        assert_eq!([MAX_WAITING_BYTES - 4000, 2000, 4000].map(is_refused), [false, false, true]);
    }
}
