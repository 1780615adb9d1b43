//! The effect log, replayed into a second store, must give the same data as the commands gave the first.

use std::time::Duration;

use fastrand::Rng;

use super::harness::Harness;
use super::{Engine, Peer, events};
use crate::config::Config;
use crate::resp::{Batch, CommandParser};

/// `K` is a key, `M` a member, `N` a small number, `F` a float, `I` the ID of an entry and `D` a database.
#[rustfmt::skip]
const TEMPLATES: &[&str] = &[
    "set K N", "set K M px N00", "set K M nx ex N", "set K M keepttl get", "setex K N M", "psetex K N00 M", "getset K M",
    "setnx K M", "mset K M K M", "msetnx K M K M", "append K M", "setrange K N M", "incr K", "incrbyfloat K F", "get K",
    "getdel K", "getex K px N00", "getex K persist", "getex K pxat 1", "setbit K N 1", "bitop xor K K K",
    "bitfield K incrby u8 N N", "expire K N", "pexpire K N00 gt", "pexpire K N00 lt", "pexpire K -1", "persist K",
    "del K K", "rename K K", "copy K K replace", "move K D", "select D",
    "hset K M F", "hincrbyfloat K M F", "hincrby K M N", "hdel K M", "hgetdel K fields 2 M M",
    "hset K M F M F M F", "hpexpire K N00 fields 3 M M M", "hpexpire K N00 gt fields 2 M M", "hexpire K 0 fields 1 M",
    "hpersist K fields 1 M", "hsetex K px N00 fields 2 M F M F", "hsetex K fxx keepttl fields 1 M F", "hsetex K pxat 1 fields 1 M F",
    "rpush K M M M", "lpush K M", "lpop K", "rpop K N", "lmove K K left right", "lrem K 0 M", "ltrim K 1 N",
    "linsert K before M M", "blpop K K 1", "brpoplpush K K 1", "blmove K K right right 1", "blmpop 1 2 K K right count N",
    "sadd K M M M M", "spop K", "spop K N", "smove K K M", "sunionstore K K K",
    "zadd K F M F M", "zincrby K F M", "zpopmin K", "bzpopmax K K 1", "bzmpop 1 1 K min count N", "zunionstore K 2 K K",
    "pfadd K M M", "pfmerge K K", "pfcount K", "pfcount K K",
    "geoadd K N F M", "geosearchstore K K frommember M byradius N00 km count N",
    "sort K alpha limit 0 N store K", "sort K by nothing limit 1 N get k* store K",
    "xadd K * M F", "xadd K maxlen ~ N * M F", "xadd K * M F M F", "xtrim K maxlen ~ N", "xgroup create K g 0 mkstream",
    "xreadgroup group g M count N streams K >", "xreadgroup group g M noack block 1 streams K >", "xgroup setid K g 0",
    "xreadgroup group g M streams K 0", "xautoclaim K g M N00 0 count N", "xgroup delconsumer K g M",
    "xdelex K delref ids 2 I I", "xackdel K g acked ids 2 I I", "xadd K I M F", "xadd K acked maxlen N * M F", "xtrim K maxlen N delref",
    "msetex 2 K M K M px N00", "msetex 1 K M xx keepttl", "set K M ifne M", "delex K ifne M", "bitop diff K K K", "bitop one K K K K",
    "multi", "exec", "exec", "exec",
    "eval \"redis.call('sadd', KEYS[1], 1, 2, 3) redis.call('spop', KEYS[1]) redis.call('expire', KEYS[1], 2)\" 1 K",
    "eval \"redis.call('select', 1) redis.call('set', KEYS[1], redis.call('time')[1]) error('late')\" 1 K",
];
const RARE_TEMPLATES: &[&str] =
    &["flushdb", "flushall", "swapdb 0 1", "config set maxmemory 1", "config set maxmemory 0"];
const KEYS: usize = 8;

