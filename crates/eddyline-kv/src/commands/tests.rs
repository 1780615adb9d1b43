//! Conversations whose replies are those of Redis 7.2. The differential check covers far more, but needs a Redis.

use std::collections::BTreeSet;

use crate::engine::harness::Harness;

/// Each line is a command, `=>`, and its reply with spaces for line breaks.
#[track_caller]
pub(super) fn converse(harness: &mut Harness, lines: &str) {
    for line in lines.lines() {
        let (command, expected) = line.trim().split_once(" => ").unwrap();
        assert_eq!(harness.run(command).replace("\r\n", " ").trim_end(), expected, "{command}");
    }
}

#[test]
fn set_obeys_its_conditions_and_can_return_the_old_value() {
    converse(
        &mut Harness::new(),
        "set k a xx => $-1
         set k a nx => +OK
         set k b nx get => $1 a
         set k longer xx get => $1 a
         getdel k => $6 longer
         get k => $-1
         set k v nx xx => -ERR syntax error
         set k v ex 0 => -ERR invalid expire time in 'set' command
         msetnx a 1 b 2 => :1
         msetnx b 3 c 4 => :0
         mget a b c => *3 $1 1 $1 2 $-1
         mset a => -ERR wrong number of arguments for 'mset' command",
    );
}

#[test]
fn strings_change_in_place_and_keep_their_time_to_live() {
    converse(
        &mut Harness::new(),
        "set k hello ex 100 => +OK
         append k _world => :11
         setrange k 6 there! => :12
         getrange k -6 -1 => $6 there!
         getrange k 0 -100 => $1 h
         ttl k => :100
         setrange k 536870912 x => -ERR string exceeds maximum allowed size (proto-max-bulk-len)
         set k new => +OK
         ttl k => :-1",
    );
}

#[test]
fn counters_refuse_to_overflow() {
    converse(
        &mut Harness::new(),
        "incrby n 9223372036854775806 => :9223372036854775806
         incr n => :9223372036854775807
         incr n => -ERR increment or decrement would overflow
         decrby n -9223372036854775808 => -ERR decrement would overflow
         set n 01 => +OK
         incr n => -ERR value is not an integer or out of range
         hincrby h f -9223372036854775808 => :-9223372036854775808
         hincrby h f -1 => -ERR increment or decrement would overflow",
    );
}

#[test]
fn float_counters_round_as_80_bit_floats() {
    converse(
        &mut Harness::new(),
        "incrbyfloat f 0.1 => $3 0.1
         incrbyfloat f 0.2 => $3 0.3
         incrbyfloat f -0.3 => $1 0
         incrbyfloat g 1000.1 => $22 1000.09999999999999998
         incrbyfloat g 1e30 => $31 1000000000000000000024696061952
         incrbyfloat g inf => -ERR increment would produce NaN or Infinity
         hincrbyfloat h f -5e-3 => $6 -0.005
         hincrbyfloat h f nan => -ERR value is not a valid float",
    );
}

#[test]
fn bits_are_counted_found_and_combined() {
    converse(
        &mut Harness::new(),
        "setbit a 3 1 => :0
         setbit a 100 1 => :0
         bitcount a => :2
         bitcount a 4 100 bit => :1
         bitpos a 1 1 => :100
         bitop not b a => :13
         bitcount b => :102
         bitpos b 0 4 99 bit => :-1
         bitop and c a b => :13
         bitpos c 1 => :-1
         getbit a 4294967296 => -ERR bit offset is not an integer or out of range",
    );
}

#[test]
fn bit_fields_wrap_saturate_or_fail() {
    converse(
        &mut Harness::new(),
        "bitfield k set i8 #1 127 incrby i8 8 1 => *2 :0 :-128
         bitfield k overflow sat incrby i8 8 -5 set u4 0 -1 get u4 0 => *3 :-128 :0 :15
         bitfield k overflow fail incrby u4 0 1 => *1 $-1
         bitfield_ro k set u1 0 1 => -ERR BITFIELD_RO only supports the GET subcommand",
    );
}

