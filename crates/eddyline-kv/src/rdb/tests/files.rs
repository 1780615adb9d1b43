//! The files in `tests/files`, which every release must open, and files that no release may take for whole.

use std::path::PathBuf;
use std::{fs, iter};

use fastrand::Rng;

use super::{contents, load};
use crate::engine::harness::Harness;
use crate::keyspace::{Keyspace, Policy};
use crate::rdb::{Loader, Snapshot};

/// Each file, with the sections of `commands.txt` that it holds. A release that writes anything new adds files.
const FILES: &[(&str, &str)] = &[
    ("0.2/version-9", "base"),
    ("0.2/version-10", "base functions"),
    ("0.2/version-11", "base functions streams counters activity"),
    ("0.2/version-12", "base functions streams counters activity fields"),
    ("redis-6.2", "base streams"),
    ("redis-7.0", "base functions streams counters"),
    ("redis-7.2", "base functions streams counters activity"),
    ("redis-7.4", "base functions streams counters activity fields"),
    ("redis-8.8", "base functions streams counters activity fields"),
    ("valkey-9.1", "base functions streams counters activity fields"),
];

fn path(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests/files", name].iter().collect()
}

fn file(name: &str) -> Vec<u8> {
    fs::read(path(&format!("{name}.rdb"))).unwrap()
}

fn after_commands(sections: &str) -> Harness {
    let (mut harness, mut is_wanted) = (Harness::new(), false);
    for line in fs::read_to_string(path("commands.txt")).unwrap().lines().filter(|line| !line.is_empty()) {
        match line.strip_prefix('[') {
            Some(name) => is_wanted = sections.contains(name.trim_end_matches(']')),
            None => assert!(!is_wanted || !harness.run(line).starts_with('-'), "{line}"),
        }
    }
    harness
}

/// The keys, without the times of consumers, which are those at which the commands ran.
fn timeless(keyspace: &mut Keyspace) -> Vec<String> {
    let without_times = |(at, part): (usize, &str)| match part.split_once(' ').unwrap_or((part, "")) {
        (name, rest) if at > 0 => format!("{} {rest}", name.replace(|it: char| it.is_ascii_digit(), "")),
        _ => part.to_owned(),
    };
    let line = |(key, value): (_, String)| {
        format!("{key:?} {}", value.split(" consumer ").enumerate().map(without_times).collect::<String>())
    };
    contents(keyspace).into_iter().map(line).collect()
}

fn save(keyspace: &mut Keyspace, libraries: &[&[u8]]) -> Vec<u8> {
    let (mut snapshot, mut feed) = Snapshot::start(keyspace, &[], libraries.iter().copied());
    while !snapshot.advance(keyspace) {}
    iter::from_fn(|| feed.take()).flatten().collect()
}

#[test]
fn every_kept_file_holds_what_its_commands_made_however_it_is_split() {
    for (name, sections) in FILES {
        let expected = timeless(after_commands(sections).keyspace());
        for piece_len in [1, 2, 7, 100, usize::MAX] {
            let mut loaded = load(&file(name), piece_len).unwrap();
            let found = timeless(&mut loaded.keyspace);
            found.iter().zip(&expected).for_each(|(found, expected)| assert_eq!(found, expected, "{name}"));
            assert_eq!(found.len(), expected.len(), "{name}");
            let is_there = |end: &[u8]| loaded.libraries.iter().any(|source| source.ends_with(end));
            assert_eq!([is_there(b"return 1 end)"), is_there(b"echo echo")], [sections.contains("functions"); 2]);
        }
    }
}

#[test]
fn an_entry_that_xnack_has_released_stays_pending_and_idempotent_producers_are_passed_over() {
    let found = timeless(&mut load(&file("redis-8.8-xnack"), 1).unwrap().keyspace);
    assert_eq!(found[0], "(0, \"after\") string 1");
    assert!(found[1].contains("(a=3) group g last=2-1 read=Some(2)@ 1-1*1@0c@@ 2-1*1@"), "{}", found[1]);
}

#[test]
fn a_loaded_collection_of_any_size_finds_its_members_and_has_the_encoding_that_commands_give() {
    let (mut harness, mut rng) = (Harness::new(), fastrand::Rng::with_seed(7));
    let types = [("sadd", "sismember"), ("zadd", "zrank"), ("hset", "hget")];
    for ((add, find), len) in types.into_iter().flat_map(|it| [1, 2, 30, 128, 129, 512, 513].map(|len| (it, len))) {
        for (prefix, padded) in [("", None), ("m", None), ("m", Some(len / 2))] {
            let name = |at| format!("{prefix}{at}{}", "x".repeat(if padded == Some(at) { 70 } else { 0 }));
            harness.run("del made loaded");
            for at in 0..len {
                let (name, number) = (name(at), rng.i8(-3..3));
                harness.run(&match add {
                    "sadd" => format!("sadd made {name}"),
                    "zadd" => format!("zadd made {number} {name}"),
                    _ => format!("hset made {name} {number}"),
                });
            }
            let dump = harness.run_args(&[b"dump", b"made"]);
            let payload = &dump[dump.iter().position(|&byte| byte == b'\n').unwrap() + 1..dump.len() - 2];
            assert_eq!(harness.run_args(&[b"restore", b"loaded", b"0", payload]), b"+OK\r\n");
            let questions = [0, len / 2, len - 1, len].map(|at| format!("{find} KEY {}", name(at)));
            for question in questions.into_iter().chain(["object encoding KEY".into()]) {
                let [made, loaded] = ["made", "loaded"].map(|key| harness.run(&question.replace("KEY", key)));
                assert_eq!(made, loaded, "{question}, of {len}");
            }
        }
    }
}

