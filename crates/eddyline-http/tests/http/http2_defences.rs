//! What an HTTP/2 client cannot make the server do, and the busy clients that must not be mistaken for such a one.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use eddyline::testing::TestChannel;
use eddyline_http::{Body, Http, Limits, Response, Router};

use crate::frames::*;
use crate::support::*;

/// How many useless frames, or resets, a connection may send at once.
const BURST: usize = 1000;
/// How much a server holds for responses beyond 32 on each connection.
const RESERVE_BYTES: usize = 128 << 20;

/// Checks that the server says to calm down and closes, having sent little.
#[track_caller]
fn assert_calmed(channel: &TestChannel) -> Vec<Frame> {
    let frames = frames(channel);
    assert_eq!(goaway_code(&frames), Some(ENHANCE_YOUR_CALM));
    assert!(frames.len() <= 2 * BURST + 10 && channel.output_has_ended(), "{} frames", frames.len());
    frames
}

/// A server whose handler at `/count` counts its calls, and answers with `len` bytes or never.
fn counting_server(len: Option<usize>) -> (Http, impl Fn() -> usize) {
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = calls.clone();
    let router = Router::new().get("/", |_| "home").get_async("/count", move |_| {
        counter.fetch_add(1, Ordering::Relaxed);
        async move { if let Some(len) = len { vec![0; len] } else { std::future::pending().await } }
    });
    let huge = Bytes::from(vec![0; RESERVE_BYTES]);
    (Http::new(router.get("/huge", move |_| huge.clone())), move || calls.load(Ordering::Relaxed))
}

fn counting(len: Option<usize>) -> (TestChannel, impl Fn() -> usize) {
    let (http, calls) = counting_server(len);
    (open_to(&http), calls)
}

/// A connection whose unread responses fill its own places and the server's reserve.
fn use_up_reserve(http: &Http) -> TestChannel {
    let channel = open_to(http);
    channel.receive([initial_window(0), ids(33).flat_map(|id| request(id, "/huge")).collect()].concat());
    channel
}

#[test]
fn rapid_reset_ends_the_connection_whoever_sends_the_resets() {
    let resets: [fn(u32) -> Vec<u8>; 4] =
        [cancel, |id| window_update(id, 0), |id| window_update(id, u32::MAX >> 1), |id| frame(DATA, 0, id, b"late")];
    for reset in resets {
        let (channel, calls) = counting(None);
        channel.receive(Vec::from_iter(ids(20_000).flat_map(|id| [request(id, "/count"), reset(id)].concat())));
        assert_calmed(&channel);
        assert!(calls() <= BURST + 1, "{} handlers ran", calls());
    }
}

#[test]
fn cancelling_at_an_ordinary_rate_or_among_real_requests_goes_on_for_ever() {
    let (channel, calls) = counting(None);
    let mut ids = ids(u32::MAX / 2);
    let mut next = |path| ids.next().map(|id| (id, request(id, path))).unwrap();
    channel.receive(wide_windows());
    for _ in 0..30 {
        channel.receive(Vec::from_iter(
            (0..100).map(|_| next("/count")).flat_map(|(id, head)| [head, cancel(id)].concat()),
        ));
        channel.advance(seconds(1));
    }
    for _ in 0..3000 {
        let (id, head) = next("/count");
        channel.receive([head, cancel(id), next("/").1].concat());
    }
    assert_eq!((calls(), goaway_code(&frames(&channel))), (6000, None));
}

