//! Several back ends: their kinds, the choice among them, their health and their names.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use eddyline::net::ServerHandle;
use eddyline::{Server, spawn, time};
use eddyline_http::client::Client;
use eddyline_http::proxy::{self, BackEnd, Balance, HealthCheck};
use eddyline_http::{Http, Proxy, Router, StatusCode};

use super::FRONT;
use crate::script::{outcome, simulate};
use crate::sockets::{exchange, on_each_driver};
use crate::support::{get, responses, seconds, site};
use crate::tls::both_sides;

const THREE: [&str; 3] = ["http://127.0.0.1:81", "http://127.0.0.1:82", "http://127.0.0.1:83"];

pub(super) fn balanced(urls: &[impl AsRef<str>]) -> Proxy {
    Proxy::balanced(urls.iter().map(|url| BackEnd::new(url.as_ref()).unwrap())).unwrap()
}

async fn listen(port: u16, http: Http) -> ServerHandle {
    Server::bind(format!("127.0.0.1:{port}")).unwrap().listen(http).await.unwrap()
}

/// A site that answers any `POST` to `/who` with its port.
async fn named(port: u16) -> ServerHandle {
    listen(port, Http::new(site().post("/who", move |_| port.to_string()))).await
}

async fn stop(server: &ServerHandle) {
    server.shutdown();
    server.stopped().await;
}

/// How often each answer comes in `count` requests.
async fn tally(count: usize) -> String {
    let (client, mut counts) = (Client::new(), BTreeMap::<_, usize>::new());
    for _ in 0..count {
        *counts.entry(outcome(client.post(format!("{FRONT}/who")).body("x")).await).or_default() += 1;
    }
    Vec::from_iter(counts.iter().map(|(answer, count)| format!("{} x{count}", &answer[4..]))).join(", ")
}

fn health(proxy: &Proxy) -> Vec<bool> {
    proxy.back_ends().iter().map(|back_end| back_end.status().is_healthy).collect()
}

#[test]
fn a_bad_url_is_refused_with_its_cause() {
    for (url, cause) in [
        ("127.0.0.1:3000", "must start with http://"),
        ("fcgi://host", "must start with http://"),
        ("unix:", "the path of a socket"),
        ("h2c://host/?secret", "cannot have a query"),
    ] {
        let message = BackEnd::new(url).unwrap_err().to_string();
        assert!(message.contains(cause) && !message.contains("secret"), "{message}");
    }
    let mixed = ["http://a/v1", "unix:/b.sock:/v2"].map(|url| BackEnd::new(url).unwrap());
    assert!(Proxy::balanced(mixed).unwrap_err().to_string().contains("the same path"));
    assert!(Proxy::balanced([]).is_err() && HealthCheck::new("health").is_err());
}

#[test]
fn back_ends_are_reached_over_tcp_tls_and_unix_sockets_on_both_versions() {
    let tell = |request: &eddyline_http::Request<'_>| {
        format!("{:?} {} {}", request.version(), request.path(), request.header("host").unwrap())
    };
    let http = || Http::new(Router::new().get("/{*path}", tell));
    let (directory, (acceptor, connector)) = (tempfile::tempdir().unwrap(), both_sides());
    let unix = format!("unix:{}/app.sock", directory.path().display());
    let bind = |address: &str| Server::bind(address).unwrap().loops(1);
    let servers = [
        bind("127.0.0.1:0").start(http()).unwrap(),
        bind("127.0.0.1:0").start(acceptor.alpn(["h2", "http/1.1"]).secure(http())).unwrap(),
        bind(&unix).start(http()).unwrap(),
    ];
    let (plain, secure) = (servers[0].address(), servers[1].address());
    let cases = [
        (format!("h2c://{plain}/v1"), "HTTP/2.0 /v1/a x".to_owned()),
        (format!("https://{secure}/"), format!("HTTP/1.1 /a {secure}")),
        (format!("h2://{secure}/"), format!("HTTP/2.0 /a {secure}")),
        (unix.clone(), "HTTP/1.1 /3/a x".to_owned()),
        (format!("h2c+{unix}:/v1/"), "HTTP/2.0 /v1/a x".to_owned()),
    ];
    let client = Client::new().versions(eddyline_http::client::Versions::Http1).tls(connector);
    let mount = |router: Router, (index, (url, _)): (usize, &(String, String))| {
        router.mount(&format!("/{index}"), Proxy::new(url).unwrap().client(client.clone()))
    };
    on_each_driver(
        || cases.iter().enumerate().fold(Router::new(), mount),
        |address| {
            for (index, (url, expected)) in cases.iter().enumerate() {
                let answer = responses(&exchange(address, get(&format!("/{index}/a")).as_bytes())).remove(0);
                assert_eq!(str::from_utf8(&answer.2), Ok(&**expected), "{url}");
            }
        },
    );
    servers.iter().for_each(ServerHandle::shutdown);
}

