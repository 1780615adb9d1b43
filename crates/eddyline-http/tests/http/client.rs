//! The client, against real servers and against one that misbehaves to a script.

use eddyline::driver::Backend;
use eddyline::driver::simulated::{Faults, Network};
use eddyline::event_loop::LoopOptions;
use eddyline::testing::simulated_loop;
use eddyline::{EventLoop, Server, pool, spawn, time};
use eddyline_http::client::{Client, Limits};
use eddyline_http::{Body, Error, Http, Method};

use crate::script::Step::{Say, SayAndClose};
use crate::script::{OK, SCRIPTED, outcome, simulate, with_script};
use crate::sockets::on_each_driver;
use crate::support::{HANGING, PRODUCED, pattern, seconds, site};

const SITE: &str = "http://127.0.0.1:80";

fn with_site(test: impl Future<Output = ()> + 'static) {
    simulate(async {
        let _server = Server::bind("127.0.0.1:80").unwrap().listen(Http::new(site())).await.unwrap();
        test.await;
    });
}

/// A body of unknown length, fed from a task.
pub(crate) fn streamed(bytes: Vec<u8>) -> Body {
    let (sender, body) = Body::channel(None);
    spawn(async move {
        for chunk in bytes.chunks(10_000) {
            sender.send(chunk).await.unwrap();
        }
        sender.finish();
    });
    body
}

#[test]
fn helpers_send_queries_and_forms_and_read_text_and_json() {
    with_site(async {
        let (client, echo) = (Client::new(), format!("{SITE}/echo"));
        let form = client.post(&echo).form(&[("a", "b c&"), ("a", "é")]).await.unwrap();
        assert_eq!(form.read_text().await.unwrap(), "a=b+c%26&a=%C3%A9");
        let json = client.post(&echo).json(&[1, 2]).await.unwrap().error_for_status().unwrap();
        assert_eq!(json.read_json::<Vec<u8>>().await.unwrap(), [1, 2]);
        let query = client.get(format!("{SITE}/stream?x=1")).query(&[("len", 3)]).await.unwrap();
        assert_eq!(query.headers.get("content-length"), Some("3"));

        let failures = [
            client.post(&echo).json(&[1, 256]).await.unwrap().read_json::<Vec<u8>>().await.unwrap_err(),
            client.get(&echo).await.unwrap().error_for_status().unwrap_err(),
            client.get(format!("{SITE}/big/200")).await.unwrap().read_text().await.unwrap_err(),
            client.get(format!("{SITE}/big/16777217")).await.unwrap().read_bytes().await.unwrap_err(),
        ];
        for (error, cause) in failures.iter().zip(["invalid at `[1]`", "answered 405", "utf-8", "exceeds"]) {
            assert!(error.status() == 502 && error.to_string().contains(cause), "{error}");
        }
    });
}

#[test]
fn bodies_stream_both_ways_at_once_and_idle_connections_let_the_loop_end() {
    on_each_driver(site, |address| {
        for backend in [None, Some(Backend::Epoll)] {
            let event_loop = EventLoop::with_options(&LoopOptions { backend, ..LoopOptions::default() }).unwrap();
            let exchanges = async move {
                let (client, bytes) = (Client::new(), pattern(12 << 20));
                for body in [streamed(bytes.clone()), bytes.clone().into()] {
                    let mut response = client.post(format!("http://{address}/relay")).body(body).await.unwrap();
                    let mut echoed = Vec::new();
                    while let Some(chunk) = response.body.chunk().await.unwrap() {
                        echoed.extend_from_slice(&chunk);
                    }
                    assert!(echoed == bytes);
                }
                assert_eq!(outcome(client.get(format!("http://localhost:{}", address.port()))).await, "200 home");
            };
            event_loop.block_on(exchanges).unwrap();
            assert!(!event_loop.run_nowait().unwrap());
        }
    });
}

#[test]
fn a_client_made_for_one_request_leaves_no_connection_behind() {
    simulate(async {
        let server = Server::bind("127.0.0.1:80").unwrap().listen(Http::new(site())).await.unwrap();
        let kept = Client::new();
        assert_eq!(outcome(kept.get(SITE)).await, "200 home");
        for body in [Body::empty(), streamed(pattern(1 << 20))] {
            let request = Client::new().post(format!("{SITE}/relay")).body(body);
            assert!(outcome(request).await.starts_with("200"));
        }
        time::sleep(seconds(1)).await;
        assert_eq!(server.connections(), 1);
    });
}

