//! A brief busy wait before a pool's thread sleeps.
//!
//! A caller that sends each job when it has the previous reply would otherwise pay for two wake-ups a job. Spinning
//! that finds nothing is tried ever more rarely, so a stage with sparse jobs, or on a crowded CPU, hardly spins.

use std::hint;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// Long enough for a sleeping caller to wake, read its reply and send another job.
const SPIN_TIME: Duration = Duration::from_micros(20);
/// More batches than this without a wait show a caller that has many jobs in flight.
const MAX_BATCHES: u32 = 2;
/// The most sleeps between two attempts.
const MAX_BACK_OFF: u32 = 256;

/// One thread's record of whether spinning pays.
pub(super) struct Spinner {
    /// With one CPU, the caller cannot run while this thread spins.
    is_enabled: bool,
    /// Batches run since the last wait.
    batches: u32,
    back_off: u32,
    sleeps_left: u32,
}

impl Spinner {
    pub(super) fn new(cpus: usize) -> Self {
        Self { is_enabled: cpus > 1, batches: 0, back_off: 0, sleeps_left: 0 }
    }

    pub(super) fn note_batch(&mut self) {
        self.batches = self.batches.saturating_add(1);
    }

    /// Returns whether `flag` was set in time. If not, the thread should sleep.
    pub(super) fn wait_for(&mut self, flag: &AtomicBool) -> bool {
        self.attempt(|| {
            let end = Instant::now() + SPIN_TIME;
            // The clock is read first, since a flag that was set while this thread was descheduled is no success.
            while Instant::now() < end {
                if flag.load(Relaxed) {
                    return true;
                }
                hint::spin_loop();
            }
            false
        })
    }

    fn attempt(&mut self, spin: impl FnOnce() -> bool) -> bool {
        // A caller that streams jobs is faster if they pile up during a sleep than if both threads contend for each.
        let is_streaming = std::mem::take(&mut self.batches) > MAX_BATCHES;
        if !self.is_enabled || is_streaming {
            return false;
        }
        if self.sleeps_left > 0 {
            self.sleeps_left -= 1;
            return false;
        }
        let has_succeeded = spin();
        if has_succeeded {
            self.back_off /= 2;
        } else {
            self.sleeps_left = self.back_off;
            self.back_off = (self.back_off * 2).clamp(1, MAX_BACK_OFF);
        }
        has_succeeded
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 10,000 waits spin, if spinning always has this result.
    fn spins(spinner: &mut Spinner, succeeds: bool) -> usize {
        let mut spins = 0;
        for _ in 0..10_000 {
            spinner.attempt(|| {
                spins += 1;
                succeeds
            });
        }
        spins
    }

    #[test]
    fn spinning_becomes_rare_while_it_fails_and_returns_when_it_pays() {
        let mut spinner = Spinner::new(2);
        assert!(spins(&mut spinner, false) < 50);
        assert!(spins(&mut spinner, true) >= 10_000 - MAX_BACK_OFF as usize);
    }

    #[test]
    fn a_single_cpu_never_spins() {
        assert_eq!(spins(&mut Spinner::new(1), true), 0);
    }
}