#[test]
fn floods_of_frames_that_achieve_nothing_end_the_connection() {
    let upload = head(1, "POST", "/hang", &[]);
    for (start, flood) in [
        (frame(HEADERS, 0, 1, &[]), frame(CONTINUATION, 0, 1, &[])),
        (frame(HEADERS, 0, 1, &[]), frame(CONTINUATION, 0, 1, &[0x82])),
        (vec![], frame(PING, 0, 0, &[0; 8])),
        (vec![], frame(PING, ACK, 0, &[0; 8])),
        (vec![], frame(SETTINGS, 0, 0, &[])),
        (vec![], frame(SETTINGS, ACK, 0, &[])),
        (vec![], frame(PRIORITY, 0, 3, &[0; 5])),
        (vec![], frame(GOAWAY, 0, 0, &[0; 8])),
        (vec![], frame(0xee, 0, 0, &[])),
        (vec![], window_update(0, 1)),
        (upload.clone(), frame(DATA, 0, 1, &[])),
        (upload.clone(), frame(DATA, PADDED, 1, &[0])),
        (upload, cancel(1)),
        (request(1, "/"), frame(DATA, 0, 1, &[])),
        (request(1, "/"), [frame(DATA, 0, 1, &[]), frame(HEADERS, END_HEADERS, 1, &[])].concat()),
    ] {
        let channel = open();
        channel.set_window(Some(0));
        channel.receive([start, flood.repeat(20 * BURST)].concat());
        assert!(channel.control().is_closing() && channel.control().backlog() < 20_000, "{flood:?}");
        channel.set_window(None);
        assert_calmed(&channel);
    }
}

#[test]
fn floods_of_malformed_or_excess_requests_end_the_connection() {
    let floods: [fn(u32) -> Vec<u8>; 2] = [|id| frame(HEADERS, END_HEADERS, id, &[]), |id| request(id, "/hang")];
    for flood in floods {
        let channel = open();
        channel.receive(Vec::from_iter(ids(20_000).flat_map(flood)));
        assert_calmed(&channel);
        assert_eq!(HANGING.get(), 0);
    }
}

#[test]
fn pings_that_come_slowly_or_with_traffic_are_answered_for_ever() {
    let (channel, ping) = (open(), frame(PING, 0, 0, &[0; 8]));
    channel.receive([wide_windows(), request(1, "/hang")].concat());
    for _ in 0..30 {
        channel.receive(ping.repeat(100));
        channel.advance(seconds(1));
    }
    ids(3001).skip(1).for_each(|id| channel.receive([request(id, "/"), window_update(0, 4), ping.clone()].concat()));
    let frames = frames(&channel);
    assert_eq!((frames.iter().filter(|frame| frame.kind == PING).count(), goaway_code(&frames)), (6000, None));
}

#[test]
fn a_header_block_that_never_ends_is_cut_off_near_the_limit() {
    let channel = open();
    channel.receive(frame(HEADERS, 0, 1, &[]));
    let taken = (0..100).take_while(|_| {
        channel.receive(frame(CONTINUATION, 0, 1, &[0x82; MAX_PAYLOAD_BYTES]));
        channel.control().is_open()
    });
    assert!(taken.count() * MAX_PAYLOAD_BYTES <= 3 * Limits::default().max_head_bytes);
    assert_calmed(&channel);
}

#[test]
fn an_hpack_bomb_is_refused_alone_and_a_series_of_them_ends_the_connection() {
    let channel = open();
    let large_field = [&[0x40][..], &string(b"x"), &string(&[b'x'; 4000])].concat();
    let bomb =
        |id, repeats| block_frames(id, END_STREAM, &[request_block("GET", "/", &[]), vec![0xbe; repeats]].concat());
    channel.receive(
        [wide_windows(), block_frames(1, END_STREAM, &[request_block("GET", "/", &[]), large_field].concat())].concat(),
    );
    // The first would decode to 400 MB.
    channel.receive([bomb(3, 100_000), bomb(5, 1)].concat());
    let answers = frames(&channel);
    assert_eq!(
        (data(&answers, 3), data(&answers, 5)),
        (b"the head exceeds the 65536-byte limit\n".to_vec(), b"home".to_vec())
    );
    channel.receive(Vec::from_iter(ids(3000).skip(3).flat_map(|id| bomb(id, 20))));
    assert_calmed(&channel);
}

#[test]
fn an_empty_authority_lets_no_second_host_in() {
    let (channel, empty_authority) = (open(), vec![0x81]);
    let rest = block([(":method", "GET"), (":scheme", "http"), (":path", "/"), ("host", "other")]);
    channel.receive(block_frames(1, END_STREAM, &[empty_authority, rest].concat()));
    assert_eq!(numbers(&frames(&channel), RESET), [(1, PROTOCOL_ERROR)]);
}

