//! A site to test against, and a client's view of what it sends.

use std::cell::Cell;
use std::future::pending;
use std::time::Duration;

use eddyline::codec::Lines;
use eddyline::testing::TestChannel;
use eddyline::{Pipeline, time};
use eddyline_http::http1::{BodyDecoder, Framing, HeadParser, Piece};
use eddyline_http::testing::TestRequest;
use eddyline_http::{
    Body, Error, Headers, Http, Limits, Method, Reply, Request, Response, Result, Router, StatusCode, sse,
};

thread_local! {
    /// How many `/hang` handlers and `/events` streams are alive on this thread.
    pub(crate) static HANGING: Cell<usize> = const { Cell::new(0) };
    /// How many bytes `/endless` has produced on this thread.
    pub(crate) static PRODUCED: Cell<usize> = const { Cell::new(0) };
}

pub(crate) fn site() -> Router {
    Router::new()
        .get("/", |_| "home")
        .get("/big/{len}", |request| request.param("len").map(pattern))
        .get("/headers", |request| format!("{:?}", request.headers()))
        .get("/panic", |_| -> () { panic!("on purpose") })
        .get_async("/panic-later", async |_| -> () { panic!("on purpose") })
        .get_async("/slow", async |_| {
            time::sleep(Duration::from_secs(1)).await;
            "slow"
        })
        .on_streaming(Method::GET, "/hang", hang)
        .on_streaming(Method::POST, "/hang", hang)
        .get("/stream", stream)
        .get("/events", |_| sse::stream(async |_| alive_for_ever().await))
        .get("/endless", |_| endless())
        .get("/status/{code}", |request| request.param("code").map(|code: StatusCode| (code, "body")))
        .get("/upgrade", |_| {
            let response = Response::from(StatusCode::SWITCHING_PROTOCOLS).with_header("upgrade", "shout");
            Reply::upgrade(response, || {
                Pipeline::new().then(Lines::new()).handle(|line, channel| channel.write(line.to_uppercase()))
            })
        })
        .post("/echo", |request| request.bytes())
        .post_async("/slow", async |request| {
            time::sleep(seconds(100)).await;
            request.body().len().to_string()
        })
        .on_streaming(Method::POST, "/count", count)
        .on_streaming(Method::POST, "/relay", async |_, body| body)
}

async fn count(_: Request<'static>, mut body: Body) -> Result<String> {
    let mut len = 0;
    while let Some(chunk) = body.chunk().await? {
        len += chunk.len();
    }
    Ok(len.to_string())
}

async fn hang(_: Request<'static>, _body: Body) {
    alive_for_ever().await
}

async fn alive_for_ever<T>() -> T {
    struct Alive;
    impl Drop for Alive {
        fn drop(&mut self) {
            HANGING.set(HANGING.get() - 1);
        }
    }
    HANGING.set(HANGING.get() + 1);
    let _alive = Alive;
    pending().await
}

/// Sends `abc`, declaring the length `len` and failing at the end if asked to.
fn stream(request: &Request) -> Result<Body> {
    let (sender, body) = Body::channel(request.optional_query("len")?);
    sender.push(b"abc");
    match request.optional_query("fail")? {
        Some(true) => sender.fail(Error::internal("on purpose")),
        _ => sender.finish(),
    }
    Ok(body)
}

fn endless() -> Body {
    let (sender, body) = Body::channel(None);
    eddyline::spawn(async move {
        while sender.send([b'x'; 10_000]).await.is_ok() {
            PRODUCED.set(PRODUCED.get() + 10_000);
        }
    });
    body
}

/// Bytes in which any loss or reordering shows.
pub(crate) fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|index| (index % 251) as u8).collect()
}

pub(crate) fn connect() -> TestChannel {
    connect_with(Limits::default())
}

pub(crate) fn connect_with(limits: Limits) -> TestChannel {
    TestChannel::new(Http::new(site()).limits(limits).pipeline())
}

pub(crate) fn get(target: &str) -> String {
    format!("GET {target} HTTP/1.1\r\nHost: x\r\n\r\n")
}

pub(crate) fn post(target: &str, fields: &str) -> String {
    format!("POST {target} HTTP/1.1\r\nHost: x\r\n{fields}\r\n\r\n")
}

pub(crate) fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// What the channel has sent, with its `Date` fields left out.
pub(crate) fn wire(channel: &TestChannel) -> String {
    let output = String::from_utf8(channel.take_output()).unwrap();
    output.split_inclusive("\r\n").filter(|line| !line.starts_with("date: ")).collect()
}

/// The status and text of each response that the channel has sent.
pub(crate) fn answers(channel: &TestChannel) -> Vec<String> {
    let summary =
        |(status, _, body): (u16, _, Vec<u8>)| format!("{status} {}", String::from_utf8_lossy(&body).trim_end());
    responses(&channel.take_output()).into_iter().map(summary).collect()
}

/// The status and text of a test client's response.
pub(crate) fn summary(request: TestRequest) -> String {
    let response = request.wait();
    format!("{} {}", response.status.as_u16(), response.text()).trim_end().to_owned()
}

pub(crate) fn responses(mut wire: &[u8]) -> Vec<(u16, Headers<'static>, Vec<u8>)> {
    let mut responses = Vec::new();
    while !wire.is_empty() {
        let head = HeadParser::new(1 << 16).response(wire, &Method::GET).unwrap().expect("a whole head");
        let (mut decoder, mut body) = (BodyDecoder::new(head.framing), Vec::new());
        wire = &wire[head.len..];
        loop {
            match decoder.decode(&mut wire).unwrap() {
                Piece::Data(data) => body.extend(data),
                Piece::Incomplete if head.framing != Framing::UntilClose => panic!("the body is incomplete"),
                _ => break,
            }
        }
        responses.push((head.status.as_u16(), head.headers.into_owned(), body));
    }
    responses
}
