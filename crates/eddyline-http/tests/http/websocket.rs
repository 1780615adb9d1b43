//! The WebSocket server, frame by frame.

use std::cell::RefCell;
use std::io::Write;
use std::time::Duration;

use eddyline::channel::{Backpressure, ChannelGroup};
use eddyline::testing::TestChannel;
use eddyline::{Application, Channel, Error, Event, Pipeline, time};
use eddyline_http::websocket::{self, Close, Message, Messages, Options, Origins, Outgoing, Pong};
use eddyline_http::{Http, Router};
use flate2::write::DeflateEncoder;
use flate2::{Compression, Decompress, FlushDecompress};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::{pattern, seconds};

pub(crate) const TEXT: u8 = 0x81;
pub(crate) const BINARY: u8 = 0x82;
pub(crate) const CLOSE: u8 = 0x88;
pub(crate) const PING: u8 = 0x89;
pub(crate) const PONG: u8 = 0x8a;
const FINAL: u8 = 0x80;
pub(crate) const COMPRESSED: u8 = 0x40;
pub(crate) const DEFLATE: &str = "Sec-WebSocket-Extensions: permessage-deflate\r\n";

thread_local! {
    static HEARD: RefCell<Vec<String>> = RefCell::default();
}

/// Pings or closes when it is told to, and notes what comes of it.
struct Obedient;

impl Application<Messages> for Obedient {
    fn read(&mut self, message: Message<'_>, channel: &mut Channel<'_, Messages>) {
        match message.as_text() {
            Some("ping") => channel.write(Outgoing::ping(b"data")),
            Some("close") => channel.write(Outgoing::close(4000, &"é".repeat(100))),
            Some("panic") => panic!("on purpose"),
            _ => channel.write(format!("{:?}", websocket::subprotocol(channel))),
        }
        channel.write("after");
    }

    fn event(&mut self, event: Event, channel: &mut Channel<'_, Messages>) {
        if let Some(Pong(data)) = event.as_user() {
            HEARD.with_borrow_mut(|heard| heard.push(String::from_utf8_lossy(data).into()));
        }
        channel.pass(event);
    }

    fn closed(&mut self, channel: &mut Channel<'_, Messages>) {
        HEARD.with_borrow_mut(|heard| {
            heard.extend(Close::of(channel).map(|end| format!("{} {}", end.code, end.reason)))
        });
    }
}

pub(crate) fn site(options: Options) -> Router {
    let obedient = options.clone();
    Router::new()
        .get("/echo", move |request| options.accept(request).handle(|message, channel| channel.write(message)))
        .get("/obedient", move |request| obedient.accept(request).pipeline(Pipeline::on_link().finish(Obedient)))
        .get_async("/slow", async |request| {
            websocket::accept(&request).spawn(async |mut socket| {
                while let Some(message) = socket.read().await? {
                    time::sleep(seconds(100)).await;
                    socket.write(message).await?;
                }
                Ok(())
            })
        })
}

pub(crate) fn request(path: &str, fields: &str) -> String {
    format!(
        "GET {path} HTTP/1.1\r\nHost: example.org:8080\r\nUpgrade: WebSocket\r\nConnection: keep-alive, Upgrade\r\n\
         Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\nSec-WebSocket-Version: 13\r\n{fields}\r\n"
    )
}

fn send(options: Options, request: &str) -> (TestChannel, String) {
    let channel = TestChannel::new(Http::new(site(options)).pipeline());
    channel.receive(request);
    let answer = String::from_utf8(channel.take_output()).unwrap();
    (channel, answer)
}

fn open_with(options: Options, path: &str, fields: &str) -> TestChannel {
    let (channel, answer) = send(options, &request(path, fields));
    assert!(answer.starts_with("HTTP/1.1 101"), "{answer}");
    channel
}

fn open(path: &str) -> TestChannel {
    open_with(Options::default(), path, "")
}

/// A frame as a client sends it.
pub(crate) fn frame(first: u8, body: impl AsRef<[u8]>) -> Vec<u8> {
    let (body, mask) = (body.as_ref(), [0x37, 0xfa, 0x21, 0x3d]);
    let len = match body.len() {
        len @ 0..126 => vec![0x80 | len as u8],
        len @ 126..65_536 => [&[0xfe][..], &(len as u16).to_be_bytes()].concat(),
        len => [&[0xff][..], &(len as u64).to_be_bytes()].concat(),
    };
    let masked = body.iter().zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask);
    [first].into_iter().chain(len).chain(mask).chain(masked).collect()
}

