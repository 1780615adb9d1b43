//! The client on HTTP/2, on a simulated network.

use std::cell::Cell;
use std::rc::Rc;

use eddyline::net::ServerHandle;
use eddyline::pipeline::Stream;
use eddyline::{Connection, Pipeline, Server, pool, spawn, time};
use eddyline_http::client::{self, Client, Versions};
use eddyline_http::{Http, Limits, Method, Proxy};

use crate::client::streamed;
use crate::frames::*;
use crate::script::{outcome, simulate};
use crate::support::{HANGING, PRODUCED, pattern, seconds, site};
use crate::tls::both_sides;

const SITE: &str = "http://127.0.0.1:80";

fn client() -> Client {
    Client::new().versions(Versions::Http2PriorKnowledge)
}

async fn listen(address: &str, http: Http) -> ServerHandle {
    Server::bind(address).unwrap().listen(http).await.unwrap()
}

fn with_site(limits: Limits, test: impl AsyncFnOnce(ServerHandle) + 'static) {
    simulate(async move { test(listen("127.0.0.1:80", Http::new(site()).limits(limits)).await).await });
}

async fn all_at_once(client: &Client, url: &str, count: usize) -> Vec<String> {
    let mut outcomes = Vec::new();
    for fetch in Vec::from_iter((0..count).map(|_| spawn(outcome(client.get(url))))) {
        outcomes.push(fetch.await.unwrap());
    }
    outcomes
}

#[test]
fn requests_share_one_connection_until_it_is_full_and_idle_ones_close() {
    with_site(Limits::default(), async |server| {
        let (client, url) = (client(), format!("{SITE}/slow"));
        assert_eq!(
            (all_at_once(&client, &url, 100).await, server.connections()),
            (vec!["200 slow".to_owned(); 100], 1)
        );
        assert_eq!(
            (all_at_once(&client, &url, 250).await, server.connections()),
            (vec!["200 slow".to_owned(); 250], 2)
        );
        time::sleep(seconds(31)).await;
        assert_eq!(server.connections(), 0);
        assert_eq!(outcome(self::client().request(Method::HEAD, SITE)).await, "200");
        time::sleep(seconds(1)).await;
        assert_eq!(server.connections(), 0, "a client that is dropped keeps none");
    });
}

#[test]
fn streams_that_the_server_refuses_are_sent_again_and_callers_wait_for_room() {
    with_site(Limits { max_streams: 3, ..Limits::default() }, async |server| {
        let pool = pool::Limits { max_connections: 1, ..pool::Limits::default() };
        let client = client().limits(client::Limits { pool, ..client::Limits::default() });
        assert_eq!(all_at_once(&client, &format!("{SITE}/slow"), 12).await, ["200 slow"; 12]);
        assert_eq!(server.connections(), 1);
        assert_eq!(
            all_at_once(&client, &format!("{SITE}/hang"), 4).await,
            ["error 504", "error 504", "error 504", "error 503"]
        );
    });
}

#[test]
fn a_request_that_times_out_makes_room_for_one_that_waits() {
    with_site(Limits { max_streams: 1, ..Limits::default() }, async |_server| {
        let pool = pool::Limits { max_connections: 1, ..pool::Limits::default() };
        let client =
            client().limits(client::Limits { pool, response_timeout: seconds(1), ..client::Limits::default() });
        assert_eq!(outcome(client.get(SITE)).await, "200 home");
        assert_eq!(all_at_once(&client, &format!("{SITE}/hang"), 2).await, ["error 504"; 2]);
    });
}

#[test]
fn bodies_stream_both_ways_and_one_that_is_not_read_holds_up_no_other() {
    with_site(Limits::default(), async |server| {
        let client = client();
        let _unread = client.get(format!("{SITE}/endless")).await.unwrap();
        let response = client.post(format!("{SITE}/relay")).body(streamed(pattern(3 << 20))).await.unwrap();
        assert!(response.body.collect(4 << 20).await.unwrap() == pattern(3 << 20));
        assert!(PRODUCED.get() < 300_000 && server.connections() == 1);
    });
}

