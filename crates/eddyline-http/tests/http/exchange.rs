//! The rules of a request and its response, each held to every version of HTTP.

use std::cell::RefCell;
use std::io::Write;
use std::sync::Arc;
use std::thread;

use eddyline::latency::Timing;
use eddyline::pipeline::FileRegion;
use eddyline_http::{Body, Http, Limits, Method, Request, Response, ResponseEnd, Router, Version, response_counts};

use crate::peer::{End, Peer, on_each_version};
use crate::support::*;

const EXPECT: &[(&str, &str)] = &[("expect", "100-Continue")];
const LATE: &str = "408 less than 1024 bytes of the body arrived in 60s";

fn peer(version: Version) -> Peer {
    Peer::new(version, &Http::new(site()))
}

fn peer_with(version: Version, limits: Limits) -> Peer {
    Peer::new(version, &Http::new(site()).limits(limits))
}

thread_local! {
    static ENDS: RefCell<Vec<(Option<String>, ResponseEnd)>> = RefCell::default();
}

fn observed_peer(version: Version) -> Peer {
    let http = Http::new(site()).observe(|request| {
        let target = request.map(|request| request.target().to_owned());
        move |end| ENDS.with_borrow_mut(|ends| ends.push((target, end.clone())))
    });
    Peer::new(version, &http)
}

/// The target, status, body bytes, completeness and whole seconds of each response that has been reported.
fn reports() -> Vec<String> {
    let describe = |(target, end): (Option<String>, ResponseEnd)| {
        let (target, status) = (target.unwrap_or("-".into()), end.status.map_or(0, |status| status.as_u16()));
        format!("{target} {status} {} {} {}", end.body_bytes, end.is_complete, end.duration.as_secs())
    };
    ENDS.take().into_iter().map(describe).collect()
}

