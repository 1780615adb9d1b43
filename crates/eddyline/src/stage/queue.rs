//! A stage's bounded queue, the line of callers before it, and its accounts.
//!
//! It has no threads and no clock: the caller supplies the time, so overload can be tested without waiting.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use super::batch::Tally;
use super::builder::Settings;
use super::control::{BatchSize, Load, PoolSize, ResponseTime, ServiceTime, predicted_wait};
use super::{Admission, Refusal, Reply, Stats};

/// A place in the line before a full queue.
pub(super) type Turn = u64;

pub(super) struct Entry<T> {
    pub(super) item: T,
    pub(super) bytes: usize,
    pub(super) arrived: Instant,
}

/// Jobs that one thread took together.
#[derive(Clone, Copy, Debug)]
pub(super) struct Taken {
    jobs: usize,
    /// When the oldest arrived.
    arrived: Instant,
    started: Instant,
}

pub(super) struct Queue<T> {
    accepted: VecDeque<Entry<T>>,
    /// Jobs that callers hold ready while the queue is full, each with a notice to send when it gets in.
    line: BTreeMap<Turn, (Entry<T>, Reply<()>)>,
    next_turn: Turn,
    bytes: usize,
    /// Jobs and batches that threads have taken and not finished.
    jobs_in_hand: usize,
    batches_in_hand: usize,
    settings: Settings,
    service_time: ServiceTime,
    batch_size: BatchSize,
    response_time: Option<ResponseTime>,
    pub(super) pool_size: PoolSize,
    totals: Stats,
}

impl<T> Queue<T> {
    pub(super) fn new(settings: &Settings, cpus: usize, now: Instant) -> Self {
        Self {
            accepted: VecDeque::new(),
            line: BTreeMap::new(),
            next_turn: 0,
            bytes: 0,
            jobs_in_hand: 0,
            batches_in_hand: 0,
            service_time: ServiceTime::default(),
            batch_size: BatchSize::new(settings.max_batch),
            response_time: match settings.admission {
                Some(Admission::ResponseTime(target)) => Some(ResponseTime::new(target, now)),
                _ => None,
            },
            pool_size: PoolSize::new(settings.threads.clone(), cpus),
            totals: Stats::default(),
            settings: settings.clone(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.accepted.is_empty()
    }

    pub(super) fn has_line(&self) -> bool {
        !self.line.is_empty()
    }

    pub(super) fn is_line_full(&self) -> bool {
        self.line.len() >= self.settings.max_waiters
    }

    pub(super) fn busy_threads(&self) -> usize {
        self.batches_in_hand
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

    /// Whether a newcomer fits. It never overtakes the line.
    pub(super) fn room_for(&self, bytes: usize, now: Instant) -> Result<(), Refusal> {
        self.fits(bytes, now)?;
        if self.has_line() { Err(Refusal::Full) } else { Ok(()) }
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
        let jobs_ahead = jobs - 1 + self.jobs_in_hand - self.batches_in_hand;
        let (threads, typical_job) = (self.pool_size.reach(), self.typical_job());
        predicted_wait(Load { jobs_ahead, threads, typical_job, longest_wait }, budget)
    }

    pub(super) fn push(&mut self, entry: Entry<T>) {
        self.bytes += entry.bytes;
        self.totals.accepted += 1;
        self.accepted.push_back(entry);
    }

    pub(super) fn join_line(&mut self, entry: Entry<T>, notice: Reply<()>) -> Turn {
        self.next_turn += 1;
        self.line.insert(self.next_turn, (entry, notice));
        self.next_turn
    }

    pub(super) fn leave_line(&mut self, turn: Turn) -> Option<T> {
        self.line.remove(&turn).map(|(entry, _)| entry.item)
    }

    /// Gives the next batch to `take`, and lets the line move up.
    pub(super) fn take(&mut self, now: Instant, mut take: impl FnMut(T)) -> Option<Taken> {
        let arrived = self.accepted.front()?.arrived;
        let jobs = self.batch_size.limit().min(self.accepted.len());
        for entry in self.accepted.drain(..jobs) {
            self.bytes -= entry.bytes;
            self.totals.wait_time += now.saturating_duration_since(entry.arrived);
            take(entry.item);
        }
        self.jobs_in_hand += jobs;
        self.batches_in_hand += 1;
        while self.line.first_key_value().is_some_and(|(_, (entry, _))| self.fits(entry.bytes, now).is_ok())
            && let Some((_, (entry, notice))) = self.line.pop_first()
        {
            self.push(entry);
            notice.send(());
        }
        Some(Taken { jobs, arrived, started: now })
    }

    pub(super) fn finish(&mut self, taken: Taken, tally: Tally, now: Instant) {
        self.jobs_in_hand -= taken.jobs;
        self.batches_in_hand -= 1;
        let elapsed = now.saturating_duration_since(taken.started);
        self.count(tally, elapsed);
        if tally.ran > 0 && !tally.made_state {
            self.batch_size.observe(tally.ran, elapsed);
        }
        if let Some(controller) = &mut self.response_time {
            controller.observe(tally.ran, now.saturating_duration_since(taken.arrived), now);
        }
    }

    /// Accounts for a job that never queued.
    pub(super) fn ran_inline(&mut self, tally: Tally, elapsed: Duration) {
        self.totals.accepted += 1;
        self.count(tally, elapsed);
    }

    fn count(&mut self, tally: Tally, elapsed: Duration) {
        self.totals.completed += tally.ran as u64;
        self.totals.skipped += tally.skipped as u64;
        self.totals.panics += tally.panics as u64;
        self.totals.service_time += elapsed;
        if tally.ran > 0 && !tally.made_state {
            self.service_time.observe(tally.ran, elapsed);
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
            waiting_callers: self.line.len(),
            busy_threads: self.batches_in_hand,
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
