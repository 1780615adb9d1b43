//! Stated limits at their defaults: exactly at the limit, one past it and ten times past it.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use eddyline::channel::Backpressure;
use eddyline::codec::{Delimited, LengthField, Lines};
use eddyline::handler::{Detect, ProxyProtocol};
use eddyline::testing::TestChannel;
use eddyline::{Error, Pipeline};

use crate::support::*;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// Sizes to try, and whether each is allowed.
fn around(limit: usize) -> [(usize, bool); 3] {
    [(limit, true), (limit + 1, false), (10 * limit, false)]
}

/// Gives `input` whole to one channel, and to another with a KiB at each end a byte at a time.
fn whole_and_trickled(input: &[u8], open: impl Fn() -> TestChannel, check: impl Fn(&TestChannel)) {
    for single in [0, KIB.min(input.len() / 2)] {
        let (start, rest) = input.split_at(single);
        let (middle, end) = rest.split_at(rest.len() - single);
        let channel = open();
        let pieces = start.chunks(1).chain(middle.chunks(MIB)).chain(end.chunks(1));
        pieces.take_while(|_| channel.control().is_open()).for_each(|piece| channel.receive(piece));
        check(&channel);
    }
}

#[test]
fn a_message_may_be_as_long_as_its_codecs_default_and_no_longer() {
    fn check(limit: usize, encode: fn(Vec<u8>) -> Vec<u8>, protocol: fn(Rc<Cell<usize>>) -> Pipeline) {
        for (len, fits) in around(limit) {
            let seen = Rc::<Cell<usize>>::default();
            let open = || TestChannel::new(protocol(seen.clone()));
            whole_and_trickled(&encode(vec![b'x'; len]), open, |channel| {
                let is_refused = matches!(channel.control().error(), Some(Error::TooLong { .. }));
                assert_eq!((seen.take(), is_refused), if fits { (len, false) } else { (0, true) });
            });
        }
    }
    let terminated = |body| [body, b"\r\n".to_vec()].concat();
    check(MIB, terminated, |seen| Pipeline::new().then(Lines::new()).handle(move |line, _| seen.set(line.len())));
    check(MIB, terminated, |seen| {
        Pipeline::new().then(Delimited::new("\r\n")).handle(move |frame, _| seen.set(frame.len()))
    });
    check(
        8 * MIB,
        |body| [&(body.len() as u32).to_be_bytes()[..], &body].concat(),
        |seen| Pipeline::new().then(LengthField::u32()).handle(move |frame, _| seen.set(frame.len())),
    );
}

#[test]
fn a_proxy_header_may_be_as_long_as_its_version_allows() {
    let open = || TestChannel::serving(ProxyProtocol::before(echo));
    for (len, fits) in around(107) {
        let input = format!("{:x<1$}\r\nhi", "PROXY UNKNOWN ", len - 2);
        whole_and_trickled(input.as_bytes(), open, |channel| {
            assert_eq!((channel.take_output() == b"hi", channel.control().is_open()), (fits, fits), "{len}");
        });
    }
    let longest = [&b"\r\n\r\n\0\r\nQUIT\n\x20\0\xff\xff"[..], &[0; 0xffff], b"hi"].concat();
    whole_and_trickled(&longest, open, |channel| assert_eq!(channel.take_output(), b"hi"));
}

#[test]
fn detection_may_take_64_kib_and_ten_seconds() {
    for (len, fits) in around(64 * KIB) {
        let open = || TestChannel::serving(Detect::new().when(move |bytes| (bytes.len() >= len).then_some(true), echo));
        whole_and_trickled(&vec![0; len], open, |channel| {
            assert_eq!(channel.take_output().len(), if fits { len } else { 0 });
        });
    }
    let silent = TestChannel::serving(Detect::new().prefix("echo", echo));
    silent.advance(Duration::from_millis(9_999));
    assert!(silent.control().is_open());
    silent.advance(Duration::from_millis(2));
    assert!(matches!(silent.control().error(), Some(Error::Idle(_))));
}

#[test]
fn a_channel_is_writable_up_to_128_kib_and_takes_writes_up_to_64_mib() {
    let zeros = Pipeline::new()
        .then(Lines::new())
        .handle(|len, channel| channel.write("0".repeat(len.parse::<usize>().unwrap() - 1)));
    let channel = TestChannel::new(zeros);
    channel.control().set_backpressure(Backpressure::KeepReading);
    channel.set_window(Some(0));
    let after_writing = |len: usize| {
        channel.receive(format!("{len}\n"));
        (channel.control().is_writable(), channel.control().is_open())
    };
    assert_eq!([128 * KIB, 1].map(after_writing), [(true, true), (false, true)]);
    // The message that crosses the limit still fits.
    assert_eq!([64 * MIB - 128 * KIB - 1, 1, 1].map(after_writing), [(false, true), (false, true), (false, false)]);
    assert!(matches!(channel.control().error(), Some(Error::OutputOverflow(_))));
}

#[test]
fn a_peer_may_take_nothing_for_a_minute() {
    let channel = TestChannel::new(echo());
    channel.set_window(Some(0));
    channel.receive("unread");
    channel.advance(Duration::from_millis(59_999));
    assert!(channel.control().is_open());
    channel.advance(Duration::from_millis(2));
    assert!(matches!(channel.control().error(), Some(Error::Stalled(_))));
}

#[test]
fn a_closing_channel_waits_two_seconds_for_the_peers_end() {
    let channel = TestChannel::new(echo());
    channel.on_loop(|| channel.control().close());
    channel.advance(Duration::from_millis(1_999));
    assert!(channel.output_has_ended() && !channel.control().is_closed());
    channel.advance(Duration::from_millis(2));
    assert!(channel.control().is_closed());
}
