//! What the server calls for each request, and what it gets back.

use std::fmt;
use std::pin::Pin;

use crate::{Request, Response};

/// Answers requests. One value serves every loop; the futures that it returns stay on one and need not be `Send`.
pub trait Service: Send + Sync + 'static {
    /// Called as soon as the head has arrived, perhaps before the body has. It must not block.
    fn call(&self, request: Request<'_>) -> Reply;
}

impl<F: Fn(Request<'_>) -> Reply + Send + Sync + 'static> Service for F {
    #[inline]
    fn call(&self, request: Request<'_>) -> Reply {
        self(request)
    }
}

/// A response, now or later.
pub struct Reply(pub(crate) Outcome);

pub(crate) enum Outcome {
    Now(Response),
    Later(Pin<Box<dyn Future<Output = Reply>>>),
}

impl Reply {
    /// Answers with what `future` gives. It runs on the connection's loop, and is dropped if the client goes away.
    pub fn later(future: impl Future<Output: IntoReply> + 'static) -> Self {
        Self(Outcome::Later(Box::pin(async { future.await.into_reply() })))
    }

    /// Changes the response once there is one.
    #[must_use]
    pub fn map(self, change: impl FnOnce(Response) -> Response + 'static) -> Self {
        match self.0 {
            Outcome::Now(response) => Self(Outcome::Now(change(response))),
            later => Self::later(async { change(Self(later).response().await) }),
        }
    }

    /// Waits for the response.
    pub async fn response(mut self) -> Response {
        loop {
            match self.0 {
                Outcome::Now(response) => return response,
                Outcome::Later(future) => self = future.await,
            }
        }
    }
}

/// What a handler may return: a [`Reply`], or anything that converts into a [`Response`].
#[diagnostic::on_unimplemented(note = "return text, bytes, `Json`, a `StatusCode`, a `Response` or a `Result` of one")]
pub trait IntoReply {
    /// Converts the value.
    fn into_reply(self) -> Reply;
}

impl<T: Into<Response>> IntoReply for T {
    #[inline]
    fn into_reply(self) -> Reply {
        Reply(Outcome::Now(self.into()))
    }
}

impl IntoReply for Reply {
    #[inline]
    fn into_reply(self) -> Reply {
        self
    }
}

impl<E: Into<Response>> IntoReply for Result<Reply, E> {
    fn into_reply(self) -> Reply {
        self.unwrap_or_else(IntoReply::into_reply)
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Reply").finish_non_exhaustive()
    }
}