#[test]
fn back_ends_take_turns_and_a_busy_one_is_passed_over_until_its_response_ends() {
    simulate(async {
        let _servers =
            (named(81).await, named(82).await, named(83).await, listen(80, Http::new(balanced(&THREE))).await);
        assert_eq!(tally(30).await, "81 x10, 82 x10, 83 x10");
        let stream = Client::new().get(format!("{FRONT}/events")).await.unwrap();
        assert!(!tally(30).await.contains("81"));
        drop(stream);
        time::sleep(seconds(1)).await;
        assert_eq!(tally(30).await, "81 x10, 82 x10, 83 x10");
    });
}

#[test]
fn a_key_keeps_its_back_end_and_only_the_keys_of_one_that_fails_move() {
    for (balance, field, before) in
        [(Balance::Header("x-user".into()), "X-User", ""), (Balance::Cookie("id".into()), "cookie", "idx=1; id=")]
    {
        simulate(async move {
            let servers = [named(81).await, named(82).await, named(83).await];
            let _front = listen(80, Http::new(balanced(&THREE).balance(balance))).await;
            let homes = async || {
                let (client, mut homes) = (Client::new(), Vec::new());
                for key in 0..90 {
                    homes.push(
                        outcome(client.post(format!("{FRONT}/who")).header(field, format!("{before}{key}"))).await,
                    );
                }
                homes
            };
            let first = homes().await;
            assert!(
                ["200 81", "200 82", "200 83"].iter().all(|home| first.iter().filter(|it| it == home).count() > 15)
            );
            stop(&servers[1]).await;
            for (was, is) in first.iter().zip(homes().await) {
                assert!(if was == "200 82" { is == "200 81" || is == "200 83" } else { *was == is }, "{was}, {is}");
            }
        });
    }
}

#[test]
fn a_back_end_that_cannot_be_reached_costs_no_request_and_is_tried_again_later() {
    simulate(async {
        let (proxy, used) = (balanced(&THREE[..2]), Arc::new(Mutex::new(None)));
        let noted = used.clone();
        let http = Http::new(proxy.clone()).observe(move |_| {
            let noted = noted.clone();
            move |end: &eddyline_http::ResponseEnd| noted.lock().unwrap().clone_from(&end.back_end)
        });
        let (_front, second) = (listen(80, http).await, named(82).await);
        assert_eq!(tally(1).await, "82 x1");
        time::sleep(seconds(1) / 10).await;
        assert_eq!(used.lock().unwrap().as_deref(), Some(THREE[1]));
        assert_eq!((tally(19).await, health(&proxy)), ("82 x19".into(), vec![false, true]));
        let status = proxy.back_ends()[0].status();
        assert_eq!((status.requests, status.failures), (1, 1));
        assert!(status.last_error.unwrap().contains("cannot connect to 127.0.0.1:81"));

        let first = named(81).await;
        time::sleep(seconds(1)).await;
        assert_eq!((tally(20).await, health(&proxy)), ("81 x10, 82 x10".into(), vec![true, true]));

        // With none healthy each is still tried, so the first to come back serves at once.
        stop(&first).await;
        stop(&second).await;
        assert_eq!(tally(2).await, "Bad Gateway x2");
        let _second = named(82).await;
        assert_eq!(tally(2).await, "82 x2");
    });
}

#[test]
fn a_back_end_that_fails_request_after_request_is_avoided_but_those_are_not_sent_elsewhere() {
    simulate(async {
        let failing = Router::new().post("/who", |_| (StatusCode::SERVICE_UNAVAILABLE, "81"));
        let _servers = (listen(81, Http::new(failing)).await, named(82).await);
        let _front = listen(80, Http::new(balanced(&THREE[..2]))).await;
        assert_eq!(tally(40).await, "82 x35, 81 x5");
    });
}

