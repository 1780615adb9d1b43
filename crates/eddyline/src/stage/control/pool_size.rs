//! SEDA's thread pool controller, steered by what the threads are doing rather than by the queue's length alone.
//!
//! A backlog earns more threads only while CPUs are left unused, so jobs that compute get one thread for each CPU and
//! jobs that block get as many as they need.

use std::ops::RangeInclusive;

/// How many samples in a row must agree before the size changes.
const CONSECUTIVE_SAMPLES: u32 = 3;

/// One look at a pool.
#[derive(Clone, Copy, Debug)]
pub(in crate::stage) struct Sample {
    /// Threads that are not idle.
    pub(in crate::stage) awake: usize,
    /// Those of them that sleep inside a job.
    pub(in crate::stage) blocked: usize,
    pub(in crate::stage) backlog: bool,
}

#[derive(Debug)]
pub(in crate::stage) struct PoolSize {
    cpus: usize,
    floor: usize,
    max: usize,
    limit: usize,
    too_few: u32,
    too_many: u32,
    /// Samples that found CPUs left unused by sleeping jobs, since a backlog last kept them all busy.
    cpus_to_spare: u32,
}

impl PoolSize {
    pub(in crate::stage) fn new(threads: RangeInclusive<usize>, cpus: usize) -> Self {
        let (min, max) = threads.into_inner();
        let floor = cpus.clamp(min, max);
        Self { cpus, floor, max, limit: floor, too_few: 0, too_many: 0, cpus_to_spare: CONSECUTIVE_SAMPLES }
    }

    /// How many threads may work at once.
    pub(in crate::stage) fn limit(&self) -> usize {
        self.limit
    }

    /// How many threads to assume when predicting a wait. A pool whose jobs block reaches its maximum within
    /// milliseconds, so that is assumed until samples show that the jobs keep the CPUs busy.
    pub(in crate::stage) fn expected_threads(&self) -> usize {
        if self.cpus_to_spare >= CONSECUTIVE_SAMPLES { self.max } else { self.limit }
    }

    /// The limit for jobs that never block.
    pub(in crate::stage) fn floor(&self) -> usize {
        self.floor
    }

    /// Sampling has stopped, so earlier samples must not count as consecutive with the next one.
    pub(in crate::stage) fn forget_samples(&mut self) {
        (self.too_few, self.too_many) = (0, 0);
    }

    /// Returns whether a change is under way, so that the next sample should come soon.
    pub(in crate::stage) fn observe(&mut self, Sample { awake, blocked, backlog }: Sample) -> bool {
        let runnable = awake.saturating_sub(blocked);
        if runnable < self.cpus && blocked > 0 {
            self.cpus_to_spare = CONSECUTIVE_SAMPLES.min(self.cpus_to_spare + 1);
        } else if backlog && runnable >= self.cpus {
            self.cpus_to_spare = 0;
        }
        let enough = (blocked + self.cpus).clamp(self.floor, self.max);
        let too_few = backlog && enough > self.limit;
        // Of many threads that mostly sleep, a few are always runnable, so the pool shrinks only when most are.
        let too_many = enough < self.limit && runnable > self.cpus && runnable > blocked;
        self.too_few = if too_few { self.too_few + 1 } else { 0 };
        self.too_many = if too_many { self.too_many + 1 } else { 0 };
        if self.too_few >= CONSECUTIVE_SAMPLES {
            self.limit = if runnable == 0 { enough.max(blocked * 2).min(self.max) } else { enough };
        } else if self.too_many >= CONSECUTIVE_SAMPLES {
            self.limit = enough;
        }
        too_few || too_many
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Samples a pool with a backlog, of whose threads `blocked` says how many sleep.
    fn settle(pool: &mut PoolSize, samples: usize, blocked: impl Fn(usize, usize) -> usize) -> usize {
        for sample in 0..samples {
            pool.observe(Sample { awake: pool.limit(), blocked: blocked(sample, pool.limit()), backlog: true });
        }
        pool.limit()
    }

    #[test]
    fn jobs_that_compute_get_one_thread_for_each_cpu_despite_brief_waits() {
        assert_eq!(settle(&mut PoolSize::new(1..=64, 4), 1000, |sample, _| sample % 3), 4);
    }

    #[test]
    fn jobs_that_sleep_reach_the_maximum_within_ten_samples() {
        assert_eq!(settle(&mut PoolSize::new(1..=64, 1), 10, |_, threads| threads), 64);
    }

    #[test]
    fn stuck_threads_are_replaced_one_for_one() {
        assert_eq!(settle(&mut PoolSize::new(1..=64, 4), 100, |_, _| 3), 7);
    }

    #[test]
    fn a_pool_shrinks_when_its_jobs_turn_to_computing() {
        let mut pool = PoolSize::new(1..=64, 2);
        settle(&mut pool, 10, |_, threads| threads);
        assert_eq!(settle(&mut pool, 3, |_, _| 0), 2);
    }

    #[test]
    fn a_pool_without_a_backlog_does_not_grow() {
        let mut pool = PoolSize::new(1..=64, 2);
        assert!(!(0..10).any(|_| pool.observe(Sample { awake: 2, blocked: 2, backlog: false })));
        assert_eq!(pool.limit(), 2);
    }

    #[test]
    fn only_a_pool_whose_jobs_leave_cpus_unused_is_expected_to_grow() {
        let mut pool = PoolSize::new(1..=64, 2);
        settle(&mut pool, 1, |_, _| 0);
        assert_eq!(pool.expected_threads(), 2);
        assert_eq!(settle(&mut pool, 100, |_, _| 3), pool.expected_threads());
        assert!(settle(&mut pool, 3, |_, threads| threads) < 64);
        assert_eq!(pool.expected_threads(), 64);
    }

    #[test]
    fn the_bounds_win_over_the_cpu_count() {
        assert_eq!(settle(&mut PoolSize::new(8..=16, 2), 10, |_, _| 0), 8);
        assert_eq!(settle(&mut PoolSize::new(1..=1, 8), 10, |_, threads| threads), 1);
    }
}
