//! Timers, on a virtual clock except where the real one is the point.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use eddyline::driver::simulated::{Faults, Network};
use eddyline::testing::simulated_loop;
use eddyline::{event_loop, spawn, time};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::support::*;

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Runs until nothing keeps the loop alive. Returns the log and the virtual time that passed.
fn simulate(setup: impl FnOnce(&Log)) -> (String, Duration) {
    let (network, log) = (Network::new(0, Faults::none()), Log::default());
    let event_loop = simulated_loop(&network);
    event_loop.enter(|| setup(&log));
    event_loop.run().unwrap();
    (log.take(), network.elapsed())
}

#[test]
fn a_timer_that_is_cancelled_in_its_own_batch_does_not_fire_and_is_freed_at_once() {
    let (log, elapsed) = simulate(|log| {
        let (victim, captured) = (Rc::new(RefCell::new(None::<time::Timer>)), Rc::new(()));
        let (target, freed, log, fired) = (victim.clone(), Rc::downgrade(&captured), log.clone(), log.later("fired"));
        time::after(ms(5), move || {
            let timer = target.take().unwrap();
            log.add(format!("{} {} {}", timer.cancel(), timer.cancel(), freed.upgrade().is_none()));
        });
        victim.replace(Some(time::after(ms(5), move || (drop(captured), fired()).1)));
    });
    assert_eq!((log.as_str(), elapsed), ("true false true", ms(5)));
}

#[test]
fn a_repeating_timer_ends_when_it_cancels_itself_or_panics() {
    let (log, elapsed) = simulate(|log| {
        let (tick, mut runs) = (log.later("tick"), 0);
        time::every(ms(10), move |timer| {
            tick();
            runs += 1;
            _ = runs == 3 && timer.cancel();
        });
        time::with_fixed_delay(ms(1), |_| panic!("as planned"));
    });
    assert_eq!((log.as_str(), elapsed), ("tick tick tick", ms(30)));
}

#[test]
fn an_unreferenced_timer_fires_only_while_something_else_keeps_the_loop_alive() {
    let (log, elapsed) = simulate(|log| {
        time::after(ms(1), log.later("early")).keep_loop_alive(false);
        time::after(ms(2), log.later("kept"));
        time::after(Duration::MAX, log.later("never")).keep_loop_alive(false);
    });
    assert_eq!((log.as_str(), elapsed), ("early kept", ms(2)));
}

#[test]
fn a_timeout_gives_the_result_or_says_how_long_it_waited() {
    let (log, elapsed) = simulate(|log| {
        let log = log.clone();
        spawn(async move {
            log.add(time::timeout(Duration::MAX, time::sleep(ms(3))).await.is_ok());
            log.add(time::timeout(ms(4), time::sleep(Duration::MAX)).await.unwrap_err());
        });
    });
    assert_eq!((log.as_str(), elapsed), ("true timed out after 4ms", ms(7)));
}

