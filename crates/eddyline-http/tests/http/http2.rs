//! The HTTP/2 server, frame by frame on a channel in memory. The rules that it shares with other versions are
//! tested in `exchange`.

use std::collections::BTreeMap;

use eddyline::Event;
use eddyline::testing::TestChannel;
use eddyline_http::Limits;

use crate::frames::*;
use crate::support::*;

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
    assert_eq!(data(&frames, 11), b"an upgrade needs HTTP/1.1 and a complete request\n");
    assert_eq!((data(&frames, 13), data(&frames, 15)), (vec![], b"home".to_vec()));
}

#[test]
fn a_stalled_stream_blocks_no_other_in_either_direction() {
    let channel = open_with(Limits { max_streams: 8, ..Limits::default() });
    channel.receive([head(1, "POST", "/hang", &[]), request(3, "/endless"), head(5, "POST", "/echo", &[])].concat());
    channel.receive(frame(WINDOW_UPDATE, 0, 0, &1_000_000_u32.to_be_bytes()));
    upload(&channel, 1, 65_535);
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
fn a_window_that_settings_made_negative_is_honoured() {
    let channel = open();
    channel.receive([initial_window(10), request(1, "/big/100")].concat());
    assert_eq!(data(&frames(&channel), 1).len(), 10);
    channel.receive([initial_window(0), frame(WINDOW_UPDATE, 0, 1, &13_u32.to_be_bytes())].concat());
    assert_eq!(data(&frames(&channel), 1), [10, 11, 12]);
}

/// The h2 crate widens its windows only when the acknowledgement arrives, and resets a stream whose data comes first.
#[test]
fn settings_are_acknowledged_before_data_uses_the_window_that_they_widen() {
    let channel = open();
    channel.receive([initial_window(10), request(1, "/big/100")].concat());
    channel.take_output();
    channel.receive(initial_window(100));
    let sent = Vec::from_iter(frames(&channel).iter().map(|frame| (frame.kind, frame.flags)));
    assert_eq!(sent, [(SETTINGS, ACK), (DATA, END_STREAM)]);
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
fn a_reset_stops_its_handler_and_frees_its_place() {
    let channel = open_with(Limits { max_streams: 1, ..Limits::default() });
    for stream in ids(4) {
        channel.receive(request(stream, "/hang"));
        assert_eq!(HANGING.get(), 1);
        channel.receive(cancel(stream));
        assert_eq!(HANGING.get(), 0);
    }
}

#[test]
fn data_and_padding_that_are_discarded_are_credited_back() {
    let channel = open();
    channel.receive(head(1, "POST", "/nowhere", &[]));
    for _ in 0..2 {
        (0..1000).for_each(|_| channel.receive(frame(DATA, PADDED, 1, &[255; 10_000])));
        channel.advance(seconds(2));
    }
    let frames = frames(&channel);
    let credit: u32 = numbers(&frames, WINDOW_UPDATE).iter().filter(|(stream, _)| *stream == 0).map(|(_, by)| by).sum();
    assert!(credit > 15_000_000 && goaway_code(&frames).is_none(), "{credit}");
}

#[test]
fn an_unwanted_body_is_cut_off_unless_it_is_short_and_never_together_with_the_refusal() {
    let channel = open();
    channel.receive(
        [head(1, "POST", "/nowhere", &[("content-length", "200000")]), head(3, "POST", "/nowhere", &[])].concat(),
    );
    upload(&channel, 1, 100_000);
    upload(&channel, 3, 2 << 20);
    let at_once = frames(&channel);
    assert_eq!((data(&at_once, 3), numbers(&at_once, RESET)), (b"Not Found\n".to_vec(), vec![]));
    channel.advance(seconds(2));
    assert_eq!(numbers(&frames(&channel), RESET), [(3, NO_ERROR)]);
}

#[test]
fn bodies_that_follow_all_the_heads_reach_their_own_requests_at_any_split() {
    let heads = ids(3).flat_map(|id| head(id, "POST", "/echo", &[])).collect();
    let (whole, part) = (frame(DATA, END_STREAM, 5, b"five"), frame(DATA, 0, 1, b"o"));
    let input = [heads, request(7, "/"), whole, part, cancel(3), frame(DATA, END_STREAM, 1, b"ne")].concat();
    for at in 0..input.len() {
        let channel = open();
        channel.receive(&input[..at]);
        channel.receive(&input[at..]);
        let frames = frames(&channel);
        assert_eq!([1, 3, 5, 7].map(|id| data(&frames, id)), [&b"one"[..], b"", b"five", b"home"]);
    }
}

#[test]
fn downloads_take_turns_so_that_a_short_one_is_not_held_up() {
    let channel = open();
    channel.set_window(Some(0));
    channel.receive(
        [wide_windows(), request(1, "/big/5000000"), request(3, "/big/5000000"), request(5, "/big/100000")].concat(),
    );
    channel.set_window(Some(2_000_000));
    let frames = frames(&channel);
    let [first, second, short] = [1, 3, 5].map(|id| data(&frames, id).len());
    assert!(short == 100_000 && first.abs_diff(second) <= 250_000, "{first} {second} {short}");
}

#[test]
fn a_receive_window_grows_while_its_reader_keeps_up_and_shrinks_when_the_client_slows() {
    let channel = open();
    channel.receive(head(1, "POST", "/count", &[]));
    let grants = |len, pause| {
        for _ in 0..len / (64 << 10) {
            upload(&channel, 1, 64 << 10);
            channel.advance(seconds(pause));
        }
        Vec::from_iter(numbers(&frames(&channel), WINDOW_UPDATE).iter().filter(|(id, _)| *id == 1).map(|(_, by)| *by))
    };
    assert!(grants(4 << 20, 0).iter().any(|&by| by > 2 << 20));
    assert!(grants(8 << 20, 1).last().is_some_and(|&by| by < 512 << 10));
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

fn with_budget(max_gathered_bytes: usize) -> Limits {
    Limits { max_gathered_bytes, ..Limits::default() }
}

#[test]
fn gathered_bodies_stay_within_the_budget_and_all_get_their_turn() {
    let (len, budget, count) = (6 << 20, 8 << 20, 10);
    let mut uploads = Uploads::start(with_budget(budget), "/slow", count as u32, len);
    let all_windows = (16 << 20) + count * (128 << 10);
    for _ in 0..count {
        let held = uploads.sent.values().sum::<usize>() - uploads.answered() * len;
        assert!(held <= budget + len + all_windows, "{held}");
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
fn bodies_that_nobody_reads_get_no_more_than_their_first_windows() {
    let uploads = Uploads::start(Limits::default(), "/hang", 200, 1 << 20);
    assert!(uploads.sent.values().all(|&sent| sent == 65_535) && uploads.windows[&0] > 0);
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
