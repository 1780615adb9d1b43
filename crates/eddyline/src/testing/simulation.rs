//! Whole servers and clients on a simulated network: one run that must leave nothing behind, and a sweep of seeds.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use eddyline_driver::simulated::{Faults, Network};

use super::loop_on;
use crate::error::panic_message;
use crate::event_loop::current;
use crate::{EventLoop, time};

/// Enough for a closing channel to linger, and less than any default timeout, which would tidy a leak away.
const TIME_TO_SETTLE: Duration = Duration::from_secs(5);
const SEEDS_VARIABLE: &str = "EDDYLINE_SEEDS";

/// A loop on a simulated network with a virtual clock. Unchanged servers and clients run on it, and a run replays
/// exactly from the network's seed.
pub fn simulated_loop(network: &Network) -> EventLoop {
    loop_on(Box::new(network.driver()))
}

/// Runs `test` on a [`simulated_loop`]. It has to stop its servers, and close or drop its connections.
///
/// # Panics
/// If anything on the loop panicked, or if a socket, slot, task or timer is left 5 virtual seconds after the test.
pub fn simulate<T: 'static>(seed: u64, faults: Faults, test: impl AsyncFnOnce(Network) -> T + 'static) -> T {
    let network = Network::new(seed, faults);
    let (event_loop, run) = (simulated_loop(&network), test(network.clone()));
    let result = event_loop.block_on(async {
        let result = run.await;
        time::sleep(TIME_TO_SETTLE).await;
        result
    });
    let result = result.unwrap_or_else(|error| panic!("{error}"));
    let core = event_loop.enter(current);
    assert!(core.handle.stats().panics == 0, "a handler, a task or a timer panicked");
    let left = [
        ("sockets", network.open_sockets()),
        ("slots", core.sources.tokens().len()),
        ("tasks", core.tasks.count()),
        ("timers", core.timers.count()),
    ];
    let leaks =
        Vec::from_iter(left.iter().filter(|(_, count)| *count > 0).map(|(kind, count)| format!("{kind}: {count}")));
    assert!(leaks.is_empty(), "leaked {}", leaks.join(", "));
    result
}

/// Calls `run` with each of `seeds`, unless `EDDYLINE_SEEDS` names one seed, as `7`, or a range, as `0..100000`.
///
/// # Panics
/// At the first seed for which `run` does, with the way to replay it.
pub fn for_each_seed(seeds: Range<u64>, mut run: impl FnMut(u64)) {
    let chosen = std::env::var(SEEDS_VARIABLE).ok().map(|text| {
        parse_seeds(&text).unwrap_or_else(|| panic!("{SEEDS_VARIABLE} must be like `7` or `0..1000`, not `{text}`"))
    });
    for seed in chosen.unwrap_or(seeds) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| run(seed))) {
            panic!("{}\nreplay this with {SEEDS_VARIABLE}={seed}", panic_message(&*panic));
        }
    }
}

fn parse_seeds(text: &str) -> Option<Range<u64>> {
    let seeds = match text.split_once("..") {
        Some((start, end)) => start.parse().ok()?..end.parse().ok()?,
        None => text.parse().ok().and_then(|seed: u64| Some(seed..seed.checked_add(1)?))?,
    };
    (!seeds.is_empty()).then_some(seeds)
}