#[test]
fn a_request_that_is_dropped_late_or_broken_costs_only_its_stream() {
    with_site(Limits::default(), async |server| {
        let client = client();
        assert!(time::timeout(seconds(1), client.get(format!("{SITE}/hang")).into_future()).await.is_err());
        drop(client.get(format!("{SITE}/events")).await.unwrap());
        time::sleep(seconds(1)).await;
        assert_eq!((HANGING.get(), server.connections()), (0, 1));
        assert_eq!(outcome(client.get(format!("{SITE}/stream?fail=true"))).await, "error 502 in the body");
        assert_eq!((outcome(client.get(SITE)).await.as_str(), server.connections()), ("200 home", 1));
        assert_eq!(outcome(client.get(format!("{SITE}/hang"))).await, "error 504");
        assert_eq!(outcome(client.get("http://127.0.0.1:9")).await, "error 502");
    });
}

#[test]
fn alpn_chooses_the_version_and_the_first_connection_is_not_wasted() {
    for (offered, versions, expected) in [
        (&["h2", "http/1.1"][..], Versions::Negotiated, "200 HTTP/2.0"),
        (&["h2", "http/1.1"], Versions::Http1, "200 HTTP/1.1"),
        (&["http/1.1"], Versions::Negotiated, "200 HTTP/1.1"),
        (&[], Versions::Negotiated, "200 HTTP/1.1"),
    ] {
        simulate(async move {
            let (acceptor, connector) = both_sides();
            let http = Http::new(site().get("/version", |request| format!("{:?}", request.version())));
            let server = Server::bind("127.0.0.1:443")
                .unwrap()
                .listen(acceptor.alpn(offered.to_vec()).secure(http))
                .await
                .unwrap();
            let client = Client::new().tls(connector).versions(versions);
            for _ in 0..2 {
                assert_eq!(outcome(client.get("https://127.0.0.1/version")).await, expected);
            }
            assert_eq!(server.connections(), 1);
        });
    }
}

/// Gives the outcome of a `POST` to a server that answers the request on its first connection with `first`, and that on
/// any later one with 204.
fn against_script(first: Vec<u8>, expected: &'static str) {
    simulate(async move {
        let first = Rc::new(Cell::new(Some(first)));
        let pipelines = move || {
            let answer = first.take().unwrap_or_else(|| frame(HEADERS, END_HEADERS | END_STREAM, 1, &[0x89]));
            Pipeline::new().spawn(async move |mut connection: Connection<Stream>| {
                time::sleep(seconds(1)).await;
                connection.write([frame(SETTINGS, 0, 0, &[]), answer].concat()).await?;
                while connection.read().await?.is_some() {}
                Ok(())
            })
        };
        let _server = Server::bind("127.0.0.1:80").unwrap().listen_local(pipelines).await.unwrap();
        assert_eq!(outcome(client().post(SITE).body("once")).await, expected);
    });
}

#[test]
fn a_post_is_sent_again_only_if_the_server_says_that_it_has_not_run() {
    let goaway = |last_id: u32| frame(GOAWAY, 0, 0, &[last_id.to_be_bytes(), [0; 4]].concat());
    against_script(goaway(0), "204");
    against_script([goaway(1), cancel(1)].concat(), "error 502");
    against_script([goaway(1), frame(HEADERS, END_HEADERS | END_STREAM, 1, &[0x88])].concat(), "200");
}

#[test]
fn a_server_that_is_stopping_gets_no_goaway_while_it_owes_a_response() {
    simulate(async {
        let pipelines = || {
            Pipeline::new().spawn(async |mut connection: Connection<Stream>| {
                let mut heard = Vec::new();
                let mut hear = async |connection: &mut Connection<Stream>| {
                    while let Ok(read) = time::timeout(seconds(1), connection.read()).await {
                        heard.extend_from_slice(&read.unwrap().unwrap());
                    }
                };
                hear(&mut connection).await;
                connection
                    .write([frame(SETTINGS, 0, 0, &[]), frame(GOAWAY, 0, 0, &[0, 0, 0, 1, 0, 0, 0, 0])].concat())
                    .await?;
                hear(&mut connection).await;
                let has_goaway = goaway_code(&parse(&heard[PREFACE.len()..])).is_some();
                connection
                    .write(if has_goaway { cancel(1) } else { frame(HEADERS, END_HEADERS | END_STREAM, 1, &[0x88]) })
                    .await?;
                while connection.read().await?.is_some() {}
                Ok(())
            })
        };
        let _server = Server::bind("127.0.0.1:80").unwrap().listen_local(pipelines).await.unwrap();
        assert_eq!(outcome(client().post(SITE).body("once")).await, "200");
    });
}

