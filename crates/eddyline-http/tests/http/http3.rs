//! The HTTP/3 server, frame by frame on a simulated network. The rules that it shares with other versions are tested in
//! `exchange`.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};

use eddyline::channel::Budget;
use eddyline::{Bytes, Server};
use eddyline_http::websocket::Options;
use eddyline_http::{Body, Http, Limits, Response, Router};
use eddyline_quic::raw::{Dir, ReadEnd, Side, StreamId};
use http_body::Frame;

use crate::peer::{End, http3_answer};
use crate::qpack::{block, request_block};
use crate::quic::*;
use crate::support::{HANGING, pattern, seconds, site};
use crate::websocket;

const GOAWAY: u8 = 7;
const GREASE: u8 = 0x21;
const EXCESSIVE_LOAD: u64 = 0x107;

fn connect() -> QuicClient {
    connect_with(Limits::default())
}

fn connect_with(limits: Limits) -> QuicClient {
    QuicClient::new(&Http::new(site()).limits(limits))
}

fn connect_within(budget_bytes: usize, router: Router) -> (QuicClient, Budget) {
    let budget = Budget::new(budget_bytes);
    let server = Server::bind("127.0.0.1:443").unwrap().input_budget(budget.clone());
    (QuicClient::silent(&Http::new(router), server), budget)
}

fn head(method: &str, path: &str, fields: &[(&str, &str)]) -> Vec<u8> {
    frame(HEADERS, &request_block(method, path, fields))
}

/// Queues a whole request.
fn queue(client: &QuicClient, bytes: impl AsRef<[u8]>) -> StreamId {
    let id = client.open(Dir::Bi);
    client.queue(id, bytes.as_ref(), true);
    id
}

fn request(client: &QuicClient, bytes: impl AsRef<[u8]>) -> StreamId {
    let id = queue(client, bytes);
    client.settle();
    id
}

fn get(client: &QuicClient, path: &str) -> String {
    http3_answer(client, request(client, head("GET", path, &[]))).text()
}

fn reset_code(client: &QuicClient, id: StreamId) -> Option<u64> {
    client.traffic(id, |traffic| if let Some(ReadEnd::Reset(code)) = traffic.end { Some(code) } else { None })
}

/// The numbers in each frame of this type on the server's control stream.
fn control_numbers(client: &QuicClient, kind: u8) -> Vec<u64> {
    client.traffic(StreamId::new(Side::Server, Dir::Uni, 0), |traffic| {
        let payloads = parse(traffic.received.strip_prefix(&[0]).unwrap()).into_iter().filter(|frame| frame.0 == kind);
        payloads.flat_map(|(_, mut payload)| std::iter::from_fn(move || take_number(&mut payload))).collect()
    })
}

