//! The reverse proxy.

mod back_ends;
mod bodies;
mod responses;
mod reuse;
mod shed;

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use eddyline::codec::Lines;
use eddyline::driver::simulated::{Faults, Network};
use eddyline::testing::simulated_loop;
use eddyline::{Pipeline, Server, spawn, time};
use eddyline_http::client::Client;
use eddyline_http::{Http, Proxy, Reply, Response, Router, StatusCode};

use crate::client::streamed;
use crate::script::Step::{Say, SayAndClose};
use crate::script::{OK, SCRIPTED, Step, Transcript, outcome, with_script};
use crate::sockets::{exchange, on_each_driver};
use crate::support::{get, pattern, post, responses, seconds, site};

const FRONT: &str = "http://127.0.0.1:80";

/// Runs `test` with `proxy` mounted at `/api` on [`FRONT`], before a scripted back end.
fn with_proxy(proxy: Proxy, steps: &[Step], test: impl AsyncFnOnce(Transcript) + 'static) {
    with_script(steps, async |transcript| {
        let front = Http::new(Router::new().mount("/api", proxy));
        let _server = Server::bind("127.0.0.1:80").unwrap().listen(front).await.unwrap();
        test(transcript).await;
    });
}

fn to(path: &str) -> Proxy {
    Proxy::new(&format!("{SCRIPTED}{path}")).unwrap()
}

/// Sends `request`, with `|` for CRLF, and gives what comes back within a second in the same form.
async fn raw(request: &str) -> String {
    raw_at(80, request).await
}

async fn raw_at(port: u16, request: &str) -> String {
    let mut connection = eddyline::Client::new().open(format!("127.0.0.1:{port}"), Pipeline::new()).await.unwrap();
    connection.write(request.replace('|', "\r\n")).await.unwrap();
    let mut wire = String::new();
    while let Ok(Ok(Some(bytes))) = time::timeout(seconds(1), connection.read()).await {
        wire += str::from_utf8(&bytes).unwrap();
    }
    wire.replace("\r\n", "|")
}

fn first_connection(transcript: &Transcript) -> String {
    transcript.connections()[0].replace("\r\n", "|")
}

#[test]
fn a_path_in_the_url_replaces_the_prefix() {
    for (path, targets) in
        [("", ["/api?q", "/api/a%20b/"]), ("/", ["/?q", "/a%20b/"]), ("/v1", ["/v1?q", "/v1/a%20b/"])]
    {
        with_proxy(to(path), &[OK; 2], async move |transcript| {
            raw(&[get("/api?q"), get("/api/a%20b/")].concat()).await;
            let heard = first_connection(&transcript);
            let seen: Vec<_> = heard.split("GET ").skip(1).filter_map(|request| request.split(' ').next()).collect();
            assert_eq!(seen, targets);
        });
    }
}

#[test]
fn a_path_keeps_its_spelling_below_the_prefix_unless_a_back_end_could_read_it_as_another() {
    for (base, sent, relayed) in [
        ("", "/api/c2ln=/https://cdn/a%7eb|c?q=/../%61", "/api/c2ln=/https://cdn/a%7eb|c?q=/../%61"),
        ("", "//%61pi//a%7e", "/api//a%7e"),
        ("/v1", "/%61pi/a//b", "/v1/a//b"),
        ("/", "/api//host/a", "/host/a"),
        ("", "//x/../%61pi/./a%2b+%2fb?q=/../%61", "/api/a%2B+%2Fb?q=/../%61"),
        ("", "/api/a/%2e%2e/b//c", "/api/b/c"),
        ("", "/api/a#//b", "/api/a%23/b"),
        ("", "/api/a\\//b", "/api/a%5C/b"),
        ("", "/api/%u0061//b", "/api/%25u0061/b"),
        ("", "/api/a\u{a0}", "/api/a%C2%A0"),
    ] {
        with_proxy(to(base), &[OK], async move |transcript| {
            let connection = eddyline::Client::new().open("127.0.0.1:80", Pipeline::new()).await.unwrap();
            connection.write(get(sent)).await.unwrap();
            time::sleep(seconds(1)).await;
            assert_eq!(transcript.connections()[0].split(' ').nth(1), Some(relayed));
        });
    }
}