pub(super) fn random_command(rng: &mut Rng) -> String {
    let templates = if rng.u32(..100) == 0 { RARE_TEMPLATES } else { TEMPLATES };
    let words = templates[rng.usize(..templates.len())].split(' ').map(|word| match word {
        "K" => format!("k{}", rng.usize(..KEYS)),
        "M" => format!("m{}", rng.u8(..12)),
        "N" | "N00" => word.replace('N', &rng.u8(1..5).to_string()),
        "F" => format!("0.{}", rng.u8(..)),
        "I" => rng.u8(1..4).to_string(),
        "D" => rng.u8(..2).to_string(),
        _ => word.to_owned(),
    });
    words.collect::<Vec<_>>().join(" ")
}

fn logging_harness() -> Harness {
    let mut harness = Harness::new();
    harness.engine.store.effects.file.turn_on();
    events::update_journal(&mut harness.engine.store, &harness.engine.node);
    harness
}

/// Takes the commands in the log.
fn logged(harness: &mut Harness) -> Vec<Vec<Vec<u8>>> {
    let (log, mut used, mut commands) = (harness.engine.store.effects.file.exchange(Vec::new()), 0, Vec::new());
    while used < log.len() {
        let (mut parser, mut batch) = (CommandParser::default(), Batch::default());
        used += parser.parse(&log[used..], &mut batch).unwrap();
        commands.extend(batch.iter().map(|words| words.iter().map(|word| word.to_vec()).collect()));
    }
    commands
}

/// Every key's value and deadline. The lines of a set or a hash are sorted, since their order depends on the seed.
fn contents(harness: &mut Harness) -> Vec<String> {
    harness.client = harness.engine.connect(Peer::Unix);
    let mut contents = Vec::new();
    for (db, key) in (0..2).flat_map(|db| (0..KEYS).map(move |key| (db, format!("k{key}")))) {
        harness.run(&format!("select {db}"));
        for query in [
            "pexpiretime K",
            "get K",
            "lrange K 0 -1",
            "zrange K 0 -1 withscores",
            "smembers K",
            "hgetall K",
            "hpexpiretime K fields 4 m0 m1 m2 m3",
            "xrange K - +",
            "xinfo groups K",
            "xpending K g",
        ] {
            let reply = harness.run(&query.replace('K', &key));
            let mut lines: Vec<_> = reply.lines().collect();
            if query.starts_with(['s', 'h']) {
                lines.sort_unstable();
            }
            contents.push(format!("{db} {key} {query}: {lines:?}"));
        }
    }
    contents
}

#[test]
fn replaying_the_log_of_random_commands_gives_the_same_data() {
    for seed in 0..30 {
        let (mut rng, mut primary, mut replica) = (Rng::with_seed(seed), logging_harness(), Harness::new());
        // The replica has another seed and a clock that stands at 1970, so it can copy neither a choice nor an expiry.
        replica.engine = Engine::new(Config::default(), Box::new(|| Duration::ZERO), || seed);
        let replayer = replica.engine.connect(Peer::Unix);
        primary.run("config set maxmemory-policy volatile-random stream-node-max-entries 2");
        let clients = [(); 4].map(|()| primary.engine.connect(Peer::Unix));
        for _ in 0..10 {
            for _ in 0..60 {
                primary.client = clients[rng.usize(..clients.len())];
                let (command, store) = (random_command(&mut rng), &primary.engine.store);
                let (changes, start) = (store.changes(), store.effects.file.untaken().len());
                primary.run(&command);
                // A change that is not counted would never make a snapshot due. Expiry and a cached count need none.
                let effects = String::from_utf8_lossy(&primary.engine.store.effects.file.untaken()[start..]);
                let is_exempt = effects.is_empty() || effects.contains("DEL") || effects.contains("PFCOUNT");
                assert!(is_exempt || primary.engine.store.changes() > changes, "seed {seed}: {command}: {effects:?}");
                if rng.u8(..4) == 0 {
                    primary.advance(rng.u64(..200));
                }
            }
            // Reading removes the keys that have expired, which the log then says too.
            contents(&mut primary);
            let expected = contents(&mut primary);
            replica.client = replayer;
            for command in logged(&mut primary) {
                let reply = replica.run_args(&command.iter().map(Vec::as_slice).collect::<Vec<_>>());
                assert!(!reply.starts_with(b"-"), "seed {seed}: {}", command.join(&b' ').escape_ascii());
            }
            expected.iter().zip(contents(&mut replica)).for_each(|(ours, its)| assert_eq!(*ours, its, "seed {seed}"));
        }
    }
}