#[test]
fn handlers_see_the_same_fields_as_on_http_1_and_a_secure_connection() {
    let describe = |request: &eddyline_http::Request| {
        let connection = request.connection();
        format!("{:?} {} {:?} {:?}", request.version(), connection.secure, connection.server_name, connection.local)
    };
    let client = QuicClient::new(&Http::new(site().get("/connection", describe)));
    let id = request(&client, head("GET", "/headers", &[("cookie", "a=1"), ("host", "X"), ("cookie", "b=2")]));
    assert_eq!(http3_answer(&client, id).text(), r#"200 {"host": "x", "cookie": "a=1; b=2"}"#);
    assert_eq!(get(&client, "/connection"), r#"200 HTTP/3.0 true Some("localhost") Some(127.0.0.1:443)"#);
    assert_eq!(control_numbers(&client, SETTINGS), [6, 64 << 10, 8, 1]);
}

#[test]
fn a_request_is_the_same_at_any_split_and_among_unknown_frames() {
    let client = connect();
    let (skipped, trailers) = (frame(GREASE, b"??"), frame(HEADERS, &block([("sum", "1")])));
    let bytes = [
        &skipped[..],
        &head("POST", "/relay", &[]),
        &frame(DATA, b"ab"),
        &skipped,
        &frame(DATA, b""),
        &frame(DATA, b"cd"),
        &trailers,
        &skipped,
    ]
    .concat();
    for at in 0..=bytes.len() {
        let id = client.open(Dir::Bi);
        client.send(id, &bytes[..at]);
        client.finish(id, &bytes[at..]);
        let answer = http3_answer(&client, id);
        assert_eq!((&*answer.text(), answer.trailers.unwrap().get("sum")), ("200 abcd", Some("1")), "{at}");
    }
}

#[test]
fn a_malformed_request_or_a_failure_costs_only_its_own_stream() {
    let client = connect();
    let hostless = [(":method", "GET"), (":scheme", "https"), (":path", "/")];
    let sized = |len, body: &[u8]| [head("POST", "/echo", &[("content-length", len)]), frame(DATA, body)].concat();
    for (bytes, code) in [
        (head("GET", "/", &[("host", "other")]), 0x10e),
        (head("GET", "/", &[("Upper", "case")]), 0x10e),
        (head("GET", "/", &[("a", "line\r\nbreak: b")]), 0x10e),
        (head("GET", "/", &[("transfer-encoding", "chunked")]), 0x10e),
        (frame(HEADERS, &block([(":method", "GET")])), 0x10e),
        (frame(HEADERS, &block(hostless)), 0x10e),
        (frame(HEADERS, &block(hostless.into_iter().chain([(":authority", "")]))), 0x10e),
        (frame(HEADERS, &block(hostless.into_iter().chain([("host", "")]))), 0x10e),
        (sized("3", b"ab"), 0x10e),
        (sized("1", b"ab"), 0x10e),
        ([sized("2", b"ab"), frame(HEADERS, &block([(":path", "/")]))].concat(), 0x10e),
        (head("GET", "/", &[("a", &"a".repeat(200_000))]), EXCESSIVE_LOAD),
        (Vec::new(), 0x10d),
        (head("GET", "/stream?fail=true", &[]), 0x102),
    ] {
        assert_eq!(reset_code(&client, request(&client, &bytes)), Some(code), "{:?}", bytes.escape_ascii().to_string());
    }
    let with_host = request(&client, frame(HEADERS, &block(hostless.into_iter().chain([("host", "x")]))));
    assert_eq!(http3_answer(&client, with_host).text(), "200 home");
}

#[test]
fn a_frame_out_of_place_or_a_dynamic_table_ends_the_connection_with_its_code() {
    let post = || head("POST", "/echo", &[]);
    for (bytes, code) in [
        (frame(DATA, b"a"), 0x105),
        (frame(SETTINGS, &[]), 0x105),
        ([post(), frame(6, &[])].concat(), 0x105),
        ([post(), frame(HEADERS, &block([("a", "b")])), frame(DATA, b"a")].concat(), 0x105),
        ([post(), vec![DATA, 5, 0]].concat(), 0x106),
        (vec![HEADERS], 0x106),
        (frame(HEADERS, &[1, 0, 0x80]), 0x200),
        (frame(HEADERS, &[0, 0, 0xff, 36]), 0x200),
    ] {
        let client = connect();
        request(&client, &bytes);
        assert_eq!(client.closed_with(), Some(code), "{bytes:?}");
    }
    let greeted = |rest: &[u8]| [GREETING, rest].concat();
    for (streams, must_finish, code) in [
        (vec![vec![0, GOAWAY, 1, 0]], false, Some(0x10a)),
        (vec![greeted(&[SETTINGS, 0])], false, Some(0x105)),
        (vec![greeted(&[DATA, 0])], false, Some(0x105)),
        (vec![greeted(&[GOAWAY, 2, 0, 0])], false, Some(0x106)),
        (vec![greeted(&[GOAWAY, 0x60, 0])], false, Some(0x106)),
        (vec![greeted(&[3, 1, 0])], false, Some(0x108)),
        (vec![greeted(&[GOAWAY, 1, 4, GOAWAY, 1, 5])], false, Some(0x108)),
        (vec![greeted(&[0x0d, 1, 5, 0x0d, 1, 4])], false, Some(0x108)),
        (vec![vec![0, SETTINGS, 2, 8, 2]], false, Some(0x109)),
        (vec![vec![0, SETTINGS, 2, 2, 0]], false, Some(0x109)),
        (vec![vec![0, SETTINGS, 4, 6, 0, 6, 0]], false, Some(0x109)),
        (vec![greeted(&[]), greeted(&[])], false, Some(0x103)),
        (vec![vec![1]], false, Some(0x103)),
        (vec![greeted(&[])], true, Some(0x104)),
        (vec![vec![3]], true, Some(0x104)),
        (vec![vec![2, 0x21]], false, Some(0x201)),
        (vec![vec![3, 0]], false, Some(0x202)),
        (vec![vec![3, 0x44, 1]], false, Some(0x202)),
        (vec![vec![3, 0x7f, 0x81, 1, 0x80]], false, Some(0x202)),
        (vec![greeted(&[GREASE, 1, 0, 0x0d, 1, 9]), vec![2, 0x20], vec![3, 0x44, 0x7f, 0x81, 1, 0x48]], false, None),
        (vec![greeted(&[0x0d, 1, 4, 0x0d, 1, 4, 0x0d, 1, 5, GOAWAY, 1, 5, GOAWAY, 1, 5, GOAWAY, 1, 4])], false, None),
        (vec![vec![GREASE, 1, 2]; 30], false, None),
        (vec![vec![]; 30], true, None),
    ] {
        let client = QuicClient::silent(&Http::new(site()), Server::bind("127.0.0.1:443").unwrap());
        for bytes in &streams {
            let id = client.open(Dir::Uni);
            bytes.chunks(1).for_each(|byte| client.send(id, byte));
            must_finish.then(|| client.finish(id, []));
        }
        assert_eq!(client.closed_with(), code, "{streams:?}");
    }
}

#[test]
fn stalled_streams_block_no_other_in_either_direction_and_are_reset_in_the_end() {
    let client = connect();
    let uploads =
        [(); 3].map(|()| queue(&client, [head("POST", "/hang", &[]), frame(DATA, &pattern(2 << 20))].concat()));
    let download = queue(&client, head("GET", "/endless", &[]));
    client.pause(download);
    client.settle();
    let echo = request(&client, [head("POST", "/echo", &[]), frame(DATA, &pattern(500_000))].concat());
    assert!(http3_answer(&client, echo).body == pattern(500_000));
    client.advance(seconds(50));
    assert_eq!(reset_code(&client, download), None);
    client.advance(seconds(20));
    assert_eq!((reset_code(&client, download), HANGING.get()), (Some(REQUEST_CANCELLED.into()), 3));
    uploads.into_iter().for_each(|id| client.cancel(id));
    assert_eq!((&*get(&client, "/"), HANGING.get()), ("200 home", 0));
}

#[test]
fn uploads_that_wait_for_the_quota_leave_room_for_the_one_that_goes_on() {
    let client = connect_with(Limits { max_gathered_bytes: 200_000, ..Limits::default() });
    let bytes = [head("POST", "/echo", &[]), frame(DATA, &pattern(400_000))].concat();
    let uploads = [(); 12].map(|()| queue(&client, &bytes));
    client.settle();
    assert!(uploads.iter().all(|&id| http3_answer(&client, id).body == pattern(400_000)));
}

#[test]
fn downloads_take_turns_so_that_a_short_one_is_not_held_up() {
    let client = connect();
    client.set_window(Some(0));
    let long = [(); 3].map(|()| queue(&client, head("GET", "/big/3000000", &[])));
    let short = request(&client, head("GET", "/big/100000", &[]));
    client.set_window(Some(2_500_000));
    assert_eq!(http3_answer(&client, short).end, End::Complete);
    let received = long.map(|id| http3_answer(&client, id).body.len());
    assert!(received.iter().all(|len| (400_000..1_200_000).contains(len)), "{received:?}");
}

#[test]
fn a_client_that_takes_nothing_gains_few_responses_beyond_the_reserve() {
    let calls = Arc::new(AtomicUsize::new(0));
    let (count, large) = (calls.clone(), Bytes::from(vec![0; 16 << 20]));
    let client = QuicClient::new(&Http::new(Router::new().get("/", move |_| {
        count.fetch_add(1, Ordering::Relaxed);
        large.clone()
    })));
    client.set_window(Some(0));
    let ids = [(); 150].map(|()| queue(&client, head("GET", "/", &[])));
    client.settle();
    client.advance(seconds(70));
    assert!((40..=60).contains(&calls.load(Ordering::Relaxed)), "{calls:?}");
    assert!(ids.iter().all(|&id| matches!(reset_code(&client, id), Some(0x10b | 0x10c))));
}

#[test]
fn the_pieces_that_wait_for_a_client_are_smaller_the_more_streams_it_has() {
    static MADE_BYTES: AtomicUsize = AtomicUsize::new(0);
    struct Endless;
    impl http_body::Body for Endless {
        type Data = Bytes;
        type Error = Infallible;

        fn poll_frame(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
            MADE_BYTES.fetch_add(1000, Ordering::Relaxed);
            Poll::Ready(Some(Ok(Frame::data(Bytes::from_static(&[0; 1000])))))
        }
    }
    let client = QuicClient::new(&Http::new(Router::new().get("/", |_| Body::stream(Endless))));
    client.set_window(Some(0));
    (0..100).for_each(|_| _ = queue(&client, head("GET", "/", &[])));
    // In small steps, so that the client's own window does not grow.
    (0..100).for_each(|_| client.set_window(Some(60_000)));
    let waiting_bytes = MADE_BYTES.load(Ordering::Relaxed) - 100 * 60_000;
    assert!(waiting_bytes < 2 << 20, "{waiting_bytes}");
}

#[test]
fn a_head_counts_against_the_budget_until_the_response_that_may_repeat_it_is_taken() {
    let redirect = |request: &eddyline_http::Request| Response::redirect(request.path());
    let (client, budget) = connect_within(8 << 20, Router::new().get("/{*path}", redirect));
    client.set_window(Some(0));
    (0..20).for_each(|_| _ = request(&client, head("GET", &"/a".repeat(25_000), &[])));
    let waiting = budget.used();
    client.set_window(None);
    assert!(waiting > budget.used() + 700_000, "{waiting} and {}", budget.used());
}

#[test]
fn stalled_uploads_take_at_most_half_of_the_budget_and_give_it_back_when_they_are_cancelled() {
    let (client, budget) = connect_within(20 << 20, site());
    let bytes = [head("POST", "/hang", &[]), frame(DATA, &vec![0; 1 << 20])].concat();
    let uploads = [(); 14].map(|()| request(&client, &bytes));
    // Each body has a buffer too, besides the connection's window.
    assert!((9 << 20..13 << 20).contains(&budget.used()), "{}", budget.used());
    uploads.into_iter().for_each(|id| client.cancel(id));
    client.advance(seconds(3));
    assert_eq!((client.closed_with(), budget.used()), (Some(NO_ERROR.into()), 0));
}

#[test]
fn the_limit_on_streams_holds_and_a_cancelled_request_frees_its_place() {
    let client = connect_with(Limits { max_streams: 2, ..Limits::default() });
    let [first, _] = [(); 2].map(|()| request(&client, head("GET", "/hang", &[])));
    assert_eq!((client.try_open(Dir::Bi), HANGING.get()), (None, 2));
    client.cancel(first);
    client.settle();
    assert_eq!((&*get(&client, "/"), HANGING.get()), ("200 home", 1));
}

#[test]
fn rapid_cancellation_ends_the_connection_and_an_ordinary_rate_does_not() {
    for (pause, code) in [(0, Some(EXCESSIVE_LOAD)), (2, None)] {
        let client = connect();
        for _ in 0..16 {
            let ids = Vec::from_iter((0..100).map_while(|_| client.try_open(Dir::Bi)));
            ids.into_iter().for_each(|id| client.cancel(id));
            client.settle();
            client.advance(seconds(pause));
            if client.closed_with().is_none() {
                get(&client, "/");
            }
        }
        assert_eq!(client.closed_with(), code);
    }
}

#[test]
fn unfinished_heads_count_against_the_budget() {
    let (client, budget) = connect_within(1 << 20, site());
    let unfinished = &head("GET", "/", &[("a", &"a".repeat(60_000))])[..50_000];
    (0..10).for_each(|_| client.send(client.open(Dir::Bi), unfinished));
    assert!(client.closed_with().is_none() && budget.used() > 400_000, "{}", budget.used());
    (0..10).filter_map(|_| client.try_open(Dir::Bi)).for_each(|id| client.send(id, unfinished));
    assert_eq!(client.closed_with(), Some(EXCESSIVE_LOAD));
    client.advance(seconds(1));
    client.server.shutdown();
    assert_eq!(client.server.connections(), 0);
}

#[test]
fn no_kind_of_waiting_holds_a_stream_or_a_connection_for_ever() {
    let client = connect();
    client.advance(seconds(29));
    assert_eq!(client.closed_with(), None);
    client.advance(seconds(2));
    assert_eq!(client.closed_with(), Some(NO_ERROR.into()));

    let client = connect();
    let headless = client.open(Dir::Bi);
    client.send(headless, [HEADERS]);
    get(&client, "/");
    client.advance(seconds(31));
    assert_eq!(reset_code(&client, headless), Some(0x10d));
    client.advance(seconds(70));
    assert_eq!(client.closed_with(), None);
    client.advance(seconds(10));
    assert_eq!((client.closed_with(), client.server.connections()), (Some(NO_ERROR.into()), 0));
}

#[test]
fn an_unwanted_body_is_stopped_a_second_after_its_response() {
    let (client, stopped) = (connect(), |traffic: &Traffic| traffic.stopped_with);
    let id = client.open(Dir::Bi);
    client.send(id, [head("POST", "/nowhere", &[]), frame(DATA, &pattern(300_000))].concat());
    assert_eq!((&*http3_answer(&client, id).text(), client.traffic(id, stopped)), ("404 Not Found", None));
    client.advance(seconds(2));
    assert_eq!(client.traffic(id, stopped), Some(NO_ERROR.into()));
}

#[test]
fn shutdown_warns_then_names_the_last_request_and_loses_no_response() {
    let client = connect();
    client.set_window(Some(0));
    let download = request(&client, head("GET", "/big/1000000", &[]));
    client.server.shutdown();
    let crossing = queue(&client, head("GET", "/", &[]));
    client.settle();
    client.advance(seconds(1));
    let late = request(&client, head("GET", "/", &[]));
    assert_eq!((reset_code(&client, late), client.closed_with()), (Some(0x10b), None));
    client.set_window(None);
    client.advance(seconds(1));
    assert_eq!(control_numbers(&client, GOAWAY), [(1 << 62) - 4, late.into()]);
    assert!(http3_answer(&client, download).body == pattern(1_000_000));
    assert_eq!((&*http3_answer(&client, crossing).text(), client.closed_with()), ("200 home", Some(NO_ERROR.into())));
}

#[test]
fn a_websocket_runs_on_a_stream() {
    let client = QuicClient::new(&Http::new(websocket::site(Options::default())));
    let id = client.open(Dir::Bi);
    client.send(id, head("CONNECT", "/echo", &[(":protocol", "websocket"), ("sec-websocket-version", "13")]));
    client.send(id, frame(DATA, &websocket::frame(websocket::TEXT, "hi")));
    let answer = http3_answer(&client, id);
    assert_eq!((answer.status, &answer.body[..], answer.end), (Some(200), &b"\x81\x02hi"[..], End::NotYet));
}
