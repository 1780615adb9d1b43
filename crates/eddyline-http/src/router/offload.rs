//! Routes whose handlers run on a stage, away from the loop.

use std::sync::Arc;

use eddyline::stage::{self, Closures};
use http::{Method, StatusCode};

use super::endpoint::Endpoint;
use crate::{Error, Reply, Request, Response, Router};

impl Router {
    /// Adds a handler that may block or compute for long. It runs on `stage` once the whole body has arrived.
    ///
    /// A request that the stage refuses gets 503 with `Retry-After`. A handler for a safe method, such as `GET`, is
    /// skipped if the connection has closed before its turn; any other always runs.
    #[track_caller]
    pub fn on_offloaded<R: Into<Response>>(
        self,
        method: Method,
        path: &str,
        stage: &Closures,
        handler: impl Fn(&Request<'_>) -> R + Send + Sync + 'static,
    ) -> Self {
        self.on_offloaded_with(method, path, stage, move |(), request| handler(request))
    }

    /// [`on_offloaded`](Self::on_offloaded) for a handler that uses the state of its stage's thread, such as a database
    /// connection. Make the stage with [`closures_with`](stage::Builder::closures_with).
    #[track_caller]
    pub fn on_offloaded_with<S: 'static, R: Into<Response>>(
        self,
        method: Method,
        path: &str,
        stage: &Closures<S>,
        handler: impl Fn(&mut S, &Request<'_>) -> R + Send + Sync + 'static,
    ) -> Self {
        let (stage, handler, only_replies) = (stage.clone(), Arc::new(handler), method.is_safe());
        self.add(
            method,
            path,
            Endpoint::buffered(move |request| {
                let (handler, request) = (handler.clone(), request.into_owned());
                let held_bytes = request.headers().as_bytes().len() + request.target().len() + request.body().len();
                let span = tracing::Span::current();
                let work = move |state: &mut S| span.in_scope(|| handler(state, &request).into());
                let call = stage.run_with_holding(held_bytes, work);
                let call = if only_replies { call.reply_only() } else { call };
                Reply::later(async { call.await.unwrap_or_else(Response::from) })
            }),
        )
    }

    /// [`on_offloaded`](Self::on_offloaded) for `GET`.
    #[track_caller]
    pub fn get_offloaded<R: Into<Response>>(
        self,
        path: &str,
        stage: &Closures,
        handler: impl Fn(&Request<'_>) -> R + Send + Sync + 'static,
    ) -> Self {
        self.on_offloaded(Method::GET, path, stage, handler)
    }

    /// [`on_offloaded`](Self::on_offloaded) for `POST`.
    #[track_caller]
    pub fn post_offloaded<R: Into<Response>>(
        self,
        path: &str,
        stage: &Closures,
        handler: impl Fn(&Request<'_>) -> R + Send + Sync + 'static,
    ) -> Self {
        self.on_offloaded(Method::POST, path, stage, handler)
    }
}

/// So that an async handler can use `?` on a stage's reply.
impl From<stage::Error> for Error {
    fn from(error: stage::Error) -> Self {
        match error {
            stage::Error::Refused(refusal) => Self::new(StatusCode::SERVICE_UNAVAILABLE, "the server is overloaded")
                .retry_after(refusal.retry_after()),
            error => Self::internal(error),
        }
    }
}

impl From<stage::Error> for Response {
    fn from(error: stage::Error) -> Self {
        Error::from(error).into()
    }
}
