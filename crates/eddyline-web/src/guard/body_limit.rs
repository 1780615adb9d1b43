//! The limit on a request's body.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use eddyline::Bytes;
use eddyline_http::{Body, Error, Request, Result, StatusCode};
use http_body::{Frame, SizeHint};

/// Refuses a body that is declared too long. One of unknown length fails when it passes the limit.
pub(super) fn apply(request: &mut Request<'_>, max_bytes: u64) -> Result<()> {
    // A proxy that gathers the body goes by this.
    request.set_max_body_bytes(usize::try_from(max_bytes).unwrap_or(usize::MAX));
    let body = request.take_body();
    request.set_body(match body.exact_len() {
        Some(len) if len > max_bytes => return Err(too_large(max_bytes)),
        Some(_) => body,
        None => Body::stream(Limited { body, max_bytes, seen_bytes: 0 }),
    });
    Ok(())
}

fn too_large(max_bytes: u64) -> Error {
    Error::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body exceeds the {max_bytes}-byte limit"))
}

struct Limited {
    body: Body,
    max_bytes: u64,
    seen_bytes: u64,
}

impl http_body::Body for Limited {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        if let Some(Ok(frame)) = &frame {
            self.seen_bytes += frame.data_ref().map_or(0, |data| data.len() as u64);
        }
        Poll::Ready(if self.seen_bytes > self.max_bytes { Some(Err(too_large(self.max_bytes))) } else { frame })
    }

    fn is_end_stream(&self) -> bool {
        self.seen_bytes <= self.max_bytes && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
