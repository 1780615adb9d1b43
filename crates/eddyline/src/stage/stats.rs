//! Each stage's figures, and the list of the stages that are alive.

use std::thread;
use std::time::{Duration, Instant};

use super::shared::AnyStage;
use crate::registry::Registry;

pub(super) static STAGES: Registry<dyn AnyStage> = Registry::new();

/// One stage's figures at one moment. Counts and total times run from the stage's start.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Tells stages apart, even those with one name.
    pub id: u64,
    /// The name that the stage was given.
    pub name: String,
    /// The ids of the stages that it links to.
    pub links: Vec<u64>,
    /// Whether it is a request stage.
    pub sheds: bool,
    /// Whether it is set to run jobs on its callers' threads.
    pub inline: bool,
    /// Jobs accepted and not started.
    pub queued: usize,
    /// The bytes that those jobs hold.
    pub queued_bytes: usize,
    /// The limit on `queued`.
    pub max_jobs: usize,
    /// Callers and earlier stages that wait for room in the queue.
    pub waiting_callers: usize,
    /// Threads in the pool.
    pub threads: usize,
    /// Those of them that have a job.
    pub busy_threads: usize,
    /// The most jobs that a thread now takes at once.
    pub batch_size: usize,
    /// How long the oldest queued job has waited.
    pub longest_wait: Duration,
    /// How long recent jobs took to run, on average.
    pub typical_job: Duration,
    /// Jobs accepted.
    pub accepted: u64,
    /// Jobs refused, on arrival or from the queue. Those from the queue count as accepted too.
    pub refused: u64,
    /// Jobs that ran, whether or not they succeeded.
    pub completed: u64,
    /// Reply-only jobs that did not run because their callers had gone.
    pub skipped: u64,
    /// Panics in the handler.
    pub panics: u64,
    /// The total time that jobs waited before they started.
    pub wait_time: Duration,
    /// The total time spent in the handler.
    pub service_time: Duration,
}

/// The figures of every stage in the process, oldest stage first.
pub fn all() -> Vec<Stats> {
    STAGES.alive().iter().map(|stage| stage.stats()).collect()
}

/// Blocks until no stage has a job left, or for `timeout`. Returns whether all finished.
///
/// Threads end with their process, so call this before leaving `main` while jobs that nobody awaits may remain.
pub fn drain(timeout: Duration) -> bool {
    let start = Instant::now();
    // Jobs move along links from newer stages to older ones, so checking the newest first cannot miss a moving job.
    while STAGES.alive().iter().rev().map(|stage| stage.stats()).any(|stats| stats.queued + stats.busy_threads > 0) {
        if start.elapsed() >= timeout {
            return false;
        }
        thread::sleep(Duration::from_millis(1));
    }
    true
}
