//! Compressing responses as they are sent.

use std::io::Write;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use http::{Method, StatusCode};
use http_body::Frame;

use crate::body::NextFrame;
use crate::http1::status_allows_body;
use crate::{Body, Error, Next, Reply, Request, Response, Result};

/// A shorter body fits one packet anyway.
const MIN_BYTES: u64 = 1024;
/// The most that is compressed before other channels get a turn, which takes under a millisecond.
const SLICE_BYTES: usize = 64 << 10;
/// Higher levels take twice the time to save a few percent.
const LEVEL: Compression = Compression::new(3);

/// Middleware that compresses text for the clients that accept it: `Router::new().middleware(gzip)`.
///
/// It leaves alone short bodies, ranges, event streams, and responses that are already encoded or say
/// `Cache-Control: no-transform`. Say that on a page that shows a secret beside text from the request, since its
/// compressed length would give the secret away.
pub fn gzip(request: Request<'_>, next: Next<'_>) -> Reply {
    let is_accepted = request.headers().accepts_encoding("gzip");
    let is_head = request.method() == Method::HEAD;
    next.call(request).map(move |response| encode(response, is_accepted, is_head).into())
}

fn encode(mut response: Response, is_accepted: bool, is_head: bool) -> Result<Response> {
    if !is_worth_compressing(&response) {
        return Ok(response);
    }
    let headers = &mut response.headers;
    if !headers.lists("vary", "accept-encoding") {
        headers.append("vary", "accept-encoding")?;
    }
    if !is_accepted {
        return Ok(response);
    }
    // Compression changes the bytes, so a strong ETag no longer holds, and byte ranges cannot be served.
    if let Some(weak) = headers.get("etag").filter(|tag| tag.starts_with('"')).map(|tag| format!("W/{tag}")) {
        headers.insert("etag", weak)?;
    }
    headers.remove("accept-ranges");
    headers.remove("content-length");
    headers.append("content-encoding", "gzip")?;

    let new_encoder = || GzEncoder::new(Vec::new(), LEVEL);
    response.body = match response.body.as_bytes() {
        _ if is_head => Body::empty(),
        Some(bytes) if bytes.len() <= SLICE_BYTES => {
            let mut encoder = new_encoder();
            encoder.write_all(bytes)?;
            encoder.finish()?.into()
        }
        _ => Body::stream(Compressed {
            source: response.body,
            encoder: Some(new_encoder()),
            waiting: Bytes::new(),
            needs_flush: false,
            trailers: None,
        }),
    };
    Ok(response)
}

fn is_worth_compressing(Response { status, headers, body, .. }: &Response) -> bool {
    let media_type = headers.media_type().to_ascii_lowercase();
    let is_text = (media_type.starts_with("text/") && media_type != "text/event-stream")
        || ["json", "xml", "javascript", "wasm"].iter().any(|kind| media_type.ends_with(kind));
    is_text
        && body.exact_len().is_none_or(|len| len >= MIN_BYTES)
        && status_allows_body(*status)
        && *status != StatusCode::PARTIAL_CONTENT
        && !headers.contains("content-encoding")
        && !headers.lists("cache-control", "no-transform")
}

struct Compressed {
    source: Body,
    /// Gone once the source has ended.
    encoder: Option<GzEncoder<Vec<u8>>>,
    /// Taken from the source and not compressed yet.
    waiting: Bytes,
    needs_flush: bool,
    trailers: Option<Frame<Bytes>>,
}

impl http_body::Body for Compressed {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> NextFrame {
        let this = self.get_mut();
        let data = |bytes: Vec<u8>| Poll::Ready(Some(Ok(Frame::data(bytes.into()))));
        let Some(encoder) = &mut this.encoder else { return Poll::Ready(this.trailers.take().map(Ok)) };
        if !encoder.get_ref().is_empty() {
            return data(mem::take(encoder.get_mut()));
        }
        if this.waiting.is_empty() {
            match this.source.poll_next(context)?.map(|frame| frame.map(Frame::into_data)) {
                Poll::Ready(Some(Ok(bytes))) => this.waiting = bytes,
                Poll::Ready(end) => {
                    this.trailers = end.and_then(Result::err);
                    return data(this.encoder.take().map(GzEncoder::finish).transpose()?.unwrap_or_default());
                }
                // Flushing whenever the source waits lets a slow stream reach the client as it comes.
                Poll::Pending if mem::take(&mut this.needs_flush) => {
                    encoder.flush()?;
                    return data(mem::take(encoder.get_mut()));
                }
                Poll::Pending => return Poll::Pending,
            }
        }
        encoder.write_all(&this.waiting.split_to(this.waiting.len().min(SLICE_BYTES)))?;
        this.needs_flush = true;
        context.waker().wake_by_ref();
        Poll::Pending
    }
}
