//! Ids and tracing spans for requests.

use eddyline::time;
use tracing::{Instrument, field};

use crate::{Middleware, Next, Reply, Request, Response};

const ID_FIELD: &str = "x-request-id";
const MAX_ID_BYTES: usize = 128;

/// Gives each request and its response an `X-Request-Id` field.
///
/// An id that the request brings is kept, so that logs can be followed across services, unless it is over 128 bytes or
/// has more than letters, digits and `-_.:=+/`. Any client can choose one, so never rely on an id to be unique or secret.
#[derive(Clone, Copy, Debug)]
pub struct RequestId;

/// Runs each request in a `tracing` span called `request`, and logs the response's status and delay at `INFO`.
///
/// The span has the method, the path without its query, the [route](Next::pattern), and the id from a [`RequestId`]
/// that was added before it. It covers plain, async and offloaded handlers, and ends with the response's head.
#[derive(Clone, Copy, Debug)]
pub struct Trace;

impl Middleware for RequestId {
    fn call(&self, mut request: Request<'_>, next: Next<'_>) -> Reply {
        let id = valid_id(&request).map(str::to_owned).unwrap_or_else(|| {
            let id = format!("{:032x}", fastrand::u128(..));
            request.headers.remove(ID_FIELD);
            request.headers.push(ID_FIELD, id.as_bytes());
            id
        });
        next.call(request).map(move |response| response.with_header(ID_FIELD, id))
    }
}

impl Middleware for Trace {
    fn call(&self, request: Request<'_>, next: Next<'_>) -> Reply {
        let span = tracing::info_span!(
            "request",
            method = %request.method(),
            path = %request.path(),
            route = next.pattern(&request).map(field::display),
            id = valid_id(&request).map(field::display),
        );
        if span.is_disabled() {
            return next.call(request);
        }
        let start = time::now();
        let log = move |response: Response| {
            let elapsed = time::now().saturating_duration_since(start);
            tracing::info!(status = response.status.as_u16(), ?elapsed, "answered");
            response
        };
        let reply = span.in_scope(|| next.call(request).map(log));
        if reply.is_ready() { reply } else { Reply::later(reply.response().instrument(span)) }
    }
}

fn valid_id<'r>(request: &'r Request<'_>) -> Option<&'r str> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:=+/".contains(&byte);
    request.header(ID_FIELD).filter(|id| (1..=MAX_ID_BYTES).contains(&id.len()) && id.bytes().all(is_plain))
}
