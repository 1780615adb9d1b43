//! The HTTP/2 server, frame by frame on a channel in memory.

use std::collections::BTreeMap;

use eddyline::Event;
use eddyline::testing::TestChannel;
use eddyline_http::Limits;

use crate::support::*;

pub(crate) const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RESET: u8 = 3;
pub(crate) const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
const CONTINUATION: u8 = 9;
const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;
const PADDED: u8 = 8;
const PROTOCOL_ERROR: u32 = 1;
const INTERNAL_ERROR: u32 = 2;
const REFUSED_STREAM: u32 = 7;
const CANCEL: u32 = 8;
pub(crate) const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

#[derive(Debug)]
struct Frame {
    kind: u8,
    flags: u8,
    stream: u32,
    payload: Vec<u8>,
}

pub(crate) fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

pub(crate) fn head(stream: u32, method: &str, path: &str, fields: &[(&str, &str)]) -> Vec<u8> {
    let pseudo = [(":method", method), (":scheme", "http"), (":authority", "x"), (":path", path)];
    let literal = |(name, value): &(&str, &str)| {
        [&[0, name.len() as u8], name.as_bytes(), &[value.len() as u8], value.as_bytes()].concat()
    };
    let block: Vec<u8> = pseudo.iter().chain(fields).flat_map(literal).collect();
    frame(HEADERS, END_HEADERS | if method == "POST" { 0 } else { END_STREAM }, stream, &block)
}

fn request(stream: u32, path: &str) -> Vec<u8> {
    head(stream, "GET", path, &[])
}

fn initial_window(bytes: u32) -> Vec<u8> {
    frame(SETTINGS, 0, 0, &[&[0, 4][..], &bytes.to_be_bytes()].concat())
}

fn open_with(limits: Limits) -> TestChannel {
    let channel = connect_with(limits);
    channel.receive([PREFACE, &frame(SETTINGS, 0, 0, &[]), &frame(SETTINGS, ACK, 0, &[])].concat());
    channel.take_output();
    channel
}

fn open() -> TestChannel {
    open_with(Limits::default())
}

fn frames(channel: &TestChannel) -> Vec<Frame> {
    let output = channel.take_output();
    let (mut rest, mut frames) = (&output[..], Vec::new());
    while let Some(header) = rest.split_off(..9) {
        let payload = rest.split_off(..number(header) as usize >> 8).unwrap().to_vec();
        frames.push(Frame { kind: header[3], flags: header[4], stream: number(&header[5..]), payload });
    }
    frames
}

fn number(bytes: &[u8]) -> u32 {
    u32::from_be_bytes(bytes[..4].try_into().unwrap())
}

fn data(frames: &[Frame], stream: u32) -> Vec<u8> {
    frames
        .iter()
        .filter(|frame| (frame.kind, frame.stream) == (DATA, stream))
        .flat_map(|frame| &frame.payload)
        .copied()
        .collect()
}

/// The stream and the leading number of each frame of one kind.
fn numbers(frames: &[Frame], kind: u8) -> Vec<(u32, u32)> {
    frames.iter().filter(|frame| frame.kind == kind).map(|frame| (frame.stream, number(&frame.payload))).collect()
}

fn upload(channel: &TestChannel, stream: u32, len: usize) {
    pattern(len).chunks(16_384).for_each(|chunk| channel.receive(frame(DATA, 0, stream, chunk)));
}

#[test]
fn the_preface_is_recognised_at_any_split() {
    let input = [PREFACE, &frame(SETTINGS, 0, 0, &[]), &request(1, "/")].concat();
    for at in 0..input.len() {
        let channel = connect();
        channel.receive(&input[..at]);
        channel.receive(&input[at..]);
        assert_eq!(data(&frames(&channel), 1), b"home");
    }
}

