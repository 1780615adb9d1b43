//! Giving memory back after a burst.

use std::cell::Cell;
use std::time::{Duration, Instant};

use eddyline_driver::pool;

use super::Core;

const TRIM_PERIOD: Duration = Duration::from_secs(1);
/// The most spare capacity that an idle loop keeps in its pool.
const IDLE_SPARE_BYTES: usize = 256 << 10;
/// A trim that frees this much marks the end of a burst.
const BURST_BYTES: usize = 1 << 20;
/// So does the closing of this many sockets, if they were half of all. What they held is freed without the pool.
const BURST_SOCKETS: usize = 32;

/// When the loop next trims its pool and its driver. It costs no wake-up once there is nothing left to free.
#[derive(Default)]
pub(super) struct Trimmer {
    due: Cell<Option<Instant>>,
    /// The most sockets that were open since the last burst ended.
    most_sockets: Cell<usize>,
    /// A burst ended in the last period. The allocator is told after this one, when the program has freed its part too.
    burst_has_ended: Cell<bool>,
}

impl Core {
    /// Trims if that is due. Returns the time until the next trim, if there is memory to free.
    #[inline]
    pub(super) fn trim_when_due(&self) -> Option<Duration> {
        let (trimmer, sockets) = (&self.trimmer, self.sources.len());
        trimmer.most_sockets.update(|most| most.max(sockets));
        let has_emptied = trimmer.most_sockets.get() - sockets >= sockets.max(BURST_SOCKETS);
        let holds_spares = pool::spare_bytes() > IDLE_SPARE_BYTES || self.driver().holds_spare_memory();
        // A simulation must replay the same whatever earlier ones left in the thread's pool.
        if self.is_simulated || !(holds_spares || has_emptied || trimmer.burst_has_ended.get()) {
            trimmer.due.set(None);
            return None;
        }
        let now = self.phase_start.get();
        let due = match trimmer.due.get() {
            Some(due) if due > now => due,
            Some(_) => {
                self.trim(has_emptied);
                now + TRIM_PERIOD
            }
            None => now + TRIM_PERIOD,
        };
        trimmer.due.set(Some(due));
        Some(due - now)
    }

    #[cold]
    fn trim(&self, has_emptied: bool) {
        let freed_bytes = pool::trim();
        self.driver().trim();
        if self.trimmer.burst_has_ended.replace(has_emptied || freed_bytes >= BURST_BYTES) {
            self.call(self.options.after_burst);
        }
        if has_emptied {
            self.trimmer.most_sockets.set(self.sources.len());
        }
    }
}
