//! Timers, spawning and posting, beside tokio's current-thread runtime.

use std::hint::black_box;
use std::pin::Pin;
use std::sync::mpsc;
use std::task::Context;
use std::time::{Duration, Instant};

use criterion::{BenchmarkGroup, Criterion, Throughput, measurement::WallTime};
use eddyline::group::Group;
use eddyline::{EventLoop, time};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const LIVE_TIMERS: u64 = 1_000_000;
const BATCH: u64 = 1000;

fn main() {
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(1))
        .sample_size(10)
        .configure_from_args();
    timers(&mut criterion);
    spawning(&mut criterion);
    posting(&mut criterion);
}

fn tokio_runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

/// From one minute to an hour, scattered.
fn delay(number: u64) -> Duration {
    Duration::from_millis(60_000 + number.wrapping_mul(0x9e37_79b9_7f4a_7c15) % 3_540_000)
}

/// With a million timers live, cancels one and sets another: a fresh one, as a request's timeout does, or a random old
/// one, which misses the cache.
fn churn<T>(
    group: &mut BenchmarkGroup<'_, WallTime>,
    name: &str,
    read_clock: fn() -> Instant,
    mut set: impl FnMut(Duration) -> T,
    cancel: fn(T),
) {
    let mut live: Vec<_> = (0..LIVE_TIMERS).map(|number| set(delay(number))).collect();
    let mut number = 0_u64;
    // A loop reads its clock between phases, which is when eddyline files long timers in its wheel.
    let read_clock_now_and_then = |number: u64| number.is_multiple_of(64).then(read_clock);
    group.bench_function(format!("fresh/{name}"), |bencher| {
        bencher.iter(|| {
            number += 1;
            cancel(set(delay(number)));
            read_clock_now_and_then(number);
        });
    });
    group.bench_function(format!("random/{name}"), |bencher| {
        bencher.iter(|| {
            number += 1;
            let victim = (number.wrapping_mul(0xd6e8_feb8_6659_fd93) >> 32) % LIVE_TIMERS;
            cancel(std::mem::replace(&mut live[victim as usize], set(delay(number))));
            read_clock_now_and_then(number);
        });
    });
    live.into_iter().for_each(cancel);
}

/// A sleep sets its timer when it is first polled.
fn started<F: Future + Unpin>(mut sleep: F) -> F {
    assert!(Pin::new(&mut sleep).poll(&mut Context::from_waker(std::task::Waker::noop())).is_pending());
    sleep
}

fn timers(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("timers");
    EventLoop::new().unwrap().enter(|| {
        churn(
            &mut group,
            "eddyline callback",
            time::now,
            |delay| time::after(delay, || {}),
            |timer| _ = timer.cancel(),
        );
        churn(&mut group, "eddyline sleep", time::now, |delay| started(time::sleep(delay)), drop);
    });
    let runtime = tokio_runtime();
    let _entered = runtime.enter();
    churn(&mut group, "tokio sleep", Instant::now, |delay| started(Box::pin(tokio::time::sleep(delay))), drop);
}

/// Spawns a batch of tasks and joins them, `rounds` times.
async fn spawn_and_join<H: Future>(rounds: u64, spawn: impl Fn(u64) -> H) -> Duration {
    let (began, mut handles) = (Instant::now(), Vec::new());
    for _ in 0..rounds {
        handles.extend((0..BATCH).map(&spawn));
        for handle in handles.drain(..) {
            black_box(handle.await);
        }
    }
    began.elapsed()
}

fn spawning(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("spawn");
    let (event_loop, runtime) = (EventLoop::new().unwrap(), tokio_runtime());
    group.throughput(Throughput::Elements(BATCH));
    group.bench_function("eddyline", |bencher| {
        let spawn = |number| eddyline::spawn(async move { number });
        bencher.iter_custom(|rounds| event_loop.block_on(spawn_and_join(rounds, spawn)).unwrap());
    });
    group.bench_function("tokio", |bencher| {
        bencher.iter_custom(|rounds| {
            runtime.block_on(spawn_and_join(rounds, |number| tokio::spawn(async move { number })))
        });
    });
}

/// Posts a batch of tasks to another thread, and waits for the last to run.
fn post_batches(group: &mut BenchmarkGroup<'_, WallTime>, name: &str, post: impl Fn(Option<mpsc::Sender<()>>)) {
    let (report, done) = mpsc::channel();
    group.bench_function(name, |bencher| {
        bencher.iter(|| {
            (1..BATCH).for_each(|_| post(None));
            post(Some(report.clone()));
            done.recv().unwrap();
        });
    });
}

fn posting(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("post");
    let tell = |report: Option<mpsc::Sender<()>>| report.into_iter().for_each(|report| report.send(()).unwrap());
    group.throughput(Throughput::Elements(BATCH));

    let loops = Group::new(1);
    let handle = loops.get(0).unwrap();
    post_batches(&mut group, "eddyline", |report| handle.post(move || tell(report)).unwrap());

    let runtime = tokio_runtime();
    let handle = runtime.handle().clone();
    std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    post_batches(&mut group, "tokio", |report| drop(handle.spawn(async move { tell(report) })));
}
