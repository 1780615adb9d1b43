//! Changing the configuration of a running server.

use std::io::Write;
use std::net::TcpListener;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;

use crate::harness::*;
use crate::support::{read_all, read_line, wait_until};

fn saying(word: &str, top: &str) -> String {
    format!("{top}\nsite.route.respond = '{word}'")
}

on_both_drivers! {
    fn a_hundred_reloads_under_load_fail_no_request(backend) {
        let (folder, (_app, app)) = (Folder::new(), back_end(backend));
        let text = |round: usize| {
            let extra = if round.is_multiple_of(2) { "" } else { ", 0" };
            let routes = format!("[{{ files = 'www' }}, {{ path = '/api', proxy = '{app}' }}]");
            format!("listen = [0{extra}]\n[site]\nheaders.x-round = {round}\nroute = {routes}")
        };
        let mut server = folder.serve(backend, &text(0));
        let (address, is_done, latest) = (server.address(false), AtomicBool::new(false), AtomicUsize::new(0));
        thread::scope(|scope| {
            let load = |target: &'static str, body: &'static str, reconnects: bool| {
                let (is_done, latest, mut peer) = (&is_done, &latest, Peer::to(address));
                scope.spawn(move || {
                    while !is_done.load(Ordering::Acquire) {
                        let in_force = latest.load(Ordering::Acquire);
                        let answer = peer.ask(target, &[], "");
                        assert_eq!(answer.summary(), (200, body));
                        assert!(answer.headers.get("x-round").unwrap().parse::<usize>().unwrap() >= in_force);
                        if reconnects {
                            peer = Peer::to(address);
                        }
                    }
                })
            };
            load("GET /", "home", true);
            load("POST /api", "app /api", false);
            let reloaded = (1..=100).try_for_each(|round| {
                server.reload(&folder, &text(round)).map(|()| latest.store(round, Ordering::Release))
            });
            is_done.store(true, Ordering::Release);
            reloaded.unwrap();
        });
    }

    fn a_request_on_a_removed_listener_is_finished_first(backend) {
        let (folder, app) = (Folder::new(), TcpListener::bind("127.0.0.1:0").unwrap());
        let text = format!("listen = 0\nsite.route.proxy = 'http://{}'", app.local_addr().unwrap());
        let mut server = folder.serve(backend, &text);
        let mut peer = server.connect();
        peer.send("GET / HTTP/1.1\r\nHost: test\r\n\r\n");
        let mut relayed = app.accept().unwrap().0;
        while !read_line(&mut relayed).trim().is_empty() {}

        server.reload(&folder, &saying("new", "listen = 'unix:new.sock'")).unwrap();
        let mut newcomer = UnixStream::connect(folder.path("new.sock")).unwrap();
        newcomer.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
        assert!(read_all(&mut newcomer).ends_with(b"new"));
        relayed.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nold").unwrap();
        assert_eq!(peer.answer().body, "old");
        assert!(peer.is_closed());
    }

    fn a_bad_file_leaves_the_old_one_whole(backend) {
        let (folder, taken) = (Folder::new(), TcpListener::bind("127.0.0.1:0").unwrap());
        let mut server = folder.serve(backend, &saying("old", "listen = 0"));
        let half_bindable = format!("listen = [\n'unix:new.sock',\n'{}']", taken.local_addr().unwrap());
        for (text, cause) in [
            (saying("new", &half_bindable), "site.toml:3: `listen`: cannot listen on"),
            (saying("new", "listen = 0\naccess_log = 'nowhere/log'"), "site.toml:2: `access_log`: cannot log to"),
            ("listen = 0\nsite.route.files = 'missing'".into(), "cannot serve"),
        ] {
            let message = server.reload(&folder, &text).unwrap_err();
            assert!(message.contains(cause), "{message}");
            assert_eq!(server.get("/").body, "old");
        }
        wait_until(|| UnixStream::connect(folder.path("new.sock")).is_err());
    }

    fn a_listener_changes_its_protocol_without_closing(backend) {
        let folder = Folder::new();
        let mut server = folder.serve(backend, &saying("a", "listen = 'unix:web.sock'"));
        let ask = |first: &str| {
            let mut peer = UnixStream::connect(folder.path("web.sock")).unwrap();
            peer.write_all(format!("{first}GET / HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
            read_all(&mut peer)
        };
        assert!(ask("").ends_with(b"a"));
        let top = "trusted_proxies = 'unix'\nlisten = { address = 'unix:web.sock', proxy_protocol = true }";
        server.reload(&folder, &saying("b", top)).unwrap();
        assert!(ask("PROXY UNKNOWN\r\n").ends_with(b"b"));
    }

    fn a_new_certificate_is_presented_at_once_and_old_connections_go_on(backend) {
        let folder = Folder::new();
        let text = saying("ok", "listen_tls = 0\nsite.tls = { cert = 'a.crt', key = 'a.key' }");
        let old = folder.certify("a", &["test"]);
        let mut server = folder.serve(backend, &text);
        let mut peer = server.connect_tls("test", &old);
        assert_eq!(peer.ask("GET /", &[], "").body, "ok");
        let new = folder.certify("a", &["test"]);
        server.reload(&folder, &text).unwrap();
        assert_eq!(server.connect_tls("test", &new).ask("GET /", &[], "").body, "ok");
        assert_eq!(peer.ask("GET /", &[], "").body, "ok");
    }
}