on_each_version! {
    fn a_response_has_a_date_that_follows_the_clock(version) {
        let mut peer = peer(version);
        for date in ["Tue, 14 Nov 2023 22:13:20 GMT", "Tue, 14 Nov 2023 22:13:22 GMT"] {
            assert_eq!(peer.get("/").headers.get("date"), Some(date));
            peer.advance(seconds(2));
        }
    }

    fn head_204_and_304_have_no_body(version) {
        let mut peer = peer(version);
        for (method, target, text, len) in [
            (Method::HEAD, "/", "200 ", Some("4")),
            (Method::HEAD, "/stream", "200 ", None),
            (Method::GET, "/status/204", "204 ", None),
            (Method::GET, "/status/304", "304 ", None),
            (Method::GET, "/status/100", "500 Internal Server Error", Some("22")),
        ] {
            let answer = peer.ask(method, target, &[]);
            assert_eq!((&*answer.text(), answer.headers.get("content-length")), (text, len), "{target}");
        }
    }

    fn a_handler_cannot_contradict_the_framing_but_may_set_the_date(version) {
        let lie = |_: &Request| {
            let fields = [("Content-Length", "9"), ("Transfer-Encoding", "chunked"), ("Date", "then"), ("X-Case", "Kept")];
            fields.into_iter().fold(Response::text("ab"), |lie, (name, value)| lie.with_header(name, value))
        };
        let mut peer = Peer::new(version, &Http::new(Router::new().get("/", lie)));
        for _ in 0..2 {
            let answer = peer.get("/");
            assert_eq!((&*answer.text(), answer.headers.get("x-case")), ("200 ab", Some("Kept")));
            let values = |name| Vec::from_iter(answer.headers.list(name));
            assert_eq!([values("content-length"), values("transfer-encoding"), values("date")], [vec!["2"], vec![], vec!["then"]]);
        }
    }

    fn a_target_may_have_any_byte_but_a_space_or_a_control_character(version) {
        let router = Router::new().get("/a/c", |request| request.target().to_owned());
        let mut peer = Peer::new(version, &Http::new(router));
        for (sent, seen) in [
            (&br#"/a/c?ids=["1"]&q={a|b}^`c`\>"#[..], r#"/a/c?ids=["1"]&q={a|b}^`c`\>"#),
            ("/a/c?q=é".as_bytes(), "/a/c?q=é"),
            (b"/a/c?q=caf\xe9", "/a/c?q=caf%E9"),
            (b"//a/./b/../%63", "/a/c"),
        ] {
            assert_eq!(peer.get(sent).text(), format!("200 {seen}"));
        }
    }

    fn a_head_past_a_limit_is_refused_with_the_reason(version) {
        let (long, many) = ("a".repeat(70_000), [("a", "b"); 128]);
        for (target, fields, text) in [
            (&*format!("/{long}"), &[][..], "414 the head exceeds the 65536-byte limit"),
            ("/", &[("a", &*long)], "431 the head exceeds the 65536-byte limit"),
            ("/", &many, "431 there are over 128 header fields"),
            ("/", &many[1..], "200 home"),
            ("/", &[("a", &long[..60_000])], "200 home"),
            ("/", &[("expect", "wonders")], "417 only 100-continue can be expected"),
        ] {
            assert_eq!(peer(version).ask(Method::GET, target, fields).text(), text);
        }
    }

    fn a_long_head_of_a_response_arrives_whole(version) {
        let router = Router::new().get("/", |_| Response::text("body").with_header("long", "x".repeat(50_000)));
        let answer = Peer::new(version, &Http::new(router)).get("/");
        assert_eq!((&*answer.text(), answer.headers.get("long").map(str::len)), ("200 body", Some(50_000)));
    }

    fn the_body_limit_holds_however_the_body_comes(version) {
        for (len, body, status) in
            [(Some(4), "abcd", 200), (Some(5), "abcde", 413), (Some(1 << 40), "", 413), (None, "abcd", 200), (None, "abcde", 413)]
        {
            let mut peer = peer_with(version, Limits { max_body_bytes: 4, ..Limits::default() });
            peer.post("/echo", len, &[]);
            peer.send(body);
            if (len, status) == (None, 200) {
                peer.finish(None);
            }
            assert_eq!(peer.answer().status, Some(status), "{len:?} {body}");
        }
    }

    fn a_long_body_arrives_whole_and_so_does_a_file(version) {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&pattern(700_000)).unwrap();
        let region = FileRegion { file: Arc::new(file), offset: 251, len: 600_000 };
        let mut peer = Peer::new(version, &Http::new(site().get("/file", move |_| Body::from(region.clone()))));
        for target in ["/echo", "/relay"] {
            peer.post(target, Some(600_000), &[]);
            peer.send(pattern(600_000));
            assert!(peer.answer().body == pattern(600_000));
        }
        peer.get("/file");
        crate::common::wait_until(|| peer.answer().end == End::Complete);
        assert!(peer.answer().body == pattern(600_000));
    }

    fn continue_is_sent_only_when_the_body_is_wanted(version) {
        for target in ["/echo", "/relay"] {
            let mut peer = peer(version);
            peer.post(target, Some(2), EXPECT);
            assert!(peer.answer().has_continue);
            peer.send("hi");
            assert_eq!(peer.answer().text(), "200 hi");
        }
        for (target, status) in [("/nowhere", Some(404)), ("/hang", None)] {
            let mut peer = peer(version);
            peer.post(target, Some(2), EXPECT);
            peer.advance(seconds(600));
            assert_eq!((peer.answer().has_continue, peer.answer().status), (false, status));
        }
    }

    fn after_an_early_answer_the_next_request_is_served_unless_a_close_was_announced(version) {
        // This handler keeps the body until its response has begun, and never reads it.
        let site = site().on_streaming(Method::POST, "/hold", async |_, body| {
            eddyline::time::after(seconds(1), move || drop(body));
            "held"
        });
        let http = Http::new(site).limits(Limits { max_body_bytes: 20_000, ..Limits::default() });
        for (target, len, is_served) in [
            ("/nowhere", Some(256 << 10), true),
            ("/nowhere", Some((256 << 10) + 1), false),
            ("/nowhere", None, false),
            ("/echo", Some(100_000), true),
            ("/echo", None, false),
            ("/hold", Some(1 << 20), true),
            ("/hold", None, true),
        ] {
            let (mut peer, body) = (Peer::new(version, &http), pattern(len.unwrap_or(1 << 20)));
            peer.post(target, len, &[]);
            peer.send(&body[..30_000]);
            let answer = peer.answer();
            let is_served = is_served || version >= Version::HTTP_2;
            assert_eq!((answer.end, answer.headers.lists("connection", "close")), (End::Complete, !is_served), "{target} {len:?}");
            peer.advance(seconds(3));
            peer.send(&body[30_000..]);
            len.is_none().then(|| peer.finish(None));
            assert_eq!(peer.get("/").status, is_served.then_some(200), "{target} {len:?}");
        }
    }

    fn trailers_pass_through_a_streamed_body(version) {
        let mut peer = peer(version);
        peer.post("/relay", None, &[]);
        peer.send("hi");
        assert_eq!((&peer.answer().body[..], peer.answer().end), (&b"hi"[..], End::NotYet));
        peer.finish(Some(("sum", "1")));
        assert_eq!((&*peer.answer().text(), peer.answer().trailers.unwrap().get("sum")), ("200 hi", Some("1")));
    }

    fn a_trickling_body_gets_408_through_middleware_and_a_slow_one_does_not(version) {
        let site = site().middleware(|request, next| next.call(request).map(|response| response.with_header("seen", "yes")));
        let mut peer = Peer::new(version, &Http::new(site));
        peer.post("/echo", Some(100_000), &[]);
        for _ in 0..10 {
            peer.advance(seconds(50));
            peer.send(pattern(1024));
        }
        peer.advance(seconds(50));
        peer.send("a");
        peer.advance(seconds(9));
        assert_eq!(peer.answer().status, None);
        peer.advance(seconds(2));
        assert_eq!((&*peer.answer().text(), peer.answer().headers.get("seen")), (LATE, Some("yes")));
    }

    fn a_body_is_not_late_while_nobody_reads_it_or_its_response_streams(version) {
        for target in ["/hang", "/relay"] {
            let mut peer = peer(version);
            peer.post(target, Some(100_000), &[]);
            peer.send("a");
            peer.advance(seconds(600));
            assert_eq!(peer.answer().end, End::NotYet, "{target}");
        }
    }

    fn a_client_that_does_not_read_stops_a_stream(version) {
        let mut peer = peer(version);
        peer.set_window(Some(0));
        peer.get("/endless");
        assert!(PRODUCED.get() < 400_000, "{}", PRODUCED.get());
        peer.set_window(Some(2_000_000));
        assert!((2_000_000..2_500_000).contains(&PRODUCED.get()));
    }

    fn a_stream_that_fails_or_miscounts_never_looks_complete(version) {
        for query in ["fail=true", "len=4", "len=2"] {
            let answer = peer(version).get(format!("/stream?{query}"));
            // QUIC drops what a stream had not delivered when it is reset.
            assert_eq!((answer.status, answer.end), ((version < Version::HTTP_3).then_some(200), End::Broken), "{query}");
        }
    }

    fn a_panic_is_a_500_and_the_connection_goes_on(version) {
        let mut peer = peer(version);
        let statuses = ["/panic", "/panic-later", "/", "/nowhere"].map(|target| peer.get(target).status.unwrap());
        assert_eq!(statuses, [500, 500, 200, 404]);
        let counts = response_counts().into_iter().find(|counts| counts.thread.id() == thread::current().id());
        assert_eq!(counts.unwrap().by_class, [0, 1, 0, 1, 2]);
        assert_eq!(peer.on_loop(|| eddyline::event_loop::handle().stats().panics), 2);
    }

    fn every_response_is_timed_under_its_version(version) {
        let (_timing, mut peer) = (Timing::start(), peer(version));
        assert_eq!(["/", "/nowhere", "/panic"].map(|target| peer.get(target).status.unwrap()), [200, 404, 500]);
        peer.get("/slow");
        peer.advance(seconds(3));
        assert_eq!(peer.answer().text(), "200 slow");
        let counts = response_counts().into_iter().find(|counts| counts.thread.id() == thread::current().id()).unwrap();
        for (times, of) in counts.latency_by_version.iter().zip([Version::HTTP_11, Version::HTTP_2, Version::HTTP_3]) {
            let found = (times.count(), times.count_up_to(seconds(1) / 2), times.count_up_to(seconds(5)));
            assert_eq!(found, if of == version { (4, 3, 4) } else { (0, 0, 0) }, "{of:?}");
        }
    }

    fn a_handler_may_take_any_time_and_is_dropped_as_soon_as_its_client_leaves(version) {
        for leave in [|peer: &Peer| peer.end_input(), |peer: &Peer| peer.reset()] {
            for target in ["/hang", "/events"] {
                let mut peer = peer(version);
                peer.get(target);
                peer.advance(seconds(3600));
                assert_eq!((peer.answer().end, HANGING.get()), (End::NotYet, 1));
                leave(&peer);
                assert_eq!((peer.answer().end, HANGING.get(), peer.is_closed()), (End::Broken, 0, true));
            }
        }
    }

    fn shutdown_finishes_a_request_and_ends_an_event_stream_cleanly(version) {
        for (target, text) in [("/slow", "200 slow"), ("/events", "200 ")] {
            let mut peer = peer(version);
            peer.get(target);
            peer.shut_server_down();
            peer.advance(seconds(3));
            assert_eq!((&*peer.answer().text(), peer.output_has_ended()), (text, true));
        }
    }

    fn an_observer_hears_of_each_response_once(version) {
        let mut peer = observed_peer(version);
        for target in ["/", "/big/100000", "/stream", "/slow", "/panic"] {
            peer.get(target);
            peer.advance(seconds(2));
        }
        peer.ask(Method::HEAD, "/", &[]);
        peer.get("/stream?fail=true");
        observed_peer(version).ask(Method::GET, "/", &[("expect", "wonders")]);
        let expected = [
            "/ 200 4 true 0",
            "/big/100000 200 100000 true 0",
            "/stream 200 3 true 0",
            "/slow 200 4 true 1",
            "/panic 500 22 true 0",
            "/ 200 0 true 0",
            "/stream?fail=true 200 3 false 0",
            "- 417 34 true 0",
        ];
        assert_eq!(reports(), expected);
    }

    fn an_observer_hears_when_the_kernel_has_taken_a_response_and_how_much_of_it(version) {
        // A QUIC client takes this much without reading it.
        let unread = if version == Version::HTTP_3 { 128 << 10 } else { 0 };
        let mut peer = observed_peer(version);
        peer.set_window(Some(0));
        peer.get(format!("/big/{}", unread + 5000));
        peer.advance(seconds(5));
        assert!(reports().is_empty());
        peer.set_window(None);
        assert_eq!(reports(), [format!("/big/{0} 200 {0} true 5", unread + 5000)]);

        for len in [unread + 100_000, 5_000_000] {
            let mut peer = observed_peer(version);
            peer.set_window(Some(50_000));
            let received = peer.get(format!("/big/{len}")).body.len() as u64;
            peer.reset();
            let (_, end) = ENDS.take().remove(0);
            assert!(!end.is_complete && (49_000 + unread * 7 / 8..50_000 + unread).contains(&end.body_bytes), "{end:?} of {received}");
        }

        let mut peer = observed_peer(version);
        peer.get("/hang");
        peer.advance(seconds(7));
        peer.end_input();
        assert_eq!(reports(), ["/hang 0 0 false 7"]);
    }
}

// A QUIC connection cannot be half closed.
on_each_version! {
    over_tcp:

    fn a_client_that_has_only_ended_its_input_gets_what_needs_no_waiting(version) {
        let mut peer = peer(version);
        peer.set_window(Some(0));
        peer.get("/big/3000000");
        peer.end_input();
        peer.set_window(None);
        assert!(peer.answer().body == pattern(3_000_000) && peer.is_closed());

        let mut peer = self::peer(version);
        peer.post("/echo", Some(3), &[]);
        peer.send("ab");
        peer.end_input();
        assert_eq!(peer.answer().text(), "400 the connection closed in the middle of the body");
    }
}
