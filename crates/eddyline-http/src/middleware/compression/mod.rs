//! Compressing responses as they are sent.

mod encoder;
mod offload;
mod tags;

use std::mem;

use http::{Method, StatusCode};

pub(crate) use self::encoder::Effort;
use self::offload::Permit;
use super::vary_by;
use crate::coding::{Coding, Codings};
use crate::half_close::despite_half_close;
use crate::http1::status_allows_body;
use crate::{Body, IntoReply, Middleware, Next, Reply, Request, Response, Result};

/// A shorter body fits one packet anyway.
pub(crate) const MIN_BYTES: u64 = 1024;
/// The longest body that is compressed on the loop, which takes a few hundred microseconds.
const MAX_INLINE_BYTES: usize = 16 << 10;
/// The longest body that is compressed in one job, and so is sent with its length.
const MAX_WHOLE_BYTES: usize = 1 << 20;
/// The fields that describe a body's exact bytes, and that compression would make wrong.
const FIXING_THE_BYTES: [&str; 6] =
    ["content-encoding", "content-digest", "repr-digest", "digest", "content-md5", "signature"];

/// Compresses text, JSON, XML, JavaScript, WebAssembly and uncompressed fonts for the clients that accept it.
///
/// Bodies over 16 KiB and streams are compressed on a stage, away from the loop. It leaves alone bodies under 1 KiB,
/// ranges, event streams, gRPC, and responses that are already encoded, have a digest or a signature, or say
/// `Cache-Control: no-transform`. Say that on a page that shows a secret beside text from the request, since its
/// compressed length would give the secret away.
///
/// A strong `ETag` such as `"v1"` is sent as `"v1~gzip"`. Handlers get `"v1"` back in `If-Match` and `If-None-Match`.
#[derive(Clone, Debug)]
pub struct Compression {
    codings: Vec<Coding>,
}

impl Compression {
    /// Uses the first of zstd, brotli and gzip that the client accepts.
    pub fn new() -> Self {
        Self::with([Coding::Zstd, Coding::Brotli, Coding::Gzip])
    }

    /// Uses the first of `codings` that the client accepts.
    pub fn with(codings: impl IntoIterator<Item = Coding>) -> Self {
        Self { codings: codings.into_iter().collect() }
    }
}

impl Default for Compression {
    fn default() -> Self {
        Self::new()
    }
}

impl Middleware for Compression {
    fn call(&self, request: Request<'_>, next: Next<'_>) -> Reply {
        compress(&self.codings, request, next)
    }
}

/// [`Compression`] with gzip alone, as a function: `Router::new().middleware(gzip)`.
pub fn gzip(request: Request<'_>, next: Next<'_>) -> Reply {
    compress(&[Coding::Gzip], request, next)
}

fn compress(codings: &[Coding], mut request: Request<'_>, next: Next<'_>) -> Reply {
    let accepted = Codings::accepted_by(request.headers());
    let coding = codings.iter().copied().find(|&coding| accepted.contains(coding));
    let is_head = request.method() == Method::HEAD;
    let cached = tags::unmark(&mut request, coding);
    next.call(request).and_then(move |mut response| {
        cached.iter().for_each(|cached| cached.confirm(&mut response));
        encode(response, coding, is_head).into_reply()
    })
}

/// Compresses `response` in `coding`, if that is worth it.
pub(crate) fn encode(mut response: Response, coding: Option<Coding>, is_head: bool) -> Result<Reply> {
    if !is_worth_compressing(&response) {
        return Ok(response.into_reply());
    }
    vary_by(&mut response, "accept-encoding");
    let Some(coding) = coding else { return Ok(response.into_reply()) };
    let body = match response.body.as_bytes() {
        _ if is_head => Body::empty(),
        Some(bytes) if bytes.len() <= MAX_INLINE_BYTES => coding.compress(bytes, Effort::QUICK)?.into(),
        bytes => match Permit::acquire() {
            None => return Ok(response.into_reply()),
            Some(permit) if bytes.is_some_and(|bytes| bytes.len() <= MAX_WHOLE_BYTES) => {
                return Ok(Reply::later(async move {
                    let body = despite_half_close(permit.compress_whole(response.body.take_bytes(), coding)).await?;
                    Result::<_>::Ok(with_encoded_body(response, coding, body))
                }));
            }
            Some(permit) => permit.compress_stream(mem::take(&mut response.body), coding),
        },
    };
    Ok(with_encoded_body(response, coding, body).into_reply())
}

fn with_encoded_body(mut response: Response, coding: Coding, body: Body) -> Response {
    let headers = &mut response.headers;
    tags::mark(headers, coding);
    headers.remove("accept-ranges");
    headers.remove("content-length");
    headers.push("content-encoding", coding.name().as_bytes());
    response.body = body;
    response
}

fn is_worth_compressing(Response { status, headers, body, .. }: &Response) -> bool {
    is_compressible(&headers.media_type().to_ascii_lowercase())
        && body.exact_len().is_none_or(|len| len >= MIN_BYTES)
        && status_allows_body(*status)
        && *status != StatusCode::PARTIAL_CONTENT
        && !headers.iter().any(|(name, _)| FIXING_THE_BYTES.iter().any(|fixing| name.eq_ignore_ascii_case(fixing)))
        && !headers.lists("cache-control", "no-transform")
}

/// Takes a media type in lower case. An event stream is text too, but no event may wait in an encoder.
/// gRPC may carry JSON, but compresses each message by itself, and its clients refuse a compressed body.
pub(crate) fn is_compressible(media_type: &str) -> bool {
    const ENDINGS: [&str; 9] = ["json", "xml", "javascript", "wasm", "mpegurl", "yaml", "/ttf", "/otf", "icon"];
    (media_type.starts_with("text/") && media_type != "text/event-stream")
        || (ENDINGS.iter().any(|ending| media_type.ends_with(ending)) && !media_type.starts_with("application/grpc"))
}
