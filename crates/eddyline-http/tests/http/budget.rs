//! The server's total for buffered input, over real sockets.

use std::io::{Read, Write};
use std::net::TcpStream;

use eddyline::channel::Budget;
use eddyline_http::websocket::Options;
use eddyline_http::{Body, Http, Method, Router};

use crate::common::{self, Running, read_all, wait_until};
use crate::sockets::drivers;
use crate::support::*;
use crate::{frames, websocket};

const TOTAL: usize = 4 << 20;

fn with_server(router: impl Fn() -> Router, test: impl Fn(&Running, &Budget)) {
    for backend in drivers() {
        let budget = Budget::new(TOTAL);
        let server = common::start(common::server(backend).loops(2).input_budget(budget.clone()), Http::new(router()));
        test(&server, &budget);
        wait_until(|| budget.used() == 0);
    }
}

/// Takes so much that nothing large may start.
fn make_tight(budget: &Budget) -> impl Drop {
    let mut reservation = budget.reserve();
    reservation.force_resize(TOTAL * 3 / 4);
    reservation
}

/// Sends a head that declares `len` bytes, and the first `sent` of them.
fn upload(server: &Running, path: &str, len: usize, sent: usize) -> TcpStream {
    let mut stream = server.connect();
    let head = post(path, &format!("Content-Length: {len}\r\nConnection: close"));
    stream.write_all(&[head.as_bytes(), &pattern(sent)].concat()).unwrap();
    stream
}

fn assert_refused(mut stream: TcpStream) {
    let (status, headers, _) = responses(&read_all(&mut stream)).remove(0);
    assert_eq!((status, headers.get("retry-after")), (503, Some("1")));
}

fn read_until(stream: &mut TcpStream, wanted: &[u8]) {
    let (mut seen, mut byte) = (Vec::new(), [0]);
    while !seen.ends_with(wanted) {
        stream.read_exact(&mut byte).unwrap();
        seen.extend(byte);
    }
}

#[test]
fn a_large_newcomer_is_refused_while_small_requests_and_the_body_in_progress_are_served() {
    with_server(site, |server, budget| {
        const LEN: usize = TOTAL * 3 / 4 + 1000;
        let mut holder = upload(server, "/echo", LEN, LEN - 1);
        wait_until(|| budget.used() >= LEN - 1);
        assert_refused(upload(server, "/echo", 1 << 20, 200_000));
        let mut small = upload(server, "/echo", 20_000, 10_000);
        wait_until(|| budget.used() >= LEN - 1 + 10_000);
        small.write_all(&pattern(20_000)[10_000..]).unwrap();
        assert!(responses(&read_all(&mut small))[0].2 == pattern(20_000));

        holder.write_all(&pattern(LEN)[LEN - 1..]).unwrap();
        assert!(responses(&read_all(&mut holder))[0].2 == pattern(LEN));
        assert_eq!(responses(&read_all(&mut upload(server, "/echo", 1 << 20, 1 << 20)))[0].0, 200);
    });
}

#[test]
fn a_crowd_that_wants_more_than_the_total_is_served_or_refused_and_never_stuck() {
    with_server(site, |server, _| {
        let status = || {
            let mut stream = server.connect();
            let head = post("/echo", "Content-Length: 1000000\r\nConnection: close");
            // A refusal may close the connection before all of the body has been sent.
            _ = stream.write_all(&[head.as_bytes(), &pattern(1_000_000)].concat());
            common::read_line(&mut stream)[9..12].to_owned()
        };
        let statuses = std::thread::scope(|scope| [(); 24].map(|()| scope.spawn(status)).map(|it| it.join().unwrap()));
        assert!(statuses.contains(&"200".to_owned()), "{statuses:?}");
        assert!(statuses.iter().all(|status| status == "200" || status == "503"), "{statuses:?}");
    });
}

#[test]
fn a_whole_body_counts_while_its_handler_works_and_a_streamed_one_while_it_is_unread() {
    for (path, at_least) in [("/slow", 1 << 20), ("/hang", 64 << 10)] {
        for backend in drivers() {
            let budget = Budget::new(TOTAL);
            let server = common::server(backend).input_budget(budget.clone()).shutdown_deadline(seconds(0));
            let server = common::start(server, Http::new(site()));
            let _stream = upload(&server, path, 1 << 20, at_least);
            wait_until(|| budget.used() >= at_least);
            // The one loop answers this only after it has taken what had arrived.
            assert_eq!(responses(&read_all(&mut upload(&server, "/echo", 1, 1)))[0].0, 200);
            assert!(budget.used() >= at_least);
            server.shutdown();
            wait_until(|| budget.used() == 0);
        }
    }
}

#[test]
fn a_streamed_body_may_exceed_the_total_but_its_queue_is_refused_like_any_buffer() {
    let late_reader = async |_, body: Body| {
        eddyline::time::sleep(seconds(1)).await;
        body.collect(usize::MAX).await
    };
    with_server(
        || site().on_streaming(Method::POST, "/count-later", late_reader),
        |server, budget| {
            assert_eq!(responses(&read_all(&mut upload(server, "/count", 3 * TOTAL, 3 * TOTAL)))[0].0, 200);
            let _others = make_tight(budget);
            assert_refused(upload(server, "/count-later", 1 << 20, 200_000));
        },
    );
}

