//! Error responses as JSON.

use serde_json::json;

use crate::{Middleware, Next, Reply, Request, Response};

/// Sends each error as `{"error": "the message"}`, so that the clients of a JSON API need read only one format.
///
/// It covers every 4xx and 5xx response that is plain text or empty: an [`Error`](crate::Error) from a handler, an unknown
/// path, a body that is too long, a panic. The status and the other header fields stay. Add it before the middleware
/// whose refusals it should cover.
#[derive(Clone, Copy, Debug, Default)]
pub struct JsonErrors;

impl Middleware for JsonErrors {
    fn call(&self, request: Request<'_>, next: Next<'_>) -> Reply {
        next.call(request).map(|mut response| {
            let Some(message) = plain_message(&response) else { return response };
            response.body = json!({ "error": message }).to_string().into();
            response.with_header("content-type", "application/json")
        })
    }
}

fn plain_message(response: &Response) -> Option<&str> {
    if response.status.as_u16() < 400 || response.headers.get("content-encoding").is_some() {
        return None;
    }
    match (response.body.as_bytes()?, response.headers.get("content-type")) {
        ([], _) => response.status.canonical_reason(),
        (text, Some(kind)) if kind.starts_with("text/plain") => str::from_utf8(text).ok().map(str::trim_end),
        _ => None,
    }
}
