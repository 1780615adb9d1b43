//! `eddyline serve`, run as a user runs it.

#[path = "../../eddyline/tests/suite/support.rs"]
#[allow(dead_code, unused_macros, reason = "it is shared with the core's suite")]
mod support;

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{ChildStdout, Command, Stdio};

use eddyline::{EventLoop, Server};
use eddyline_http::client::{Client, Fetch};
use eddyline_http::{Headers, Http, Response, Router};
use eddyline_tls::{Connector, Roots};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use self::support::{Process, connect, read_all};

fn site() -> TempDir {
    let site = TempDir::new().unwrap();
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    fs::create_dir(site.path().join("docs")).unwrap();
    for (name, content) in [
        ("index.html", "home".to_owned()),
        ("large.txt", "0123456789".repeat(300_000)),
        ("cert.pem", identity.cert.pem()),
        ("key.pem", identity.signing_key.serialize_pem()),
    ] {
        fs::write(site.path().join(name), content).unwrap();
    }
    site
}

fn command(site: &TempDir, flags: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_eddyline"));
    command.current_dir(site).args(["serve", "--listen", "0"]).args(flags);
    command
}

struct Running {
    child: Process,
    output: BufReader<ChildStdout>,
    url: String,
}

impl Running {
    fn start(mut command: Command) -> Self {
        let mut child = Process::spawn(command.stdout(Stdio::piped()));
        let mut running = Self { output: BufReader::new(child.stdout.take().unwrap()), child, url: String::new() };
        running.url = running.next_url();
        running
    }

    fn next_url(&mut self) -> String {
        self.next_line().split(' ').nth(1).expect("the server prints its URL").to_owned()
    }

    fn next_line(&mut self) -> String {
        self.output.by_ref().lines().next().expect("a line").unwrap()
    }

    fn get(&self, path: &str) -> (u16, Headers<'static>, String) {
        fetch(Client::new().get(format!("{}{path}", self.url)))
    }

    fn stop(mut self) {
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
        assert!(self.child.wait().unwrap().success());
    }
}

fn fetch(request: Fetch) -> (u16, Headers<'static>, String) {
    let fetched = EventLoop::new().unwrap().block_on(async {
        let Response { status, headers, body, .. } = request.await.unwrap();
        (status.as_u16(), headers, String::from_utf8(body.collect(1 << 24).await.unwrap().into()).unwrap())
    });
    fetched.unwrap()
}

#[test]
fn it_serves_the_current_directory_on_loopback_and_ends_on_sigterm() {
    let site = site();
    let server = Running::start(command(&site, &[]));
    assert!(server.url.starts_with("http://127.0.0.1:"), "{}", server.url);
    assert_eq!((server.get("").2, server.get("docs/").0, server.get("page").0), ("home".into(), 404, 404));
    server.stop();

    let server = Running::start(command(&site, &["--listing", "--spa"]));
    assert!(server.get("docs/").2.contains("<h1>/docs/</h1>"));
    assert_eq!(server.get("page").2, "home");
}

#[test]
fn extra_headers_replace_defaults_but_give_no_long_life_to_errors_or_a_back_end() {
    let api = Router::new().get("/api", |_| Response::text("api").with_header("x-a", "its own"));
    let back_end = Server::bind("127.0.0.1:0").unwrap().loops(1).start(Http::new(api)).unwrap();
    let (site, relay) = (site(), format!("/api/=http://localhost:{}", back_end.address().as_ip().unwrap().port()));
    let flags = ["--proxy", &relay, "--header", "Cache-Control:max-age=9", "--header", "X-A: 1", "--header", "x-a: 2"];
    let server = Running::start(command(&site, &flags));
    for (path, lifetime, extra) in [("", &["max-age=9"][..], "1 2"), ("missing", &[], "1 2"), ("api", &[], "its own")] {
        let headers = server.get(path).1;
        assert_eq!(headers.list("cache-control").collect::<Vec<_>>(), lifetime, "{path}");
        assert_eq!(headers.list("x-a").collect::<Vec<_>>().join(" "), extra);
    }
}

