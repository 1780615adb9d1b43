//! What no client can bring about on purpose: a command that panics, and a clock that says a command was slow.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use super::context::Run;
use super::harness::Harness;
use super::{Close, Engine, Peer, Workers, commands};
use crate::config::Config;
use crate::keyspace::Kind;
use crate::storage::SystemDisk;
use crate::table::{Command, Keys, READ, WRITE};

const PANIC_ON: Command = Command::new("panic-on", 2, READ, Keys::ONE, |call, args| {
    assert!(!call.slot(args, 1).exists(), "the test asked for a panic");
    call.block(1..2, Kind::List, 0)
});

const PANIC_IN_WRITE: Command = Command::new("panic-in-write", 2, WRITE, Keys::ONE, |call, args| {
    call.slot(args, 1).set_string(b"half", None);
    panic!("the test asked for a panic");
});

fn harness_that_can_panic() -> Harness {
    let mut index = commands::index();
    index.add(PANIC_ON.map(Run::Data), "admin");
    index.add(PANIC_IN_WRITE.map(Run::Data), "admin");
    let mut harness = Harness::new();
    harness.engine.node.stats = super::node::stats::Stats::new(index.entries.len());
    harness.engine.commands = Box::leak(Box::new(index));
    harness
}

/// Runs commands as a new client, and says whether it was closed.
fn close_after(harness: &mut Harness, lines: &str) -> Option<Close> {
    let first = std::mem::replace(&mut harness.client, harness.engine.connect(Peer::Unix));
    lines.lines().for_each(|line| drop(harness.run(line)));
    harness.engine.policy(std::mem::replace(&mut harness.client, first)).close
}

#[test]
fn a_panic_ends_only_the_client_whose_command_it_was() {
    let mut harness = harness_that_can_panic();
    harness.run("rpush k 1");
    let loaded = harness.run("script load \"return redis.call('llen', 'k')\"");
    let evalsha = format!("evalsha {} 0", loaded.lines().nth(1).unwrap());
    for lines in ["panic-on k", "multi\npanic-on k\nexec", "eval \"pcall(redis.call, 'panic-on', 'k')\" 0"] {
        assert_eq!(close_after(&mut harness, &format!("{lines}\ndel k")), Some(Close::Abort), "{lines}");
        assert_eq!(harness.run(&evalsha), ":1\r\n", "after {lines}");
    }
}

#[test]
fn a_panic_in_a_woken_command_spares_the_client_that_woke_it_and_the_next_waiter() {
    let mut harness = harness_that_can_panic();
    assert_eq!([close_after(&mut harness, "panic-on k"), close_after(&mut harness, "blpop k 0")], [None; 2]);
    assert_eq!([harness.run("rpush k 1 2"), harness.run("llen k")], [":2\r\n", ":1\r\n"]);
    assert_eq!([0, 1, 2].map(|client| harness.engine.policy(client).close), [None, Some(Close::Abort), None]);
}

#[test]
fn a_panic_in_the_middle_of_a_write_stops_the_server_and_keeps_only_the_writes_before_it() {
    let script = "eval \"redis.call('incr', 'n') redis.call('panic-on', 'n')\" 0";
    for lines in ["panic-in-write n", "multi\nincr n\npanic-on n\nexec", script] {
        let folder = tempfile::tempdir().unwrap();
        let start = || {
            let mut harness = harness_that_can_panic();
            let settings = ["--dir", folder.path().to_str().unwrap(), "--appendonly", "yes", "--save", "1 1"];
            harness.engine.node.config = Config::from_args(settings).unwrap();
            harness.engine.open_files(Arc::new(SystemDisk), Workers(Box::new(|_, job| job()))).unwrap();
            harness
        };
        let mut harness = start();
        harness.run("incr n");
        harness.engine.start_disk_work();
        harness.engine.collect_disk_work();
        assert_eq!(harness.engine.take_output(harness.client).as_bytes(), b":1\r\n");
        assert_eq!(close_after(&mut harness, lines), Some(Close::Abort), "{lines}");
        harness.client = harness.engine.connect(Peer::Unix);
        assert_eq!(
            [0, harness.client].map(|client| harness.engine.policy(client).close),
            [Some(Close::Graceful), None]
        );
        assert_eq!(harness.run("get n"), "");
        while harness.engine.shutdown_outcome().is_none() {
            harness.engine.collect_disk_work();
            harness.engine.start_disk_work();
        }
        assert_eq!(harness.engine.shutdown_outcome(), Some(Err("a command panicked in the middle of a write")));
        assert!(!folder.path().join("dump.rdb").exists());
        assert_eq!(start().run("get n"), "$1\r\n1\r\n");
    }
}

#[test]
fn a_quick_command_with_a_large_reply_reaches_the_slow_log() {
    let mut harness = Harness::new();
    let seconds = Cell::new(0);
    let hurried_clock = move || Duration::from_secs(seconds.replace(seconds.get() + 1));
    harness.engine = Engine::new(Config::default(), Box::new(hurried_clock), || 1);
    harness.client = harness.engine.connect(Peer::Unix);
    for line in ["setrange large 100000 x", "get small", "slowlog reset", "get small", "get large"] {
        harness.run(line);
    }
    let log = harness.run("slowlog get");
    assert!(log.contains("large") && !log.contains("small"), "{log}");
}
