//! HTTP/1.1: pipelined requests of every framing, to handlers of every kind.

use std::ops::Range;
use std::rc::Rc;

use eddyline::pipeline::Stream;
use eddyline::{Connection, Error, Pipeline, spawn, stage};
use eddyline_http::http1::{BodyDecoder, HeadParser, Piece};
use eddyline_http::{Body, Http, Method, Request, Router};
use futures_lite::future::try_zip;

use crate::run::{ADDRESS, Run, assert_same, below, dawdle, one_in, one_of, stop, text};

/// `wrap` may put handlers under the server's pipeline.
pub(crate) async fn scenario(run: Rc<Run>, wrap: fn(Pipeline) -> Pipeline) {
    let http = Http::new(site());
    let server = run.listen(ADDRESS, move || wrap(http.pipeline())).await;
    run.clients(&server, async |run| client(run, true).await).await;
    stop(server).await;
}

/// Every route answers with a message that the request names or carries.
pub(super) fn site() -> Router {
    Router::new()
        .get("/now", |request| text(named(request)))
        .get_async("/later", async |request| {
            dawdle().await;
            text(named(&request))
        })
        .get_offloaded("/offloaded", &stage::service("site").closures(), |request| text(named(request)))
        .get("/stream", |request| stream(text(named(request))))
        .post("/echo", |request| request.bytes())
        .on_streaming(Method::POST, "/relay", async |_, body| body)
        .on_streaming(Method::POST, "/unread", async |request, _| text(named(&request)))
}

fn named(request: &Request<'_>) -> Range<usize> {
    request.query("start").unwrap()..request.query("end").unwrap()
}

pub(super) fn stream(message: &'static str) -> Body {
    let (sender, body) = Body::channel(one_in(2).then_some(message.len() as u64));
    spawn(async move {
        for piece in pieces(message) {
            dawdle().await;
            if sender.send(piece).await.is_err() {
                return;
            }
        }
        sender.finish();
    });
    body
}

fn pieces(message: &str) -> impl Iterator<Item = &str> {
    let (first, second) = message.split_at(below(message.len() + 1));
    [first, second].into_iter().filter(|piece| !piece.is_empty())
}

struct Exchange {
    method: Method,
    request: String,
    answer: &'static str,
    /// The response takes time, so a client that ends its input meanwhile counts as having left.
    waits: bool,
}

fn choose_exchange(run: &Run, is_last: bool) -> Exchange {
    let mut message = run.message();
    let path = one_of(["/now", "/later", "/offloaded", "/stream", "/echo", "/relay", "/unread"]);
    if path == "/unread" {
        // The server would rather close than discard more, or a body of unknown length.
        message.end = message.end.min(200_000);
    }
    let (Range { start, end }, message) = (message.clone(), text(message));
    let close = if is_last && one_in(3) { "Connection: close\r\n" } else { "" };
    let (method, rest) = match path {
        "/echo" | "/relay" | "/unread" if path == "/unread" || one_in(2) => {
            (Method::POST, format!("Content-Length: {}\r\n\r\n{message}", message.len()))
        }
        "/echo" | "/relay" => {
            let chunks: String = pieces(message).map(|piece| format!("{:x}\r\n{piece}\r\n", piece.len())).collect();
            (Method::POST, format!("Transfer-Encoding: chunked\r\n\r\n{chunks}0\r\n\r\n"))
        }
        _ => (if one_in(8) { Method::HEAD } else { Method::GET }, "\r\n".to_owned()),
    };
    let waits = matches!(path, "/later" | "/offloaded" | "/stream");
    let request = format!("{method} {path}?start={start}&end={end} HTTP/1.1\r\nHost: x\r\n{close}{rest}");
    Exchange { request, answer: if method == Method::HEAD { "" } else { message }, method, waits }
}

/// Behind a proxy every response takes time, so only a direct client `may_half_close`.
pub(super) async fn client(run: Rc<Run>, may_half_close: bool) -> Result<(), Error> {
    let exchanges = Vec::from_iter((0..=below(4)).rev().map(|left| choose_exchange(&run, left == 0)));
    let mut connection = run.connect(Pipeline::new()).await?;
    let writer = connection.handle();
    let send = async {
        for exchange in &exchanges {
            dawdle().await;
            writer.write(exchange.request.clone())?;
        }
        if may_half_close && exchanges.iter().all(|exchange| !exchange.waits) && one_in(2) {
            writer.close_output();
        }
        Ok(())
    };
    let mut unread = Vec::new();
    let receive = async {
        for exchange in &exchanges {
            dawdle().await;
            let body = read_response(&run, &mut connection, &mut unread, &exchange.method).await?;
            assert_same(&body, exchange.answer.as_bytes());
        }
        Ok::<_, Error>(())
    };
    try_zip(send, receive).await?;
    connection.close_output();
    assert!(unread.is_empty() && connection.read().await?.is_none(), "wrong bytes follow the last response");
    Ok(())
}

/// The body of the next response. A connection may fail at any point, but end only between responses, unless
/// a proxy has lost its back end.
async fn read_response(
    run: &Run,
    from: &mut Connection<Stream>,
    unread: &mut Vec<u8>,
    method: &Method,
) -> Result<Vec<u8>, Error> {
    let mut parser = HeadParser::new(1024);
    let (head_len, framing) = loop {
        if let Some(head) = parser.response(unread, method).expect("wrong bytes in a head") {
            if head.status == 502 {
                return Err(Error::other("the proxy lost its back end"));
            }
            assert_eq!(head.status, 200, "wrong bytes in a request");
            break (head.len, head.framing);
        }
        let bytes = from.read().await?;
        assert!(bytes.is_some() || unread.is_empty(), "the connection ended in a head");
        unread.extend_from_slice(&bytes.ok_or(Error::Closed)?);
    };
    unread.drain(..head_len);
    let (mut decoder, mut body) = (BodyDecoder::new(framing), Vec::new());
    loop {
        let mut input = unread.as_slice();
        let piece = decoder.decode(&mut input).expect("wrong bytes in a body");
        let (has_ended, needs_more) = (matches!(piece, Piece::End(_)), matches!(piece, Piece::Incomplete));
        if let Piece::Data(data) = piece {
            body.extend_from_slice(data);
        }
        unread.drain(..unread.len() - input.len());
        if has_ended {
            return Ok(body);
        } else if needs_more {
            let bytes = from.read().await?;
            assert!(bytes.is_some() || run.has_had_resets(), "the connection ended in a body");
            unread.extend_from_slice(&bytes.ok_or(Error::Closed)?);
        }
    }
}