/// The first byte and the body of each frame that the server has sent.
pub(crate) fn frames(channel: &TestChannel) -> Vec<(u8, Vec<u8>)> {
    let (output, mut frames) = (channel.take_output(), Vec::new());
    let mut rest = output.as_slice();
    while let [first, short, after @ ..] = rest {
        let width = [0, 2, 8][usize::from(short.saturating_sub(125))];
        let long = after[..width].iter().fold(0, |len, &byte| len << 8 | usize::from(byte));
        let len = if width == 0 { usize::from(*short) } else { long };
        assert!(len >= [0, 126, 0, 0, 65_536][width / 2], "the length is not in its shortest form");
        frames.push((*first, after[width..][..len].to_vec()));
        rest = &after[width + len..];
    }
    frames
}

pub(crate) fn closing(code: u16) -> (u8, Vec<u8>) {
    (CLOSE, code.to_be_bytes().to_vec())
}

pub(crate) fn deflate(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = DeflateEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).and_then(|()| encoder.flush()).unwrap();
    encoder.get_ref().strip_suffix(&[0, 0, 0xff, 0xff]).unwrap().to_vec()
}

fn inflate(bytes: &[u8], window_bits: u8) -> Vec<u8> {
    let (mut inflater, mut plain) = (Decompress::new_with_window_bits(false, window_bits), Vec::new());
    // In small steps, so that the inflater has only its window to look back into.
    for byte in [bytes, &[0, 0, 0xff, 0xff]].concat() {
        let mut step = Vec::with_capacity(8192);
        inflater.decompress_vec(&[byte], &mut step, FlushDecompress::Sync).unwrap();
        plain.extend(step);
    }
    plain
}

#[test]
fn the_handshake_is_answered_and_a_frame_that_came_with_it_is_not_lost() {
    let input = [request("/echo", "").as_bytes(), &frame(TEXT, "early")].concat();
    for split in 1..input.len() {
        let channel = TestChannel::new(Http::new(site(Options::default())).pipeline());
        channel.receive(&input[..split]);
        channel.receive(&input[split..]);
        let output = String::from_utf8_lossy(&channel.take_output()).into_owned();
        assert!(output.contains("\r\nsec-websocket-accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n"), "{output}");
        assert!(output.ends_with("\r\n\r\n\u{fffd}\x05early"), "{output}");
    }
}

#[test]
fn a_bad_handshake_is_refused_with_its_reason() {
    for (from, to, status, detail) in [
        ("Upgrade: WebSocket\r\n", "", 426, "upgrade: websocket"),
        (", Upgrade", "", 426, "takes a WebSocket"),
        ("HTTP/1.1", "HTTP/1.0", 426, "takes a WebSocket"),
        ("Version: 13", "Version: 8", 426, "sec-websocket-version: 13"),
        ("dGhlIHNh", "", 400, "16 bytes"),
    ] {
        let (_, answer) = send(Options::default(), &request("/echo", "").replace(from, to));
        assert!(answer[9..].starts_with(&status.to_string()) && answer.contains(detail), "{answer}");
    }
}

#[test]
fn only_pages_of_the_same_host_may_connect_unless_others_are_listed() {
    let listed = || Origins::Listed(vec!["https://app.test".into()]);
    for (origins, origin, status) in [
        (Origins::SameHost, "https://EXAMPLE.org", "101"),
        (Origins::SameHost, "https://example.org.evil.test", "403"),
        (Origins::SameHost, "null", "403"),
        (Origins::SameHost, "https://example.org\r\nOrigin: https://example.org", "403"),
        (Origins::SameHost, "https://public.test\r\nX-Forwarded-Host: public.test", "101"),
        (listed(), "https://app.test", "101"),
        (listed(), "http://app.test", "403"),
        (Origins::Any, "null", "101"),
    ] {
        let request = request("/echo", &format!("Origin: {origin}\r\n"));
        assert_eq!(&send(Options { origins, ..Options::default() }, &request).1[9..12], status, "{origin}");
    }
}

#[test]
fn the_servers_favourite_subprotocol_is_chosen() {
    let options = Options { subprotocols: vec!["v2".into(), "v1".into()], ..Options::default() };
    for (offer, chosen) in [("v1, v2", Some("v2")), ("v0", None)] {
        let (channel, answer) =
            send(options.clone(), &request("/obedient", &format!("Sec-WebSocket-Protocol: {offer}\r\n")));
        assert_eq!(answer.lines().find_map(|line| line.strip_prefix("sec-websocket-protocol: ")), chosen);
        channel.receive(frame(TEXT, "which"));
        assert_eq!(frames(&channel)[0].1, format!("{chosen:?}").as_bytes());
    }
}

