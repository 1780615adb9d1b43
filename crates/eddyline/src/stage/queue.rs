//! A stage's bounded queue, the callers that wait for room in it, and its counters.
//!
//! It has no threads and no clock: the caller supplies the time, so overload can be tested without waiting.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::batch::BatchReport;
use super::builder::Settings;
use super::call::{Caller, Demand};
use super::control::{BatchSize, Load, PoolSize, ResponseTime, ServiceTime, predicted_wait, still_in_time};
use super::{Admission, Refusal, Reply, Stats};

/// Identifies a caller that waits for room in a full queue. Earlier callers have lower ids.
pub(super) type WaiterId = u64;

pub(super) struct Entry<T> {
    pub(super) item: T,
    pub(super) bytes: usize,
    pub(super) arrived: Instant,
    /// `None` for a job that must run once it is queued.
    pub(super) caller: Option<Arc<dyn Caller>>,
}

/// Jobs that one thread took together.
#[derive(Clone, Copy, Debug)]
pub(super) struct RunningBatch {
    jobs: usize,
    /// When the oldest arrived.
    arrived: Instant,
    started: Instant,
}

pub(super) struct Queue<T> {
    accepted: VecDeque<Entry<T>>,
    /// Jobs that callers hold ready while the queue is full, each with a notice to send when it gets in.
    waiters: BTreeMap<WaiterId, (Entry<T>, Reply<()>)>,
    last_waiter: WaiterId,
    bytes: usize,
    /// Jobs and batches that threads have taken and not finished.
    running_jobs: usize,
    running_batches: usize,
    settings: Settings,
    service_time: ServiceTime,
    batch_size: BatchSize,
    response_time: Option<ResponseTime>,
    pub(super) pool_size: PoolSize,
    /// Whether the previous call of `shed` found a late job.
    was_late: bool,
    totals: Stats,
}

