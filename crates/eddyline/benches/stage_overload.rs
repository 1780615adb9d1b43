//! Offers a request stage with default settings half of what it can do, then ten times as much, at random moments.
//!
//! Arguments, if any, choose the cases whose names contain them.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use eddyline::stage::{self, Call, Stage};
use rustix::time::{ClockId, clock_gettime};

/// An answer that takes longer than this is of no use.
const DEADLINE: Duration = Duration::from_millis(250);
const PHASE: Duration = Duration::from_secs(2);
const DEFAULT_MAX_THREADS: usize = 64;

/// Takes the moment of submission and returns the response time.
type Timed = Stage<Instant, Duration>;

fn main() {
    let wanted: Vec<String> = env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let cpus = thread::available_parallelism().map_or(1, usize::from);
    let kinds = [("compute", compute as fn(Duration), cpus), ("sleep", thread::sleep, DEFAULT_MAX_THREADS.max(cpus))];
    println!("Job              Refused at half   Useful at 10×   p99 at 10×   Threads   Growth in the second half");
    for (kind, work, threads) in kinds {
        for millis in [1, 2, 20] {
            let name = format!("{kind}-{millis}ms");
            if wanted.is_empty() || wanted.iter().any(|part| name.contains(part)) {
                run(&name, work, Duration::from_millis(millis), threads);
            }
        }
    }
}

fn run(name: &str, work: fn(Duration), job: Duration, threads: usize) {
    // A sleep overshoots, so capacity comes from the least that a job really takes.
    let timed = |_| {
        let start = Instant::now();
        work(job);
        start.elapsed()
    };
    let capacity = threads as f64 / (0..10).map(timed).min().unwrap_or(job).as_secs_f64();
    let stage: Timed = stage::request(name).handle(move |submitted: Instant| {
        work(job);
        submitted.elapsed()
    });
    let mut caller = Caller { stage, calls: VecDeque::new(), responses: vec![DEADLINE; 1 << 18], random: 1 };

    caller.offer(capacity / 2.0, PHASE);
    let calm = caller.stage.stats();
    caller.offer(capacity * 10.0, PHASE / 2);
    let resident = resident_kib();
    caller.offer(capacity * 10.0, PHASE / 2);
    let growth = resident_kib() - resident;

    caller.responses.sort_unstable();
    let useful = caller.responses.partition_point(|response| *response <= DEADLINE) as f64;
    println!(
        "{name:14}  {:>7} of {:<6} {:>14.1}% {:>12.0?} {:>9} {growth:>23} KiB",
        calm.refused,
        calm.refused + calm.accepted,
        100.0 * useful / (capacity * (PHASE / 2).as_secs_f64()),
        caller.responses[caller.responses.len() * 99 / 100],
        caller.stage.stats().threads,
    );
    stage::drain(Duration::from_secs(5));
}

struct Caller {
    stage: Timed,
    calls: VecDeque<Call<Duration>>,
    responses: Vec<Duration>,
    random: u64,
}

impl Caller {
    /// Submits at `rate` whether or not answers come, and keeps the response times of those that do.
    fn offer(&mut self, rate: f64, length: Duration) {
        self.responses.clear();
        let (start, mut due) = (Instant::now(), 0.0);
        while start.elapsed() < length {
            thread::sleep(Duration::from_millis(1));
            let now = Instant::now();
            while due < (now - start).as_secs_f64() {
                self.calls.extend(self.stage.submit(now));
                due += self.exponential() / rate;
            }
            while let Some(call) = self.calls.front_mut()
                && let Poll::Ready(response) = Pin::new(call).poll(&mut Context::from_waker(Waker::noop()))
            {
                self.responses.extend(response);
                self.calls.pop_front();
            }
        }
    }

    fn exponential(&mut self) -> f64 {
        self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        -(((self.random >> 11) + 1) as f64 / (1_u64 << 53) as f64).ln()
    }
}

fn compute(time: Duration) {
    let used = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).expect("CPU time is not negative");
    let end = used() + time;
    while used() < end {}
}

fn resident_kib() -> i64 {
    let status = fs::read_to_string("/proc/self/status").expect("this benchmark needs Linux");
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).expect("the status has VmRSS");
    line.trim().trim_end_matches(" kB").parse().expect("VmRSS is a number")
}
