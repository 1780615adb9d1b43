//! A job through a stage and back, beside tokio's blocking pool.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::time::{Duration, Instant};

use criterion::{BenchmarkId, Criterion};
use eddyline::{EventLoop, stage};

async fn round_trips<F, E: Debug>(jobs: u64, in_flight: usize, submit: impl Fn(u64) -> F) -> Duration
where
    F: Future<Output = Result<u64, E>>,
{
    let (start, mut calls) = (Instant::now(), VecDeque::new());
    for job in 0..jobs {
        calls.push_back(submit(job));
        if calls.len() == in_flight {
            calls.pop_front().unwrap().await.unwrap();
        }
    }
    for call in calls {
        call.await.unwrap();
    }
    start.elapsed()
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    let event_loop = EventLoop::new().unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let typed = stage::service("typed").handle(|job: u64| job);
    let mut group = criterion.benchmark_group("round trip");
    group.warm_up_time(Duration::from_millis(300)).measurement_time(Duration::from_secs(1)).sample_size(10);
    for in_flight in [1000, 16, 1] {
        group.bench_function(BenchmarkId::new("typed stage", in_flight), |bencher| {
            bencher.iter_custom(|jobs| {
                let typed = typed.clone();
                event_loop.block_on(round_trips(jobs, in_flight, move |job| typed.call(job))).unwrap()
            });
        });
        group.bench_function(BenchmarkId::new("spawn_blocking", in_flight), |bencher| {
            let submit = |job| stage::spawn_blocking(move || job);
            bencher.iter_custom(|jobs| event_loop.block_on(round_trips(jobs, in_flight, submit)).unwrap());
        });
        group.bench_function(BenchmarkId::new("tokio", in_flight), |bencher| {
            let submit = |job| tokio::task::spawn_blocking(move || job);
            bencher.iter_custom(|jobs| runtime.block_on(round_trips(jobs, in_flight, submit)));
        });
    }
}