#[test]
fn a_server_that_breaks_the_protocol_or_floods_is_a_502() {
    let response = |flags, fields: &[(&str, &str)]| block_frames(1, flags, &block(fields.iter().copied()));
    let (ok, early_hints) = ((":status", "200"), response(0, &[(":status", "103")]));
    for (answer, expected) in [
        ([early_hints.clone(), response(END_STREAM, &[ok])].concat(), "200"),
        (early_hints.repeat(2000), "error 502"),
        (frame(PING, 0, 0, &[0; 8]).repeat(2000), "error 502"),
        (response(END_STREAM, &[("a", "b")]), "error 502"),
        (response(END_STREAM, &[ok, ("a", "b\r\nc: d")]), "error 502"),
        (response(END_STREAM, &[ok, ("a", &"b".repeat(70_000))]), "error 502"),
        (frame(DATA, END_STREAM, 1, b"no head"), "error 502"),
        (frame(HEADERS, END_HEADERS, 2, &[0x88]), "error 502"),
        (
            [response(0, &[ok, ("content-length", "3")]), frame(DATA, END_STREAM, 1, b"ab")].concat(),
            "error 502 in the body",
        ),
    ] {
        against_script(answer, expected);
    }
}

#[test]
fn a_few_http2_clients_of_a_proxy_cannot_take_every_connection_to_its_back_end() {
    simulate(async {
        let back_end = listen("127.0.0.1:81", Http::new(site())).await;
        let pool = pool::Limits { max_connections: 100, ..pool::Limits::default() };
        let proxy = Proxy::new("http://127.0.0.1:81").unwrap();
        let proxy = proxy.client(Client::new().limits(client::Limits { pool, ..client::Limits::default() }));
        let _front = listen("127.0.0.1:80", Http::new(proxy)).await;
        assert_eq!(all_at_once(&client(), &format!("{SITE}/slow"), 100).await, ["200 slow"; 100]);
        for greedy in [client(), client(), client()] {
            spawn(async move { all_at_once(&greedy, &format!("{SITE}/hang"), 100).await });
        }
        time::sleep(seconds(1)).await;
        assert!((75..=75 + 2 * 6).contains(&back_end.connections()), "{}", back_end.connections());
        assert_eq!(time::timeout(seconds(1), outcome(client().get(SITE))).await.unwrap(), "200 home");
    });
}

#[test]
fn a_proxy_offers_http2_to_its_back_end_only_with_a_client_that_does() {
    for (client, expected) in [(None, false), (Some(Client::new()), true)] {
        simulate(async move {
            let hello = Rc::new(Cell::new(Vec::new()));
            let seen = hello.clone();
            let pipelines = move || {
                let seen = seen.clone();
                Pipeline::new().spawn(async move |mut connection: Connection<Stream>| {
                    let mut bytes = Vec::new();
                    while let Ok(Ok(Some(more))) = time::timeout(seconds(1), connection.read()).await {
                        bytes.extend_from_slice(&more);
                    }
                    seen.set(bytes);
                    Ok(())
                })
            };
            let _back_end = Server::bind("127.0.0.1:443").unwrap().listen_local(pipelines).await.unwrap();
            let proxy = client.into_iter().fold(Proxy::new("https://127.0.0.1").unwrap(), Proxy::client);
            let _front = listen("127.0.0.1:80", Http::new(proxy)).await;
            outcome(Client::new().get(SITE)).await;
            // A TLS client names its protocols in the clear, each after its length.
            let hello = hello.take();
            let offers = |names: &[u8]| hello.windows(names.len()).any(|bytes| bytes == names);
            assert_eq!((offers(b"\x08http/1.1"), offers(b"\x02h2\x08http/1.1")), (true, expected));
        });
    }
}