#[test]
fn a_file_has_the_oldest_version_that_holds_its_data() {
    let header = |harness: &mut Harness, libraries| String::from_utf8(save(harness.keyspace(), libraries)[..9].into());
    let mut harness = after_commands("base streams fields");
    assert_eq!(header(&mut harness, &[]).unwrap(), "REDIS0012");
    harness.run("hpersist short-timed fields 2 a c");
    harness.run("hset long-timed b again");
    harness.run("hdel long-timed d");
    harness.run("hpexpire long-timed 1 fields 1 e");
    harness.advance(2);
    assert_eq!(header(&mut harness, &[]).unwrap(), "REDIS0011");
    harness.run("del log");
    assert_eq!(header(&mut harness, &[b"a library"]).unwrap(), "REDIS0010");
    assert_eq!(header(&mut harness, &[]).unwrap(), "REDIS0009");
}

#[test]
fn how_a_key_has_been_used_is_kept_for_the_policy_that_needs_it() {
    for policy in [Policy::AllKeysLru, Policy::VolatileLfu] {
        let mut harness = Harness::new();
        harness.run(&format!("config set maxmemory-policy {} lfu-log-factor 0 lfu-decay-time 0", policy.name()));
        ["set k v", "get k", "get k"].iter().for_each(|line| drop(harness.run(line)));
        harness.advance(77_000);
        let mut loader = Loader::new(harness.keyspace());
        loader.feed(&save(harness.keyspace(), &[])).unwrap();
        harness.keyspace().replace(loader.finish().unwrap().keyspace);
        let (query, expected) = if policy.counts_uses() { ("freq", ":7\r\n") } else { ("idletime", ":77\r\n") };
        assert_eq!(harness.run(&format!("object {query} k")), expected);
    }
}

#[test]
fn a_file_that_is_cut_or_changed_anywhere_is_refused() {
    let mut file = file("redis-8.8");
    for at in (0..file.len()).step_by(3) {
        assert!(load(&file[..at], 64).unwrap_err().to_string().contains("cut short"), "{at}");
        file[at] ^= 1 << (at % 8);
        assert!(load(&file, 64).is_err(), "{at}");
        file[at] ^= 1 << (at % 8);
    }
}

#[test]
fn what_loads_from_a_damaged_file_with_no_checksum_can_be_saved_again() {
    let (mut rng, mut accepted) = (Rng::with_seed(1), 0);
    for mut file in FILES.iter().flat_map(|(name, _)| iter::repeat_n(file(name), 60)) {
        let (at, end) = (rng.usize(9..file.len() - 8), file.len() - 8);
        file[end..].fill(0);
        file[at] = [rng.u8(..), file[at] ^ 1, 0, 0xff][rng.usize(..4)];
        let Ok(mut loaded) = load(&file, usize::MAX) else { continue };
        let mut again = load(&save(&mut loaded.keyspace, &[]), usize::MAX).unwrap();
        assert_eq!(contents(&mut again.keyspace), contents(&mut loaded.keyspace));
        accepted += 1;
    }
    assert!((100..500).contains(&accepted), "{accepted}");
}

#[test]
fn an_error_gives_the_cause_and_the_offset() {
    let errors: [(&[u8], &str); 12] = [
        (b"*1\r\n$4\r\nPING\r\n", "the data does not begin as an RDB file does, at offset 0"),
        (b"REDIS0016", "RDB version 16 is newer than this server can read, at offset 0"),
        (b"REDIS0009\xff12345678", "the data is damaged: its checksum is wrong, at offset 10"),
        (b"REDIS0009\xfe\x10", "the data has keys in database 16, and this server has only 16 databases, at offset 9"),
        (
            b"REDIS0009\x07\x03doc\x81\x45\xe2\x52\x38\xdf\x91\x2c\x03",
            "the data holds a value of the module type ReJSON-RL, which this server lacks, at offset 9, in the key \"doc\"",
        ),
        (b"VALKEY080\x18\x01\n", "a type that this server lacks (number 24), at offset 9, in the key \"\\n\""),
        (b"REDIS0009\x02\x01s\x02\x01a\x01a", "has the same member twice, at offset 15, in the key \"s\""),
        (b"REDIS0009\0\x01k\0\0\x01k\0\xff", "a key comes twice, at offset 17, in the key \"k\""),
        // Lengths that are not backed by bytes take no memory.
        (b"REDIS0009\xfb\x81\xff\xff\xff\xff\xff\xff\xff\xff\0\0\x01k\x80\xf0\0\0\0", "cut short, at offset 20"),
        (b"REDIS0009\x04\x01h\x81\xff\xff\xff\xff\xff\xff\xff\xff\0\0", "cut short, at offset 23, in the key \"h\""),
        (
            b"REDIS0009\0\x01k\xc3\x02\x80\xf0\0\0\0\0a",
            "a compressed string is malformed, at offset 9, in the key \"k\"",
        ),
        (b"REDIS0009\0\x81\x7f\0\0\0\0\0\0\0", "which is longer than this server can hold, at offset 9"),
    ];
    for (file, ending) in errors {
        for piece_len in [1, usize::MAX] {
            let error = load(file, piece_len).unwrap_err().to_string();
            assert!(error.ends_with(ending), "{error}");
        }
    }
}