#[test]
fn no_path_climbs_out_of_the_prefix() {
    with_proxy(to("/public"), &[], async |transcript| {
        for (climb, status) in [
            ("..", "404"),
            ("%2e%2E", "404"),
            ("a%2f..%2f..", "400"),
            ("a\\..\\..", "400"),
            ("..;", "400"),
            ("..%2fapi", "400"),
        ] {
            assert_eq!(&raw(&get(&format!("/api/{climb}/admin"))).await[9..12], status, "{climb}");
        }
        assert!(transcript.connections().is_empty());
    });
}

#[test]
fn hop_by_hop_fields_stop_and_forwarded_ones_cannot_be_forged() {
    let answer = "HTTP/1.1 200 OK\r\nConnection: x-hop\r\nX-Hop: 1\r\nKeep-Alive: timeout=5\r\nDate: then\r\n\
                  Set-Cookie: a\r\nSet-Cookie: b\r\nContent-Length: 2\r\n\r\nok";
    with_proxy(to(""), &[Say(answer)], async |transcript| {
        let request = "POST /api HTTP/1.1|Host: site|Connection: X-Hop, x-forwarded-for, content-length, upgrade|\
                       X-Hop: 1|TE: trailers|Upgrade: h2c|Proxy-Authorization: a|Proxy: b|X-Forwarded-For: forged|\
                       X_Forwarded_Proto: https|Forwarded: for=forged|X-Real-IP: forged|Cookie: c|Content-Length: 2||hi";
        assert_eq!(raw(request).await, "HTTP/1.1 200 OK|Date: then|Set-Cookie: a|Set-Cookie: b|content-length: 2||ok");
        let relayed = "POST /api HTTP/1.1|Cookie: c|host: site|x-forwarded-for: 127.0.0.1|x-forwarded-host: site|\
                       x-forwarded-proto: http|via: 1.1 eddyline|content-length: 2||hi";
        assert_eq!(first_connection(&transcript), relayed);
    });
}

#[test]
fn a_trusted_proxy_in_front_is_believed() {
    with_proxy(to("").trust_forwarded(true), &[OK], async |transcript| {
        raw("GET /api HTTP/1.0|X-Forwarded-For: 192.0.2.1|X-Forwarded-Proto: https||").await;
        let relayed = "GET /api HTTP/1.1|X-Forwarded-Proto: https|x-forwarded-for: 192.0.2.1, 127.0.0.1|\
                       via: 1.0 eddyline|host: 127.0.0.1:81||";
        assert_eq!(first_connection(&transcript), relayed);
    });
}

#[test]
fn the_back_end_can_be_given_its_own_name_as_the_host() {
    with_proxy(to("").keep_host(false), &[OK], async |transcript| {
        raw(&get("/api")).await;
        let heard = first_connection(&transcript);
        assert!(heard.contains("|host: 127.0.0.1:81|") && heard.contains("|x-forwarded-host: x|"), "{heard}");
    });
}

#[test]
fn head_keeps_its_length_and_trailers_cross() {
    let steps = [
        Say("HTTP/1.1 200 OK\r\nContent-Length: 77\r\n\r\n"),
        Say("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\nsum: 1\r\n\r\n"),
    ];
    with_proxy(to(""), &steps, async |_| {
        assert!(raw("HEAD /api HTTP/1.1|Host: x||").await.ends_with("|content-length: 77||"));
        assert!(raw(&get("/api")).await.ends_with("||1|a|0|sum: 1||"));
    });
}