#[test]
fn expire_obeys_its_conditions() {
    converse(
        &mut Harness::new(),
        "set k v => +OK
         expire k 100 gt => :0
         expire k 100 nx => :1
         expire k 200 lt => :0
         expire k 50 xx lt => :1
         ttl k => :50
         expire k 9223372036854775807 => -ERR invalid expire time in 'expire' command
         getex k persist => $1 v
         persist k => :0
         pexpireat k 4000000000500 => :1
         expiretime k => :4000000001
         expire k -1 => :1
         ttl k => :-2",
    );
}

#[test]
fn keys_move_with_their_values_and_deadlines() {
    converse(
        &mut Harness::new(),
        "rpush a x => :1
         expire a 100 => :1
         copy a b => :1
         rpush b y => :2
         renamenx a b => :0
         rename a c => +OK
         ttl c => :100
         move c 1 => :1
         keys * => *1 $1 b
         select 1 => +OK
         lrange c 0 -1 => *1 $1 x
         rename a b => -ERR no such key
         copy c c => -ERR source and destination objects are the same",
    );
}

#[test]
fn a_key_of_the_wrong_type_is_left_alone() {
    converse(
        &mut Harness::new(),
        "set s v => +OK
         rpush l x => :1
         sadd t x => :1
         lmove l s left left => -WRONGTYPE Operation against a key holding the wrong kind of value
         smove t s x => -WRONGTYPE Operation against a key holding the wrong kind of value
         exists l t => :2
         mget s l => *2 $1 v $-1
         zunion 2 t l => -WRONGTYPE Operation against a key holding the wrong kind of value
         set l v get => -WRONGTYPE Operation against a key holding the wrong kind of value
         type l => +list",
    );
}

#[test]
fn hashes_hold_fields() {
    converse(
        &mut Harness::new(),
        "hset h a 1 b 2 a 3 => :2
         hsetnx h a 4 => :0
         hmget h a c => *2 $1 3 $-1
         hgetall h => *4 $1 a $1 3 $1 b $1 2
         hscan h 0 match b => *2 $1 0 *2 $1 b $1 2
         hrandfield h 5 withvalues => *4 $1 a $1 3 $1 b $1 2
         hset h a => -ERR wrong number of arguments for 'hset' command
         hdel h a b c => :2
         exists h => :0",
    );
}

#[test]
fn fields_take_deadlines_on_conditions_and_lose_them_when_set() {
    for entries in [512, 0] {
        let mut harness = Harness::new();
        harness.run(&format!("config set hash-max-listpack-entries {entries}"));
        converse(
            &mut harness,
            "hset h a 1 b 2 c 3 => :3
             hexpire h 100 fields 2 a none => *2 :1 :-2
             hpexpire h 200500 gt fields 2 a b => *2 :1 :0
             hexpire h 50 nx fields 2 a b => *2 :0 :1
             hincrby h a 1 => :2
             hset h b 5 => :0
             httl h fields 3 a b none => *3 :201 :-1 :-2
             hpexpiretime h fields 1 a => *1 :1700000200500
             hpersist h fields 2 a b => *2 :1 :-1
             hsetex x fxx fields 1 a 1 => :0
             hsetex x fnx pxat 9000000000000 fields 2 a 1 b 2 => :1
             hsetex x fnx fields 2 a 1 c 3 => :0
             hsetex x keepttl fields 1 a 4 => :1
             hsetex x fxx fields 1 b 5 => :1
             hpexpiretime x fields 3 a b c => *3 :9000000000000 :-1 :-2
             hsetex x ex 0 fields 2 a 1 b 1 => :1
             exists x => :0
             hexpireat h 1 fields 1 c => *1 :2
             hscan h 0 novalues match a => *2 $1 0 *1 $1 a
             hexpire h 1 fields 2 a => -ERR The `numfields` parameter must match the number of arguments
             hexpire h 0 fields 2 a b => *2 :2 :2
             exists h => :0",
        );
    }
}

