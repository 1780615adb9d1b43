//! A snapshot must hold the data of its first moment, whatever happens while it is written.

use std::iter;

use fastrand::Rng;

use super::harness::Harness;
use super::replay_tests::random_command;
use super::{Peer, dataset};
use crate::rdb::tests::{contents, load};
use crate::rdb::{Feed, Snapshot};

/// Commands that [`random_command`] lacks, or has too rarely to meet a large value.
#[rustfmt::skip]
const ON_LARGE_VALUES: &[&str] = &[
    "hset K M new", "hdel K M", "hpexpire K 100 fields 1 M", "hpersist K fields 1 M", "hgetall K", "sadd K M", "srem K M",
    "spop K 40", "zadd K 0.5 M", "zrem K M", "zremrangebyrank K 5 50", "lset K 150 x", "ltrim K 90 -90", "lpop K 100",
    "lrem K 0 M", "xdel K 7-1", "xtrim K maxlen 150", "xack K g 2-1", "xgroup destroy K g", "setbit K 99 1",
    "setbit K 280001 0", "setrange K 32766 M", "bitfield K set u16 229370 9", "append K M", "rename K K",
    "move K 1", "pexpire K 50", "swapdb 0 2", "flushdb",
];

/// Gives a key a value that is too large to be copied or written at once.
fn make_large(harness: &mut Harness, key: &str, rng: &mut Rng) {
    let (padding, mut words) = ("p".repeat(120), Vec::new());
    let name = |number: usize| if number < 12 { format!("m{number}") } else { format!("m{number}{padding}") };
    harness.run(&format!("del {key}"));
    let command = ["set", "rpush", "sadd", "zadd", "hset", "xadd"][rng.usize(..6)];
    for number in 0..300 {
        match command {
            "set" => words = vec![padding.repeat(300)],
            "zadd" => words.extend([(number % 7).to_string(), name(number)]),
            "hset" => words.extend([name(number), number.to_string()]),
            "xadd" => drop(harness.run_args(&[
                b"xadd",
                key.as_bytes(),
                format!("{number}-1").as_bytes(),
                b"f",
                padding.as_bytes(),
            ])),
            _ => words.push(name(number)),
        }
    }
    harness.run_args(
        &[command, key].into_iter().chain(words.iter().map(|it| &**it)).map(str::as_bytes).collect::<Vec<_>>(),
    );
    for finish in
        ["append K x", "xgroup create K g 0", "xreadgroup group g m1 count 5 streams K >", "hpexpire K 300 fields 1 m3"]
    {
        if rng.bool() {
            harness.run(&finish.replace('K', key));
        }
    }
}

fn disturb(harness: &mut Harness, rng: &mut Rng) {
    match rng.u8(..40) {
        0..3 => harness.advance(rng.u64(..200)),
        3 => {
            let keyspace = harness.keyspace();
            keyspace.check_fragmentation(|| Some(1 << 30));
            keyspace.defragment_slice();
        }
        4 => drop(harness.engine.take_garbage()),
        5..20 => {
            let words = ON_LARGE_VALUES[rng.usize(..ON_LARGE_VALUES.len())].split(' ').map(|word| match word {
                "K" => format!("k{}", rng.u8(..8)),
                "M" => format!("m{}", rng.u8(..14)),
                _ => word.to_owned(),
            });
            harness.run(&words.collect::<Vec<_>>().join(" "));
        }
        // A client that has blocked would run nothing more.
        _ if harness.run(&random_command(rng)).is_empty() => harness.client = harness.engine.connect(Peer::Unix),
        _ => {}
    }
}

fn drain(feed: &mut Feed, file: &mut Vec<u8>) {
    iter::from_fn(|| feed.take()).for_each(|chunk| file.extend_from_slice(&chunk));
}

#[test]
fn a_snapshot_equals_the_data_at_its_start() {
    for seed in 0..12 {
        let (mut rng, mut harness) = (Rng::with_seed(seed), Harness::new());
        harness
            .run("config set maxmemory-policy allkeys-random active-defrag-ignore-bytes 1 stream-node-max-entries 20");
        for round in 0..4 {
            harness.client = harness.engine.connect(Peer::Unix);
            harness.run("config set maxmemory 0");
            (0..8).for_each(|key| make_large(&mut harness, &format!("k{key}"), &mut rng));
            (0..30).for_each(|_| disturb(&mut harness, &mut rng));
            let expected = contents(harness.keyspace());
            let (mut snapshot, mut feed) = Snapshot::start(harness.keyspace(), &[], iter::empty());
            let (pace, mut file) = (rng.usize(500..20_000), Vec::new());
            if round == 1 {
                // What a snapshot that is cancelled leaves behind would show in the next.
                (0..30).for_each(|_| disturb(&mut harness, &mut rng));
                drop(feed);
                assert!(snapshot.advance(harness.keyspace()));
                continue;
            }
            while !snapshot.advance_by(harness.keyspace(), rng.usize(..pace)) {
                (0..rng.u8(..8)).for_each(|_| disturb(&mut harness, &mut rng));
                drain(&mut feed, &mut file);
            }
            drain(&mut feed, &mut file);
            assert_eq!((feed.is_finished(), feed.kept_bytes()), (true, 0));
            let found = contents(&mut load(&file, rng.usize(1..5000)).unwrap().keyspace);
            assert!(found.keys().eq(expected.keys()), "seed {seed}: {:?} {:?}", found.keys(), expected.keys());
            expected.iter().for_each(|(key, value)| assert!(found[key] == *value, "seed {seed}: {key:?}"));
        }
    }
}