#[test]
fn a_failed_tls_handshake_leaves_the_request_for_another_back_end() {
    simulate(async {
        let ((trusted, connector), (stranger, _)) = (both_sides(), both_sides());
        for (port, acceptor) in [(81, stranger), (82, trusted)] {
            let http = acceptor.secure(Http::new(Router::new().post("/who", move |_| port.to_string())));
            Server::bind(format!("127.0.0.1:{port}")).unwrap().listen(http).await.unwrap();
        }
        let client = Client::new().versions(eddyline_http::client::Versions::Http1).tls(connector);
        let proxy = balanced(&["https://127.0.0.1:81", "https://127.0.0.1:82"]).client(client);
        let _front = listen(80, Http::new(proxy)).await;
        assert_eq!(tally(4).await, "82 x4");
    });
}

#[test]
fn a_health_check_takes_a_back_end_out_and_brings_it_back_and_ends_with_it() {
    simulate(async {
        let is_well = Arc::new(AtomicBool::new(true));
        let asked = is_well.clone();
        let router = Router::new().post("/who", |_| "8181").get("/up", move |request| {
            (request.header("host") == Some("site") && asked.load(Ordering::Relaxed)).then_some(())
        });
        let (checked, _other) = (listen(8181, Http::new(router)).await, named(82).await);
        let check = HealthCheck::new("/up").unwrap().host("site").unwrap().interval(seconds(10));
        let back_end = BackEnd::new("http://127.0.0.1:8181").unwrap().health_check(check);
        let listed = || proxy::back_ends().into_iter().find(|status| status.url.ends_with("127.0.0.1:8181"));
        back_end.start();
        let proxy = Proxy::balanced([back_end, BackEnd::new(THREE[1]).unwrap()]).unwrap();
        let front = listen(80, Http::new(proxy)).await;
        time::sleep(seconds(5)).await;
        for (passes, expected) in [(false, "8181 x2, 82 x2"), (false, "82 x4"), (true, "8181 x2, 82 x2")] {
            is_well.store(passes, Ordering::Relaxed);
            time::sleep(seconds(10)).await;
            assert_eq!((tally(4).await, listed().unwrap().is_healthy), (expected.into(), expected != "82 x4"));
        }
        assert!(listed().unwrap().last_error.unwrap().ends_with("/up answered 404 Not Found"));
        stop(&front).await;
        drop(front);
        time::sleep(seconds(15)).await;
        assert_eq!((listed(), checked.connections()), (None, 0));
    });
}

#[test]
fn a_proxy_that_is_given_the_same_back_end_keeps_its_connections() {
    simulate(async {
        let (server, back_end) = (named(81).await, BackEnd::new(THREE[0]).unwrap());
        for _ in 0..2 {
            let front = listen(80, Http::new(Proxy::balanced([back_end.clone()]).unwrap())).await;
            assert_eq!(outcome(Client::new().get(FRONT)).await, "200 home");
            stop(&front).await;
            time::sleep(seconds(1)).await;
            assert_eq!(server.connections(), 1);
        }
        assert_eq!(back_end.status().requests, 2);
    });
}

#[test]
fn a_busy_proxy_follows_a_name_as_it_changes_and_spreads_over_its_addresses() {
    simulate(async {
        let (servers, ports) = ([named(81).await, named(82).await, named(83).await], Arc::new(Mutex::new(vec![81])));
        let current = ports.clone();
        let client = Client::new().resolver(move |name| {
            assert_eq!(name, "app:80");
            let addresses =
                current.lock().unwrap().iter().map(|&port| SocketAddr::from(([127, 0, 0, 1], port))).collect();
            async { Ok(addresses) }
        });
        let _front = listen(80, Http::new(Proxy::new("http://app").unwrap().client(client))).await;
        let busy = async |rounds| {
            for _ in 0..rounds {
                for fetch in [(); 4].map(|()| spawn(outcome(Client::new().get(format!("{FRONT}/slow"))))) {
                    assert_eq!(fetch.await.unwrap(), "200 slow");
                }
            }
            servers.each_ref().map(ServerHandle::connections)
        };
        assert_eq!(busy(2).await, [4, 0, 0]);
        *ports.lock().unwrap() = vec![83, 82];
        assert_eq!(busy(7).await, [0, 2, 2]);
    });
}