impl<T> Queue<T> {
    pub(super) fn new(settings: &Settings, cpus: usize, now: Instant) -> Self {
        Self {
            accepted: VecDeque::new(),
            waiters: BTreeMap::new(),
            last_waiter: 0,
            bytes: 0,
            running_jobs: 0,
            running_batches: 0,
            service_time: ServiceTime::default(),
            batch_size: BatchSize::new(settings.max_batch),
            response_time: match settings.admission {
                Some(Admission::ResponseTime(target)) => Some(ResponseTime::new(target, now)),
                _ => None,
            },
            pool_size: PoolSize::new(settings.threads.clone(), cpus),
            was_late: false,
            totals: Stats::default(),
            settings: settings.clone(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.accepted.is_empty()
    }

    pub(super) fn has_waiters(&self) -> bool {
        !self.waiters.is_empty()
    }

    pub(super) fn has_max_waiters(&self) -> bool {
        self.waiters.len() >= self.settings.max_waiters
    }

    pub(super) fn busy_threads(&self) -> usize {
        self.running_batches
    }

    pub(super) fn typical_job(&self) -> Option<Duration> {
        self.service_time.typical()
    }

    /// Decides on a job that cannot wait, and counts a refusal.
    pub(super) fn admit(&mut self, bytes: usize, now: Instant) -> Result<(), Refusal> {
        self.room_for(bytes, now)
            .and_then(|()| self.response_time.as_mut().map_or(Ok(()), |controller| controller.admit(now)))
            .inspect_err(|_| self.totals.refused += 1)
    }

    /// Whether a newcomer fits. It never overtakes the waiters.
    pub(super) fn room_for(&self, bytes: usize, now: Instant) -> Result<(), Refusal> {
        self.fits(bytes, now)?;
        if self.has_waiters() { Err(Refusal::Full) } else { Ok(()) }
    }

    /// Whether the queue could take as much again as it holds, and one more.
    pub(super) fn is_under_half_full(&self) -> bool {
        self.is_empty() || self.could_hold(self.accepted.len() * 2 + 2, self.bytes * 2, Duration::ZERO).is_ok()
    }

    fn fits(&self, bytes: usize, now: Instant) -> Result<(), Refusal> {
        let Some(oldest) = self.accepted.front() else { return Ok(()) };
        let longest_wait = now.saturating_duration_since(oldest.arrived);
        self.could_hold(self.accepted.len() + 1, self.bytes.saturating_add(bytes), longest_wait)
    }

    fn could_hold(&self, jobs: usize, bytes: usize, longest_wait: Duration) -> Result<(), Refusal> {
        if jobs > self.settings.max_jobs || bytes > self.settings.max_bytes {
            return Err(Refusal::Full);
        }
        let Some(Admission::PredictedWait(budget)) = self.settings.admission else { return Ok(()) };
        predicted_wait(self.load(jobs - 1), longest_wait, budget)
    }

    /// What stands before a job that has `queued_ahead` others before it in the queue.
    fn load(&self, queued_ahead: usize) -> Load {
        let jobs_ahead = queued_ahead + self.running_jobs - self.running_batches;
        Load { jobs_ahead, threads: self.pool_size.expected_threads(), typical_job: self.typical_job() }
    }

    /// Removes the jobs that can no longer start in time and may be refused, and those that nobody wants.
    ///
    /// It acts only when two calls in a row find a late job. After a pause of the whole process every job is late, and
    /// the threads get that long to catch up.
    pub(super) fn shed(&mut self, now: Instant) -> Vec<(Entry<T>, Refusal)> {
        let Some(Admission::PredictedWait(budget) | Admission::ResponseTime(budget)) = self.settings.admission else {
            return Vec::new();
        };
        let check = |queue: &Self, entry: &Entry<T>, queued_ahead| {
            still_in_time(queue.load(queued_ahead), now.saturating_duration_since(entry.arrived), budget)
        };
        // The oldest job has waited longest, and the newest has the longest wait to come.
        let mut ends = self.accepted.iter().enumerate().take(1).chain(self.accepted.iter().enumerate().next_back());
        let is_late = ends.any(|(place, entry)| check(self, entry, place).is_err());
        if !(std::mem::replace(&mut self.was_late, is_late) && is_late) {
            return Vec::new();
        }
        let mut shed = Vec::new();
        for entry in std::mem::take(&mut self.accepted) {
            let demand = entry.caller.as_ref().map_or(Demand::EffectsOnly, |caller| caller.demand());
            let reason = match (demand, check(self, &entry, self.accepted.len())) {
                (Demand::Nothing, _) => {
                    self.totals.skipped += 1;
                    Refusal::Overloaded { retry_after: budget }
                }
                (Demand::Reply, Err(reason)) => {
                    self.totals.refused += 1;
                    reason
                }
                (Demand::Reply, Ok(())) | (Demand::EffectsOnly, _) => {
                    self.accepted.push_back(entry);
                    continue;
                }
            };
            self.bytes -= entry.bytes;
            shed.push((entry, reason));
        }
        self.admit_waiters(now);
        shed
    }

    pub(super) fn push(&mut self, entry: Entry<T>) {
        self.bytes += entry.bytes;
        self.totals.accepted += 1;
        self.accepted.push_back(entry);
    }

    pub(super) fn add_waiter(&mut self, entry: Entry<T>, notice: Reply<()>) -> WaiterId {
        self.last_waiter += 1;
        self.waiters.insert(self.last_waiter, (entry, notice));
        self.last_waiter
    }

    pub(super) fn remove_waiter(&mut self, id: WaiterId) -> Option<T> {
        self.waiters.remove(&id).map(|(entry, _)| entry.item)
    }

    /// Gives the next batch to `take`, and fills the room that it leaves from the waiters.
    pub(super) fn take(&mut self, now: Instant, mut take: impl FnMut(T)) -> Option<RunningBatch> {
        let arrived = self.accepted.front()?.arrived;
        let jobs = self.batch_size.limit().min(self.accepted.len());
        for entry in self.accepted.drain(..jobs) {
            self.bytes -= entry.bytes;
            self.totals.wait_time += now.saturating_duration_since(entry.arrived);
            take(entry.item);
        }
        self.running_jobs += jobs;
        self.running_batches += 1;
        self.admit_waiters(now);
        Some(RunningBatch { jobs, arrived, started: now })
    }

    fn admit_waiters(&mut self, now: Instant) {
        while self.waiters.first_key_value().is_some_and(|(_, (entry, _))| self.fits(entry.bytes, now).is_ok())
            && let Some((_, (entry, notice))) = self.waiters.pop_first()
        {
            self.push(entry);
            notice.send(());
        }
    }

    pub(super) fn finish(&mut self, batch: RunningBatch, report: BatchReport, now: Instant) {
        self.running_jobs -= batch.jobs;
        self.running_batches -= 1;
        let elapsed = now.saturating_duration_since(batch.started);
        self.count(report, elapsed);
        if report.ran > 0 && !report.made_state {
            self.batch_size.observe(report.ran, elapsed);
        }
        if let Some(controller) = &mut self.response_time {
            controller.observe(report.ran, now.saturating_duration_since(batch.arrived), now);
        }
    }

    /// Accounts for a job that never queued.
    pub(super) fn ran_inline(&mut self, report: BatchReport, elapsed: Duration) {
        self.totals.accepted += 1;
        self.count(report, elapsed);
    }

    fn count(&mut self, report: BatchReport, elapsed: Duration) {
        self.totals.completed += report.ran as u64;
        self.totals.skipped += report.skipped as u64;
        self.totals.panics += report.panics as u64;
        self.totals.service_time += elapsed;
        if report.ran > 0 && !report.made_state {
            self.service_time.observe(report.ran, elapsed);
        }
    }

    /// Gives back the memory of a past burst.
    pub(super) fn shrink(&mut self) {
        self.accepted.shrink_to(64);
    }

    /// The figures that the queue knows.
    pub(super) fn stats(&self, now: Instant) -> Stats {
        Stats {
            name: self.settings.name.clone(),
            sheds: self.settings.admission.is_some(),
            inline: self.settings.inline,
            queued: self.accepted.len(),
            queued_bytes: self.bytes,
            max_jobs: self.settings.max_jobs,
            waiting_callers: self.waiters.len(),
            busy_threads: self.running_batches,
            batch_size: self.batch_size.limit(),
            longest_wait: self
                .accepted
                .front()
                .map(|oldest| now.saturating_duration_since(oldest.arrived))
                .unwrap_or_default(),
            typical_job: self.typical_job().unwrap_or_default(),
            ..self.totals.clone()
        }
    }
}

#[cfg(test)]
mod tests;
