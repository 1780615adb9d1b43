//! The keys that go with `proxy`.

use std::collections::BTreeSet;

use eddyline_http::proxy::back_ends;
use eddyline_http::{Http, Router, StatusCode};
use eddyline_tls::{Acceptor, Identity};

use crate::harness::{Folder, back_end};
use crate::support::{self, wait_until};

/// Tells its name, and the port that the request came from.
fn named(name: &'static str) -> Http {
    let tell = move |request: &eddyline_http::Request<'_>| format!("{name} {:?}", request.connection().peer);
    Http::new(Router::new().get("/", tell).get("/up", move |_| (name != "sick").then_some(StatusCode::OK)))
}

on_both_drivers! {
    fn a_reload_keeps_the_connections_and_the_health_of_an_unchanged_back_end(backend) {
        let folder = Folder::new();
        let well = support::start(support::server(backend), named("well"));
        let socket = format!("unix:{}", folder.path("sick.sock").display());
        let _sick = support::start(eddyline::Server::bind(&socket).unwrap().loops(1), named("sick"));
        let text = |round| format!(
            "listen = 0\n[site.route]\nproxy = ['unix:sick.sock', 'http://{}']\nheaders.x-round = {round}\n\
             health_check = {{ path = '/up', interval = '1h', timeout = '1h' }}",
            well.address(),
        );
        let mut server = folder.serve(backend, &text(0));
        wait_until(|| back_ends().iter().any(|status| *status.url == socket && !status.is_healthy));
        let (mut peer, mut answers) = (server.connect(), BTreeSet::new());
        for round in 1..5 {
            answers.insert(peer.ask("GET /", &[], "").body);
            server.reload(&folder, &text(round)).unwrap();
        }
        assert!(answers.len() == 1 && answers.first().unwrap().starts_with("well"), "{answers:?}");

        server.reload(&folder, "listen = 0\nsite.route.respond = 'none'").unwrap();
        wait_until(|| back_ends().iter().all(|status| *status.url != socket));
    }

    fn the_keys_choose_the_balance_the_host_and_how_bodies_go(backend) {
        let (folder, apps) = (Folder::new(), [back_end(backend), back_end(backend)]);
        let (one, two) = (&apps[0].1, &apps[1].1);
        let server = folder.serve_site(backend, &format!("route = [
            {{ proxy = ['{one}', '{two}'], balance = 'header:X-User', keep_host = false, shed = true, max_body = 2 }},
            {{ path = '/stream', proxy = '{one}', request_bodies = 'stream' }},
        ]"));
        let host = |fields: &[&str]| server.get_with("/", fields).headers.get("got-host").unwrap().to_owned();
        assert_eq!(BTreeSet::from([(); 8].map(|()| host(&["x-user: ada"]))).len(), 1);
        assert_eq!(BTreeSet::from([(); 8].map(|()| host(&[]))).len(), 2);

        let upload = |path: &str, chunk: &str| {
            let mut peer = server.connect();
            peer.send(format!("POST {path} HTTP/1.1\r\nHost: test\r\nTransfer-Encoding: chunked\r\n\r\n{chunk}\r\n0\r\n\r\n"));
            let answer = peer.answer();
            (answer.status, answer.headers.contains("got-content-length"))
        };
        let outcomes = [upload("/", "2\r\nab"), upload("/stream", "2\r\nab"), upload("/", "3\r\nabc")];
        assert_eq!(outcomes, [(200, true), (200, false), (413, false)]);
    }

    fn a_reload_takes_up_the_renewed_roots_of_a_back_end(backend) {
        let folder = Folder::new();
        folder.certify("app", &["127.0.0.1"]);
        folder.certify("trusted", &["127.0.0.1"]);
        let identity = Identity::from_files(folder.path("app.crt"), folder.path("app.key")).unwrap();
        let app = support::start(support::server(backend), Acceptor::new(identity).unwrap().secure(named("app")));
        let text = format!("listen = 0\n[site.route]\nproxy = 'https://{}'\nback_end_tls.roots = 'trusted.crt'", app.address());
        let mut server = folder.serve(backend, &text);
        assert_eq!(server.get("/").status, 502);
        std::fs::copy(folder.path("app.crt"), folder.path("trusted.crt")).unwrap();
        server.reload(&folder, &text).unwrap();
        assert_eq!(server.get("/").status, 200);
    }
}

#[test]
fn a_mistake_in_the_keys_is_named_with_its_line() {
    for (keys, line, cause) in [
        ("proxy = [\n'http://a',\n'b:80']", 5, "must start with http://"),
        ("proxy = [\n'http://a',\n'http://a']", 5, "named twice"),
        ("proxy = ['http://a/v1', 'http://b']", 3, "the same path"),
        ("proxy = []", 3, "at least one"),
        ("proxy = 'http://a'\nbalance = 'ip_hash'", 4, "\"client_address\""),
        ("proxy = 'http://a'\nbalance = 'cookie'", 4, "\"cookie:NAME\""),
        ("proxy = 'http://a'\nrequest_bodies = 'buffer'", 4, "\"gather_all\""),
        ("proxy = 'http://a'\nhealth_check = 'up'", 4, "starts with a slash"),
        ("proxy = 'https://a'\nback_end_tls.roots = 'absent.pem'", 4, "absent.pem"),
        ("files = 'www'\nshed = true", 4, "needs `proxy`"),
    ] {
        let message = Folder::new().check(format!("listen = 0\n[site.route]\n{keys}")).unwrap_err();
        assert!(message.contains(&format!("site.toml:{line}:")) && message.contains(cause), "{message}");
    }
}