on_both_drivers! {
    fn no_timer_fires_early_even_after_a_slow_callback(backend) {
        let (event_loop, early) = (event_loop(backend), Rc::new(RefCell::new(Vec::new())));
        let results = early.clone();
        event_loop.enter(|| event_loop::immediate(move || {
            std::thread::sleep(ms(5));
            for delay in (0..100).map(|step| Duration::from_micros(step * 77)) {
                let (set, results) = (Instant::now(), results.clone());
                time::after(delay, move || results.borrow_mut().push(set.elapsed() < delay));
            }
        }));
        event_loop.run().unwrap();
        assert_eq!(early.take(), [false; 100]);
    }

    fn a_fixed_rate_makes_up_late_runs_and_a_fixed_delay_does_not(backend) {
        let (event_loop, rate_runs, delay_runs) = (event_loop(backend), Rc::new(Cell::new(0)), Rc::new(Cell::new(0)));
        let counter = |runs: &Rc<Cell<u32>>| {
            let runs = runs.clone();
            move |_: &time::Timer| runs.set(runs.get() + 1)
        };
        event_loop.enter(|| {
            time::every(ms(10), counter(&rate_runs));
            time::with_fixed_delay(ms(10), counter(&delay_runs));
        });
        std::thread::sleep(ms(60));
        let began = Instant::now();
        (0..5).for_each(|_| _ = event_loop.run_nowait().unwrap());
        assert_eq!(rate_runs.get(), 5, "one a turn");
        assert!((1..=1 + began.elapsed().as_millis() as u32 / 10).contains(&delay_runs.get()));
    }

    fn a_timer_that_sets_itself_again_at_once_does_not_starve_io(backend) {
        fn again() {
            time::at(time::recent() - ms(1000), again);
        }
        let server = start(server(backend).on_listening(|_| again()), shout);
        assert_eq!(ask(&mut server.connect(), "hi"), "HI");
    }

    fn the_wait_is_reckoned_after_the_last_callback_of_a_turn(backend) {
        #[derive(Debug)]
        struct Spy(std::sync::mpsc::Sender<Option<Duration>>);
        impl event_loop::SelectStrategy for Spy {
            fn wait(&self, outlook: event_loop::Outlook) -> Option<Duration> {
                self.0.send(outlook.next_timer).unwrap();
                Some(Duration::ZERO)
            }
        }
        let (spy, waits) = std::sync::mpsc::channel();
        let options = event_loop::LoopOptions { select_strategy: std::sync::Arc::new(Spy(spy)), ..options(backend) };
        let event_loop = eddyline::EventLoop::with_options(&options).unwrap();
        event_loop.enter(|| event_loop::hook(event_loop::Phase::Prepare, |_| {
            time::after(ms(10), || {});
            std::thread::sleep(ms(11));
        }));
        event_loop.run_once().unwrap();
        assert_eq!(waits.try_recv(), Ok(Some(Duration::ZERO)));
    }
}

/// Delays that land on every level of the wheel, and often on the same tick.
fn delays() -> impl Strategy<Value = u64> {
    prop_oneof![
        0..5_u64,
        60..70_u64,
        4090..4100_u64,
        (0..40_u32, 0..3_u64).prop_map(|(bits, more)| (1 << bits) + more - 1)
    ]
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    /// Each step sets a timer, perhaps cancels an earlier one, and then lets some time pass.
    #[test]
    fn timers_fire_exactly_on_time_and_in_the_order_they_were_set(
        steps in vec((delays(), any::<Option<prop::sample::Index>>(), prop_oneof![Just(0), delays()]), 1..60),
    ) {
        let expected = Rc::new(RefCell::new(Vec::new()));
        let model = expected.clone();
        let (log, _) = simulate(|log| {
            let log = log.clone();
            spawn(async move {
                let (start, mut timers) = (time::now(), Vec::new());
                let now = move || (time::now() - start).as_millis() as u64;
                for (number, (delay, cancel, pause)) in steps.into_iter().enumerate() {
                    let log = log.clone();
                    timers.push(time::after(ms(delay), move || log.add(format!("{number}@{}", now()))));
                    model.borrow_mut().push((now() + delay, number));
                    if let Some(victim) = cancel.map(|index| index.index(timers.len())).filter(|&at| timers[at].cancel()) {
                        model.borrow_mut().retain(|&(_, number)| number != victim);
                    }
                    if pause > 0 {
                        time::sleep(ms(pause)).await;
                    }
                }
            });
        });
        expected.borrow_mut().sort();
        let expected: Vec<_> = expected.take().iter().map(|(at, number)| format!("{number}@{at}")).collect();
        prop_assert_eq!(log, expected.join(" "));
    }
}

on_both_drivers! {
    fn input_that_came_while_the_loop_was_held_up_is_read_before_a_timeout_fires(backend) {
        use std::io::Write;

        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let order = block_on(backend, async move {
            let log = Log::default();
            let seen = log.clone();
            let pipeline = eddyline::Pipeline::new().handle(move |input, _| seen.add(input.take_all().escape_ascii()));
            eddyline::Client::new().connect(listener.local_addr().unwrap(), pipeline).await.unwrap();
            let (mut peer, _) = listener.accept().unwrap();
            time::sleep(ms(1)).await;
            let timeout = time::sleep(ms(1));
            peer.write_all(b"in-time").unwrap();
            time::after(Duration::ZERO, log.later("timeout"));
            // Stands for SIGSTOP, or a callback that blocks.
            std::thread::sleep(ms(50));
            timeout.await;
            log.take()
        });
        assert_eq!(order, "in-time timeout");
    }
}
