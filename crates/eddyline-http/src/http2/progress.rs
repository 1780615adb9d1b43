//! Whether a peer is still taking what is sent to it.

use std::time::{Duration, Instant};

use eddyline::time;

/// How much data a peer must take for that to count as progress. A 2,400 bit/s link carries it in 14 s.
pub(crate) const PROGRESS_BYTES: usize = 4 << 10;

/// When the data that a peer has taken, on all streams together, last added up to progress.
pub(crate) struct PeerProgress {
    last: Instant,
    bytes_since: usize,
}

impl PeerProgress {
    pub(crate) fn new(now: Instant) -> Self {
        Self { last: now, bytes_since: 0 }
    }

    #[inline]
    pub(crate) fn note_taken(&mut self, bytes: usize, now: Instant) {
        self.bytes_since += bytes;
        if self.bytes_since >= PROGRESS_BYTES {
            *self = Self::new(now);
        }
    }

    /// When a stream that has been behind since then will have gone `timeout` without any progress.
    pub(crate) fn stalls_at(&self, behind_since: Instant, timeout: Duration) -> Instant {
        time::later(behind_since.max(self.last), timeout)
    }
}
