//! What no client can bring about on purpose: a command that panics, and a clock that says a command was slow.

use std::cell::Cell;
use std::time::Duration;

use super::harness::Harness;
use super::{Engine, Fate, Peer};
use crate::config::Config;
use crate::keyspace::Kind;
use crate::table::{Command, Keys, READ};

pub(super) const COMMANDS: &[Command] = &[Command::new("panic-on", 2, READ, Keys::ONE, |call, args| {
    assert!(!call.slot(args, 1).exists(), "the test asked for a panic");
    call.block(1..2, Kind::List, 0)
})];

/// Runs commands as a new client, and says what became of it.
fn fate_after(harness: &mut Harness, lines: &str) -> Fate {
    let first = std::mem::replace(&mut harness.seat, harness.engine.connect(Peer::Unix));
    lines.lines().for_each(|line| drop(harness.run(line)));
    harness.engine.terms(std::mem::replace(&mut harness.seat, first)).fate
}

#[test]
fn a_panic_ends_only_the_client_whose_command_it_was() {
    let mut harness = Harness::new();
    harness.run("rpush k 1");
    let loaded = harness.run("script load \"return redis.call('llen', 'k')\"");
    let evalsha = format!("evalsha {} 0", loaded.lines().nth(1).unwrap());
    for lines in ["panic-on k", "multi\npanic-on k\nexec", "eval \"pcall(redis.call, 'panic-on', 'k')\" 0"] {
        assert_eq!(fate_after(&mut harness, &format!("{lines}\ndel k")), Fate::Abort, "{lines}");
        assert_eq!(harness.run(&evalsha), ":1\r\n", "after {lines}");
    }
}

#[test]
fn a_panic_in_a_woken_command_spares_the_client_that_woke_it_and_the_next_waiter() {
    let mut harness = Harness::new();
    assert_eq!([fate_after(&mut harness, "panic-on k"), fate_after(&mut harness, "blpop k 0")], [Fate::Open; 2]);
    assert_eq!([harness.run("rpush k 1 2"), harness.run("llen k")], [":2\r\n", ":1\r\n"]);
    assert_eq!([0, 1, 2].map(|seat| harness.engine.terms(seat).fate), [Fate::Open, Fate::Abort, Fate::Open]);
}

#[test]
fn a_quick_command_with_a_large_reply_reaches_the_slow_log() {
    let mut harness = Harness::new();
    let seconds = Cell::new(0);
    let hurried_clock = move || Duration::from_secs(seconds.replace(seconds.get() + 1));
    harness.engine = Engine::new(Config::default(), Box::new(hurried_clock), || 1);
    harness.seat = harness.engine.connect(Peer::Unix);
    for line in ["setrange large 100000 x", "get small", "slowlog reset", "get small", "get large"] {
        harness.run(line);
    }
    let log = harness.run("slowlog get");
    assert!(log.contains("large") && !log.contains("small"), "{log}");
}
