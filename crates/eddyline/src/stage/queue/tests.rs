//! Overload on a virtual clock: random arrivals at a queue whose threads are only finishing times.

use super::*;
use crate::stage::{Call, call};

const MS: Duration = Duration::from_millis(1);

struct Model {
    queue: Queue<Instant>,
    now: Instant,
    /// For each busy thread: when it finishes, what it took, and when that job arrived.
    running: Vec<(Instant, RunningBatch, Instant)>,
    random: u64,
}

#[derive(Debug)]
struct Phase {
    refused_share: f64,
    /// Answers as a share of what the threads could give.
    throughput: f64,
    p90: Duration,
    slowest: Duration,
    deepest: usize,
}

impl Model {
    fn new(admission: Admission, threads: usize) -> Self {
        let settings = Settings {
            name: "model".into(),
            admission: Some(admission),
            threads: threads..=threads,
            max_jobs: 65_536,
            max_waiters: usize::MAX,
            max_bytes: usize::MAX,
            max_batch: 1,
            inline: false,
        };
        let now = Instant::now();
        Self { queue: Queue::new(&settings, 1, now), now, running: Vec::new(), random: 1 }
    }

    fn exponential(&mut self) -> f64 {
        self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        -(((self.random >> 11) + 1) as f64 / (1_u64 << 53) as f64).ln()
    }

    fn start_jobs(&mut self, job: Duration) {
        let mut arrived = self.now;
        while self.running.len() < self.queue.pool_size.limit()
            && let Some(taken) = self.queue.take(self.now, |item| arrived = item)
        {
            self.running.push((self.now + job, taken, arrived));
        }
    }

    /// Offers `arrivals` jobs at `load` times the capacity.
    fn offer(&mut self, job: Duration, load: f64, arrivals: usize) -> Phase {
        let gap = job.div_f64(load * self.queue.pool_size.limit() as f64);
        let (mut refused, mut deepest, mut responses) = (0, 0, Vec::new());
        for _ in 0..arrivals {
            let arrival = self.now + gap.mul_f64(self.exponential());
            while self.running.first().is_some_and(|(end, ..)| *end <= arrival) {
                let (end, taken, arrived) = self.running.remove(0);
                self.now = end;
                self.queue.finish(taken, BatchReport { ran: 1, ..BatchReport::default() }, end);
                responses.push(end - arrived);
                self.start_jobs(job);
            }
            self.now = arrival;
            match self.queue.admit(0, arrival) {
                Ok(()) => self.queue.push(Entry { item: arrival, bytes: 0, arrived: arrival, caller: None }),
                Err(_) => refused += 1,
            }
            self.start_jobs(job);
            deepest = deepest.max(self.queue.accepted.len());
        }
        responses.sort();
        Phase {
            refused_share: f64::from(refused) / arrivals as f64,
            throughput: responses.len() as f64 * load / arrivals as f64,
            p90: responses[responses.len() * 9 / 10],
            slowest: responses[responses.len() - 1],
            deepest,
        }
    }
}

#[test]
fn predicted_wait_passes_half_load_and_keeps_its_throughput_at_ten_times() {
    for (job, threads) in [(MS, 1), (2 * MS, 1), (20 * MS, 1), (20 * MS, 16)] {
        let mut model = Model::new(Admission::PredictedWait(100 * MS), threads);
        let calm = model.offer(job, 0.5, 50_000);
        assert!(calm.refused_share < 0.001, "{job:?}: {calm:?}");
        let surge = model.offer(job, 10.0, 50_000);
        assert!(surge.throughput > 0.97 && surge.slowest <= 121 * MS, "{job:?}: {surge:?}");
        assert!(surge.deepest <= 100 * threads, "{job:?}: {surge:?}");
        let after = model.offer(job, 0.5, 50_000);
        assert!(after.refused_share < 0.001, "{job:?}: {after:?}");
    }
}

#[test]
fn predicted_wait_follows_jobs_that_become_slow() {
    let mut model = Model::new(Admission::PredictedWait(100 * MS), 1);
    model.offer(MS / 100, 0.5, 10_000);
    let slow = model.offer(20 * MS, 10.0, 10_000);
    assert!(slow.p90 <= 121 * MS && slow.slowest < 1000 * MS, "{slow:?}");
}

#[test]
fn the_response_time_controller_holds_the_90th_percentile_and_reopens() {
    for job in [MS, 10 * MS] {
        let mut model = Model::new(Admission::ResponseTime(200 * MS), 1);
        assert_eq!(model.offer(job, 0.5, 5_000).refused_share, 0.0);
        model.offer(job, 10.0, 300_000);
        let surge = model.offer(job, 10.0, 200_000);
        assert!(surge.p90 <= 250 * MS && surge.throughput > 0.85, "{job:?}: {surge:?}");
        let after = model.offer(job, 0.5, 10_000);
        assert!(after.refused_share < 0.001, "{job:?}: {after:?}");
    }
}

#[test]
fn a_burst_after_a_quiet_spell_is_not_refused_while_the_pool_can_grow() {
    let Model { mut queue, now, .. } = Model::new(Admission::PredictedWait(100 * MS), 1);
    queue.pool_size = PoolSize::new(1..=64, 2);
    queue.ran_inline(BatchReport { ran: 1, ..BatchReport::default() }, 20 * MS);
    for _ in 0..200 {
        assert_eq!(queue.admit(0, now), Ok(()));
        queue.push(Entry { item: now, bytes: 0, arrived: now, caller: None });
    }
}

/// A one-thread queue that has timed its jobs at 10 µs, and has admitted 100 more on that basis.
fn after_a_burst(admission: Admission) -> (Queue<Instant>, Instant, Vec<Call<()>>) {
    let Model { mut queue, now, .. } = Model::new(admission, 1);
    (0..100).for_each(|_| queue.ran_inline(BatchReport { ran: 1, ..BatchReport::default() }, MS / 100));
    let calls: Vec<Call<()>> = (0..100).map(|_| call::pair().1).collect();
    for call in &calls {
        assert_eq!(queue.admit(1, now), Ok(()));
        queue.push(Entry { item: now, bytes: 1, arrived: now, caller: call.caller() });
    }
    (queue, now, calls)
}

#[test]
fn a_burst_that_turns_out_slow_is_cut_to_the_jobs_that_can_still_start_in_time() {
    for admission in [Admission::PredictedWait(100 * MS), Admission::ResponseTime(100 * MS)] {
        let (mut queue, mut now, _calls) = after_a_burst(admission);
        for _ in 0..3 {
            assert!(queue.shed(now).is_empty());
            let batch = queue.take(now, |_| ()).unwrap();
            now += 10 * MS;
            queue.finish(batch, BatchReport { ran: 1, ..BatchReport::default() }, now);
        }
        assert!(queue.shed(now).is_empty(), "one late check is not enough");
        // The budget has room for ten jobs of 10 ms.
        assert_eq!((queue.shed(now).len(), queue.accepted.len(), queue.bytes), (87, 10, 10));
        assert!(queue.shed(now).is_empty());
    }
}

#[test]
fn quick_jobs_that_drain_after_a_pause_of_the_process_are_not_shed() {
    let (mut queue, now, _calls) = after_a_burst(Admission::PredictedWait(100 * MS));
    let now = now + 5000 * MS;
    assert!(queue.shed(now).is_empty());
    while let Some(batch) = queue.take(now, |_| ()) {
        queue.finish(batch, BatchReport { ran: 1, ..BatchReport::default() }, now);
    }
    assert!(queue.shed(now).is_empty());
    assert_eq!(queue.stats(now).refused, 0);
}
