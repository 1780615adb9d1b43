//! An eddyline service as a tower service.

use std::any::Any;
use std::convert::Infallible;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use eddyline_http::{Body, Error, Request, ResponseFuture, Service, StatusCode};
use http_body_util::{BodyExt, LengthLimitError};
use send_wrapper::SendWrapper;

use crate::BoxError;

/// A [`Router`](eddyline_http::Router) or any other eddyline service as a tower service, for tower's layers to wrap or
/// for an axum router to nest. Serve the result with [`Tower`](crate::Tower).
///
/// Upgrades, extensions and the connection's details pass through the layers. The service must be called and polled on
/// a loop, so no layer may move requests to another task, as tower's `Buffer` does. It matches the whole path that it
/// is given, wherever the `Tower` is mounted.
#[derive(Clone)]
pub struct Native(Arc<dyn Service>);

/// The response of a [`Native`]. It is `Send` because axum and tonic demand that, and panics on another thread.
#[derive(Debug)]
pub struct NativeFuture(SendWrapper<ResponseFuture>);

impl Native {
    /// Wraps `service`, which clones share.
    pub fn new(service: impl Service) -> Self {
        Self(Arc::new(service))
    }
}

impl<B: http_body::Body<Error: Into<BoxError>> + Send + 'static> tower_service::Service<http::Request<B>> for Native {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = NativeFuture;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<B>) -> NativeFuture {
        NativeFuture(SendWrapper::new(self.0.call(Request::from(request.map(into_body))).response()))
    }
}

/// A body that no layer has wrapped stays as it is, so that a plain handler can borrow one that is all in memory.
fn into_body(mut body: impl http_body::Body<Error: Into<BoxError>> + Send + 'static) -> Body {
    if let Some(own) = (&mut body as &mut dyn Any).downcast_mut::<Body>() {
        return std::mem::take(own);
    }
    Body::stream(body.map_err(|error| match error.into() {
        error if error.is::<LengthLimitError>() => Error::from(StatusCode::PAYLOAD_TOO_LARGE).into(),
        error => error,
    }))
}

impl Future for NativeFuture {
    type Output = Result<http::Response<Body>, Infallible>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut *self.0).poll(context).map(|response| Ok(response.into()))
    }
}

impl fmt::Debug for Native {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Native").finish_non_exhaustive()
    }
}