#[test]
fn the_log_has_only_changes_and_keeps_each_command_s_together() {
    let mut harness = logging_harness();
    let mut log_of = |lines: &str| {
        for line in lines.lines() {
            match line {
                "(a second passes)" => harness.advance(1000),
                "(another client)" => harness.client = harness.engine.connect(Peer::Unix),
                _ => drop(harness.run(line)),
            }
        }
        let commands: Vec<_> = logged(&mut harness).iter().map(|words| words.join(&b' ')).collect();
        String::from_utf8(commands.join(&b';')).unwrap()
    };
    assert_eq!(log_of("get a\ndel a\nset a 1 xx\nincr a b"), "");
    assert_eq!(log_of("set a 1 px 5\n(a second passes)"), "SELECT 0;SET a 1 PXAT 1700000000005;DEL a");
    assert_eq!(log_of("multi\nget a\nincr a\nexec"), "incr a");
    assert_eq!(log_of("multi\nincr a\nincrbyfloat a .5\nexec"), "MULTI;incr a;SET a 2.5 KEEPTTL;EXEC");
    let script = "eval \"redis.call('sadd', 's', 'x') redis.call('spop', 's')\" 0";
    assert_eq!(log_of(script), "MULTI;sadd s x;SREM s x;EXEC");
    assert_eq!(log_of("blpop l 0\n(another client)\nrpush l x"), "rpush l x;LPOP l 1");
    assert!(log_of("rpush s2 b a\nsort s2 alpha store to").ends_with("MULTI;DEL to;RPUSH to a b;EXEC"));
    assert_eq!(log_of("pfadd h x\npfcount h\npfcount h"), "pfadd h x;PFCOUNT h");
}

#[test]
fn only_replicas_get_messages_and_a_script_chooses_who_gets_its_effects() {
    let mut harness = logging_harness();
    harness.engine.store.effects.replicas.turn_on();
    harness.run("publish news hello");
    let writes = "redis.set_repl(redis.REPL_AOF) redis.call('incr', 'file') \
        redis.set_repl(redis.REPL_REPLICA) redis.call('incr', 'replicas') \
        redis.set_repl(redis.REPL_NONE) redis.call('incr', 'nobody')";
    harness.run(&format!("eval \"{writes}\" 0"));
    harness.run("eval \"redis.call('incr', 'all')\" 0");
    let effects = &mut harness.engine.store.effects;
    let [file, replicas] = [effects.file.exchange(Vec::new()), effects.replicas.exchange(Vec::new())].map(|log| {
        let log = String::from_utf8(log).unwrap();
        log.lines().filter(|line| !line.starts_with(['*', '$'])).collect::<Vec<_>>().join(" ")
    });
    assert_eq!(file, "MULTI SELECT 0 incr file ECHO a script has left writes out of this file EXEC incr all");
    assert_eq!(replicas, "SELECT 0 publish news hello incr replicas incr all");
}

#[test]
fn a_pfadd_that_fails_midway_changes_nothing() {
    // Its runs cover only the first half of the registers.
    let (mut harness, damaged) = (logging_harness(), b"HYLL\x01\0\0\0\0\0\0\0\0\0\0\0\x5f\xff");
    for first in 0..20 {
        harness.run_args(&[b"set", b"h", damaged]);
        logged(&mut harness);
        assert!(harness.run(&format!("pfadd h {first} a b c d e f g h")).starts_with("-INVALIDOBJ"));
        assert_eq!(harness.run_args(&[b"get", b"h"]), [b"$18\r\n", &damaged[..], b"\r\n"].concat());
        assert!(logged(&mut harness).is_empty());
    }
}
