//! The HTTP/1.1 server, on a channel in memory. The rules that it shares with other versions are tested in `exchange`.

use eddyline::Event;
use eddyline::testing::TestChannel;
use eddyline_http::{Http, Response, Router};

use crate::support::*;

#[test]
fn pipelined_requests_are_answered_in_order_at_any_split() {
    let requests = [
        get("/slow"),
        get("/"),
        post("/echo", "Content-Length: 2") + "hi\r\n",
        post("/echo", "Transfer-Encoding: chunked") + "1\r\na\r\n2\r\nbc\r\n0\r\n\r\n",
        post("/nowhere", "Content-Length: 27") + &get("/")[..27],
        get("/stream"),
    ]
    .concat();
    let splits = (0..requests.len()).map(|at| vec![&requests[..at], &requests[at..]]);
    for pieces in splits.chain([requests.split_inclusive(|_| true).collect()]) {
        let channel = connect();
        pieces.iter().for_each(|piece| channel.receive(piece));
        channel.advance(seconds(2));
        assert_eq!(answers(&channel), ["200 slow", "200 home", "200 hi", "200 abc", "404 Not Found", "200 abc"]);
        assert!(!channel.output_has_ended());
    }
}

#[test]
fn head_204_and_304_have_no_body() {
    let channel = connect();
    channel.receive(get("/").replace("GET", "HEAD") + &get("/stream").replace("GET", "HEAD"));
    channel.receive(get("/status/204") + &get("/status/304"));
    let text = "content-type: text/plain; charset=utf-8\r\n";
    let expected = format!(
        "HTTP/1.1 200 OK\r\n{text}content-length: 4\r\n\r\n\
         HTTP/1.1 200 OK\r\ncontent-type: application/octet-stream\r\n\r\n\
         HTTP/1.1 204 No Content\r\n{text}\r\nHTTP/1.1 304 Not Modified\r\n{text}\r\n"
    );
    assert_eq!(wire(&channel), expected);
    channel.receive(get("/status/100"));
    assert_eq!(answers(&channel), ["500 Internal Server Error"]);
}

#[test]
fn a_handler_cannot_contradict_the_framing() {
    let lie = |_: &eddyline_http::Request| {
        let fields = [("Content-Length", "9"), ("Transfer-Encoding", "chunked"), ("Connection", "close")];
        fields
            .into_iter()
            .fold(Response::new(Default::default(), "ab"), |lie, (name, value)| lie.with_header(name, value))
    };
    let channel = TestChannel::new(Http::new(Router::new().get("/", lie)).pipeline());
    channel.receive(get("/").repeat(2));
    assert_eq!(wire(&channel), "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 2\r\n\r\nab");
    assert!(channel.output_has_ended());
}

#[test]
fn http_1_0_keeps_alive_only_if_asked_and_never_gets_chunks() {
    let channel = connect();
    channel.receive("GET / HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n");
    assert!(wire(&channel).contains("connection: keep-alive\r\n"));
    channel.receive("GET /stream HTTP/1.0\r\nConnection: keep-alive\r\n\r\n");
    assert!(wire(&channel).ends_with("connection: close\r\n\r\nabc"));
    assert!(channel.output_has_ended());

    let channel = connect();
    channel.receive("GET / HTTP/1.0\r\n\r\n".repeat(2));
    assert_eq!((answers(&channel).len(), channel.output_has_ended()), (1, true));
}

#[test]
fn a_malformed_request_is_answered_after_those_before_it_and_ends_the_connection() {
    for (bad, answer) in [
        (
            post("/echo", "Content-Length: 1\r\nTransfer-Encoding: chunked"),
            "400 the Content-Length and Transfer-Encoding fields conflict",
        ),
        (post("/echo", "Transfer-Encoding: chunked") + "1\na\r\n0\r\n\r\n", "400 a chunk's size line is malformed"),
        (get(&"/a".repeat(40_000)), "414 the head exceeds the 65536-byte limit"),
        (post("/echo", &"A: b\r\n".repeat(128)), "431 there are over 128 header fields"),
    ] {
        let channel = connect();
        channel.receive(get("/slow") + &bad + &get("/"));
        channel.advance(seconds(2));
        assert_eq!(answers(&channel), ["200 slow", answer]);
        assert!(channel.output_has_ended());
    }
}

