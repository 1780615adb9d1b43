//! Logging traffic.

use eddyline::Pipeline;
use eddyline::codec::Lines;
use eddyline::handler::{HexDump, Logging};
use eddyline::testing::TestChannel;

use crate::logs::logged_by;
use crate::support::*;

/// The log of a channel that receives `pieces` and then the end, without the label and identity of each entry.
fn log_of(pipeline: Pipeline, pieces: &[&str]) -> String {
    let mut id = String::new();
    let log = logged_by(|| {
        let channel = TestChannel::new(pipeline);
        pieces.iter().for_each(|piece| channel.receive(piece));
        channel.end_input();
        id = channel.control().id().to_string();
    });
    log.replace(&format!("wire {id}: "), "")
}

#[test]
fn each_byte_of_a_stream_is_logged_once_however_the_decoder_takes_it() {
    let expected = "\
opened, peer \"127.0.0.1:50000\"
read 1 bytes
00000000  61                                               |a|
read 4 bytes
00000000  62 0a 63 0a                                      |b.c.|
write 3 bytes
00000000  41 42 0a                                         |AB.|
write 2 bytes
00000000  43 0a                                            |C.|
event EndOfInput
closed
";
    assert_eq!(log_of(shout().on(Logging::new("wire")), &["a", "b\nc\n"]), expected);
}

#[test]
fn messages_are_escaped_and_clipped() {
    let pipeline = Pipeline::new().then(Lines::new()).then(Logging::new("wire").max_bytes(12)).handle(|_, _| {});
    let log = log_of(pipeline, &["a\rb\x1b\n", "éééééééééé\n"]);
    assert!(log.contains("read \"a\\rb\\u{1b}\"\nread \"ééééé…\n"), "{log}");
}

#[test]
fn a_long_dump_is_cut_and_says_so() {
    let log = log_of(echo().on(Logging::new("wire").max_bytes(2)), &["abc"]);
    assert!(log.contains(&format!("read 3 bytes\n{}\n…\n", HexDump(b"ab"))), "{log}");
}

#[test]
fn a_dump_has_sixteen_bytes_to_a_row() {
    let expected = "\
00000000  30 31 32 33 34 35 36 37 38 39 61 62 63 64 65 20  |0123456789abcde |
00000010  ff 7f                                            |..|";
    assert_eq!(HexDump(b"0123456789abcde \xff\x7f").to_string(), expected);
}
