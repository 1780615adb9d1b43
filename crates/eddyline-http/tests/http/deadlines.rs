//! How long an HTTP/1.1 client may take, on a virtual clock.

use eddyline::testing::TestChannel;

use crate::support::*;

fn assert_ends_after(channel: &TestChannel, count: u64) {
    channel.advance(seconds(count - 1));
    assert!(!channel.output_has_ended(), "too early");
    channel.advance(seconds(2));
    assert!(channel.output_has_ended(), "too late");
}

#[test]
fn a_silent_connection_is_closed_without_a_word() {
    let channel = connect();
    assert_ends_after(&channel, 30);
    assert_eq!(channel.take_output(), b"");
}

#[test]
fn a_trickling_head_gets_408_counted_from_the_accept_or_from_its_first_byte() {
    let (first, later) = (connect(), connect());
    first.advance(seconds(10));
    later.receive(get("/"));
    later.advance(seconds(70));
    later.take_output();
    for (channel, left) in [(first, 10), (later, 20)] {
        channel.receive("GET / HTTP/1.1\r\n");
        channel.advance(seconds(10));
        channel.receive("Host: x\r\n");
        assert_ends_after(&channel, left);
        assert_eq!(answers(&channel), ["408 the head did not arrive within 30s"]);
    }
}

#[test]
fn each_request_renews_the_idle_deadline_and_blank_lines_do_not() {
    let channel = connect();
    for _ in 0..3 {
        channel.receive(get("/"));
        channel.advance(seconds(70));
    }
    channel.receive("\r\n");
    assert_ends_after(&channel, 5);
    assert_eq!(answers(&channel).len(), 3);
}

#[test]
fn a_slow_download_is_not_idle() {
    let channel = connect();
    channel.set_window(Some(0));
    channel.receive(get("/big/100000"));
    for _ in 0..10 {
        channel.advance(seconds(50));
        channel.set_window(Some(9_000));
    }
    channel.set_window(None);
    assert_eq!(responses(&channel.take_output())[0].2, pattern(100_000));
    assert_ends_after(&channel, 75);
}
