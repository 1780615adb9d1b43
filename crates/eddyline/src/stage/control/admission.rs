//! Admission by predicted wait, and the measure of a typical job that it rests on.

use std::time::Duration;

use crate::stage::Refusal;

/// However long jobs take, this many may wait for each thread: random arrivals need the slack.
const MIN_BUDGET_JOBS: u32 = 5;
/// What a job is taken to cost until one has been timed. Low, so that a stage's first burst passes.
const UNTIMED_JOB: Duration = Duration::from_micros(50);
/// A queued job is late once its wait passes this many budgets. The margin allows for jobs that vary.
const LATE_AFTER_BUDGETS: u32 = 2;

/// What stands before a job.
#[derive(Clone, Copy, Debug)]
pub(in crate::stage) struct Load {
    /// Jobs that have not started.
    pub(in crate::stage) jobs_ahead: usize,
    pub(in crate::stage) threads: usize,
    pub(in crate::stage) typical_job: Option<Duration>,
}

impl Load {
    fn job(self) -> Duration {
        self.typical_job.unwrap_or(UNTIMED_JOB)
    }

    fn wait(self) -> Duration {
        // The job in progress is half done, on average.
        self.job().mul_f64((self.jobs_ahead as f64 + 0.5) / self.threads as f64)
    }

    fn budget(self, configured: Duration) -> Duration {
        configured.max(self.job() * MIN_BUDGET_JOBS)
    }

    /// Until a job has been timed, the budget is unknown and no wait is too long.
    fn is_late(self, wait: Duration, budget: Duration) -> bool {
        self.typical_job.is_some() && wait / LATE_AFTER_BUDGETS > self.budget(budget)
    }
}

/// Refuses a new job that would wait longer than the budget. The oldest queued job has waited `longest_wait`.
pub(in crate::stage) fn predicted_wait(load: Load, longest_wait: Duration, budget: Duration) -> Result<(), Refusal> {
    let predicted = load.wait();
    if predicted > load.budget(budget) {
        return Err(Refusal::Overloaded { retry_after: predicted });
    }
    // Jobs that hang are never timed, so the prediction is checked against what has really happened.
    if load.is_late(longest_wait, budget) {
        return Err(Refusal::Overloaded { retry_after: longest_wait });
    }
    Ok(())
}

/// Refuses a queued job that would not be admitted to its place now, or whose whole wait makes it late.
pub(in crate::stage) fn still_in_time(load: Load, waited: Duration, budget: Duration) -> Result<(), Refusal> {
    predicted_wait(load, waited + load.wait(), budget)
}

/// The mean time of recent jobs.
#[derive(Debug, Default)]
pub(in crate::stage) struct ServiceTime {
    nanos: u64,
    jobs: u64,
    latest: [u64; 3],
}

impl ServiceTime {
    /// Short jobs are averaged by the hundred, so that one descheduled thread does not pass for a slow handler.
    const MAX_JOBS: u64 = 512;
    /// Long jobs are forgotten sooner, or the mean would take minutes to follow a change.
    const MIN_JOBS: u64 = 16;
    const MAX_NANOS: u64 = 200_000_000;

    pub(in crate::stage) fn observe(&mut self, jobs: usize, elapsed: Duration) {
        if self.jobs >= Self::MAX_JOBS || (self.jobs >= Self::MIN_JOBS && self.nanos >= Self::MAX_NANOS) {
            let kept = self.jobs / 2;
            (self.nanos, self.jobs) = (self.nanos / self.jobs * kept, kept);
        }
        let (nanos, jobs) = (elapsed.as_nanos() as u64, jobs as u64);
        self.nanos += nanos;
        self.jobs += jobs;
        self.latest = [self.latest[1], self.latest[2], nanos / jobs];
        // Three jobs in a row at over four times the mean show that the work has changed, so they replace the mean.
        let fastest = self.latest.into_iter().min().unwrap_or(0);
        if fastest.saturating_mul(self.jobs) / 4 > self.nanos {
            (self.nanos, self.jobs) = (self.latest.iter().sum(), 3);
        }
    }

    pub(in crate::stage) fn typical(&self) -> Option<Duration> {
        let mean = self.nanos.checked_div(self.jobs)?;
        // While there are few samples, one delayed job would dominate their mean, so the fastest recent one is used.
        let fastest = self.latest.into_iter().filter(|&nanos| nanos > 0 && self.jobs < Self::MIN_JOBS / 2).min();
        Some(Duration::from_nanos(fastest.unwrap_or(mean)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    fn admits(jobs_ahead: usize, threads: usize, job: Duration) -> bool {
        predicted_wait(Load { jobs_ahead, threads, typical_job: Some(job) }, MS, 100 * MS).is_ok()
    }

    #[test]
    fn the_budget_is_a_time_or_five_jobs_whichever_is_longer() {
        assert!(admits(99, 1, MS) && !admits(100, 1, MS));
        assert!(admits(399, 4, MS) && !admits(400, 4, MS));
        assert!(admits(4, 1, 1000 * MS) && !admits(5, 1, 1000 * MS));
    }

    #[test]
    fn a_queue_that_has_stopped_moving_refuses_whatever_the_prediction() {
        let load = Load { jobs_ahead: 1, threads: 1, typical_job: Some(MS) };
        assert_eq!(predicted_wait(load, 201 * MS, 100 * MS), Err(Refusal::Overloaded { retry_after: 201 * MS }));
    }

    #[test]
    fn a_delay_among_the_first_jobs_does_not_pass_for_the_rule() {
        let mut time = ServiceTime::default();
        time.observe(1, MS);
        time.observe(1, 50 * MS);
        assert_eq!(time.typical(), Some(MS));
    }

    #[test]
    fn one_slow_job_barely_moves_the_estimate_but_three_replace_it() {
        let mut time = ServiceTime::default();
        (0..1000).for_each(|_| time.observe(1, MS / 100));
        time.observe(1, 20 * MS);
        assert!(time.typical().unwrap() < MS / 10);
        (0..2).for_each(|_| time.observe(1, 20 * MS));
        assert_eq!(time.typical(), Some(20 * MS));
    }
}
