//! gRPC deadlines. Tonic enforces them in its own transport, which is not in use here.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use eddyline::time;
use eddyline_http::{Body, Error, Response};
use futures_lite::FutureExt;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue};
use http_body::Frame;

use crate::BoxError;

pub(crate) fn is_grpc(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_TYPE).is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"))
}

/// When the caller of a gRPC request stops waiting. A malformed timeout is ignored, as tonic does.
pub(crate) fn deadline(headers: &HeaderMap) -> Option<Instant> {
    let timeout = is_grpc(headers).then(|| headers.get("grpc-timeout"))??.to_str().ok()?;
    let (amount, unit) = timeout.split_at_checked(timeout.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    Some(time::later(time::now(), unit * amount.parse::<u32>().ok()?))
}

/// Drops the call, or the rest of its stream, at `deadline`, and tells the caller why.
pub(crate) async fn within<B>(
    deadline: Instant,
    call: impl Future<Output = Result<http::Response<B>, Error>>,
) -> Result<Response, Error>
where
    B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    let answered = async {
        let limit = |body| Limited { body: Some(Box::pin(body)), deadline, timer: None };
        Ok(call.await?.map(limit).into())
    };
    let expired = async {
        time::sleep_until(deadline).await;
        let mut response = http::Response::new(Body::empty());
        *response.headers_mut() = deadline_exceeded();
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        Ok(response.into())
    };
    answered.or(expired).await
}

fn deadline_exceeded() -> HeaderMap {
    let fields = [("grpc-status", "4"), ("grpc-message", "the deadline has passed")];
    fields.into_iter().map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value))).collect()
}

struct Limited<B> {
    /// Gone once the deadline has passed.
    body: Option<Pin<Box<B>>>,
    deadline: Instant,
    /// Tokio's, because a body must be `Send`. It is set only if the stream has to wait.
    timer: Option<Pin<Box<tokio::time::Sleep>>>,
}

impl<B: http_body::Body> http_body::Body for Limited<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let Self { body, deadline, timer } = self.get_mut();
        let Some(stream) = body else { return Poll::Ready(None) };
        if time::recent() < *deadline {
            let frame = stream.as_mut().poll_frame(context);
            let set_timer = || Box::pin(tokio::time::sleep_until((*deadline).into()));
            if frame.is_ready() || timer.get_or_insert_with(set_timer).poll(context).is_pending() {
                return frame;
            }
        }
        *body = None;
        Poll::Ready(Some(Ok(Frame::trailers(deadline_exceeded()))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(|body| body.is_end_stream())
    }
}
