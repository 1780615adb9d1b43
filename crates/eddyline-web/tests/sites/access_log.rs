//! What the access log says about each way that a request can end.

use std::fs;
use std::io::Write;
use std::net::TcpListener;

use serde_json::{Value, json};

use crate::harness::*;
use crate::passwords::{BOB, login};
use crate::support::{read_line, wait_until};

/// Waits for the line with this index.
fn line(folder: &Folder, name: &str, index: usize) -> String {
    let text = || fs::read_to_string(folder.path(name)).unwrap_or_default();
    wait_until(|| text().matches('\n').count() > index);
    text().lines().nth(index).unwrap().to_owned()
}

fn record<const N: usize>(folder: &Folder, index: usize, keys: [&str; N]) -> Value {
    let record: Value = serde_json::from_str(&line(folder, "log", index)).unwrap();
    keys.iter().map(|&key| record[key].clone()).collect()
}

const JSON: &str = "listen = 0\naccess_log = { path = 'log', format = 'JSON' }\n";

on_both_drivers! {
    fn a_line_has_the_real_client_the_user_the_host_and_the_back_end(backend) {
        let (folder, (_app, app)) = (Folder::new(), back_end(backend));
        folder.write("users", BOB);
        let server = folder.serve(backend, &format!(r#"
            listen = 0
            access_log = "log"
            trusted_proxies = "127.0.0.1"
            site.route = [{{ files = "www" }}, {{ path = "/api", proxy = "{app}", basic_auth = "users" }}]"#));
        server.get_with("/api?a", &[&login("bob", "hunter2"), "X-Forwarded-For: 192.0.2.1", "Referer: a\"b\\"]);
        let text = line(&folder, "log", 0);
        let (start, end) = text.split_once(r#" +0000] "GET /api?a HTTP/1.1" 200 10 "a\"b\\" "-" "test" "#).expect(&text);
        let (duration, back_end) = end.split_once(' ').unwrap();
        assert!(start.starts_with("192.0.2.1 - bob [") && duration.parse::<f64>().is_ok(), "{text}");
        let shape: String = start[17..].chars().map(|it| if it.is_ascii_digit() { '0' } else if it.is_alphabetic() { 'a' } else { it }).collect();
        assert_eq!((&*shape, duration.split_once('.').unwrap().1.len()), ("00/aaa/0000:00:00:00", 3));
        assert_eq!(back_end, format!("\"{app}\""));

        server.get_with("/", &[&login("root", "unchecked")]);
        assert!(line(&folder, "log", 1).starts_with("127.0.0.1 - - ["));
    }

    fn refused_requests_are_logged_and_bytes_are_those_sent(backend) {
        let folder = Folder::new();
        let server = folder.serve(backend, &format!("{JSON}site = {{ hosts = 'test', route.files = 'www' }}"));
        for (index, (request, expected)) in [
            (&b"GET / HTTP/1.1\r\nHost: test\r\nUser-Agent: \"\xff\r\n\r\n"[..], json!([200, 4, "/", "\"\u{fffd}"])),
            (b"HEAD / HTTP/1.1\r\nHost: test\r\n\r\n", json!([200, 0, "/", null])),
            (b"GET /x HTTP/1.1\r\nHost: other\r\n\r\n", json!([404, 38, "/x", null])),
            (b"GET / HTTP/1.1\r\n\r\n", json!([400, 39, null, null])),
        ]
        .into_iter()
        .enumerate()
        {
            let mut peer = server.connect();
            peer.send(request);
            assert_eq!(record(&folder, index, ["status", "bytes", "target", "user_agent"]), expected);
        }
    }

    fn a_client_that_leaves_is_499_and_a_back_end_that_fails_is_not(backend) {
        let (folder, app) = (Folder::new(), TcpListener::bind("127.0.0.1:0").unwrap());
        const LEN: u64 = 1 << 30;
        fs::File::create(folder.path("www/large")).unwrap().set_len(LEN).unwrap();
        let routes = format!("[{{ files = 'www' }}, {{ path = '/api', proxy = 'http://{}' }}]", app.local_addr().unwrap());
        let server = folder.serve(backend, &format!("{JSON}site.route = {routes}"));
        let request = |path| {
            let mut peer = server.connect();
            peer.send(format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n"));
            peer
        };
        let accept = || {
            let mut relayed = app.accept().unwrap().0;
            while !read_line(&mut relayed).trim().is_empty() {}
            relayed
        };

        let (waiting, _relayed) = (request("/api"), accept());
        drop(waiting);
        assert_eq!(record(&folder, 0, ["status", "bytes"]), json!([499, 0]));

        assert_eq!(request("/large").head().0, 200);
        assert_eq!(record(&folder, 1, ["status", "complete"]), json!([499, false]));
        assert!(record(&folder, 1, ["bytes"])[0].as_u64().unwrap() < LEN);

        let (mut reading, mut relayed) = (request("/api"), accept());
        relayed.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\npart").unwrap();
        assert_eq!(reading.head().0, 200);
        drop(relayed);
        assert_eq!(record(&folder, 2, ["status", "complete"]), json!([200, false]));
    }

    fn a_reload_turns_the_log_on_for_open_connections_too(backend) {
        let folder = Folder::new();
        let mut server = folder.serve(backend, "listen = 0\nsite.route.files = 'www'");
        let mut peer = server.connect();
        peer.ask("GET /before", &[], "");
        server.reload(&folder, &format!("{JSON}site.route.files = 'www'")).unwrap();
        peer.ask("GET /after", &[], "");
        assert_eq!(record(&folder, 0, ["target"]), json!(["/after"]));
    }

    fn lines_stay_in_the_old_file_until_a_new_one_can_be_made(backend) {
        let folder = Folder::new();
        folder.write("now/log", "");
        let server = folder.serve(backend, "listen = 0\naccess_log = 'now/log'\nsite.route.files = 'www'");
        fs::rename(folder.path("now"), folder.path("old")).unwrap();
        server.get("/first");
        assert!(line(&folder, "old/log", 0).contains("/first"));
        fs::create_dir(folder.path("now")).unwrap();
        server.get("/second");
        assert!(line(&folder, "now/log", 0).contains("/second"));
    }
}

#[test]
fn checking_makes_no_log() {
    let folder = Folder::new();
    folder.check(format!("{JSON}site.route.files = 'www'")).unwrap();
    assert!(!folder.path("log").exists());
}