#[test]
fn the_request_is_framed_by_its_body_whatever_its_fields_say() {
    with_script(&[OK; 3], async |transcript| {
        let client = Client::new();
        let start = |method| client.request(method, format!("{SCRIPTED}?a=1#part")).header("user-agent", "t");
        start(Method::GET).header("Transfer-Encoding", "chunked").await.unwrap();
        start(Method::PUT).header("content-length", "99").json(&[1]).await.unwrap();
        start(Method::POST).body(streamed(b"abc".into())).await.unwrap();
        time::sleep(seconds(1)).await;
        let expected = "GET /?a=1 HTTP/1.1|user-agent: t|host: 127.0.0.1:81||\
            PUT /?a=1 HTTP/1.1|user-agent: t|content-type: application/json|host: 127.0.0.1:81|content-length: 3||[1]\
            POST /?a=1 HTTP/1.1|user-agent: t|host: 127.0.0.1:81|transfer-encoding: chunked||3|abc|0||";
        assert_eq!(transcript.connections(), [expected.replace('|', "\r\n")]);
    });
}

#[test]
fn a_bad_url_or_field_fails_before_anything_is_sent() {
    with_script(&[], async |transcript| {
        for (url, cause) in [
            ("127.0.0.1:81", "must start with http://"),
            ("ftp://127.0.0.1:81/", "must start with http://"),
            ("http://127.0.0.1:81/a b\r\n", "is malformed"),
            ("http://127.0.0.1:65617/", "invalid port"),
            ("http://me:hunter2@127.0.0.1:81/", "no user or password"),
        ] {
            let message = Client::new().get(url).await.unwrap_err().to_string();
            assert!(message.contains(cause) && !message.contains("hunter2"), "{message}");
        }
        assert_eq!(outcome(Client::new().get(SCRIPTED).header("a", "b\r\nc: d")).await, "error 500");
        assert!(transcript.connections().is_empty());
    });
}

#[test]
fn a_connection_is_reused_only_after_a_clean_exchange() {
    let (reused, replaced) = (&[2][..], &[1, 1][..]);
    for (step, expected, counts) in [
        (Say("HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 204 None\r\n\r\n"), "204", reused),
        (Say("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\nT: 1\r\n\r\n"), "200 a", reused),
        (Say("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 1\r\n\r\na"), "200 a", replaced),
        (Say("HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\naHTTP/1.1 200 OK\r\n\r\nforged"), "200 a", replaced),
        (SayAndClose("HTTP/1.0 200 OK\r\n\r\nto the end"), "200 to the end", replaced),
        (SayAndClose("HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nab"), "error 502 in the body", replaced),
        (Say("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n"), "error 502 in the body", replaced),
        (Say("HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nab"), "error 504 in the body", replaced),
        (Say("HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n"), "error 502", replaced),
        (Say("HTTP/1.1 101 Switching Protocols\r\n\r\n"), "error 502", replaced),
        (Say("SSH-2.0\r\n"), "error 502", replaced),
        (SayAndClose(""), "error 502", replaced),
        (Say("HTTP/1.1 200"), "error 504", replaced),
    ] {
        with_script(&[step, OK], async move |transcript| {
            let client = Client::new();
            assert_eq!(outcome(client.get(SCRIPTED)).await, expected);
            assert_eq!(outcome(client.post(SCRIPTED)).await, "200 ok", "after {expected}");
            assert_eq!(transcript.counts(), counts, "after {expected}");
        });
    }
}

#[test]
fn a_request_on_a_stale_connection_is_repeated_only_where_that_is_safe() {
    let in_memory: fn() -> Body = || "abc".into();
    let stream: fn() -> Body = || streamed(b"abc".into());
    for (method, body, stale, expected, counts) in [
        (Method::GET, Body::empty as fn() -> Body, SayAndClose(""), "200 ok", &[2, 1][..]),
        (Method::PUT, in_memory, SayAndClose(""), "200 ok", &[2, 1]),
        (Method::PUT, stream, SayAndClose(""), "error 502", &[2]),
        (Method::POST, in_memory, SayAndClose(""), "error 502", &[2]),
        (Method::GET, Body::empty, SayAndClose("HTTP/1.1 2"), "error 502", &[2]),
        (Method::GET, Body::empty, Say(""), "error 504", &[2]),
    ] {
        with_script(&[OK, stale, OK], async move |transcript| {
            let client = Client::new();
            client.get(SCRIPTED).await.unwrap();
            assert_eq!(outcome(client.request(method.clone(), SCRIPTED).body(body())).await, expected, "{method}");
            assert_eq!(transcript.counts(), counts);
            assert!(method != Method::PUT || counts.len() == 1 || transcript.connections()[1].ends_with("abc"));
        });
    }
}

#[test]
fn a_connection_that_the_server_closed_while_idle_costs_no_request() {
    let Say(ok) = OK else { unreachable!() };
    with_script(&[SayAndClose(ok), OK], async |_| {
        let client = Client::new();
        for _ in 0..2 {
            assert_eq!(outcome(client.post(SCRIPTED).body("once")).await, "200 ok");
            time::sleep(seconds(1)).await;
        }
    });
}

#[test]
fn an_unreachable_server_is_named_in_the_cause() {
    simulate(async {
        let error = Client::new().get(SCRIPTED).await.unwrap_err();
        assert_eq!((error.status().as_u16(), error.message()), (502, "Bad Gateway"));
        assert!(error.to_string().contains("cannot connect to 127.0.0.1:81"), "{error}");
    });
}