#[test]
fn no_command_sees_an_expired_field_even_before_a_sweep() {
    for (command, reply) in [
        ("hget h a", "$-1"),
        ("hmget h a b", "*2 $-1 $1 2"),
        ("hgetall h", "*2 $1 b $1 2"),
        ("hrandfield h -2", "*2 $1 b $1 b"),
        ("hscan h 0", "*2 $1 0 *2 $1 b $1 2"),
        ("hsetnx h a 5", ":1"),
        ("hset h a 5", ":1"),
        ("hincrby h a 5", ":5"),
        ("hdel h a", ":0"),
        ("hpersist h fields 1 a", "*1 :-2"),
        ("sort l by nosort get *->a", "*1 $-1"),
    ] {
        let mut harness = Harness::new();
        converse(&mut harness, "hset h a 1 b 2 => :2\nhpexpire h 10 fields 1 a => *1 :1\nrpush l h => :1");
        harness.skip(11);
        converse(&mut harness, &format!("{command} => {reply}"));
    }
}

#[test]
fn fields_expire_unasked_and_take_an_emptied_hash_with_them() {
    let mut harness = Harness::new();
    converse(
        &mut harness,
        "hset h a 1 b 2 => :2\nhpexpire h 10 fields 1 a => *1 :1\nhpexpire h 50 fields 1 b => *1 :1",
    );
    converse(&mut harness, "copy h copy => :1\nobject encoding copy => $10 listpackex");
    harness.advance(20);
    converse(&mut harness, "hlen h => :1\nhlen copy => :1");
    harness.advance(50);
    converse(&mut harness, "dbsize => :0");
}

#[test]
fn lists_are_edited_by_position_and_by_value() {
    converse(
        &mut Harness::new(),
        "rpush l a b c b a => :5
         linsert l after c d => :6
         lset l -1 e => +OK
         lset l 6 f => -ERR index out of range
         lpos l b rank -1 count 0 => *2 :4 :1
         lrem l -1 b => :1
         lmove l l left right => $1 a
         ltrim l 1 -1 => +OK
         lmpop 2 none l right count 2 => *2 $1 l *2 $1 a $1 e
         lpop l 5 => *2 $1 c $1 d
         lpop l 1 => *-1",
    );
}

#[test]
fn sets_are_combined() {
    converse(
        &mut Harness::new(),
        "sadd a 3 1 2 1 => :3
         sadd b 2 3 x => :3
         smembers a => *3 $1 1 $1 2 $1 3
         sinterstore c a b => :2
         sdiff a b none => *1 $1 1
         sunionstore d a b => :4
         sintercard 2 a d limit 2 => :2
         sdiffstore c a d => :0
         exists c => :0
         smove b c x => :1
         srandmember c -3 => *3 $1 x $1 x $1 x
         spop c 2 => *1 $1 x",
    );
}

/// The strings of a reply that is a flat array, in order.
fn strings(reply: &str) -> Vec<String> {
    reply.lines().skip(2).step_by(2).map(str::to_owned).collect()
}

#[test]
fn sets_of_every_layout_are_combined_as_tree_sets_are_and_stored_as_sadd_stores_them() {
    let (mut harness, mut rng) = (Harness::new(), fastrand::Rng::with_seed(1));
    harness.run("config set set-max-intset-entries 40 set-max-listpack-entries 20");
    for _ in 0..300 {
        harness.run("flushall");
        let (names, shift) = (&["a", "b", "c", "d", "e"][..rng.usize(1..=5)], rng.u32(..57));
        let models = names.iter().map(|name| {
            let (len, strings_in_256) = (rng.choice([0, 2, 15, 40, 200]).unwrap(), rng.choice([0, 0, 10]).unwrap());
            let member =
                |_| format!("{}{}", if rng.u8(..) < strings_in_256 { "m" } else { "" }, rng.i64(-10..60) << shift);
            let model: BTreeSet<_> = (0..len).map(member).collect();
            model.iter().for_each(|member| _ = harness.run(&format!("sadd {name} {member}")));
            model
        });
        let models: Vec<_> = models.collect();
        for command in ["sunion", "sinter", "sdiff"] {
            let combine = |result: BTreeSet<String>, other| match command {
                "sunion" => &result | other,
                "sinter" => &result & other,
                _ => &result - other,
            };
            let expected = Vec::from_iter(models[1..].iter().fold(models[0].clone(), combine));
            let count = harness.run(&format!("{command}store stored {}", names.join(" ")));
            assert_eq!(count, format!(":{}\r\n", expected.len()));
            for read in [format!("{command} {}", names.join(" ")), "smembers stored".to_owned()] {
                let mut members = strings(&harness.run(&read));
                members.sort();
                assert_eq!(members, expected, "{read}");
            }
            harness.run("del added");
            harness.run(&format!("sadd added {}", expected.join(" ")));
            assert_eq!(harness.run("object encoding stored"), harness.run("object encoding added"));
            // Every member can be found again.
            assert!(expected.is_empty() || harness.run(&format!("srem stored {}", expected.join(" "))) == count);
        }
    }
}