#[test]
fn a_snapshot_waits_for_its_slowest_feed_and_ends_with_its_last() {
    let (mut harness, value) = (Harness::new(), vec![b'v'; 10_000]);
    (0..1000).for_each(|key| drop(harness.run_args(&[b"set", key.to_string().as_bytes(), &value])));
    let start = |harness: &mut Harness| dataset::start_snapshot(&mut harness.engine.store, &harness.engine.node, &[]);
    let (mut quick, mut file) = (start(&mut harness).unwrap(), Vec::new());
    let slow = quick.clone();
    for _ in 0..3 {
        harness.advance(0);
        drain(&mut quick, &mut file);
    }
    assert!((4 << 20..5 << 20).contains(&file.len()));
    assert!(start(&mut harness).is_none());
    drop(slow);
    while !quick.is_finished() {
        harness.advance(0);
        drain(&mut quick, &mut file);
    }
    assert_eq!(load(&file, 1 << 20).unwrap().keyspace.key_count(), 1000);
    drop(start(&mut harness).unwrap());
    assert!(start(&mut harness).is_some());
}

#[test]
fn loaded_data_replaces_keys_and_functions_even_under_a_snapshot() {
    let save = |harness: &mut Harness, mut feed: Feed| {
        let mut file = Vec::new();
        harness.advance(0);
        drain(&mut feed, &mut file);
        file
    };
    let (mut source, mut target) = (Harness::new(), Harness::new());
    source.run("function load \"#!lua name=lib\\nredis.register_function('one', function() return 1 end)\"");
    source.run("set new 1");
    source.run("set brief 1 px 5");
    let feed = dataset::start_snapshot(&mut source.engine.store, &source.engine.node, &[("mark", "12")]).unwrap();
    let file = save(&mut source, feed);

    target.advance(10);
    ["set old 1", "watch new", "multi"].iter().for_each(|line| drop(target.run(line)));
    let feed = dataset::start_snapshot(&mut target.engine.store, &target.engine.node, &[]).unwrap();
    let mut loader = dataset::loader(&target.engine.store);
    assert_eq!(loader.feed(&[&file, &b"more"[..]].concat()).unwrap(), Some(file.len()));
    assert_eq!(loader.offset(), file.len() as u64);
    let loaded = loader.finish().unwrap();
    assert_eq!((loaded.keyspace.key_count(), loaded.aux("mark")), (2, Some(&b"12"[..])));
    dataset::replace(&mut target.engine.store, &mut target.engine.node, loaded).unwrap();
    assert_eq!(
        ["exec", "keys *", "fcall one 0"].map(|line| target.run(line)),
        ["*-1\r\n", "*1\r\n$3\r\nnew\r\n", ":1\r\n"]
    );
    let before = contents(&mut load(&save(&mut target, feed), 7).unwrap().keyspace);
    assert_eq!(Vec::from_iter(before), [((0, "old".to_owned()), "string 1".to_owned())]);
}

#[test]
fn groups_with_many_pending_entries_are_saved_in_slices_while_they_change() {
    let mut harness = Harness::new();
    (1..=3000).for_each(|id| drop(harness.run(&format!("xadd s {id} f v"))));
    for group in ["g", "h"] {
        harness.run(&format!("xgroup create s {group} 0"));
        (0..3).for_each(|name| drop(harness.run(&format!("xreadgroup group {group} c{name} count 1500 streams s >"))));
    }
    harness.run("xtrim s maxlen 0");
    let expected = contents(harness.keyspace());
    let (mut snapshot, mut feed) = Snapshot::start(harness.keyspace(), &[], iter::empty());
    let (mut slices, mut file) = (0, Vec::new());
    while !snapshot.advance_by(harness.keyspace(), 1000) {
        slices += 1;
        harness.run(&format!("xack s h {}", 3000 - slices));
    }
    drain(&mut feed, &mut file);
    assert!(file.len() / slices < 1000, "{} bytes in {slices} slices", file.len());
    assert!(contents(&mut load(&file, 4096).unwrap().keyspace) == expected);
}