#[test]
fn a_slow_reader_holds_the_server_back_and_is_not_timed_out() {
    with_site(async {
        let client = Client::new().limits(Limits { response_timeout: seconds(5), ..Limits::default() });
        let mut body = client.get(format!("{SITE}/endless")).await.unwrap().body;
        time::sleep(seconds(30)).await;
        let (produced, mut read) = (PRODUCED.get(), 0);
        assert!(produced < 2 << 20, "{produced}");
        while read < 2 * produced {
            read += body.chunk().await.unwrap().unwrap().len();
        }
    });
}

#[test]
fn a_slow_upload_is_not_timed_out_and_a_failed_one_is_not_taken_for_whole() {
    with_site(async {
        let client = Client::new().limits(Limits { response_timeout: seconds(2), ..Limits::default() });
        for (is_whole, expected) in [(true, "200 ab"), (false, "error 400")] {
            let (sender, body) = Body::channel(None);
            let response = spawn(outcome(client.post(format!("{SITE}/echo")).body(body)));
            sender.push(b"a");
            time::sleep(seconds(7)).await;
            sender.push(b"b");
            if is_whole {
                sender.finish()
            } else {
                sender.fail(Error::bad_request("on purpose"))
            }
            assert_eq!(response.await.unwrap(), expected);
        }
    });
}

#[test]
fn a_full_pool_refuses_and_an_abandoned_request_frees_its_place() {
    with_site(async {
        let pool = pool::Limits { max_connections: 1, max_waiters: 0, ..pool::Limits::default() };
        let client = Client::new().limits(Limits { pool, ..Limits::default() });
        let waiting = spawn(outcome(client.get(format!("{SITE}/hang"))));
        time::sleep(seconds(1)).await;
        assert_eq!((outcome(client.get(SITE)).await, HANGING.get()), ("error 503".into(), 1));
        waiting.abort();
        time::sleep(seconds(1)).await;
        assert_eq!(HANGING.get(), 0);

        drop(client.get(format!("{SITE}/endless")).await.unwrap());
        time::sleep(seconds(1)).await;
        assert_eq!(outcome(client.get(SITE)).await, "200 home");
    });
}

#[test]
fn bytes_behind_a_switch_of_protocols_reach_the_caller() {
    with_script(&[Say("HTTP/1.1 101 Go\r\nUpgrade: chat\r\n\r\nearly")], async |_| {
        let (response, connection) = Client::new().get(SCRIPTED).upgrade("chat").await.unwrap();
        assert_eq!(response.status, 101);
        assert_eq!(connection.unwrap().read().await.unwrap().unwrap(), "early");
    });
}

#[test]
fn each_loop_of_a_thread_has_its_own_connections_and_closes_them_when_idle() {
    let (client, mut earlier_loops) = (Client::new(), Vec::new());
    for stays in [false, true, true] {
        let (event_loop, client) = (simulated_loop(&Network::new(1, Faults::none())), client.clone());
        let visit = async move {
            let server = Server::bind("127.0.0.1:80").unwrap().listen(Http::new(site())).await.unwrap();
            assert_eq!(outcome(client.get(SITE)).await, "200 home");
            for (wait, open) in [(29, 1), (2, 0)] {
                time::sleep(seconds(wait)).await;
                assert_eq!(server.connections(), open);
            }
            assert_eq!(outcome(client.get(SITE)).await, "200 home");
        };
        event_loop.block_on(visit).unwrap();
        earlier_loops.extend(stays.then_some(event_loop));
    }
}

#[test]
fn a_response_that_arrived_whole_before_a_reset_is_not_cut_though_its_reader_is_behind() {
    for backend in crate::sockets::drivers() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        let (go_on, next_step) = std::sync::mpsc::channel();
        let head = "HTTP/1.1 200 OK\r\ncontent-length: 71000\r\n\r\n";
        std::thread::spawn(move || {
            use std::io::{Read, Write};
            let (mut stream, _) = listener.accept().unwrap();
            // Closing with the rest of the request unread resets the connection.
            stream.read_exact(&mut [0]).unwrap();
            for part in [[head.as_bytes(), &[b'x'; 70_000]].concat(), vec![b'x'; 1000]] {
                stream.write_all(&part).unwrap();
                next_step.recv().unwrap()
            }
        });
        crate::common::block_on(backend, async move {
            let response = Client::new().get(url).await.unwrap();
            let until = async |has_happened: &dyn Fn(eddyline::event_loop::LoopStats) -> bool| {
                while !has_happened(eddyline::event_loop::handle().stats()) {
                    eddyline::time::sleep(std::time::Duration::from_millis(1)).await;
                }
            };
            for received in [70_000, 71_000] {
                until(&|stats| stats.bytes_received == (head.len() + received) as u64).await;
                go_on.send(()).unwrap();
            }
            until(&|stats| stats.open_channels() == 0).await;
            assert_eq!(response.body.collect(1 << 20).await.unwrap().len(), 71_000);
        });
    }
}
