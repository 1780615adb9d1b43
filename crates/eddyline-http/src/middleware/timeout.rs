//! A deadline for handlers.

use std::time::Duration;

use eddyline::time;
use http::StatusCode;

use crate::{Error, Middleware, Next, Reply, Request};

/// Answers 503 and drops the handler's future if no response is ready in time.
///
/// The time includes the upload of a body that the handler waits for. It ends with the response's head, so downloads,
/// event streams and WebSockets run on. Work that has started on a stage runs to its end.
#[derive(Clone, Copy, Debug)]
pub struct Timeout(Duration);

impl Timeout {
    /// Gives each request this long.
    pub fn new(limit: Duration) -> Self {
        Self(limit)
    }
}

impl Middleware for Timeout {
    fn call(&self, request: Request<'_>, next: Next<'_>) -> Reply {
        let (reply, limit) = (next.call(request), self.0);
        if reply.is_ready() {
            return reply;
        }
        let late = |_| Error::new(StatusCode::SERVICE_UNAVAILABLE, "the request took too long");
        Reply::later(async move { time::timeout(limit, reply).await.map_err(late) })
    }
}
