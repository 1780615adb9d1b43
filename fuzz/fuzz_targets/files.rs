//! Request targets, and static files' paths, ranges and conditions. An input is a path, a line feed, and header fields.

#![no_main]

use std::fs;
use std::os::unix::fs::symlink;
use std::sync::LazyLock;

use eddyline::testing::TestChannel;
use eddyline_fuzz::{feed, read_body};
use eddyline_http::http1::{BodyDecoder, HeadParser};
use eddyline_http::{Files, Http, Method, Request, Router, StatusCode};
use percent_encoding::percent_decode_str;
use tempfile::TempDir;

const PAGE: &str = "abcdefghijklmnopqrstuvwxyz0123456789";
/// What is in every file that must not be served. No request can hold it, so no response can echo it.
const SECRET: &str = "\0secret\0";

static SITE: LazyLock<(TempDir, Http)> = LazyLock::new(|| {
    let folder = TempDir::new().unwrap();
    let root = folder.path().join("root");
    ["d", "i", "g", "g+", ".git", ".well-known"].iter().for_each(|name| fs::create_dir_all(root.join(name)).unwrap());
    let public = ["a", "a.gz", "a.br", "d/é <b>", "i/index.html", ".well-known/a"].map(|name| (name, PAGE));
    let secret = ["../s", ".s", ".git/a", "d/.s", "key", "g/a", "g+/a"].map(|name| (name, SECRET));
    public.iter().chain(&secret).for_each(|(name, text)| fs::write(root.join(name), text).unwrap());
    for (name, target) in [("in", "a"), ("out", "../s"), ("up", ".."), ("loop", "loop"), ("k", "key")] {
        symlink(target, root.join(name)).unwrap();
    }
    let files = Files::new(&root).unwrap().listing(true).except(root.join("key")).unwrap();
    let guard = || Router::new().middleware(|_, _| StatusCode::FORBIDDEN);
    (folder, Http::new(Router::new().mount("/g", guard()).mount("/g+", guard()).mount("/", files)))
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut lines = input.split(|byte| *byte == b'\n');
    let mut request = [b"GET /", lines.next().unwrap_or_default(), b" HTTP/1.1\r\nHost: x\r\n"].concat();
    lines.filter(|line| !line.is_empty()).for_each(|field| request.extend([field, b"\r\n"].concat()));
    request.extend(b"\r\n");
    if let Ok(Some(head)) = HeadParser::new(1 << 16).request(&request)
        && !head.expects_continue
    {
        check_normal_form(&head.target());
        check_answer(&request);
    }
});

fn check_normal_form(sent: &str) {
    let request = Request::new(Method::GET, sent, "");
    let (path, query) = sent.split_once('?').map_or((sent, None), |(path, query)| (path, Some(query)));
    assert_eq!((request.target_as_sent(), request.query_string()), (sent, query));
    assert_eq!(Request::new(Method::GET, request.target(), "").target(), request.target(), "it must stay as it is");

    let decode = |segment| Vec::from_iter(percent_decode_str(segment));
    let mut names = Vec::new();
    for name in path.split('/').map(decode) {
        match &name[..] {
            b"" | b"." => {}
            b".." => _ = names.pop(),
            _ => names.push(name),
        }
    }
    assert_eq!(Vec::from_iter(request.path().split_terminator('/').skip(1).map(decode)), names);
}

fn check_answer(request: &[u8]) {
    let output = feed(TestChannel::serving(SITE.1.clone()), &[request]).take_output();
    assert!(!output.windows(SECRET.len()).any(|window| window == SECRET.as_bytes()));
    let head = HeadParser::new(1 << 16).response(&output, &Method::GET).unwrap().expect("an answer");
    let mut body = Vec::new();
    read_body(&mut BodyDecoder::new(head.framing), &mut &output[head.len..], &mut body).unwrap().expect("a whole body");
    match head.status.as_u16() {
        200 if head.headers.contains("etag") => assert_eq!(body, PAGE.as_bytes()),
        206 => {
            let range = head.headers.get("content-range").unwrap().strip_prefix("bytes ").unwrap();
            let numbers: Vec<usize> = range.split(['-', '/']).map(|number| number.parse().unwrap()).collect();
            assert_eq!((&body[..], numbers[2]), (PAGE[numbers[0]..=numbers[1]].as_bytes(), PAGE.len()));
            assert!(!head.headers.contains("content-encoding"));
        }
        301 => assert!(head.headers.get("location").unwrap().starts_with("./")),
        status => assert!(status < 500, "{head:?}"),
    }
}