#[test]
fn handlers_see_the_same_fields_as_on_http_1() {
    let channel = open();
    channel.receive(head(1, "GET", "/headers", &[("cookie", "a=1"), ("host", "X"), ("cookie", "b=2")]));
    assert_eq!(data(&frames(&channel), 1), br#"{"host": "x", "cookie": "a=1; b=2"}"#);
}

#[test]
fn paths_are_routed_in_their_normal_form() {
    let channel = open();
    channel.receive(request(1, "//x/../%62ig/2"));
    assert_eq!(data(&frames(&channel), 1), pattern(2));
}

#[test]
fn a_malformed_request_or_a_failure_costs_only_its_own_stream() {
    let channel = open();
    channel.receive([head(1, "GET", "/", &[("host", "other")]), head(3, "GET", "/", &[("a", " b")])].concat());
    channel
        .receive([request(5, "/stream?fail=true"), request(7, "/stream?len=4"), request(9, "/panic-later")].concat());
    channel.receive([request(11, "/upgrade"), request(13, "/slow"), request(15, "/")].concat());
    let frames = frames(&channel);
    assert_eq!(
        numbers(&frames, RESET),
        [(1, PROTOCOL_ERROR), (3, PROTOCOL_ERROR), (5, INTERNAL_ERROR), (7, INTERNAL_ERROR)]
    );
    assert_eq!(data(&frames, 9), b"Internal Server Error\n");
    assert_eq!(channel.on_loop(|| eddyline::event_loop::handle().stats().panics), 1);
    assert_eq!(data(&frames, 11), b"an upgrade needs HTTP/1.1\n");
    assert_eq!((data(&frames, 13), data(&frames, 15)), (vec![], b"home".to_vec()));
}

#[test]
fn discarded_data_and_padding_are_credited_back() {
    let channel = open_with(Limits { max_streams: 8, ..Limits::default() });
    for stream in (1..40).step_by(2) {
        let padded = frame(DATA, PADDED, stream, &[255; 1000]).repeat(1000);
        channel.receive([head(stream, "POST", "/nowhere", &[]), padded].concat());
    }
    let frames = frames(&channel);
    let credit: u32 = numbers(&frames, WINDOW_UPDATE).iter().filter(|(stream, _)| *stream == 0).map(|(_, by)| by).sum();
    assert!(credit > 15_000_000 && numbers(&frames, GOAWAY).is_empty(), "{credit}");
}

#[test]
fn a_stalled_stream_blocks_no_other_in_either_direction() {
    let channel = open_with(Limits { max_streams: 8, ..Limits::default() });
    channel.receive([head(1, "POST", "/hang", &[]), request(3, "/endless"), head(5, "POST", "/echo", &[])].concat());
    channel.receive(frame(WINDOW_UPDATE, 0, 0, &1_000_000_u32.to_be_bytes()));
    upload(&channel, 1, 1 << 20);
    upload(&channel, 5, 50_000);
    channel.receive(frame(DATA, END_STREAM, 5, &[]));
    let frames = frames(&channel);
    assert_eq!((data(&frames, 3).len(), data(&frames, 5)), (65_535, pattern(50_000)));
    assert!(numbers(&frames, WINDOW_UPDATE).iter().all(|(stream, _)| *stream != 1) && PRODUCED.get() < 300_000);
}

#[test]
fn a_request_gets_through_while_a_response_keeps_the_channel_full() {
    let channel = open();
    channel.set_window(Some(0));
    channel.receive([initial_window(1 << 30), frame(WINDOW_UPDATE, 0, 0, &(1_u32 << 30).to_be_bytes())].concat());
    channel.receive(request(1, "/endless"));
    channel.receive(request(3, "/"));
    channel.set_window(Some(2_000_000));
    assert!(channel.take_output().windows(4).any(|bytes| bytes == b"home"));
    assert!(channel.control().backlog() < 500_000);
}

#[test]
fn excess_streams_are_refused_and_the_connection_lives() {
    let channel = open_with(Limits { max_streams: 2, ..Limits::default() });
    channel.receive([request(1, "/slow"), request(3, "/slow"), request(5, "/")].concat());
    assert_eq!(numbers(&frames(&channel), RESET), [(5, REFUSED_STREAM)]);
    channel.advance(seconds(2));
    channel.receive(request(7, "/"));
    assert_eq!(data(&frames(&channel), 7), b"home");
}

#[test]
fn a_reset_stops_its_handler_and_cannot_evade_the_limit() {
    let channel = open_with(Limits { max_streams: 2, ..Limits::default() });
    for stream in [1, 3, 5, 7] {
        channel.receive(request(stream, "/hang"));
        assert_eq!(HANGING.get(), 1);
        channel.receive(frame(RESET, 0, stream, &CANCEL.to_be_bytes()));
        assert_eq!(HANGING.get(), 0);
    }
    channel.receive(request(9, "/hang"));
    assert_eq!(numbers(&frames(&channel), RESET), [(9, REFUSED_STREAM)]);
    channel.advance(seconds(2));
    channel.receive(request(11, "/hang"));
    assert_eq!(HANGING.get(), 1);
    channel.reset();
    assert_eq!(HANGING.get(), 0);
}

#[test]
fn floods_of_cheap_frames_end_the_connection_or_stop_being_read() {
    let endless_head = [frame(HEADERS, 0, 1, &[]), frame(CONTINUATION, 0, 1, &[]).repeat(10_000)].concat();
    let empty_data = [head(1, "POST", "/hang", &[]), frame(DATA, 0, 1, &[]).repeat(100_000)].concat();
    for flood in [endless_head, empty_data] {
        let channel = open();
        channel.receive(flood);
        assert!(numbers(&frames(&channel), GOAWAY).len() == 1 && channel.output_has_ended());
    }
    for flood in [frame(PING, 0, 0, &[0; 8]), frame(SETTINGS, 0, 0, &[])] {
        let channel = open();
        channel.set_window(Some(0));
        (0..20).for_each(|_| channel.receive(flood.repeat(3000)));
        assert!(channel.control().is_paused() && channel.control().backlog() < 300_000);
    }
}

#[test]
fn a_window_that_settings_made_negative_is_honoured() {
    let channel = open();
    channel.receive([initial_window(10), request(1, "/big/100")].concat());
    assert_eq!(data(&frames(&channel), 1).len(), 10);
    channel.receive([initial_window(0), frame(WINDOW_UPDATE, 0, 1, &13_u32.to_be_bytes())].concat());
    assert_eq!(data(&frames(&channel), 1), [10, 11, 12]);
}

#[test]
fn shutdown_warns_waits_a_round_trip_and_loses_no_request() {
    let channel = open();
    channel.receive([request(1, "/slow"), request(3, "/events")].concat());
    channel.control().fire_event(Event::Shutdown);
    let warning = frames(&channel);
    assert_eq!(numbers(&warning, GOAWAY), [(0, u32::MAX >> 1)]);
    channel.receive([request(5, "/slow"), request(7, "/events")].concat());
    channel.receive(frame(PING, ACK, 0, &warning.iter().find(|frame| frame.kind == PING).unwrap().payload));
    channel.advance(seconds(2));
    let frames = frames(&channel);
    assert_eq!(numbers(&frames, GOAWAY)[0], (0, 7));
    assert!(data(&frames, 1) == b"slow" && data(&frames, 5) == b"slow" && channel.output_has_ended());
}

#[test]
fn requests_are_answered_after_the_client_has_ended_its_input() {
    let channel = open();
    channel.receive(request(1, "/slow"));
    channel.end_input();
    channel.advance(seconds(2));
    assert!(data(&frames(&channel), 1) == b"slow" && channel.control().is_closed());
}

#[test]
fn no_kind_of_waiting_holds_a_connection_for_ever() {
    let ping = frame(PING, 0, 0, &[0; 8]);
    for (input, answer) in [
        (vec![], &b""[..]),
        (request(1, "/"), b"home"),
        (head(1, "POST", "/echo", &[]), b"less than 1024 bytes of the body arrived in 60s\n"),
        ([initial_window(0), request(1, "/")].concat(), b""),
        ([initial_window(0), request(1, "/endless")].concat(), b""),
    ] {
        let channel = open();
        channel.receive(input);
        for _ in 0..15 {
            channel.advance(seconds(10));
            channel.receive(&ping);
        }
        assert!(data(&frames(&channel), 1) == answer && channel.output_has_ended());
    }
    let patient = open();
    patient.receive(request(1, "/hang"));
    patient.advance(seconds(3600));
    assert!(!patient.output_has_ended());
}

#[test]
fn continue_and_trailers_pass_through() {
    let channel = open();
    channel.receive(head(1, "POST", "/relay", &[("expect", "100-continue")]));
    channel.receive([frame(DATA, 0, 1, b"hi"), frame(HEADERS, END_HEADERS | END_STREAM, 1, b"\0\x01a\x01b")].concat());
    let kinds: Vec<_> = frames(&channel).iter().map(|frame| (frame.kind, frame.flags & END_STREAM)).collect();
    assert_eq!(kinds, [(HEADERS, 0), (HEADERS, 0), (DATA, 0), (HEADERS, END_STREAM)]);
}

#[test]
fn an_unwanted_body_is_cut_off_only_if_it_is_long_and_never_together_with_the_refusal() {
    let channel = open();
    channel.receive([head(1, "POST", "/nowhere", &[]), head(3, "POST", "/nowhere", &[])].concat());
    upload(&channel, 1, 200_000);
    upload(&channel, 3, 2 << 20);
    let at_once = frames(&channel);
    assert_eq!((data(&at_once, 3), numbers(&at_once, RESET)), (b"Not Found\n".to_vec(), vec![]));
    channel.advance(seconds(2));
    assert_eq!(numbers(&frames(&channel), RESET), [(3, 0)]);
}

/// A client that uploads bodies of one length on many streams in turn, as fast as the windows let it.
struct Uploads {
    channel: TestChannel,
    len: usize,
    /// By stream, with the connection at 0.
    windows: BTreeMap<u32, usize>,
    sent: BTreeMap<u32, usize>,
    heard: Vec<Frame>,
}

impl Uploads {
    fn start(limits: Limits, path: &str, count: u32, len: usize) -> Self {
        let channel = connect_with(limits);
        channel.receive([PREFACE, &frame(SETTINGS, 0, 0, &[]), &frame(SETTINGS, ACK, 0, &[])].concat());
        let greeting = frames(&channel);
        let setting = greeting[0].payload.chunks(6).find(|setting| setting[1] == 4);
        let window = setting.map_or(65_535, |setting| number(&setting[2..])) as usize;
        let sent: BTreeMap<_, _> = (0..count).map(|index| (2 * index + 1, 0)).collect();
        let whole = (0, 65_535 + numbers(&greeting, WINDOW_UPDATE)[0].1 as usize);
        let windows = sent.keys().map(|&stream| (stream, window)).chain([whole]).collect();
        sent.keys().for_each(|&stream| channel.receive(head(stream, "POST", path, &[])));
        let mut uploads = Self { channel, len, windows, sent, heard: Vec::new() };
        uploads.send();
        uploads
    }

    fn send(&mut self) {
        loop {
            let (frames, mut input) = (frames(&self.channel), Vec::new());
            for (stream, by) in numbers(&frames, WINDOW_UPDATE) {
                *self.windows.get_mut(&stream).unwrap() += by as usize;
            }
            self.heard.extend(frames);
            for (&stream, sent) in &mut self.sent {
                let len = (self.len - *sent).min(16_384).min(self.windows[&stream]).min(self.windows[&0]);
                if len > 0 {
                    *sent += len;
                    [0, stream].iter().for_each(|payer| *self.windows.get_mut(payer).unwrap() -= len);
                    input.extend(frame(DATA, if *sent == self.len { END_STREAM } else { 0 }, stream, &vec![0; len]));
                }
            }
            if input.is_empty() {
                return;
            }
            self.channel.receive(input);
        }
    }

    fn whole(&self) -> usize {
        self.sent.values().filter(|&&sent| sent == self.len).count()
    }

    fn answered(&self) -> usize {
        self.sent.keys().filter(|&&stream| data(&self.heard, stream) == self.len.to_string().as_bytes()).count()
    }
}

/// So many streams that each has the smallest window.
fn with_budget(max_gathered_bytes: usize) -> Limits {
    Limits { max_gathered_bytes, max_streams: 1024, ..Limits::default() }
}

#[test]
fn gathered_bodies_stay_within_the_budget_and_all_get_their_turn() {
    let (len, budget, count) = (1 << 20, 3 << 20, 12);
    let mut uploads = Uploads::start(with_budget(budget), "/slow", count as u32, len);
    for _ in 0..count {
        let held = uploads.sent.values().sum::<usize>() - uploads.answered() * len;
        assert!(held <= budget + len + count * (144 << 10), "{held}");
        uploads.channel.advance(seconds(101));
        uploads.send();
    }
    assert_eq!(uploads.answered(), count, "a wait for the budget is not the client's fault");
}

#[test]
fn bodies_that_fit_the_budget_and_small_ones_never_wait() {
    assert_eq!(Uploads::start(with_budget(4 << 20), "/slow", 4, 1 << 20).whole(), 4);
    assert_eq!(Uploads::start(with_budget(0), "/slow", 4, 1 << 20).whole(), 1);
    assert_eq!(Uploads::start(with_budget(0), "/slow", 4, 64 << 10).whole(), 4);
}

#[test]
fn a_cancelled_upload_gives_its_place_to_the_next() {
    let mut uploads = Uploads::start(with_budget(0), "/slow", 2, 1 << 20);
    uploads.channel.receive(frame(RESET, 0, 1, &CANCEL.to_be_bytes()));
    uploads.send();
    assert_eq!(uploads.whole(), 2);
}

#[test]
fn with_every_stream_at_the_end_of_its_window_the_connection_has_room() {
    let uploads = Uploads::start(Limits::default(), "/hang", 200, 1 << 20);
    assert!(uploads.windows.iter().all(|(&stream, &window)| stream == 0 || window == 0));
    assert!(uploads.sent.values().sum::<usize>() <= (64 << 20) + 200 * (80 << 10));
    assert_eq!(numbers(&uploads.heard, RESET), []);
}

#[test]
fn only_a_streamed_body_of_no_declared_length_may_be_quiet_for_long() {
    let late = &b"less than 1024 bytes of the body arrived in 60s\n"[..];
    for (path, fields, quiet, answer) in [
        ("/count", &[][..], 3600, &b"2"[..]),
        ("/count", &[("content-length", "2")], 59, b"2"),
        ("/count", &[("content-length", "2")], 61, late),
        ("/echo", &[], 59, b"ab"),
        ("/echo", &[], 61, late),
    ] {
        let channel = open();
        channel.receive([head(1, "POST", path, fields), frame(DATA, 0, 1, b"a")].concat());
        channel.advance(seconds(quiet));
        channel.receive(frame(DATA, END_STREAM, 1, b"b"));
        assert_eq!(data(&frames(&channel), 1), answer, "{path} {fields:?} after {quiet} s");
    }
}
