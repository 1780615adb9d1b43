//! Stages seen from a loop: pipelines that offload, and futures that await.

use std::io::Write;
use std::net::Shutdown;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use eddyline::Pipeline;
use eddyline::codec::Lines;
use eddyline::stage::{self, Offload, Stage};
use eddyline::testing::TestChannel;

use crate::stage::Gate;
use crate::support::{ask, block_on, event_loop, read_all, read_line, server, start, wait_until};

type Upper = Stage<String, String>;

fn pipeline(offload: Offload<String, String>) -> Pipeline {
    Pipeline::new().then(Lines::new()).offload(offload, str::to_owned, |outcome, channel| {
        channel.write(outcome.unwrap_or_else(|error| error.to_string()));
    })
}

/// One thread that is held up until the gate opens, and room for `max_jobs` more.
fn gated(max_jobs: usize) -> (Upper, Gate) {
    let gate = Gate::default();
    let held = gate.clone();
    let stage = stage::request("gated").threads(1..=1).max_jobs(max_jobs).handle(move |line: String| {
        held.pass();
        line.to_uppercase()
    });
    (stage, gate)
}

fn numbers(count: u64) -> String {
    (0..count).map(|n| format!("{n}\n")).collect()
}

on_both_drivers! {
    fn replies_keep_the_order_of_messages_and_outlast_the_end_of_input(backend) {
        let stage = stage::service("uneven").threads(8..=8).handle(|line: String| {
            thread::sleep(Duration::from_micros(line.parse::<u64>().unwrap() % 7 * 100));
            line
        });
        let running = start(server(backend), move || pipeline(Offload::to(&stage).concurrency(16)));
        let mut client = running.connect();
        client.write_all(numbers(500).as_bytes()).unwrap();
        client.shutdown(Shutdown::Write).unwrap();
        assert_eq!(read_all(&mut client), numbers(500).as_bytes());
    }

    fn by_default_a_connections_jobs_run_one_after_another(backend) {
        let counter = std::sync::atomic::AtomicU64::new(0);
        let stage = stage::request("count").threads(8..=8).handle(move |line: String| {
            thread::sleep(Duration::from_micros(line.parse::<u64>().unwrap() % 3 * 200));
            counter.fetch_add(1, std::sync::atomic::Ordering::SeqCst).to_string()
        });
        let running = start(server(backend), move || pipeline((&stage).into()));
        let mut client = running.connect();
        client.write_all(numbers(100).as_bytes()).unwrap();
        client.shutdown(Shutdown::Write).unwrap();
        assert_eq!(read_all(&mut client), numbers(100).as_bytes());
    }

    fn a_flooding_connection_leaves_room_for_others(backend) {
        let (stage, gate) = gated(8);
        let shared = stage.clone();
        let running = start(server(backend), move || pipeline(Offload::to(&shared).concurrency(1000)));
        let (mut flood, mut polite) = (running.connect(), running.connect());
        flood.write_all(numbers(100).as_bytes()).unwrap();
        wait_until(|| stage.stats().accepted >= 4);
        let accepted = stage.stats().accepted;
        polite.write_all(b"me too\n").unwrap();
        wait_until(|| stage.stats().accepted > accepted);
        assert!(stage.stats().queued <= 5);
        gate.open();
        assert_eq!(read_line(&mut polite), "ME TOO");
        assert!((0..100).all(|n| read_line(&mut flood) == n.to_string()));
    }

    fn a_refusal_is_answered_and_a_reset_skips_a_reply_only_job(backend) {
        let (stage, gate) = gated(1);
        let first = stage.call("first".into());
        wait_until(|| stage.stats().busy_threads == 1);
        let shared = stage.clone();
        let running = start(server(backend), move || pipeline(Offload::to(&shared).reply_only()));
        let (mut leaves, mut late) = (running.connect(), running.connect());
        leaves.write_all(b"never mind\n").unwrap();
        wait_until(|| stage.stats().queued == 1);
        assert!(ask(&mut late, "too late").contains("queue is full"));

        socket2::SockRef::from(&leaves).set_linger(Some(Duration::ZERO)).unwrap();
        drop(leaves);
        wait_until(|| running.connections() == 1);
        gate.open();
        assert_eq!(first.wait().unwrap(), "FIRST");
        wait_until(|| stage.stats().skipped == 1);
        assert_eq!(ask(&mut late, "again"), "AGAIN");
    }

    fn jobs_under_way_are_answered_despite_a_shutdown_or_a_bad_message(backend) {
        let (stage, gate) = gated(100);
        let shared = stage.clone();
        let running = start(server(backend), move || pipeline(Offload::to(&shared).concurrency(4)));
        let (mut good, mut bad) = (running.connect(), running.connect());
        good.write_all(b"a\nb\n").unwrap();
        bad.write_all(b"c\n\xff\n").unwrap();
        wait_until(|| stage.stats().accepted == 3);
        running.shutdown();
        thread::sleep(Duration::from_millis(50));
        gate.open();
        assert_eq!(read_all(&mut good), b"A\nB\n");
        assert_eq!(read_all(&mut bad), b"C\n");
    }

    fn an_inline_stages_state_ends_with_its_loop_or_with_the_stage(backend) {
        let state = Arc::new(());
        let shared = state.clone();
        let stage = stage::service("per loop").inline(true).handle_with(move || shared.clone(), |state, ()| Arc::strong_count(state));
        let (first, second) = (event_loop(backend), event_loop(backend));
        let holders = |event_loop: &eddyline::EventLoop| event_loop.enter(|| stage.call(()).wait().unwrap());
        assert_eq!([holders(&first), holders(&first), holders(&second)], [3, 3, 4]);
        drop(second);
        assert_eq!(holders(&first), 3);
        drop(stage);
        first.block_on(async move {
            while Arc::strong_count(&state) > 1 {
                eddyline::task::yield_now().await;
            }
        }).unwrap();
    }

    fn futures_await_jobs_that_run_on_other_threads(backend) {
        block_on(backend, async {
            let calls: Vec<_> = (0..1000).map(|n| stage::spawn_blocking(move || (n, thread::current().id()))).collect();
            for (n, call) in calls.into_iter().enumerate() {
                let (reply, thread) = call.await.unwrap();
                assert_eq!(reply, n);
                assert_ne!(thread, thread::current().id());
            }
        });
    }
}

#[test]
fn on_a_simulated_loop_a_stage_runs_inline_and_a_panic_fails_one_message() {
    let stage = stage::request("simulated").handle(|line: String| (100 / line.parse::<u32>().unwrap()).to_string());
    let channel = TestChannel::new(pipeline((&stage).into()));
    channel.receive("4\n0\n5\n");
    assert_eq!(channel.take_output(), b"25\nthe stage's handler panicked on this job\n20\n");
    assert_eq!(stage.stats().threads, 0);
}

#[test]
fn simulated_loops_share_a_stages_state_as_they_would_share_its_one_thread() {
    let stage = stage::service("counts").threads(1..=1).handle_with(
        || 0,
        |count, _: String| {
            *count += 1;
            count.to_string()
        },
    );
    for expected in [b"1\n", b"2\n"] {
        let channel = TestChannel::new(pipeline((&stage).into()));
        channel.receive("next\n");
        assert_eq!(channel.take_output(), expected);
    }
}
