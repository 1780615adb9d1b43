//! From a request to a response that is fit to send, whatever the version of HTTP.

use std::task::{Context, Poll};

use eddyline::event_loop::contain_panic;
use http::StatusCode;

use super::stats::Counters;
use crate::http1::status_allows_body;
use crate::service::Outcome;
use crate::{Body, Error, IntoReply, Reply, Response, Result};

/// Runs a user's code. A panic is a 500.
#[inline(always)]
pub(super) fn contain<T>(call: impl FnOnce() -> T) -> Result<T> {
    contain_panic(call).ok_or_else(|| StatusCode::INTERNAL_SERVER_ERROR.into())
}

impl Reply {
    /// Polls the reply until it is no longer [`Outcome::Later`]. A panic is a 500.
    pub(super) fn poll_settled(&mut self, context: &mut Context<'_>) -> Poll<()> {
        while let Outcome::Later(future) = &mut self.0 {
            *self = match contain(|| future.as_mut().poll(context)) {
                Ok(Poll::Pending) => return Poll::Pending,
                Ok(Poll::Ready(reply)) => reply,
                Err(failure) => failure.into_reply(),
            };
        }
        Poll::Ready(())
    }
}

#[cold]
fn not_final(status: StatusCode) -> Response {
    Error::internal(format!("{status} cannot be a final status")).into()
}

/// What the head of a response will say about its body.
#[derive(Clone, Copy)]
pub(super) struct Length {
    /// The `Content-Length`, if it has one.
    pub(super) declared: Option<u64>,
    /// Whether a body follows at all.
    pub(super) is_sent: bool,
}

impl Response {
    /// Makes this a final response, counts it, and drops a body that HTTP forbids.
    #[inline(always)]
    pub(super) fn finalize(&mut self, is_head: bool, counters: &Counters) -> Length {
        if self.status.is_informational() {
            *self = not_final(self.status);
        }
        counters.count(self.status);
        let allows_body = status_allows_body(self.status);
        let declared = match self.body.exact_len().filter(|&len| len > 0 || !is_head) {
            _ if !allows_body => None,
            None => self.headers.content_length(),
            known => known,
        };
        let is_sent = allows_body && !is_head;
        if !is_sent {
            self.body = Body::empty();
        }
        Length { declared, is_sent }
    }
}
