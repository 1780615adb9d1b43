//! Compressed responses, read back with each format's decoder.

use std::io::{Read, Write};
use std::sync::Arc;

use eddyline::pipeline::FileRegion;
use eddyline::testing::TestChannel;
use eddyline::time;
use eddyline_http::middleware::Compression;
use eddyline_http::testing::{TestClient, TestResponse};
use eddyline_http::{Body, Error, Http, IntoReply, Method, Request, Response, Router, StatusCode, gzip, sse};

use crate::support::{pattern, responses, seconds};

pub(crate) const CODINGS: [&str; 3] = ["zstd", "br", "gzip"];

fn compressing(respond: impl Fn() -> Response + Send + Sync + 'static) -> Router {
    Router::new().layer(Compression::new()).get("/", move |_| respond())
}

fn fetch(accept: &str, respond: impl Fn() -> Response + Send + Sync + 'static) -> TestResponse {
    TestClient::new(compressing(respond)).get("/").header("accept-encoding", accept).wait()
}

fn start(accept: &str, respond: impl Fn() -> Response + Send + Sync + 'static) -> TestChannel {
    let channel = TestChannel::new(Http::new(compressing(respond)).pipeline());
    channel.receive(format!("GET / HTTP/1.1\r\nHost: x\r\nAccept-Encoding: {accept}\r\n\r\n"));
    channel
}

pub(crate) fn decoder<'b>(coding: &str, bytes: &'b [u8]) -> Box<dyn Read + 'b> {
    match coding {
        "zstd" => Box::new(zstd::Decoder::new(bytes).unwrap()),
        "br" => Box::new(brotli::Decompressor::new(bytes, 4096)),
        _ => Box::new(flate2::read::GzDecoder::new(bytes)),
    }
}

#[test]
fn text_of_any_length_is_compressed_in_the_best_coding_that_the_client_accepts() {
    for (accept, coding) in [("gzip, br, zstd", "zstd"), ("gzip, br;q=0.5, zstd;q=0", "br"), ("GZIP", "gzip")] {
        for len in [1024, 16_384, 16_385, 1_100_000] {
            let response = fetch(accept, move || Response::text(pattern(len)).with_header("etag", "\"1\""));
            let fields = ["content-encoding", "vary", "etag"].map(|name| response.header(name).unwrap());
            assert_eq!(fields, [coding, "accept-encoding", &format!("\"1~{coding}\"")]);
            let mut decoded = Vec::new();
            decoder(coding, &response.body).read_to_end(&mut decoded).unwrap();
            assert!(response.body.len() < len / 2 && decoded == pattern(len), "{coding} {len}");
        }
    }
}

#[test]
fn a_body_that_is_compressed_off_the_loop_keeps_a_length_and_reaches_a_client_that_has_ended_its_input() {
    crate::sockets::on_each_driver(
        || compressing(|| Response::text(pattern(500_000))),
        |address| {
            let mut stream = std::net::TcpStream::connect(address).unwrap();
            stream.write_all(b"GET / HTTP/1.1\r\nHost: x\r\nAccept-Encoding: br\r\n\r\n").unwrap();
            stream.shutdown(std::net::Shutdown::Write).unwrap();
            let (_, headers, body) = responses(&crate::common::read_all(&mut stream)).remove(0);
            assert_eq!(headers.get("content-length"), Some(body.len().to_string().as_str()));
            assert_eq!(std::io::copy(&mut decoder("br", &body), &mut std::io::sink()).unwrap(), 500_000);
        },
    );
}

#[test]
fn the_gzip_function_offers_nothing_else() {
    let client = TestClient::new(Router::new().middleware(gzip).get("/", |_| Response::text(pattern(2000))));
    for method in [Method::GET, Method::HEAD] {
        let response = client.request(method, "/").header("accept-encoding", "*").wait();
        assert_eq!(response.header("content-encoding"), Some("gzip"));
    }
}

#[test]
fn what_must_not_be_compressed_is_left_alone() {
    let text = || Response::text(pattern(2000));
    for response in [
        fetch("gzip; q=0.0, deflate", text),
        fetch("identity", text),
        fetch("gzip", move || text().with_status(StatusCode::PARTIAL_CONTENT)),
        fetch("gzip", move || text().with_header("cache-control", "private, no-transform")),
        fetch("gzip", move || text().with_header("content-type", "image/png")),
        fetch("gzip", move || text().with_header("content-type", "application/grpc+json")),
        fetch("gzip", move || text().with_header("Content-Digest", "sha-256=:AA==:")),
        fetch("gzip", move || text().with_header("content-md5", "AA==")),
    ] {
        assert!(response.header("content-encoding").is_none() && response.body == pattern(2000));
    }
}

#[test]
fn the_tag_of_a_compressed_response_works_in_conditions() {
    const TAG: &str = "\"v1\"";
    let client = TestClient::new(Router::new().layer(Compression::new()).on_any("/", |request: Request<'_>| {
        let lists_tag = |name| request.header(name).map(|tags| tags.contains(TAG) && !tags.starts_with("W/"));
        let response = match (lists_tag("if-match"), lists_tag("if-none-match")) {
            (Some(false), _) => StatusCode::PRECONDITION_FAILED.into(),
            (_, Some(true)) => StatusCode::NOT_MODIFIED.into(),
            _ => Response::text(pattern(2000)),
        };
        response.with_header("etag", TAG).into_reply()
    }));
    let ask = |method, accept: &str, (name, tags): (&str, &str)| {
        let response = client.request(method, "/").header("accept-encoding", accept).header(name, tags).wait();
        (response.status.as_u16(), response.header("etag").unwrap().to_owned())
    };
    for coding in CODINGS {
        let (_, tag) = ask(Method::GET, coding, ("accept", "*/*"));
        assert_eq!(ask(Method::PUT, "identity", ("if-match", &tag)).0, 200);
        assert_eq!(ask(Method::PUT, coding, ("if-match", &tag.replace('1', "0"))).0, 412);
        assert_eq!(ask(Method::GET, coding, ("if-none-match", &format!("\"v0\", {tag}"))), (304, tag.clone()));
        assert_eq!(ask(Method::GET, coding, ("if-none-match", TAG)), (304, TAG.into()));
        assert_eq!(ask(Method::GET, "identity", ("if-none-match", &tag)), (200, TAG.into()));
    }
}

