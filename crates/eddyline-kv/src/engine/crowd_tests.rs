//! Many clients that each keep to their own limits, and peers and disks that stall, on a clock that the tests control.

use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use super::harness::{Harness, send};
use super::{BufferReport, ClientId, Close, Job, Outcome, Peer, Workers};
use crate::config::Config;
use crate::resp::Queue;
use crate::storage::SystemDisk;

const MIB: usize = 1 << 20;

/// A new client that sends a command, and reads nothing.
fn stalled_client(harness: &mut Harness, words: &[&[u8]]) -> ClientId {
    let client = harness.engine.connect(Peer::Unix);
    send(&mut harness.engine, client, &Queue::of(words));
    client
}

fn is_closed(harness: &Harness, client: ClientId) -> bool {
    harness.engine.policy(client).close == Some(Close::Abort)
}

#[test]
fn one_turn_makes_no_more_replies_than_all_clients_may_hold() {
    let mut harness = Harness::new();
    harness.run("config set maxmemory-clients 4mb");
    harness.run_args(&[b"rpush", b"list", &vec![b'v'; MIB]]);
    let clients = [(); 20].map(|()| stalled_client(&mut harness, &[b"lrange", b"list", b"0", b"-1"]));
    assert!(harness.engine.node.clients.memory_bytes() < 6 * MIB);
    harness.advance(0);
    assert!(!harness.engine.take_output(clients[19]).is_empty());
}

#[test]
fn loans_count_as_far_as_new_input_may_have_replaced_them() {
    for (input_mib, most_open) in [(0, 100), (32, 100), (96, 60)] {
        let mut harness = Harness::new();
        harness.run("config set maxmemory-clients 48mb");
        stalled_client(&mut harness, &[b"set", b"k", &vec![b'v'; MIB]]);
        let readers = [(); 100].map(|()| stalled_client(&mut harness, &[b"get", b"k"]));
        harness.engine.count_input(input_mib * MIB);
        harness.advance(0);
        let open = readers.iter().filter(|reader| !is_closed(&harness, **reader)).count();
        assert!((most_open - 15..=most_open).contains(&open), "{open} are open after {input_mib} MiB");
    }
}

#[test]
fn the_settings_of_a_stock_redis_conf_leave_no_buffer_without_a_limit() {
    for (max_memory, limit_mib) in [("0", 1024), ("64mb", 320), ("8gb", 1024)] {
        let mut harness = Harness::new();
        harness.run(&format!("config set client-output-buffer-limit 'normal 0 0 0' maxmemory {max_memory}"));
        stalled_client(&mut harness, &[b"set", b"k", &vec![b'v'; MIB]]);
        let mut reply_to = |count: usize| {
            let reader = harness.engine.connect(Peer::Unix);
            send(&mut harness.engine, reader, &Queue::of(&[vec![&b"mget"[..]], vec![b"k"; count]].concat()))
        };
        assert!(reply_to(limit_mib - 1).as_bytes().starts_with(b"*"));
        assert!(reply_to(limit_mib).as_bytes().ends_with(b"exceed client-output-buffer-limit\r\n"));
    }
}

#[test]
fn a_reply_that_is_refused_for_its_size_gives_its_memory_back() {
    let mut harness = Harness::new();
    harness.run("config set client-output-buffer-limit 'normal 4mb 0 0'");
    harness.run("setrange k 4000 v");
    let mget = Queue::of(&[vec![&b"mget"[..]], vec![b"k"; 2000]].concat());
    let reply = send(&mut harness.engine, harness.client, &mget).take();
    assert!(reply.starts_with(b"-ERR") && reply.capacity() < 1000);
}

#[test]
fn clients_have_a_total_even_without_maxmemory() {
    let mut harness = Harness::new();
    let clients = [(); 9].map(|()| harness.engine.connect(Peer::Unix));
    for client in clients {
        harness.engine.report(client, BufferReport { sent_bytes: 0, partial_bytes: 500 * MIB });
    }
    harness.advance(0);
    assert_eq!(clients.iter().filter(|client| is_closed(&harness, **client)).count(), 1);
}

#[test]
fn migrations_that_wait_for_their_targets_have_a_total() {
    let mut harness = Harness::new();
    harness.run_args(&[b"set", b"k", &vec![b'v'; MIB]]);
    for _ in 0..256 {
        stalled_client(&mut harness, &[b"migrate", b"target", b"1", b"k", b"0", b"0", b"copy"]);
        harness.engine.next_transfer().expect("the migration has started");
    }
    assert!(harness.run("migrate target 1 k 0 0 copy").starts_with("-ERR 256 MiB of values are waiting"));
    harness.engine.end_transfer(1, Outcome::default());
    assert_eq!(harness.run("migrate target 1 k 0 0 copy"), "");
}

