//! How the engine shares its time and memory among clients, on a clock that the tests control.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use eddyline::Bytes;

use super::harness::{Harness, send};
use super::{BufferReport, ClientId, Close, Engine, Peer};
use crate::config::Config;
use crate::resp::Queue;

fn repeated(words: &[&[u8]], count: usize) -> Queue {
    let mut commands = Queue::default();
    (0..count).for_each(|_| commands.push(words, &Default::default()));
    commands
}

#[test]
fn long_pipelines_take_turns_and_let_a_lone_command_through() {
    let now = Rc::new(Cell::new(Duration::ZERO));
    let clock = now.clone();
    let mut engine =
        Engine::new(Config::default(), Box::new(move || clock.replace(clock.get() + Duration::from_micros(100))), || 1);
    let [first, second, lone] = [(); 3].map(|()| engine.connect(Peer::Unix));
    let (pings, mut replies) = (repeated(&[b"ping"], 64), [0; 2]);
    for client in [first, second] {
        (0..200).for_each(|_| replies[client] += send(&mut engine, client, &pings).len() / 7);
        assert!(replies[client] < 640 && engine.policy(client).pauses_input);
    }
    while replies != [200 * 64; 2] {
        assert_eq!(send(&mut engine, lone, &repeated(&[b"ping"], 1)).as_bytes(), b"+PONG\r\n");
        let started = now.get();
        engine.before_sleep();
        assert!(now.get() - started < Duration::from_millis(2));
        [first, second].into_iter().for_each(|client| replies[client] += engine.take_output(client).len() / 7);
        assert!(replies[first].abs_diff(replies[second]) < 640, "{replies:?}");
    }
    assert!(!engine.policy(first).pauses_input && engine.before_sleep().is_none());
}

#[test]
fn a_backlog_gets_more_of_a_turn_that_will_end_in_many_sends_but_never_5_ms() {
    let turn_with = |subscribers: usize| {
        let now = Rc::new(Cell::new(Duration::ZERO));
        let clock = now.clone();
        let clock = move || clock.replace(clock.get() + Duration::from_micros(100));
        let mut engine = Engine::new(Config::default(), Box::new(clock), || 1);
        for _ in 0..subscribers {
            let subscriber = engine.connect(Peer::Unix);
            send(&mut engine, subscriber, &Queue::of(&[b"subscribe", b"news"]));
        }
        let publisher = engine.connect(Peer::Unix);
        send(&mut engine, publisher, &Queue::of(&[b"publish", b"news", b"x"]));
        (0..200).for_each(|_| drop(send(&mut engine, publisher, &repeated(&[b"ping"], 64))));
        let started = now.get();
        engine.before_sleep();
        (now.get() - started).as_millis()
    };
    assert_eq!([turn_with(1), turn_with(3000)], [1, 4]);
}

#[test]
fn a_removed_value_is_pending_until_it_has_been_freed() {
    let mut harness = Harness::new();
    harness.run("setrange large 5000000 x");
    harness.run("del large");
    let garbage = harness.engine.take_garbage();
    assert!(harness.run("info memory").contains("lazyfree_pending_objects:1\r\n"));
    drop(garbage);
    assert!(harness.run("info memory").contains("lazyfree_pending_objects:0\r\n"));
}

/// A harness with 50,000 keys that are about to expire, and a client that subscribes to that.
fn about_to_expire() -> (Harness, ClientId) {
    let mut harness = Harness::new();
    harness.run("config set notify-keyspace-events Ex");
    (0..50_000).for_each(|key| drop(harness.run(&format!("set {key} v px 10"))));
    let subscriber = harness.engine.connect(Peer::Unix);
    send(&mut harness.engine, subscriber, &Queue::of(&[b"subscribe", b"__keyevent@0__:expired"]));
    (harness, subscriber)
}

#[test]
fn expiry_keeps_pace_with_a_subscriber_that_reads() {
    let ((mut harness, subscriber), mut sent_bytes) = (about_to_expire(), 0);
    while harness.run("dbsize") != ":0\r\n" {
        harness.advance(3000);
        let output_len = harness.engine.take_output(subscriber).total_len();
        assert!((1..1 << 20).contains(&output_len), "{output_len}");
        sent_bytes += output_len as u64;
        harness.engine.report(subscriber, BufferReport { sent_bytes, partial_bytes: 0 });
    }
}

#[test]
fn expiry_does_not_wait_for_a_subscriber_that_has_stopped_reading() {
    let (mut harness, _) = about_to_expire();
    harness.advance(100);
    assert_ne!(harness.run("dbsize"), ":0\r\n");
    (0..6).for_each(|_| harness.advance(1000));
    assert_eq!(harness.run("dbsize"), ":0\r\n");
}

#[test]
fn with_maxmemory_set_clients_have_a_total_that_spares_one_large_value() {
    let mut harness = Harness::new();
    harness.run("config set maxmemory 400mb");
    let mut closes_after = |partial_mib: usize| {
        let client = harness.engine.connect(Peer::Unix);
        harness.engine.report(client, BufferReport { sent_bytes: 0, partial_bytes: partial_mib << 20 });
        harness.advance(0);
        (1..=client).map(|client| harness.engine.policy(client).close).collect::<Vec<_>>()
    };
    assert_eq!(closes_after(350), [None]);
    assert_eq!(closes_after(200), [None, None]);
    assert_eq!(closes_after(100), [Some(Close::Abort), None, None]);
}