#[test]
fn an_event_goes_out_at_once_and_uncompressed() {
    let channel = start("*", || {
        sse::stream(async |events| {
            events.send("now").await?;
            std::future::pending().await
        })
    });
    assert!(channel.take_output().ends_with(b"data: now\n\n\r\n"));
}

#[test]
fn a_compressed_stream_does_not_hold_back_what_it_has() {
    for coding in CODINGS {
        let channel = start(coding, || {
            let (sender, body) = Body::channel(None);
            sender.push(b"early");
            time::after(seconds(5), || sender.finish());
            Response::text(body)
        });
        channel.advance(seconds(1));
        let so_far = responses(&[&channel.take_output()[..], b"0\r\n\r\n"].concat()).remove(0).2;
        let mut decoded = [0; 5];
        decoder(coding, &so_far).read_exact(&mut decoded).unwrap();
        assert_eq!(&decoded, b"early", "{coding}");
    }
}

#[test]
fn a_compressed_stream_ends_as_its_source_does() {
    let ending_with = |end: fn(eddyline_http::BodySender)| {
        let channel = start("gzip", move || {
            let (sender, body) = Body::channel(None);
            sender.push(b"abc");
            time::after(seconds(1), move || end(sender));
            Response::text(body)
        });
        channel.advance(seconds(2));
        channel.take_output()
    };
    let trailers = ending_with(|sender| sender.finish_with([(http::header::ETAG, 1.into())].into_iter().collect()));
    assert!(trailers.ends_with(b"\r\n0\r\netag: 1\r\n\r\n"));
    assert!(!ending_with(|sender| sender.fail(Error::internal("on purpose"))).ends_with(b"\r\n0\r\n\r\n"));
}

#[test]
fn the_source_is_read_only_while_the_client_reads_and_is_dropped_when_it_goes() {
    let (ended, has_ended) = std::sync::mpsc::channel();
    let channel = TestChannel::new(
        Http::new(compressing(move || {
            let ((sender, body), ended) = (Body::channel(None), ended.clone());
            eddyline::spawn(async move {
                let (mut random, mut pieces) = (fastrand::Rng::with_seed(1), 0);
                while pieces < 1000 && sender.send([(); 10_000].map(|()| random.u8(..))).await.is_ok() {
                    pieces += 1;
                }
                ended.send(pieces).unwrap();
            });
            Response::text(body)
        }))
        .pipeline(),
    );
    channel.set_window(Some(0));
    channel.receive("GET / HTTP/1.1\r\nHost: x\r\nAccept-Encoding: zstd\r\n\r\n");
    channel.advance(seconds(1));
    assert!(has_ended.try_recv().is_err());
    channel.reset();
    assert!(has_ended.try_recv().unwrap() < 100);
}

#[test]
fn a_compressed_stream_that_waits_only_for_the_server_reaches_a_client_that_has_ended_its_input() {
    const LEN: usize = 3_000_000;
    fn file() -> Body {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&pattern(LEN)).unwrap();
        // Out of the page cache, it has to be read from the disk.
        file.sync_all().unwrap();
        rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
        FileRegion { file: Arc::new(file), offset: 0, len: LEN as u64 }.into()
    }
    let sources: [fn() -> Body; 3] = [file, || Body::stream(file()), || pattern(LEN).into()];
    for source in sources {
        crate::sockets::on_each_driver(
            || compressing(move || Response::text(source())),
            |address| {
                let request = b"GET / HTTP/1.1\r\nHost: x\r\nAccept-Encoding: zstd\r\n\r\n";
                let body = responses(&crate::sockets::half_closed_exchange(address, request)).remove(0).2;
                assert!(zstd::decode_all(&body[..]).unwrap() == pattern(LEN));
            },
        );
    }
}

#[test]
fn a_compressed_stream_whose_source_waits_is_dropped_for_a_client_that_has_ended_its_input() {
    crate::sockets::on_each_driver(
        || {
            compressing(|| {
                let (sender, body) = Body::channel(None);
                sender.push(b"early");
                eddyline::spawn(async move { sender.disconnected().await });
                Response::text(body)
            })
        },
        |address| {
            let mut stream = std::net::TcpStream::connect(address).unwrap();
            stream.set_read_timeout(Some(seconds(60))).unwrap();
            stream.write_all(b"GET / HTTP/1.1\r\nHost: x\r\nAccept-Encoding: gzip\r\n\r\n").unwrap();
            stream.shutdown(std::net::Shutdown::Write).unwrap();
            let mut output = Vec::new();
            let end = stream.read_to_end(&mut output).map_err(|error| error.kind());
            assert!(matches!(end, Ok(_) | Err(std::io::ErrorKind::ConnectionReset)), "{end:?}");
            assert!(!output.ends_with(b"\r\n0\r\n\r\n"));
        },
    );
}
