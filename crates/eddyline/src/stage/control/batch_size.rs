//! SEDA's batching controller: seeks the smallest batch that keeps the throughput.
//!
//! Large batches share fixed costs; small ones answer sooner and spread over more threads. The size falls until
//! throughput suffers, then rises until it is back.

use std::time::Duration;

const STEP: f64 = 1.2;
/// One measurement spans at least this many batches, and this much work.
const WINDOW_BATCHES: u32 = 4;
const WINDOW_TIME: Duration = Duration::from_millis(10);

#[derive(Debug)]
pub(in crate::stage) struct BatchSize {
    max: f64,
    size: f64,
    rising: bool,
    /// Jobs for each second of work.
    best: f64,
    window: Window,
}

#[derive(Debug, Default)]
struct Window {
    batches: u32,
    jobs: usize,
    elapsed: Duration,
}

impl BatchSize {
    pub(in crate::stage) fn new(max: usize) -> Self {
        Self { max: max as f64, size: max as f64, rising: false, best: 0.0, window: Window::default() }
    }

    pub(in crate::stage) fn limit(&self) -> usize {
        self.size as usize
    }

    pub(in crate::stage) fn observe(&mut self, jobs: usize, elapsed: Duration) {
        // Only a full batch says anything about the limit.
        if self.max == 1.0 || jobs < self.limit() {
            return;
        }
        self.window.batches += 1;
        self.window.jobs += jobs;
        self.window.elapsed += elapsed;
        if self.window.batches >= WINDOW_BATCHES && self.window.elapsed >= WINDOW_TIME {
            let Window { jobs, elapsed, .. } = std::mem::take(&mut self.window);
            self.steer(jobs as f64 / elapsed.as_secs_f64());
        }
    }

    fn steer(&mut self, throughput: f64) {
        let share = throughput / self.best;
        if !(0.2..=2.0).contains(&share) || (self.rising && self.size == self.max) {
            // The work has changed, or the best can no longer be had: search again from the top.
            (self.size, self.best, self.rising) = (self.max, throughput, false);
            return;
        }
        self.best = self.best.max(throughput);
        self.rising = share < if self.rising { 0.98 } else { 0.9 };
        self.size = if self.rising { self.size * STEP } else { self.size / STEP }.clamp(1.0, self.max);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs full batches, and returns the sizes of the last half.
    fn run(control: &mut BatchSize, per_batch_us: u64, per_job_us: u64) -> Vec<usize> {
        let mut batch = || {
            let jobs = control.limit();
            control.observe(jobs, Duration::from_micros(per_batch_us + per_job_us * jobs as u64));
            jobs
        };
        (0..4000).map(|_| batch()).skip(2000).collect()
    }

    #[test]
    fn batches_that_save_nothing_shrink_to_one_job() {
        assert!(run(&mut BatchSize::new(64), 0, 1000).iter().all(|&jobs| jobs == 1));
    }

    #[test]
    fn a_fixed_cost_keeps_batches_just_large_enough() {
        let sizes = run(&mut BatchSize::new(1000), 2000, 1000);
        let jobs = sizes.iter().sum::<usize>() as f64;
        assert!(jobs / (jobs + 2.0 * sizes.len() as f64) > 0.9, "throughput is kept");
        assert!(sizes.iter().all(|&jobs| jobs < 200), "batches are far below the maximum");
    }

    #[test]
    fn batches_grow_again_when_the_work_changes() {
        let mut control = BatchSize::new(64);
        run(&mut control, 0, 1000);
        assert!(run(&mut control, 20_000, 10).iter().all(|&jobs| jobs > 40));
    }
}
