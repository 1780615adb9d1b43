//! A request's way through a site's routes and guards to a back end, and the fields that say where it came from. An input
//! is a letter and a [request](eddyline_fuzz::network::request). After `t` the client counts as a trusted proxy.

#![no_main]

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, LazyLock, Mutex};

use eddyline::Server;
use eddyline_fuzz::Folder;
use eddyline_fuzz::network::{BACK_END, ask, run, serve};
use eddyline_http::{Headers, Http, IntoReply, Request};
use percent_encoding::percent_decode_str;

const ADMINISTRATOR: &str = "192.0.2.7";
const ROUTES: &str = "[[site]]
    route = [
        { proxy = 'http://127.0.0.1:3000' },
        { path = '/admin', allow = '192.0.2.7' },
        { path = '/base', proxy = 'http://127.0.0.1:3000/public/' },
        { path = '/old', redirect = '/' },
    ]";

static FOLDER: LazyLock<Folder> = LazyLock::new(Folder::default);

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&letter, text)) = input.split_first() else { return };
    let (is_trusted, text) = (letter == b't', text.to_vec());
    let trusted = if is_trusted { "['127.0.0.1', '10.0.0.0/8']" } else { "[]" };
    let config = FOLDER.config(format!("listen = 80\ntrusted_proxies = {trusted}\n{ROUTES}")).unwrap();
    let client = if is_trusted { reported_client(&text) } else { "127.0.0.1".into() };
    let relayed = Arc::<Mutex<Vec<(String, Headers<'static>)>>>::default();
    let record = relayed.clone();
    let back_end = move |request: Request<'_>| {
        record.lock().unwrap().push((request.target_as_sent().to_owned(), request.headers().clone().into_owned()));
        "back end".into_reply()
    };
    let answer = run(0, async move {
        let back_end = Http::new(back_end).observe(|request| {
            assert!(request.is_some(), "the proxy has sent a malformed head");
            |_| ()
        });
        Server::bind(BACK_END).unwrap().listen(back_end).await.unwrap();
        let _server = serve(config).await.unwrap();
        ask(&text).await
    });
    assert!(answer.as_ref().is_none_or(|answer| answer.status != 500));
    if let Some(location) = answer.as_ref().and_then(|answer| answer.field("location")) {
        assert!(
            matches!(location, [b'/', rest @ ..] if !matches!(rest, [b'/' | b'\\', ..])),
            "it leads to another host"
        );
    }

    let relayed = relayed.lock().unwrap();
    assert!(relayed.len() <= 1, "one request has become two");
    for (target, headers) in relayed.iter() {
        assert!(client == ADMINISTRATOR || !could_be_admin(target), "{target} has passed the guard");
        assert_eq!(Vec::from_iter(headers.get_all("x-forwarded-for")), [client.as_bytes()]);
        assert!(is_trusted || headers.get_all("x-forwarded-proto").eq([b"http"]));
        for (name, _) in headers.iter() {
            let name = name.to_ascii_lowercase();
            let folded = name.replace('_', "-");
            let is_ours = ["x-forwarded-for", "x-forwarded-host", "x-forwarded-proto"].contains(&&*name);
            assert!(if is_ours { headers.get_all(&name).count() == 1 } else { !folded.starts_with("x-forwarded-") });
            assert!(!["forwarded", "x-real-ip", "proxy"].contains(&&*folded), "{name}");
            assert!(!["proxy-authorization", "keep-alive", "te"].contains(&&*name), "{name}");
        }
    }
});

/// The last address in `X-Forwarded-For` that is not a trusted proxy's, or else the last before one that is malformed.
fn reported_client(text: &[u8]) -> String {
    let (text, mut client) = (String::from_utf8_lossy(text).to_ascii_lowercase(), "127.0.0.1".to_owned());
    let lines = text.split('\n').filter_map(|line| line.strip_prefix("x-forwarded-for:"));
    for entry in lines.flat_map(|line| line.split(',')).rev().map(str::trim) {
        let with_port = entry.parse().map(|address: SocketAddr| address.ip());
        let Ok(address) = with_port.or_else(|_| entry.trim_matches(['[', ']']).parse::<IpAddr>()) else { break };
        client = address.to_canonical().to_string();
        if client != "127.0.0.1" && !client.starts_with("10.") {
            break;
        }
    }
    client
}

/// Whether a back end that decodes a path up to twice, and is lax about case, backslashes and parameters, reads `/admin`.
fn could_be_admin(target: &str) -> bool {
    let decode = |path: &String| Some(percent_decode_str(path).decode_utf8_lossy().into_owned());
    std::iter::successors(target.split('?').next().map(str::to_owned), decode).take(3).any(|path| {
        let mut names = Vec::new();
        for name in path.split(['/', '\\']).filter_map(|name| name.split(';').next()) {
            match name {
                "" | "." => {}
                ".." => _ = names.pop(),
                _ => names.push(name),
            }
        }
        names.first().is_some_and(|name| name.eq_ignore_ascii_case("admin"))
    })
}