#[test]
fn many_picks_from_a_packed_hash_reach_every_field_with_its_own_value() {
    let mut harness = Harness::new();
    harness.run("hset h a 1 b 22 c three");
    let picks = strings(&harness.run("hrandfield h -300 withvalues"));
    let pairs: BTreeSet<_> = picks.chunks(2).map(|pair| pair.join("=")).collect();
    assert_eq!((picks.len(), Vec::from_iter(pairs).join(" ")), (600, "a=1 b=22 c=three".to_owned()));
}

#[test]
fn zadd_obeys_its_conditions() {
    converse(
        &mut Harness::new(),
        "zadd z xx 1 a => :0
         zadd z 1 a 2 b => :2
         zadd z gt ch 5 a 1 b 3 c => :2
         zadd z nx incr 1 a => $-1
         zadd z 9 a x b => -ERR value is not a valid float
         zincrby z inf a => $3 inf
         zincrby z -inf a => -ERR resulting score is not a number (NaN)
         zrevrank z b withscore => *2 :2 $1 2
         zpopmax z 2 => *4 $1 a $3 inf $1 c $1 3",
    );
}

#[test]
fn sorted_sets_are_ranged_by_rank_score_and_member() {
    converse(
        &mut Harness::new(),
        "zadd z 1 a 2 b 2 c 3.5 d => :4
         zrange z 0 1 rev => *2 $1 d $1 c
         zrange z +inf (1 byscore rev limit 1 5 => *2 $1 c $1 b
         zcount z (1 (3.5 => :2
         zrangestore y z 1 2 => :2
         zrangebylex y (b + => *1 $1 c
         zremrangebyscore z -inf 2 => :3
         zrange z 0 -1 withscores => *2 $1 d $3 3.5",
    );
}

#[test]
fn sorted_sets_are_combined_with_weights() {
    converse(
        &mut Harness::new(),
        "zadd a 1 x 2 y => :2
         sadd b y z => :2
         zunion 2 a b weights 2 3 withscores => *6 $1 x $1 2 $1 z $1 3 $1 y $1 7
         zinter 2 a b aggregate min withscores => *2 $1 y $1 1
         zdiffstore c 2 a b => :1
         zintercard 2 a b => :1
         zunion 0 a => -ERR at least 1 input key is needed for 'zunion' command",
    );
}

#[test]
fn collections_unpack_past_their_limits() {
    converse(
        &mut Harness::new(),
        "config set hash-max-listpack-entries 1 zset-max-listpack-value 1 => +OK
         sadd s 1 => :1
         object encoding s => $6 intset
         sadd s a => :1
         object encoding s => $8 listpack
         hset h a 1 b 2 => :2
         object encoding h => $9 hashtable
         zadd z 1 ab => :1
         object encoding z => $8 skiplist",
    );
}

#[test]
fn keys_expire_unasked_and_idle_time_is_kept() {
    let mut harness = Harness::new();
    converse(&mut harness, "set brief v px 100 => +OK\nset lasting v => +OK");
    harness.advance(3000);
    converse(&mut harness, "dbsize => :1\nobject idletime lasting => :3\ntouch lasting => :1");
    converse(&mut harness, "object idletime lasting => :0");
}

#[test]
fn under_no_touch_only_touch_counts_as_a_use() {
    let mut harness = Harness::new();
    converse(&mut harness, "mset a 1 b 2 c 3 => +OK\nclient no-touch on => +OK");
    harness.advance(5000);
    converse(
        &mut harness,
        "get a => $1 1
         incr a => :2
         touch b => :1
         client no-touch maybe => -ERR syntax error
         reset => +RESET
         get c => $1 3
         object idletime a => :5
         object idletime b => :0
         object idletime c => :0",
    );
}

#[test]
fn frequency_rises_with_use_and_decays_with_time() {
    let mut harness = Harness::new();
    converse(&mut harness, "config set maxmemory-policy allkeys-lfu => +OK\nset k v => +OK");
    converse(&mut harness, "object freq k => :5\nget k => $1 v\nobject freq k => :6");
    harness.advance(4 * 60_000);
    converse(&mut harness, "object freq k => :2");
}

#[test]
fn a_negative_count_cannot_ask_for_an_endless_reply() {
    let mut harness = Harness::new();
    harness.run("sadd s a");
    assert!(harness.run("srandmember s -10000001").starts_with("-ERR value is out of range"));
}

#[test]
fn a_few_random_members_of_a_large_set_are_distinct() {
    let mut harness = Harness::new();
    (0..1000).for_each(|number| _ = harness.run(&format!("sadd s m{number}")));
    let reply = harness.run("srandmember s 60");
    let members: std::collections::BTreeSet<_> = reply.lines().filter(|line| line.starts_with('m')).collect();
    assert_eq!((reply.lines().next(), members.len()), (Some("*60"), 60));
}

/// The replies are those of Redis 8.8.
#[test]
fn the_writes_that_redis_8_and_valkey_9_pass_on_to_their_replicas_are_known() {
    converse(
        &mut Harness::new(),
        "msetex 2 a 1 b 2 pxat 9000000000000 => :1
         msetex 2 a 3 c 4 nx => :0
         msetex 2 a 3 b 3 xx keepttl => :1
         pexpiretime b => :9000000000000
         msetex 3 a 1 => -ERR wrong number of key-value pairs
         command getkeys msetex 2 a 1 b 2 nx => *2 $1 a $1 b
         set a 4 ifeq 1 => $-1
         set none 4 ifeq 1 => $-1
         set a 4 xx ifeq 3 => -ERR syntax error
         digest a => $16 7324dc1e7e9474f0
         set a 4 ifdeq 7324DC1E7E9474F0 get => $1 3
         delex a ifne 4 => :0
         delex a ifeq 4 => :1
         mset x c y ef z i => +OK
         bitop diff out x y z => :2
         bitfield out get u8 0 get u8 8 => *2 :2 :0
         bitop one out x y z => :2
         bitfield out get u8 0 get u8 8 => *2 :14 :102
         bitop andor out x => -ERR BITOP ANDOR must be called with at least two source keys.
         hset h f v => :1
         hexpire h 100 fields 1 f xx => *1 :0
         hgetdel h fields 2 f f => *2 $1 v $-1
         exists h => :0",
    );
}

#[test]
fn deleting_and_trimming_can_take_notice_of_groups() {
    let mut harness = Harness::new();
    (1..=7).for_each(|id| drop(harness.run(&format!("xadd s {id} f v"))));
    harness.run("xgroup create s g 0");
    harness.run("xreadgroup group g c count 6 streams s >");
    converse(
        &mut harness,
        "xdelex s acked ids 2 1 7 => *2 :2 :2
         xdelex s delref ids 2 1 1 => *2 :1 :-1
         xackdel s g acked ids 2 2 7 => *2 :1 :-1
         xackdel s other ids 1 3 => *1 :-1
         xack s g 3 5 => :2
         xtrim s maxlen 0 acked => :2
         xpending s g => *4 :2 $3 4-0 $3 6-0 *1 *2 $1 c $1 2
         xadd s delref maxlen 3 8 f v => $3 8-0
         xpending s g => *4 :1 $3 6-0 $3 6-0 *1 *2 $1 c $1 1
         xlen s => :3",
    );
}