#[test]
fn messages_of_each_length_form_come_back() {
    let channel = open("/echo");
    for len in [0, 1, 125, 126, 128, 129, 65_535, 65_536, 1 << 20] {
        channel.receive(frame(BINARY, pattern(len)));
        assert!(frames(&channel) == [(BINARY, pattern(len))], "{len}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(200) })]

    #[test]
    fn text_survives_any_fragments_pings_between_them_and_any_split(
        text in ".{0,150}", fragment in 1..200_usize, split in 1..300_usize, is_compressed: bool,
    ) {
        let channel = open_with(Options::default(), "/echo", DEFLATE);
        let body = if is_compressed { deflate(text.as_bytes()) } else { text.clone().into_bytes() };
        let mut input = frame(TEXT & !FINAL | if is_compressed { COMPRESSED } else { 0 }, "");
        for piece in body.chunks(fragment) {
            input.extend([frame(0, piece), frame(PING, [0xff])].concat());
        }
        input.extend(frame(FINAL, ""));
        input.chunks(split).for_each(|piece| channel.receive(piece));
        let mut output = frames(&channel);
        let (first, echo) = output.pop().unwrap();
        prop_assert_eq!(if first & COMPRESSED == 0 { echo } else { inflate(&echo, 15) }, text.as_bytes());
        prop_assert_eq!(output, vec![(PONG, vec![0xff]); body.len().div_ceil(fragment)]);
    }

    #[test]
    fn arbitrary_frames_never_panic_and_nothing_follows_a_close(
        input in prop::collection::vec((prop::sample::select(&[0, 1, 2, 0x41, 0x80, 0x81, 0xc2, 0x88, 0x89]), any::<Vec<u8>>()), 0..8),
    ) {
        let channel = open_with(Options::default(), "/echo", DEFLATE);
        channel.receive(input.into_iter().flat_map(|(first, body)| frame(first, body)).chain(frame(CLOSE, "")).collect::<Vec<_>>());
        let output = frames(&channel);
        prop_assert_eq!(output.iter().position(|frame| frame.0 == CLOSE), Some(output.len() - 1));
        prop_assert!(!matches!(channel.control().error(), Some(Error::Panicked(_))));
    }
}

#[test]
fn a_bad_frame_closes_with_its_code_after_earlier_replies() {
    let unfinished = frame(TEXT & !FINAL, "a");
    for (input, code) in [
        (b"\x81\x01x".to_vec(), 1002),
        (frame(TEXT | 0x20, ""), 1002),
        (frame(TEXT | COMPRESSED, ""), 1002),
        (frame(0x83, ""), 1002),
        (frame(PING & !FINAL, ""), 1002),
        (frame(PING, [0; 126]), 1002),
        (frame(FINAL, "orphan"), 1002),
        ([unfinished.clone(), frame(TEXT, "interloper")].concat(), 1002),
        (frame(CLOSE, [3]), 1002),
        (frame(CLOSE, 1005_u16.to_be_bytes()), 1002),
        (frame(CLOSE, 2999_u16.to_be_bytes()), 1002),
        (frame(CLOSE, [3, 232, 0xff]), 1007),
        (frame(TEXT, [0xc0, 0x80]), 1007),
        ([unfinished.clone(), frame(FINAL, [0xe2, 0x82])].concat(), 1007),
        ([unfinished, frame(0, [0xed, 0xa0, 0x80])].concat(), 1007),
        ([BINARY, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0].to_vec(), 1009),
    ] {
        let channel = open("/echo");
        channel.receive([frame(TEXT, "ok"), input.clone(), frame(PING, "")].concat());
        assert_eq!(frames(&channel), [(TEXT, b"ok".to_vec()), closing(code)], "{input:x?}");
        assert!(channel.output_has_ended() && channel.control().error().is_some());
    }
}

#[test]
fn the_size_limit_holds_against_fragments_and_inflation() {
    for max in [100, 100_000] {
        for (len, fits) in [(max, true), (max + 1, false)] {
            let zeros = vec![0; len];
            let fragments = [frame(BINARY & !FINAL, &zeros[..50]), frame(FINAL, &zeros[50..])].concat();
            for input in [frame(BINARY, &zeros), fragments, frame(BINARY | COMPRESSED, deflate(&zeros))] {
                let channel = open_with(Options { max_message_bytes: max, ..Options::default() }, "/echo", DEFLATE);
                channel.receive(input);
                assert_eq!(frames(&channel) != [closing(1009)], fits);
            }
        }
    }
}

#[test]
fn a_message_that_is_corrupt_only_past_the_limit_is_too_large() {
    let input = frame(BINARY | COMPRESSED, [&deflate(&[0; 101])[..], &[0, 0, 0xff, 0xff], &[0xff; 9]].concat());
    for (max, code) in [(100, 1009), (101, 1007)] {
        let channel = open_with(Options { max_message_bytes: max, ..Options::default() }, "/echo", DEFLATE);
        channel.receive(input.clone());
        assert_eq!(frames(&channel), [closing(code)]);
    }
}

#[test]
fn compression_is_agreed_only_on_a_valid_offer() {
    let agreed = "permessage-deflate; server_no_context_takeover; client_no_context_takeover";
    for (offer, compression, answer) in [
        ("permessage-deflate; client_max_window_bits", true, Some(agreed.to_owned())),
        ("x-other, permessage-deflate; bogus, permessage-deflate", true, Some(agreed.to_owned())),
        ("permessage-deflate; server_max_window_bits=\"9\"", true, Some(format!("{agreed}; server_max_window_bits=9"))),
        ("permessage-deflate; server_max_window_bits", true, None),
        ("permessage-deflate; client_max_window_bits=16", true, None),
        ("permessage-deflate; server_no_context_takeover; server_no_context_takeover", true, None),
        ("permessage-deflate", false, None),
    ] {
        let request = request("/echo", &format!("Sec-WebSocket-Extensions: {offer}\r\n"));
        let (_, head) = send(Options { compression, ..Options::default() }, &request);
        assert_eq!(head.lines().find_map(|line| line.strip_prefix("sec-websocket-extensions: ")), answer.as_deref());
    }
}

#[test]
fn each_message_is_compressed_alone_and_within_the_peers_window() {
    let message = (0..300).map(|number| format!("{} ", number * 7919)).collect::<String>().repeat(3).into_bytes();
    for bits in [8, 9, 15] {
        let offer = format!("Sec-WebSocket-Extensions: permessage-deflate; server_max_window_bits={bits}\r\n");
        let channel = open_with(Options::default(), "/echo", &offer);
        channel.receive(frame(TEXT | COMPRESSED, deflate(&message)).repeat(2));
        let output = frames(&channel);
        assert_eq!(output[0], output[1]);
        match bits {
            8 => assert_eq!(output[0], (TEXT, message.clone())),
            _ => assert!(output[0].0 == TEXT | COMPRESSED && inflate(&output[0].1, bits) == message),
        }
    }
}

#[test]
fn a_final_deflate_block_is_read_and_a_corrupt_one_harms_no_other_connection() {
    let (bad, good) =
        (open_with(Options::default(), "/echo", DEFLATE), open_with(Options::default(), "/echo", DEFLATE));
    bad.receive(frame(TEXT | COMPRESSED, [0xff; 9]));
    assert_eq!(frames(&bad), [closing(1007)]);
    good.receive(frame(TEXT | COMPRESSED, [0xf3, 0x48, 0xcd, 0xc9, 0xc9, 0x07, 0x00, 0x00]));
    assert_eq!(frames(&good), [(TEXT, b"Hello".to_vec())]);
}

#[test]
fn pongs_do_not_pile_up_for_a_peer_that_never_reads() {
    let channel = open("/echo");
    channel.control().set_backpressure(Backpressure::KeepReading);
    channel.set_window(Some(0));
    channel.receive([frame(PING, [0; 125]).repeat(10_000), frame(PING, "last")].concat());
    assert!(channel.control().backlog() < 140 << 10);
    channel.set_window(None);
    assert_eq!(frames(&channel).last(), Some(&(PONG, b"last".to_vec())));
}

#[test]
fn a_quiet_peer_is_pinged_and_dropped_only_if_it_does_not_answer() {
    let channel = open("/echo");
    channel.advance(seconds(21));
    for _ in 0..3 {
        assert_eq!(frames(&channel), [(PING, vec![])]);
        channel.receive(frame(PONG, ""));
        channel.advance(seconds(40));
    }
    channel.advance(seconds(20));
    assert_eq!(frames(&channel), [(PING, vec![]), closing(1011)]);
    assert!(matches!(channel.control().error(), Some(Error::Idle(_))));
}

#[test]
fn a_busy_task_neither_loses_its_peer_nor_its_last_reply() {
    let channel = open("/slow");
    channel.receive([frame(TEXT, "one"), frame(TEXT, "two"), frame(CLOSE, [3, 232])].concat());
    channel.advance(seconds(201));
    let output: Vec<_> = frames(&channel).into_iter().filter(|frame| frame.0 != PING).collect();
    assert_eq!(output, [(TEXT, b"one".to_vec()), (TEXT, b"two".to_vec()), closing(1000)]);
}

#[test]
fn the_application_hears_pongs_and_how_the_peer_ended() {
    let channel = open("/obedient");
    channel.receive(frame(TEXT, "ping"));
    assert_eq!(frames(&channel)[0], (PING, b"data".to_vec()));
    channel.receive([frame(PONG, "data"), frame(CLOSE, b"\x0f\xa1bye"), frame(TEXT, "too late")].concat());
    assert_eq!(frames(&channel), [closing(4001)]);
    channel.end_input();
    open("/obedient").end_input();
    assert_eq!(HEARD.take(), ["data", "4001 bye", "1006 "]);
}

#[test]
fn nothing_is_sent_after_a_close_and_its_reason_is_cut_at_a_character() {
    let channel = open("/obedient");
    channel.receive([frame(TEXT, "close"), frame(PING, "")].concat());
    channel.advance(Duration::from_secs(1));
    assert_eq!(frames(&channel), [(CLOSE, [&4000_u16.to_be_bytes(), "é".repeat(61).as_bytes()].concat())]);
}

#[test]
fn a_panic_says_1011_and_a_hang_up_inside_a_message_is_an_error() {
    let channel = open("/obedient");
    channel.receive(frame(TEXT, "panic"));
    assert_eq!(frames(&channel), [closing(1011)]);

    let channel = open("/echo");
    channel.receive(frame(TEXT & !FINAL, "half"));
    channel.end_input();
    assert!(matches!(channel.control().error(), Some(Error::Truncated(4))));
}

#[test]
fn a_shutdown_lets_the_current_message_finish_and_says_going_away() {
    let channel = open("/echo");
    channel.receive(frame(TEXT & !FINAL, "ha"));
    channel.on_loop(|| channel.control().fire_event(Event::Shutdown));
    channel.receive(frame(FINAL, "lf"));
    assert_eq!(frames(&channel), [(TEXT, b"half".to_vec()), closing(1001)]);
}

#[test]
fn a_group_reaches_plain_and_compressing_members_and_sends_nothing_after_a_close() {
    let room = ChannelGroup::new().then(websocket::Broadcast);
    let [plain, compressing] = ["", DEFLATE].map(|fields| {
        let room = room.clone();
        let router = Router::new().get("/", move |request| {
            let room = room.clone();
            websocket::accept(request).handle(move |message, channel| {
                match message.as_text() {
                    Some("join") => drop(room.join(channel.id(), &channel.handle())),
                    _ => channel.write(Outgoing::close(4000, "")),
                }
                room.broadcast(message).unwrap();
            })
        });
        let channel = TestChannel::new(Http::new(router).pipeline());
        channel.receive(request("/", fields));
        assert!(channel.take_output().starts_with(b"HTTP/1.1 101"));
        channel.receive(frame(TEXT, "join"));
        channel
    });
    assert!(room.broadcast(Outgoing::close(4000, "")).is_err());
    plain.receive(frame(TEXT, "bye"));
    let text = |text: &str| (TEXT, text.as_bytes().to_vec());
    assert_eq!(frames(&plain), [text("join"), text("join"), closing(4000)]);
    assert_eq!(frames(&compressing), [text("join"), text("bye")]);
}

#[test]
fn long_compressed_messages_are_inflated_over_many_turns_and_stay_in_order() {
    let turns = || eddyline::event_loop::handle().stats().turns;
    let report = move |message: Message<'_>, channel: &mut Channel<'_, Messages>| {
        channel.write(format!("{} {}", message.as_bytes().len(), turns()));
    };
    let router = Router::new().get("/", move |request| websocket::accept(request).handle(report));
    let channel = TestChannel::new(Http::new(router).pipeline());
    channel.receive(request("/", DEFLATE));
    channel.take_output();
    let compressed = |len| frame(BINARY | COMPRESSED, deflate(&vec![0; len]));
    channel.receive([compressed(16 << 20), compressed(400_000).repeat(20), frame(TEXT, "last")].concat());
    let numbers = |(_, text): (u8, Vec<u8>)| {
        Vec::from_iter(str::from_utf8(&text).unwrap().split(' ').map(|number| number.parse().unwrap()))
    };
    let heard: Vec<Vec<u64>> = frames(&channel).into_iter().map(numbers).collect();
    assert_eq!(Vec::from_iter(heard.iter().map(|report| report[0])), [&[16 << 20][..], &[400_000; 20], &[4]].concat());
    assert!(heard[0][1] >= 8 && heard[21][1] - heard[0][1] >= 6, "{heard:?}");
}