/// Runs turns until the replicas have been given all that they have room for.
fn replicate(harness: &mut Harness) {
    while harness.engine.replicate(None).is_some() || harness.engine.before_sleep().is_some() {}
}

#[test]
fn replicas_that_are_behind_share_one_copy_of_the_stream() {
    let mut harness = Harness::new();
    let replicas = [(); 3].map(|()| stalled_client(&mut harness, &[b"psync", b"?", b"-1"]));
    replicate(&mut harness);
    for _ in 0..3000 {
        harness.run_args(&[b"set", b"k", &[b'v'; 6000]]);
        replicate(&mut harness);
    }
    let node = &harness.engine.node;
    for replica in replicas {
        assert!(node.clients[replica].unsent_bytes() < 3 * MIB && node.replication.unsent_bytes(replica) > 14 * MIB);
    }
}

#[test]
fn snapshots_that_are_sent_whole_share_one_limit() {
    let mut harness = Harness::new();
    harness.run("config set client-output-buffer-limit 'replica 10mb 0 0'");
    (0..1000).for_each(|key| drop(harness.run(&format!("setrange {key} 4000 v"))));
    let are_closed = [(); 3].map(|()| {
        let replica = stalled_client(&mut harness, &[b"sync"]);
        replicate(&mut harness);
        is_closed(&harness, replica)
    });
    assert_eq!(are_closed, [false, false, true]);
}

/// An engine with an append-only file in `folder`, and its jobs for the disk, which wait until the test runs them.
fn with_waiting_disk(folder: &Path) -> (Harness, Rc<RefCell<Vec<Job>>>) {
    let jobs = Rc::<RefCell<Vec<Job>>>::default();
    let config = Config::from_args(["--dir", folder.to_str().unwrap(), "--appendonly", "yes"]).unwrap();
    let (mut harness, queue) = (Harness::with(config), jobs.clone());
    let workers = Workers(Box::new(move |_, job| queue.borrow_mut().push(job)));
    harness.engine.open_files(Arc::new(SystemDisk), workers).unwrap();
    (harness, jobs)
}

/// The output of the clients that are listed for delivery.
fn deliver(harness: &mut Harness) -> String {
    let mut output = Vec::new();
    while let Some(client) = harness.engine.next_delivery() {
        output.extend(harness.engine.take_output(client).take());
    }
    String::from_utf8(output).unwrap()
}

#[test]
fn a_reply_that_waits_for_the_sync_of_an_acknowledged_write_leaves_after_it() {
    let folder = tempfile::tempdir().unwrap();
    let (mut harness, jobs) = with_waiting_disk(folder.path());
    for (command, reply) in [("incr n", ":1\r\n"), ("config set appendfsync always", "+OK\r\n")] {
        assert_eq!(harness.run(command), "");
        assert_eq!(deliver(&mut harness), "");
        harness.engine.start_disk_work();
        jobs.take().into_iter().for_each(|job| job());
        harness.engine.collect_disk_work();
        harness.engine.release_output();
        assert_eq!(deliver(&mut harness), reply);
    }
}

#[test]
fn a_disk_that_stalls_for_30_s_counts_as_failed_until_it_answers() {
    let folder = tempfile::tempdir().unwrap();
    let (mut harness, jobs) = with_waiting_disk(folder.path());
    let writer = stalled_client(&mut harness, &[b"incr", b"n"]);
    let pass_ticks = |harness: &mut Harness, count: usize| {
        for _ in 0..count {
            harness.engine.collect_disk_work();
            harness.engine.start_disk_work();
            harness.advance(100);
            harness.engine.release_output();
        }
        String::from_utf8(harness.engine.take_output(writer).take()).unwrap()
    };
    assert_eq!(pass_ticks(&mut harness, 299), "");
    assert!(pass_ticks(&mut harness, 1).contains("the disk has not answered for 30s"));
    assert!(harness.run("incr n").starts_with("-MISCONF"));
    assert_eq!(harness.run("get n"), "$1\r\n1\r\n");
    jobs.take().into_iter().for_each(|job| job());
    pass_ticks(&mut harness, 1);
    assert_eq!(harness.run("ping"), "+PONG\r\n");
}