#[test]
fn trailers_have_no_more_fields_than_a_head() {
    for (count, resets) in [(128, vec![]), (129, vec![(1, PROTOCOL_ERROR)])] {
        let (channel, trailers) = (open(), block_frames(1, END_STREAM, &block(vec![("a", "b"); count])));
        channel.receive([head(1, "POST", "/echo", &[]), trailers].concat());
        assert_eq!(numbers(&frames(&channel), RESET), resets);
    }
}

#[test]
fn a_table_larger_than_was_allowed_or_an_unknown_index_ends_the_connection() {
    for block in [&[0x3f, 0xe2, 0x1f][..], &[0xbe], &[0x80], &[0xff; 9], &[0x82, 0x20]] {
        let channel = open();
        channel.receive(frame(HEADERS, END_HEADERS, 1, block));
        assert_eq!(goaway_code(&frames(&channel)), Some(COMPRESSION_ERROR), "{block:?}");
    }
}

#[test]
fn windows_that_open_a_byte_at_a_time_end_the_connection() {
    let dribbles: [fn(u32) -> Vec<u8>; 2] = [|_| window_update(1, 1), initial_window];
    for dribble in dribbles {
        let channel = open();
        channel.receive([initial_window(0), request(1, "/big/1000000")].concat());
        (1..5 * BURST as u32).for_each(|step| channel.receive(dribble(step)));
        assert!(data(&assert_calmed(&channel), 1).len() <= BURST);
    }
}

#[test]
fn data_beyond_a_stream_s_window_costs_the_stream() {
    let channel = open();
    channel.receive([head(1, "POST", "/hang", &[]), frame(DATA, 0, 1, &[0; MAX_PAYLOAD_BYTES]).repeat(4)].concat());
    assert_eq!((numbers(&frames(&channel), RESET), HANGING.get()), (vec![(1, FLOW_CONTROL_ERROR)], 0));
}

#[test]
fn a_client_that_reads_nothing_stops_being_read() {
    let channel = open();
    channel.set_window(Some(0));
    channel.receive([wide_windows(), ids(5000).flat_map(|id| request(id, "/big/1000")).collect()].concat());
    assert!(channel.control().is_paused() && channel.control().backlog() < 700_000);
    channel.set_window(None);
    assert_eq!(frames(&channel).iter().filter(|frame| frame.kind == DATA).count(), 5000);
}

#[test]
fn many_slow_downloads_hold_up_no_other_request_while_the_server_has_a_reserve() {
    let (http, calls) = counting_server(Some(100_000));
    use_up_reserve(&http).receive(Vec::from_iter(ids(33).flat_map(cancel)));
    let channel = open_to(&http);
    channel.receive([initial_window(4), ids(199).flat_map(|id| request(id, "/count")).collect()].concat());
    channel.receive(request(1001, "/"));
    assert_eq!((calls(), data(&frames(&channel), 1001)), (199, b"home".to_vec()));
}

#[test]
fn few_responses_are_made_for_a_client_that_takes_none_and_all_are_reset_together() {
    let (http, calls) = counting_server(Some(100_000));
    let (_other, channel) = (use_up_reserve(&http), open_to(&http));
    channel.receive(Vec::from_iter(ids(200).flat_map(|id| request(id, "/count"))));
    assert_eq!(calls(), 32);
    channel.advance(seconds(59) + Duration::from_millis(500));
    assert_eq!((calls(), numbers(&frames(&channel), RESET)), (32 + 16, vec![]));
    channel.advance(seconds(1));
    assert_eq!(numbers(&frames(&channel), RESET).len(), 200);
}

#[test]
fn deferred_requests_are_answered_as_earlier_responses_are_taken_or_after_a_second() {
    let (http, _) = counting_server(Some(100_000));
    let (_other, channel) = (use_up_reserve(&http), open_to(&http));
    channel.receive([ids(100).flat_map(|id| request(id, "/count")).collect(), wide_windows()].concat());
    let answers = frames(&channel);
    assert!(ids(100).all(|id| data(&answers, id).len() == 100_000));

    channel.receive([initial_window(4), ids(132).skip(100).flat_map(|id| request(id, "/count")).collect()].concat());
    channel.receive(request(1001, "/"));
    channel.advance(seconds(2));
    assert_eq!(data(&frames(&channel), 1001), b"home");
}