#[test]
fn with_nothing_left_an_unfinished_head_is_refused_and_a_whole_request_is_served() {
    with_server(site, |server, budget| {
        let mut everything = budget.reserve();
        everything.force_resize(TOTAL);
        let mut stream = server.connect();
        write!(stream, "GET / HTTP/1.1\r\nCookie: {}", "x".repeat(5000)).unwrap();
        assert_refused(stream);
        assert_eq!(responses(&read_all(&mut upload(server, "/echo", 500, 500)))[0].0, 200);
    });
}

#[test]
fn an_http2_body_is_refused_and_its_connection_serves_on() {
    with_server(site, |server, budget| {
        let _others = make_tight(budget);
        let mut stream = server.connect();
        let start = [frames::frame(frames::SETTINGS, 0, 0, &[]), frames::head(1, "POST", "/echo", &[])].concat();
        let data = frames::frame(frames::DATA, 0, 1, &[0; 16_000]);
        stream.write_all(&[frames::PREFACE, &start, &data.repeat(4)].concat()).unwrap();
        read_until(&mut stream, &frames::window_update(1, 0)[..9]);
        stream.write_all(&data.repeat(4)).unwrap();
        read_until(&mut stream, b"try again later");
        stream.write_all(&frames::request(3, "/")).unwrap();
        read_until(&mut stream, b"home");
    });
}

#[test]
fn websocket_messages_count_in_fragments_and_inflated_and_are_refused_with_1013() {
    with_server(
        || websocket::site(Options::default()),
        |server, budget| {
            let send = |frames: &[u8]| {
                let mut stream = server.connect();
                stream.write_all(websocket::request("/echo", websocket::DEFLATE).as_bytes()).unwrap();
                read_until(&mut stream, b"\r\n\r\n");
                stream.write_all(frames).unwrap();
                stream
            };
            let first_fragment = websocket::frame(websocket::BINARY & 0x0f, pattern(200_000));
            let holder = send(&first_fragment);
            wait_until(|| budget.used() >= 200_000);
            drop(holder);
            wait_until(|| budget.used() == 0);

            let _others = make_tight(budget);
            let compressed = websocket::deflate(&vec![0; 1 << 20]);
            for frames in [first_fragment, websocket::frame(websocket::BINARY | websocket::COMPRESSED, compressed)] {
                assert_eq!(
                    read_all(&mut send(&frames)),
                    [&[websocket::CLOSE, 2][..], &1013_u16.to_be_bytes()].concat()
                );
            }
            read_until(&mut send(&websocket::frame(websocket::TEXT, "small")), b"small");
        },
    );
}

#[test]
fn heads_and_trailers_that_hpack_has_multiplied_count_while_they_are_held() {
    use frames::*;

    /// Fifteen copies of the newest field in the table, which make 60 KB.
    const COPIES: [u8; 15] = [0xbe; 15];
    let requests: [fn(u32) -> Vec<u8>; 2] = [
        |id| block_frames(id, END_STREAM, &[&request_block("GET", "/hold", &[])[..], &COPIES].concat()),
        |id| [head(id, "POST", "/hold", &[]), block_frames(id, END_STREAM, &COPIES)].concat(),
    ];
    let hold = async |_, body: Body| {
        let _unread = body;
        std::future::pending::<()>().await
    };
    let router = || site().on_streaming(Method::GET, "/hold", hold).on_streaming(Method::POST, "/hold", hold);
    for held_request in requests {
        with_server(router, |server, budget| {
            let large_field = [&[0x40][..], &string(b"x"), &string(&[b'x'; 4000])].concat();
            let first = block_frames(1, END_STREAM, &[request_block("GET", "/", &[]), large_field].concat());
            let held = Vec::from_iter(ids(150).skip(1).flat_map(held_request));
            let mut stream = server.connect();
            stream
                .write_all(&[PREFACE, &wide_windows(), &first, &held, &frame(PING, 0, 0, b"all read")].concat())
                .unwrap();
            read_until(&mut stream, b"all read");
            assert!((TOTAL / 2..TOTAL * 7 / 8).contains(&budget.used()), "{}", budget.used());

            let mut other = server.connect();
            other.write_all(&[PREFACE, &wide_windows(), &request(1, "/")].concat()).unwrap();
            read_until(&mut other, b"home");
        });
    }
}

#[test]
fn a_long_unfinished_header_block_counts_and_ends_its_connection_if_there_is_no_room() {
    use frames::*;

    with_server(site, |server, budget| {
        let (mut stream, fragment) = (server.connect(), frame(CONTINUATION, 0, 1, &[0x82; MAX_PAYLOAD_BYTES]));
        stream
            .write_all(&[PREFACE, &wide_windows(), &frame(HEADERS, 0, 1, &[]), &fragment.repeat(6)].concat())
            .unwrap();
        wait_until(|| budget.used() >= 2 * MAX_PAYLOAD_BYTES);
        let _tight = make_tight(budget);
        stream.write_all(&fragment).unwrap();
        read_until(&mut stream, b"no room for a header block");
    });
}