#[test]
fn what_follows_a_blank_line_is_judged_alike_at_any_split() {
    for input in ["\r\nPRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "\r\n\n"] {
        for at in 0..input.len() {
            let channel = connect();
            channel.receive(&input[..at]);
            channel.receive(&input[at..]);
            assert!(channel.take_output().starts_with(b"HTTP/1.1 400"), "{input:?} split at {at}");
        }
    }
}

#[test]
fn trailers_pass_through_a_streamed_body() {
    let channel = connect();
    channel.receive(post("/relay", "Transfer-Encoding: chunked") + "2\r\nhi\r\n");
    assert!(wire(&channel).ends_with("transfer-encoding: chunked\r\n\r\n2\r\nhi\r\n"));
    channel.receive("0\r\nSum: 1\r\n\r\n");
    assert_eq!(wire(&channel), "0\r\nsum: 1\r\n\r\n");
}

#[test]
fn a_client_that_does_not_read_stops_a_stream_and_its_own_pipeline() {
    for requests in [get("/endless"), get("/big/4000").repeat(1000), get("/big/100000").repeat(1000)] {
        let channel = connect();
        channel.set_window(Some(0));
        channel.receive(requests);
        assert!((1..400_000).contains(&channel.control().backlog()));
        channel.set_window(Some(2_000_000));
        assert_eq!(channel.take_output().len(), 2_000_000);
    }
    assert!((2_000_000..2_500_000).contains(&PRODUCED.get()));
}

#[test]
fn a_handler_that_does_not_read_stops_the_upload() {
    let channel = connect();
    channel.receive(post("/hang", "Content-Length: 100000000"));
    channel.receive(pattern(100_000));
    assert!(channel.control().is_paused());
    channel.advance(seconds(600));
    assert_eq!((channel.take_output().len(), HANGING.get()), (0, 1), "the wait is not the client's fault");
    channel.reset();
    assert_eq!(HANGING.get(), 0);
}

#[test]
fn a_stream_that_fails_never_looks_complete_to_http_1_0() {
    let channel = connect();
    channel.receive("GET /stream?fail=true HTTP/1.0\r\n\r\n");
    assert!(channel.control().is_closed() && !channel.output_has_ended(), "only a reset can tell HTTP/1.0");
}

#[test]
fn after_the_end_of_input_requests_are_answered_up_to_the_first_that_has_to_wait() {
    let channel = connect();
    channel.set_window(Some(0));
    channel.receive(get("/big/200000") + &get("/") + &get("/hang") + &get("/"));
    channel.end_input();
    channel.set_window(None);
    assert_eq!((&answers(&channel)[1..], HANGING.get()), (&["200 home".to_owned()][..], 0));
    assert!(channel.control().is_closed());
}

#[test]
fn bytes_after_an_upgrade_reach_the_new_protocol() {
    let input = get("/slow") + &get("/upgrade") + "one\ntwo\n";
    for at in 0..input.len() {
        let channel = connect();
        channel.receive(&input[..at]);
        channel.receive(&input[at..]);
        channel.advance(seconds(600));
        assert!(wire(&channel).ends_with("slowHTTP/1.1 101 Switching Protocols\r\nupgrade: shout\r\n\r\nONE\nTWO\n"));
        assert!(!channel.output_has_ended());
    }
}

#[test]
fn shutdown_finishes_the_request_in_progress_and_says_close() {
    for (before, after) in
        [(get("/slow"), ""), (post("/echo", "Content-Length: 2") + "h", "i"), (String::new(), &get("/"))]
    {
        let channel = connect();
        channel.receive(before);
        channel.control().fire_event(Event::Shutdown);
        channel.advance(seconds(0));
        channel.receive(after);
        channel.advance(seconds(2));
        let wire = wire(&channel);
        assert!(wire.starts_with("HTTP/1.1 200") && wire.contains("connection: close") && channel.output_has_ended());
    }
    let idle = connect();
    idle.receive(get("/"));
    idle.control().fire_event(Event::Shutdown);
    assert_eq!((answers(&idle).len(), idle.output_has_ended()), (1, true));
}
