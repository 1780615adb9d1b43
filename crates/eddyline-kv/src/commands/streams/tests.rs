//! Conversations about streams. The harness's clock starts at 1700000000000.

use crate::commands::tests::converse;
use crate::engine::harness::Harness;

/// A stream `s` of entries 1-0 to 5-0, with a group `g` that has read none.
fn five_entries() -> Harness {
    let mut harness = Harness::new();
    (1..=5).for_each(|ms| _ = harness.run(&format!("xadd s {ms} n {ms}")));
    harness.run("xgroup create s g 0");
    harness
}

#[test]
fn ids_only_rise_even_if_the_clock_is_behind_them() {
    converse(
        &mut Harness::new(),
        "xadd s nomkstream * a 1 => $-1
         xadd s 0-0 a 1 => -ERR The ID specified in XADD must be greater than 0-0
         exists s => :0
         xadd s 0-* a 1 => $3 0-1
         xadd s * a 1 => $15 1700000000000-0
         xadd s * a 1 => $15 1700000000000-1
         xadd s 5-* a 1 => -ERR The ID specified in XADD is equal or smaller than the target stream top item
         xsetid s 1800000000000-18446744073709551615 => +OK
         xadd s * a 1 => $15 1800000000001-0
         xadd s * a => -ERR wrong number of arguments for 'xadd' command
         xsetid s 18446744073709551615-18446744073709551615 => +OK
         xadd s * a 1 => -ERR The stream has exhausted the last possible ID, unable to add more items",
    );
}

#[test]
fn an_id_that_was_deleted_can_be_used_again_after_xsetid() {
    converse(
        &mut five_entries(),
        "xdel s 4 5 => :2
         xsetid s 5 maxdeletedid 1 => +OK
         xsetid s 3 => +OK
         xadd s 4 m x => $3 4-0
         xrange s (3 + => *1 *2 $3 4-0 *2 $1 m $1 x",
    );
}

#[test]
fn ranges_run_both_ways_and_an_empty_stream_stays() {
    converse(
        &mut five_entries(),
        "xrange s (1 + count 1 => *1 *2 $3 2-0 *2 $1 n $1 2
         xrevrange s (5-0 4 => *1 *2 $3 4-0 *2 $1 n $1 4
         xrange s 4 2 => *0
         xrange s (- + => -ERR Invalid stream ID specified as stream command argument
         xread count 1 streams none s 0 4 => *1 *2 $1 s *1 *2 $3 5-0 *2 $1 n $1 5
         xread streams s $ => *-1
         copy s t => :1
         xdel s 1 2 3 4 5 6 => :5
         type s => +stream
         object encoding s => $6 stream
         xlen t => :5
         command getkeys xreadgroup group streams streams count 1 streams a b > > => *2 $1 a $1 b",
    );
}

#[test]
fn approximate_trimming_removes_only_whole_chunks() {
    let mut harness = Harness::new();
    harness.run("config set stream-node-max-entries 10");
    (1..=100).for_each(|ms| _ = harness.run(&format!("xadd s {ms} n {ms}")));
    converse(
        &mut harness,
        "xtrim s maxlen ~ 95 => :0
         xtrim s maxlen ~ 0 limit 25 => :20
         xtrim s minid ~ 45 => :20
         xtrim s minid 45 => :4
         xadd s maxlen = 3 101 n 1 => $5 101-0
         xlen s => :3
         xtrim s maxlen 1 limit 5 => -ERR syntax error, LIMIT cannot be used without the special ~ option",
    );
}

#[test]
fn a_group_delivers_each_entry_once_and_keeps_it_until_it_is_acknowledged() {
    let mut harness = five_entries();
    converse(
        &mut harness,
        "xreadgroup group g ann count 1 streams s > => *1 *2 $1 s *1 *2 $3 1-0 *2 $1 n $1 1
         xreadgroup group g bob count 1 streams s > => *1 *2 $1 s *1 *2 $3 2-0 *2 $1 n $1 2
         xreadgroup group g bob count 1 noack streams s > => *1 *2 $1 s *1 *2 $3 3-0 *2 $1 n $1 3
         xpending s g => *4 :2 $3 1-0 $3 2-0 *2 *2 $3 ann $1 1 *2 $3 bob $1 1
         xinfo groups s => *1 *12 $4 name $1 g $9 consumers :2 $7 pending :2 $17 last-delivered-id $3 3-0 $12 entries-read :3 $3 lag :2",
    );
    harness.advance(500);
    converse(
        &mut harness,
        "xreadgroup group g ann streams s 0 => *1 *2 $1 s *1 *2 $3 1-0 *2 $1 n $1 1
         xpending s g - + 9 => *2 *4 $3 1-0 $3 ann :0 :2 *4 $3 2-0 $3 bob :500 :1
         xdel s 2 => :1
         xreadgroup group g bob streams s 0 => *1 *2 $1 s *1 *2 $3 2-0 *-1
         xack s g 1 1 3 => :1
         xgroup delconsumer s g bob => :1
         xpending s g => *4 :0 $-1 $-1 *-1
         xinfo consumers s g => *1 *8 $4 name $3 ann $7 pending :0 $4 idle :0 $8 inactive :500",
    );
}

#[test]
fn idle_entries_are_claimed_and_deleted_ones_forgotten() {
    let mut harness = five_entries();
    harness.run("xreadgroup group g ann count 4 streams s >");
    converse(&mut harness, "xclaim s g bob 100 1 => *0");
    harness.advance(100);
    converse(
        &mut harness,
        "xclaim s g bob 100 1 5 => *1 *2 $3 1-0 *2 $1 n $1 1
         xdel s 2 => :1
         xautoclaim s g bob 100 - count 2 justid => *3 $3 4-0 *1 $3 3-0 *1 $3 2-0
         xclaim s g bob 0 5 force idle 7 retrycount 9 justid => *1 $3 5-0
         xpending s g - + 9 bob => *3 *4 $3 1-0 $3 bob :0 :2 *4 $3 3-0 $3 bob :0 :1 *4 $3 5-0 $3 bob :7 :9
         xclaim s none bob 0 1 => -NOGROUP No such key 's' or consumer group 'none'",
    );
}
