//! What a back end's responses become: sloppy ones, links, early hints, upgrades, and endless ones at shutdown.

use eddyline::pipeline::Stream;
use eddyline::testing::{Faults, Network, simulated_loop};
use eddyline::{Connection, Pipeline, Server, time};
use eddyline_http::client::{Client, Limits, Versions};
use eddyline_http::http1::HeadParser;
use eddyline_http::{Body, Http, Method, Proxy, Response, Router};
use proptest::prelude::*;

use super::{FRONT, first_connection, raw, to, with_proxy};
use crate::keys::Keys;
use crate::script::Step::{Say, SayAndClose};
use crate::script::{OK, Step, outcome, with_script};
use crate::support::{get, seconds};

fn say(text: &str) -> Step {
    Say(text.replace('|', "\r\n").leak())
}

#[test]
fn a_sloppy_response_is_relayed_in_the_proper_form() {
    for sloppy in [
        "HTTP/1.1 200 OK\nA: b c\nContent-Length: 2\n\nok",
        "|HTTP/1.1 200 OK|A: b c|Content-Length: 2||ok",
        "HTTP/1.1 200 OK|A: b|\t c|Content-Length: 2||ok",
        "HTTP/1.1 200 OK|A : b\0c|no field|Content-Length: 2, 2||ok",
        "HTTP/1.0 200 OK|A: b c|Transfer-Encoding: chunked||2|ok|0||",
        "HTTP/1.1 200 OK|A: b c|Content-Length: 1|Transfer-Encoding: chunked|Transfer-Encoding: chunked||2|ok|0||",
        "HTTP/1.1 200 OK|A: b c|Transfer-Encoding: identity|Content-Length: 2||ok",
        "HTTP/1.1 200 OK|A: b c|Transfer-Encoding: chunked||1  |o|1\nk\n0\nT: 1\n\n",
    ] {
        with_proxy(to(""), &[say(sloppy), OK], async move |_| {
            let fetch = || Client::new().get(format!("{FRONT}/api"));
            let response = fetch().await.unwrap();
            assert_eq!(response.headers.get("a"), Some("b c"), "{sloppy:?}");
            assert_eq!(response.read_text().await.unwrap(), "ok", "{sloppy:?}");
            assert_eq!(outcome(fetch()).await, "200 ok", "after {sloppy:?}");
        });
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_repaired_head_needs_no_further_repair(
        pieces in prop::collection::vec(prop::sample::select(
            &["\r\n", "\n", "\r", " ", "\t", ":", "a", "a: b", "\0", "é", "content-length: 1", ",1"][..]), 0..16),
    ) {
        let parse = |wire: &str| {
            let head = HeadParser::new(999).response(wire.as_bytes(), &Method::GET).ok()??;
            Some((head.headers.into_owned(), head.keep_alive))
        };
        if let Some((headers, _)) = parse(&format!("HTTP/1.1 204 OK\n{}\n\n", pieces.concat())) {
            let lines = str::from_utf8(headers.as_bytes()).unwrap();
            let (again, keeps_alive) = parse(&format!("HTTP/1.1 204 OK\r\n{lines}\r\n")).unwrap();
            prop_assert!(keeps_alive && again.as_bytes() == headers.as_bytes());
        }
    }
}

#[test]
fn a_response_may_have_hundreds_of_fields() {
    let step = say(&format!("HTTP/1.1 204 OK|{}|", "Set-Cookie: a=b|".repeat(300)));
    with_proxy(to(""), &[step; 2], async |_| {
        for versions in [Versions::Http1, Versions::Http2PriorKnowledge] {
            let response = Client::new().versions(versions).get(format!("{FRONT}/api")).await.unwrap();
            assert_eq!(response.headers.get_all("set-cookie").count(), 300);
        }
    });
}

#[test]
fn links_to_the_back_end_stay_below_the_prefix() {
    for (base, given, expected) in [
        ("", "Location: http://127.0.0.1:81/api/a?b", "/api/a?b"),
        ("", "Location: /login", "/login"),
        ("/v1/", "Location: http://127.0.0.1:81/v1/login?a", "/api/login?a"),
        ("/v1/", "Location: http://127.0.0.1:810/v1/login", "http://127.0.0.1:810/v1/login"),
        ("/v1/", "Location: /v1?a", "/api?a"),
        ("/v1/", "Location: /v10/a", "/v10/a"),
        ("/", "Location: /users/", "/api/users/"),
        ("/", "Location: https://SITE/users/", "https://SITE/api/users/"),
        ("/", "Location: /api/users/", "/api/users/"),
        ("/", "Location: //other/users", "//other/users"),
        ("/", "Location: http://127.0.0.1:81//other", "http://127.0.0.1:81//other"),
        ("/", "Location: next?to=http://site/", "next?to=http://site/"),
        ("/", "Content-Location: /a.json", "/api/a.json"),
        ("/", "Refresh: 5; URL=/next", "5; URL=/api/next"),
        ("/", "Set-Cookie: path=/a; Path=/admin; Secure", "path=/a; Path=/api/admin; Secure"),
        ("/", "Set-Cookie: a=b; Path=/", "a=b; Path=/"),
    ] {
        with_proxy(to(base), &[say(&format!("HTTP/1.1 302 Found|{given}|Content-Length: 0||"))], async move |_| {
            let response = Client::new().get(format!("{FRONT}/api/users")).header("host", "site").await.unwrap();
            assert_eq!(response.headers.get(given.split(':').next().unwrap()), Some(expected), "{given}");
        });
    }
}

#[test]
fn early_hints_cross_both_versions_before_there_is_a_response() {
    with_proxy(to(""), &[say("HTTP/1.1 103 Early Hints|Link: </a.css>|Connection: x||"); 3], async |_| {
        assert_eq!(raw(&get("/api")).await, "HTTP/1.1 103 Early Hints|Link: </a.css>||");
        assert_eq!(raw("GET /api HTTP/1.0||").await, "");

        let outer = Http::new(Proxy::new("h2c://127.0.0.1:80").unwrap());
        let _outer = Server::bind("127.0.0.1:79").unwrap().listen(outer).await.unwrap();
        assert_eq!(super::raw_at(79, &get("/api")).await, "HTTP/1.1 103 Early Hints|link: </a.css>||");
    });
}

#[test]
fn any_upgrade_is_relayed_unless_it_carries_http_or_was_not_offered() {
    for (offer, relayed, choice, status) in [
        ("control", Some("control"), "Control", "101"),
        ("h2c, control/2", Some("control/2"), "control/2", "101"),
        ("h2c, control", Some("control"), "h2c", "502"),
        ("h2c, HTTP/2.0, TLS/1.2", None, "h2c", "502"),
    ] {
        with_proxy(to(""), &[say(&format!("HTTP/1.1 101 Go|Upgrade: {choice}||hello"))], async move |transcript| {
            let request = "POST /api HTTP/1.1|Host: x|Connection: upgrade|Content-Length: 2|Upgrade:";
            let heard = raw(&format!("{request} {offer}||hi")).await;
            assert_eq!((&heard[9..12], heard.ends_with("hello")), (status, status == "101"), "{offer}");
            let sent = first_connection(&transcript);
            assert_eq!(sent.split('|').find_map(|line| line.strip_prefix("upgrade: ")), relayed);
        });
    }
}

#[test]
fn a_stream_of_events_or_of_grpc_messages_may_be_quiet_for_longer_than_the_timeout() {
    for url in ["h2c://127.0.0.1:81", "http://127.0.0.1:81"] {
        assert_only_such_streams_may_be_quiet(url);
    }
}

fn assert_only_such_streams_may_be_quiet(url: &'static str) {
    crate::script::simulate(async move {
        let router = Router::new().get("/", |request| {
            let (sender, body) = Body::channel(None);
            time::after(seconds(200), || sender.finish());
            Response::from(body).with_header("content-type", request.header("accept").unwrap())
        });
        let listen = async |address, http| Server::bind(address).unwrap().listen(http).await.unwrap();
        let _back_end = listen("127.0.0.1:81", Http::new(router)).await;
        let _front = listen("127.0.0.1:80", Http::new(Proxy::new(url).unwrap())).await;
        let client = Client::new().limits(Limits { response_timeout: seconds(999), ..Limits::default() });
        for (kind, expected) in
            [("application/grpc+proto", "200"), ("text/event-stream", "200"), ("text/plain", "error 502 in the body")]
        {
            assert_eq!(outcome(client.get(FRONT).header("accept", kind)).await, expected);
        }
    });
}

#[test]
fn shutdown_ends_a_relayed_event_stream_at_once_and_in_good_order() {
    let events = say("HTTP/1.1 200 OK|Content-Type: text/event-stream|Transfer-Encoding: chunked||9|data: 1\n\n|");
    with_script(&[events, SayAndClose("")], async |_| {
        let front = Server::bind("127.0.0.1:80").unwrap().listen(Http::new(to(""))).await.unwrap();
        let response = Client::new().get(FRONT).await.unwrap();
        front.shutdown();
        assert_eq!(time::timeout(seconds(1), response.read_text()).await.unwrap().unwrap(), "data: 1\n\n");
        time::timeout(seconds(5), front.stopped()).await.unwrap();
    });
}

#[test]
fn shutdown_closes_a_relayed_websocket_between_its_frames() {
    crate::script::simulate(async {
        let (report, heard_by_back_end) = async_channel::bounded(1);
        let pipelines = move || {
            let report = report.clone();
            Pipeline::new().spawn(async move |mut proxy| {
                proxy.read().await?;
                proxy.write(&b"HTTP/1.1 101 Go\r\nUpgrade: websocket\r\n\r\n\x82\x7e\x00\x04ab"[..]).await?;
                time::sleep(seconds(2)).await;
                proxy.write(&b"cd\x81\x04late"[..]).await?;
                _ = report.send(proxy.read().await?).await;
                Ok(())
            })
        };
        let _back_end = Server::bind("127.0.0.1:81").unwrap().listen_local(pipelines).await.unwrap();
        let front = Server::bind("127.0.0.1:80").unwrap().listen(Http::new(to(""))).await.unwrap();
        let mut socket = Client::new().get(FRONT).upgrade("websocket").await.unwrap().1.unwrap();
        time::sleep(seconds(1)).await;
        front.shutdown();
        let mut heard = Vec::new();
        while let Some(bytes) = socket.read().await.unwrap() {
            heard.extend(bytes);
        }
        assert_eq!(heard, b"\x82\x7e\x00\x04abcd\x88\x02\x03\xe9");
        assert_eq!(heard_by_back_end.recv().await.unwrap().unwrap(), b"\x88\x82\0\0\0\0\x03\xe9"[..]);
    });
}

#[test]
fn a_tunnel_that_is_cut_never_ends_as_if_it_were_whole() {
    for cause in ["client", "back end", "shutdown", "silence"] {
        crate::script::simulate(async move {
            let (pipeline, accepted) = Pipeline::new().into_connection();
            let mut pipeline = Some(pipeline);
            let back_end = Server::bind("127.0.0.1:81").unwrap().listen_local(move || pipeline.take().unwrap());
            let _back_end = back_end.await.unwrap();
            let front = Server::bind("127.0.0.1:80").unwrap().listen(Http::new(to(""))).await.unwrap();
            let switch = eddyline::spawn(async {
                let mut back_end = accepted.await.unwrap();
                back_end.read().await.unwrap();
                back_end.write("HTTP/1.1 101 Go\r\nUpgrade: bytes\r\n\r\n").await.unwrap();
                back_end
            });
            let mut client = Client::new().get(FRONT).upgrade("bytes").await.unwrap().1.unwrap();
            let mut back_end = switch.await.unwrap();
            match cause {
                "client" => client.abort(eddyline::Error::Closed),
                "back end" => back_end.abort(eddyline::Error::Closed),
                "shutdown" => front.shutdown(),
                _ => client.close_output(),
            }
            assert!(client.read().await.is_err(), "{cause}");
            assert_eq!(back_end.read().await.is_err(), cause != "silence", "{cause}");
        });
    }
}

#[test]
fn a_client_that_ends_its_side_of_a_tunnel_inside_tls_still_gets_its_answer() {
    for seed in 0..10 {
        // The splits part the end of TLS from that of TCP.
        let network = Network::new(seed, Faults::default());
        let test = async {
            let answer_late = async |mut proxy: Connection<Stream>| {
                proxy.read().await?;
                proxy.write("HTTP/1.1 101 Go\r\nUpgrade: bytes\r\n\r\n").await?;
                while proxy.read().await?.is_some() {}
                time::sleep(seconds(5)).await;
                proxy.write("!").await
            };
            let back_end = Server::bind("127.0.0.1:81").unwrap().listen(move || Pipeline::new().spawn(answer_late));
            let _back_end = back_end.await.unwrap();
            let keys = Keys::new("127.0.0.1");
            let front = Server::bind("127.0.0.1:443").unwrap().listen(keys.acceptor().secure(Http::new(to(""))));
            let _front = front.await.unwrap();
            let request = Client::new().tls(keys.connector()).get("https://127.0.0.1/");
            let mut client = request.upgrade("bytes").await.unwrap().1.unwrap();
            client.close_output();
            assert_eq!(client.read().await.unwrap().unwrap(), "!");
        };
        simulated_loop(&network).block_on(test).unwrap();
    }
}