#[test]
fn subscriptions_prefixes_watched_keys_and_waits_count_as_their_client_s_memory() {
    let names =
        |count: usize, word: &str| (0..count).map(|number| format!("{word} {number:01000} ")).collect::<String>();
    for (start, end) in [
        ("subscribe NAMES", "unsubscribe"),
        ("psubscribe NAMES", "reset"),
        ("watch NAMES", "unwatch"),
        ("client tracking on bcast PREFIXES", "client tracking off"),
        ("blpop NAMES 1", "ping"),
    ] {
        let with = |count| start.replace("NAMES", &names(count, "")).replace("PREFIXES", &names(count, "prefix"));
        let mut harness = Harness::new();
        harness.run("config set maxmemory-clients 1mb");
        harness.run(&with(10));
        assert!(harness.engine.node.clients.memory_bytes() > 20_000, "{start}");
        harness.advance(2000);
        harness.run(end);
        assert_eq!(harness.engine.node.clients[harness.client].buffers.registered_bytes, 0, "{end}");
        harness.run(&with(600));
        harness.advance(0);
        assert_eq!(harness.engine.policy(harness.client).close, Some(Close::Abort), "{start}");
    }
}

#[test]
fn a_client_s_names_are_bounded() {
    let (mut harness, longest) = (Harness::new(), "n".repeat(4096));
    for command in ["client setname", "client setinfo lib-name", "client setinfo lib-ver", "hello 2 setname"] {
        assert!(!harness.run(&format!("{command} {longest}")).starts_with('-'), "{command}");
        assert!(harness.run(&format!("{command} {longest}n")).contains("longer than 4096 bytes"), "{command}");
    }
}

#[test]
fn large_writes_wait_for_the_eviction_of_small_keys_and_other_commands_do_not() {
    const LIMIT: usize = 2 << 20;
    let (mut harness, value) = (Harness::new(), vec![b'v'; 300_000]);
    (0..100_000u32).for_each(|key| drop(harness.run_args(&[b"set", &key.to_le_bytes(), b"v"])));
    harness.run(&format!("config set maxmemory {LIMIT} maxmemory-policy allkeys-lru"));
    harness.advance(2000);
    let writer = harness.engine.connect(Peer::Unix);
    let mut replies = 0;
    for key in 0..20u8 {
        replies += send(&mut harness.engine, writer, &Queue::of(&[b"set", &[b'k', key], &value])).len() / 5;
    }
    assert!(replies < 5, "{replies}");
    assert_eq!(harness.run("set small v"), "+OK\r\n");
    while harness.engine.before_sleep().is_some() {
        replies += harness.engine.take_output(writer).len() / 5;
        assert!(harness.engine.store.keyspace.used_memory() < LIMIT + LIMIT / 8 + 3 * value.len());
    }
    assert_eq!(replies + harness.engine.take_output(writer).len() / 5, 20);
}

#[test]
fn a_large_value_is_stored_and_sent_from_where_it_arrived() {
    let (mut harness, value) = (Harness::new(), vec![b'v'; 100_000]);
    for in_transaction in [false, true] {
        let set = Queue::of(&[b"set", b"k", &value]);
        let place = set.words(0).nth(2).unwrap().as_ptr();
        harness.run(if in_transaction { "multi" } else { "ping" });
        send(&mut harness.engine, harness.client, &set);
        harness.run("exec");
        for read in [&b"get"[..], b"mget"] {
            let mut pieces = Vec::<Bytes>::new();
            send(&mut harness.engine, harness.client, &Queue::of(&[read, b"k"])).drain(|piece| {
                let eddyline::pipeline::Payload::Shared(piece) = piece else { panic!("a piece was left to copy") };
                pieces.push(piece);
            });
            assert_eq!(pieces[1].as_ptr(), place);
        }
    }
}

#[test]
fn a_loan_counts_as_the_memory_of_a_client_that_takes_long_to_read_it() {
    for (bytes_per_second, expected) in [(20_000, Some(Close::Abort)), (1 << 20, None)] {
        let mut harness = Harness::new();
        harness.run("config set maxmemory-clients 1mb");
        send(&mut harness.engine, harness.client, &Queue::of(&[b"set", b"k", &vec![b'v'; 4 << 20]]));
        let reader = harness.engine.connect(Peer::Unix);
        assert_eq!(send(&mut harness.engine, reader, &Queue::of(&[b"get", b"k"])).lent_len(), 4 << 20);
        harness.run("del k");
        for second in 1..=8 {
            harness.engine.report(reader, BufferReport { sent_bytes: second * bytes_per_second, partial_bytes: 0 });
            (0..10).for_each(|_| harness.advance(100));
        }
        assert_eq!(harness.engine.policy(reader).close, expected);
    }
}

#[test]
fn an_exempt_client_past_the_total_causes_no_search_for_clients_to_close() {
    for (setting, exemption) in [("maxmemory-clients 256mb", "client no-evict on"), ("maxmemory 400mb", "ping")] {
        let mut harness = Harness::new();
        harness.run(&format!("config set {setting}"));
        harness.run(exemption);
        let other = harness.engine.connect(Peer::Unix);
        let holding = |mib: usize| BufferReport { sent_bytes: u64::MAX, partial_bytes: mib << 20 };
        harness.engine.report(harness.client, holding(350));
        harness.advance(0);
        harness.engine.report(other, holding(200));
        assert_eq!(harness.engine.node.exceeded_client_limit(), None, "{setting}");
        harness.engine.report(other, holding(300));
        assert_eq!(harness.engine.node.exceeded_client_limit(), Some(256 << 20), "{setting}");
    }
}