#[test]
fn the_access_log_keeps_what_clients_send_as_text() {
    let site = site();
    let mut server = Running::start(command(&site, &["--access-log", "-"]));
    let mut socket = TcpStream::connect(server.url.trim_start_matches("http://").trim_end_matches('/')).unwrap();
    socket.write_all(b"GET /a/..?a=%0A HTTP/1.1\r\nHost: x\r\nUser-Agent: \"\x9b2J\r\n\r\n").unwrap();
    let line = server.next_line();
    assert!(line.starts_with("127.0.0.1 - - ["), "{line}");
    assert!(line.ends_with(r#" +0000] "GET /a/..?a=%0A HTTP/1.1" 200 4 "-" "\"\x9b2J""#), "{line}");
}

#[test]
fn the_access_log_is_private_follows_rotation_and_is_complete_at_exit() {
    let site = site();
    let server = Running::start(command(&site, &["--access-log", "access.log"]));
    assert_eq!(server.get("access.log").0, 404);
    fs::rename(site.path().join("access.log"), site.path().join("old.log")).unwrap();
    server.get("last");
    server.stop();
    assert!(fs::read_to_string(site.path().join("access.log")).unwrap().contains("\"GET /last HTTP/1.1\" 404"));
}

#[test]
fn https_is_served_with_a_redirect_from_http_and_without_its_key() {
    let (site, api) =
        (site(), Router::new().get("/api", |request| request.header("x-forwarded-proto").map(String::from)));
    let back_end = Server::bind("127.0.0.1:0").unwrap().loops(1).start(Http::new(api)).unwrap();
    let relay = format!("/api=http://{}", back_end.address());
    let flags = ["--tls-cert", "cert.pem", "--tls-key", "key.pem", "--redirect-from", "0", "--proxy", &relay];
    let mut server = Running::start(command(&site, &flags));
    let (status, headers, _) = fetch(Client::new().post(server.next_url() + "a?b"));
    assert_eq!((status, headers.get("location")), (308, Some(&*format!("{}a?b", server.url))));

    let client = Client::new().tls(Connector::trusting(Roots::from_file(site.path().join("cert.pem")).unwrap()));
    let get = |path| fetch(client.get(format!("{}{path}", server.url)));
    assert!(get("large.txt").2 == "0123456789".repeat(300_000));
    assert_eq!((get("key.pem").0, get("api").2), (404, "https".into()));
}

#[test]
fn an_https_back_end_is_verified_against_the_systems_roots() {
    let (site, stranger) = (site(), site());
    let back_end = Running::start(command(&site, &["--tls-cert", "cert.pem", "--tls-key", "key.pem"]));
    for (trusted, status) in [(&site, 200), (&stranger, 502)] {
        let mut front = command(&site, &["--proxy", &format!("/={}", back_end.url)]);
        front.env("SSL_CERT_FILE", trusted.path().join("cert.pem")).stderr(Stdio::null());
        assert_eq!(Running::start(front).get("").0, status);
    }
}

#[test]
fn a_back_end_that_offers_http2_is_spoken_to_in_http1() {
    let site = site();
    let flags = ["--tls-cert", "cert.pem", "--tls-key", "key.pem", "--access-log", "-"];
    let mut back_end = Running::start(command(&site, &flags));
    let mut front = command(&site, &["--proxy", &format!("/={}", back_end.url)]);
    front.env("SSL_CERT_FILE", site.path().join("cert.pem"));
    assert_eq!(Running::start(front).get("").0, 200);
    let line = back_end.next_line();
    assert!(line.contains("\"GET / HTTP/1.1\" 200"), "{line}");
}

#[test]
fn connections_leave_half_of_the_descriptors_for_files() {
    let site = site();
    let mut limited = Command::new("sh");
    limited.current_dir(&site).env("EDDYLINE_LOOPS", "1");
    limited.args(["-c", "ulimit -n 64 && exec \"$0\" serve --listen 0", env!("CARGO_BIN_EXE_eddyline")]);
    let server = Running::start(limited);
    let address = server.url.trim_start_matches("http://").trim_end_matches('/').parse().unwrap();
    let mut held = Vec::from_iter((0..32).map(|_| connect(address)));
    assert!((0..64).all(|_| read_all(&mut connect(address)).is_empty()));
    held[31].write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    assert!(read_all(&mut held[31]).ends_with(b"home"));
}

fn with_site_file(site: &TempDir, text: &str) -> Command {
    fs::write(site.path().join("site.toml"), text).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_eddyline"));
    command.args(["serve", "--config"]).arg(site.path().join("site.toml"));
    command
}

#[test]
fn sighup_reloads_the_site_file_unless_it_has_a_mistake() {
    let site = site();
    let mut command = with_site_file(&site, "listen = 0\nsite.route.files = '.'");
    command.stderr(Stdio::piped());
    let mut server = Running::start(command);
    let mut log = BufReader::new(server.child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(server.get("").2, "home");
    for (answer, said) in [("respond", "reloaded the configuration"), ("respnd", "site.toml:2: `site.route.respnd`")] {
        fs::write(site.path().join("site.toml"), format!("listen = 0\nsite.route.{answer} = '{answer}'")).unwrap();
        kill_process(Pid::from_child(&server.child), Signal::HUP).unwrap();
        let line = log.find(|line| line.contains("reload")).unwrap();
        assert!(line.contains(said), "{line}");
        assert_eq!(server.get("").2, "respond");
    }
    server.stop();
}

#[test]
fn a_check_listens_nowhere_and_tells_by_its_status() {
    let (site, taken) = (site(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    for (folder, code) in [("docs", 0), ("missing", 1)] {
        let text = format!("listen = '{}'\nsite.route.files = '{folder}'", taken.local_addr().unwrap());
        assert_eq!(with_site_file(&site, &text).arg("--check").output().unwrap().status.code(), Some(code));
        assert_eq!(command(&site, &[folder, "--check"]).output().unwrap().status.code(), Some(code));
    }
}

#[test]
fn every_line_that_the_access_log_loses_is_counted() {
    let site = site();
    let mut command = command(&site, &["--access-log", "/dev/full"]);
    command.stderr(Stdio::piped());
    let mut server = Running::start(command);
    let log = BufReader::new(server.child.stderr.take().unwrap());
    (0..25).for_each(|_| assert_eq!(server.get("").0, 200));
    server.stop();
    let lost = |line: String| line.split_once(" lines=")?.1.split(' ').next()?.parse::<usize>().ok();
    assert_eq!(log.lines().map(Result::unwrap).filter_map(lost).sum::<usize>(), 25);
}

#[test]
fn a_mistake_stops_the_start_and_names_its_cause() {
    let site = site();
    for (flags, cause) in [
        ("missing", "cannot serve \"missing\": No such file"),
        ("--header nocolon", "Name: value"),
        ("--header Content-Length:1", "sets content-length itself"),
        ("--proxy /api", "PREFIX=URL"),
        ("--proxy /api/*=http://127.0.0.1:1", "no pattern"),
        ("--proxy /%61pi=http://127.0.0.1:1", "no escape"),
        ("--proxy /a/../b=http://127.0.0.1:1", "a plain path"),
        ("--proxy /api=127.0.0.1:1", "must start with http://"),
        ("--proxy /a=http://127.0.0.1:1 --proxy /a/=http://127.0.0.1:2", "given twice for /a"),
        ("--proxy-timeout 0s", "more than 0"),
        ("--admin :0", "127.0.0.1:PORT"),
        ("--access-log docs", "cannot log to \"docs\""),
        ("--tls-cert cert.pem", "--tls-key"),
        ("--tls-cert cert.pem --tls-key index.html", "index.html"),
        ("--redirect-from 0", "--tls-cert"),
        ("--access-log - --access-log-format xml", "not a log format"),
        ("--config site.toml", "cannot be used with"),
    ] {
        let output = command(&site, &flags.split(' ').collect::<Vec<_>>()).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && message.contains(cause), "{flags}: {message}");
    }
}