#[test]
fn a_failing_back_end_makes_502_or_504_and_is_not_named() {
    let cut = SayAndClose("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n");
    let patient =
        || Client::new().limits(eddyline_http::client::Limits { response_timeout: seconds(99), ..Default::default() });
    with_proxy(to(""), &[Say("nonsense\r\n"), Say(""), cut], async move |_| {
        for expected in ["502 Bad Gateway", "504 Gateway Timeout", "error 502 in the body"] {
            assert_eq!(outcome(patient().get(format!("{FRONT}/api"))).await, expected);
        }
    });
    with_proxy(Proxy::new("http://127.0.0.1:82").unwrap(), &[], async |_| {
        assert!(raw(&get("/api")).await.ends_with("||Bad Gateway\n"));
    });
}

fn back_end() -> Router {
    site().get("/socket", |_| {
        let response = Response::from(StatusCode::SWITCHING_PROTOCOLS).with_header("upgrade", "websocket");
        Reply::upgrade(response, || Pipeline::new().then(Lines::new()).handle(|line, channel| channel.write(line)))
    })
}

#[test]
fn large_bodies_and_websockets_cross_on_real_sockets() {
    let back_end = Server::bind("127.0.0.1:0").unwrap().loops(1).start(Http::new(back_end())).unwrap();
    let front = || Router::new().mount("/", Proxy::new(&format!("http://{}", back_end.address())).unwrap());
    on_each_driver(front, |address| {
        let bytes = pattern(8 << 20);
        let upload = [post("/relay", &format!("Content-Length: {}", bytes.len())).as_bytes(), &bytes].concat();
        assert!(responses(&exchange(address, &upload))[0].2 == bytes);

        let lines = format!("{}\n", "x".repeat(999)).repeat(8000);
        let handshake = "GET /socket HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\nUpgrade: WebSocket\r\n\r\n";
        let (socket, mut head) = (TcpStream::connect(address).unwrap(), Vec::new());
        std::thread::scope(|scope| {
            scope.spawn(|| (&socket).write_all([handshake, &lines].concat().as_bytes()).unwrap());
            while !head.ends_with(b"\r\n\r\n") {
                (&socket).take(1).read_to_end(&mut head).ok().filter(|&count| count == 1).unwrap();
            }
            assert!(head.starts_with(b"HTTP/1.1 101"));
            let mut echoed = vec![0; lines.len()];
            (&socket).read_exact(&mut echoed).unwrap();
            assert!(echoed == lines.as_bytes());
        });
    });
    back_end.shutdown();
}

#[test]
fn a_refusal_is_heard_even_if_a_reset_cuts_the_upload_short() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    // Closing with input unread resets the connection.
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            socket.read_exact(&mut [0; 200_000]).unwrap();
            socket.write_all(b"HTTP/1.1 413 No\r\nContent-Length: 3\r\n\r\nbig").unwrap();
        }
    });
    let upload = bytes::Bytes::from(vec![0; 16 << 20]);
    let front = || {
        let (url, upload) = (url.clone(), upload.clone());
        Router::new().get_async("/", move |_| outcome(Client::new().post(&url).body(upload.clone())))
    };
    on_each_driver(front, |address| {
        for (_, _, heard) in responses(&exchange(address, get("/").repeat(50).as_bytes())) {
            assert_eq!(str::from_utf8(&heard), Ok("413 big"));
        }
    });
}

#[test]
fn every_body_crosses_whole_and_every_socket_closes_however_the_network_splits_and_delays() {
    for seed in 0..20 {
        let network = Network::new(seed, Faults::default());
        let run = async {
            let listen = |address, router| Server::bind(address).unwrap().listen(Http::new(router));
            let front = listen("127.0.0.1:80", Router::new().mount("/", to(""))).await.unwrap();
            let (back, client) = (listen("127.0.0.1:81", site()).await.unwrap(), Client::new());
            let calls = [0, 1, 5000, 70_000, 200_000].map(|len| {
                let fetch = client.post(format!("{FRONT}/relay")).body(streamed(pattern(len)));
                spawn(async move { assert!(fetch.await.unwrap().body.collect(len).await.unwrap() == pattern(len)) })
            });
            for call in calls {
                call.await.unwrap();
            }
            time::sleep(seconds(40)).await;
            assert_eq!((front.connections(), back.connections()), (0, 0));
        };
        simulated_loop(&network).block_on(run).unwrap();
    }
}