#[test]
fn a_client_that_takes_a_trickle_is_reset_like_one_that_takes_nothing() {
    let trickles = [window_update(1, 1), window_update(1, 2000), initial_window(1)];
    for trickle in trickles {
        let channel = open();
        channel.receive([initial_window(0), ids(3).flat_map(|id| request(id, "/big/100000")).collect()].concat());
        channel.advance(seconds(50));
        channel.receive(trickle);
        let so_far = frames(&channel);
        assert!(!data(&so_far, 1).is_empty() && numbers(&so_far, RESET).is_empty());
        channel.advance(seconds(11));
        assert_eq!(numbers(&frames(&channel), RESET).len(), 3);
    }
}

#[test]
fn a_client_that_takes_a_hundred_bytes_a_second_on_one_stream_keeps_them_all() {
    let channel = open();
    channel.receive([initial_window(0), request(1, "/big/50000"), request(3, "/big/50000")].concat());
    for _ in 0..50 {
        channel.advance(seconds(10));
        channel.receive(window_update(1, 1000));
    }
    let frames = frames(&channel);
    assert_eq!((data(&frames, 1).len(), numbers(&frames, RESET)), (50_000, vec![]));
}

#[test]
fn a_grpc_stream_waits_for_its_consumer_where_another_stream_is_reset() {
    let router = Router::new().get("/{subtype}", |request| {
        let (sender, body) = Body::channel(None);
        sender.push(b"message");
        sender.finish();
        let kind = format!("application/{}", request.param::<String>("subtype").unwrap());
        Response::from(body).with_header("content-type", kind)
    });
    let channel = open_to(&Http::new(router));
    channel.receive([initial_window(0), request(1, "/grpc+proto"), request(3, "/json")].concat());
    channel.advance(seconds(3600));
    channel.receive(window_update(1, 100));
    let frames = frames(&channel);
    let reset: Vec<u32> = numbers(&frames, RESET).into_iter().map(|(stream, _)| stream).collect();
    assert_eq!((data(&frames, 1), reset), (b"message".to_vec(), vec![3]));
}

#[test]
fn a_quiet_stream_whose_client_catches_up_each_time_is_kept() {
    let (sender, body) = Body::channel(None);
    let body = Mutex::new(Some(body));
    let channel = open_to(&Http::new(Router::new().get("/", move |_| body.lock().unwrap().take().unwrap())));
    channel.receive([initial_window(0), request(1, "/")].concat());
    for _ in 0..5 {
        sender.push(b"tick");
        channel.advance(seconds(40));
        channel.receive(window_update(1, 4));
    }
    let frames = frames(&channel);
    assert_eq!((data(&frames, 1), numbers(&frames, RESET)), (b"tick".repeat(5), vec![]));
}

#[test]
fn a_client_with_wide_windows_that_reads_nothing_gains_few_responses() {
    let (http, calls) = counting_server(Some(1_000_000));
    let (_other, channel) = (use_up_reserve(&http), open_to(&http));
    channel.set_window(Some(0));
    channel.receive([wide_windows(), ids(200).flat_map(|id| request(id, "/count")).collect()].concat());
    channel.advance(seconds(50));
    assert_eq!(calls(), 32 + 16);
}

#[test]
fn a_client_that_waits_for_its_last_request_before_it_reads_the_others_gets_it() {
    let (http, calls) = counting_server(Some(100_000));
    let (_other, channel) = (use_up_reserve(&http), open_to(&http));
    channel.receive([initial_window(0), ids(100).flat_map(|id| request(id, "/count")).collect()].concat());
    channel.advance(seconds(30));
    channel.receive([window_update(0, 100_000), window_update(199, 100_000)].concat());
    channel.advance(seconds(2));
    assert_eq!((data(&frames(&channel), 199).len(), calls()), (100_000, 32 + 16 + 1));
}
