//! Timers, immediates, ticks and child processes on both drivers, beside the `node` on the path.

use std::cell::Cell;
use std::process::Command;
use std::time::{Duration, Instant};

use eddyline::driver::Backend;
use eddyline::event_loop::{LoopOptions, immediate, next_tick};
use eddyline::{EventLoop, process, time};

const COUNT: u32 = 500_000;
const ROUNDS: usize = 5;
const MS: Duration = Duration::from_millis(1);

const CHILDREN: u32 = 100;
const CASES: [(&str, u32, fn()); 6] = [
    ("Timers, set and fired", COUNT, || (0..COUNT).for_each(|n| _ = time::after((1 + n % 10) * MS, done))),
    ("Timers, set and cancelled", COUNT, || {
        let timers: Vec<_> = (0..COUNT).map(|n| time::after((1000 + n % 10_000) * MS, done)).collect();
        timers.iter().filter(|timer| timer.cancel()).for_each(|_| done());
    }),
    ("Immediates, all at once", COUNT, || (0..COUNT).for_each(|_| _ = immediate(done))),
    ("Immediates, one a turn", COUNT, chain_immediates),
    ("Ticks, one after another", COUNT, chain_ticks),
    ("Children, one after another", CHILDREN, chain_children),
];

thread_local! {
    static LEFT: Cell<u32> = const { Cell::new(0) };
}

fn done() {
    LEFT.set(LEFT.get() - 1);
}

fn chain_immediates() {
    if LEFT.get() > 0 {
        immediate(|| {
            done();
            chain_immediates();
        });
    }
}

fn chain_ticks() {
    if LEFT.get() > 0 {
        next_tick(|| {
            done();
            chain_ticks();
        });
    }
}

fn chain_children() {
    if LEFT.get() > 0 {
        process::spawn(&mut Command::new("/bin/true")).expect("the child starts").on_exit(|_| {
            done();
            chain_children();
        });
    }
}

fn main() {
    println!("{:28}{:>10}{:>10}{:>10}", "ns a callback", "io_uring", "epoll", "Node");
    for (name, count, case) in CASES {
        let (uring, epoll) = (ours(Backend::Uring, count, case), ours(Backend::Epoll, count, case));
        println!("{name:28}{uring:>10.0}{epoll:>10.0}{:>10.0}", node(name, count));
    }
}

fn ours(backend: Backend, count: u32, case: fn()) -> f64 {
    let options = LoopOptions { backend: Some(backend), ..LoopOptions::default() };
    let event_loop = EventLoop::with_options(&options).expect("the driver starts");
    let mut times = [(); ROUNDS].map(|()| {
        LEFT.set(count);
        let start = Instant::now();
        event_loop.enter(case);
        event_loop.run().expect("the loop runs");
        assert_eq!(LEFT.get(), 0);
        start.elapsed()
    });
    times.sort();
    times[ROUNDS / 2].as_nanos() as f64 / f64::from(count)
}

fn node(name: &str, count: u32) -> f64 {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/callbacks.js");
    let output = Command::new("node").args([script, name, &count.to_string(), &ROUNDS.to_string()]).output();
    String::from_utf8_lossy(&output.expect("node is on the path").stdout).trim().parse().expect("node prints a number")
}
