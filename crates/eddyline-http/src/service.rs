//! What the server calls for each request, and what it gets back.

use std::fmt;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use eddyline::event_loop::contain_panic;
use eddyline::{Pipeline, watchdog};
use http::StatusCode;

use crate::{Error, Request, Response};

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

/// A response, now or later. Awaiting it gives the [`Response`].
pub struct Reply(pub(crate) Outcome);

pub(crate) enum Outcome {
    Now(Response),
    Later(Pin<Box<dyn Future<Output = Reply>>>),
}

/// A [`Reply`] that is being awaited. A panic in the handler is a response with status 500.
#[derive(Debug)]
pub struct ResponseFuture(Reply);

impl Reply {
    /// Answers with what `future` gives. It runs on the connection's loop, and is dropped if the client goes away.
    pub fn later<F: Future<Output: IntoReply> + 'static>(future: F) -> Self {
        Self(Outcome::Later(Box::pin(async {
            let mut future = pin!(future);
            poll_fn(|context| watchdog::running::<F, _>(|| future.as_mut().poll(context))).await.into_reply()
        })))
    }

    /// Answers with `response`, a `101 Switching Protocols`, and hands the connection to the pipeline that `successor`
    /// makes. That gets every byte behind the request; handlers below HTTP, such as TLS, stay.
    ///
    /// The upgrade is a part of the response from here on. Middleware calls it off by changing the status, or by
    /// answering with another response.
    pub fn upgrade(mut response: Response, successor: impl FnOnce() -> Pipeline + 'static) -> Self {
        response.set_upgrade(Box::new(successor));
        Self(Outcome::Now(response))
    }

    /// Changes the response once there is one. A response that is ready costs no allocation.
    #[must_use]
    pub fn map(self, change: impl FnOnce(Response) -> Response + 'static) -> Self {
        self.and_then(|response| change(response).into_reply())
    }

    /// [`map`](Self::map) for a change that may have to wait.
    #[must_use]
    pub fn and_then(self, change: impl FnOnce(Response) -> Self + 'static) -> Self {
        match self.0 {
            Outcome::Now(response) => change(response),
            Outcome::Later(_) => Self(Outcome::Later(Box::pin(async { change(self.await) }))),
        }
    }

    /// Whether the response is there already.
    pub fn is_ready(&self) -> bool {
        matches!(self.0, Outcome::Now(_))
    }

    /// Waits for the response, as `.await` does, in a form that can be passed where a [`Future`] is needed.
    pub fn response(self) -> ResponseFuture {
        ResponseFuture(self)
    }
}

impl IntoFuture for Reply {
    type Output = Response;
    type IntoFuture = ResponseFuture;

    fn into_future(self) -> ResponseFuture {
        self.response()
    }
}

impl Future for ResponseFuture {
    type Output = Response;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Response> {
        loop {
            match &mut self.0.0 {
                Outcome::Now(response) => return Poll::Ready(std::mem::take(response)),
                Outcome::Later(future) => {
                    self.0 =
                        ready!(contain_panic(|| future.as_mut().poll(context)).unwrap_or_else(|| panicked().into()));
                }
            }
        }
    }
}

/// Runs a user's code. A panic is a 500.
#[inline(always)]
pub(crate) fn contain(call: impl FnOnce() -> Reply) -> Reply {
    contain_panic(call).unwrap_or_else(panicked)
}

#[cold]
pub(crate) fn panicked() -> Reply {
    Error::from(StatusCode::INTERNAL_SERVER_ERROR).into_reply()
}

/// What a handler may return: a [`Reply`], or anything that converts into a [`Response`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a response",
    note = "add an async function with `get_async`, `post_async`, `middleware_async` and the like",
    note = "return text, bytes, a `StatusCode` or a `Response`, and wrap other values in `Json`",
    note = "the error of a `Result` must convert into a `Response`; for any other, use `map_err(Error::internal)`"
)]
pub trait IntoReply {
    /// Converts the value.
    fn into_reply(self) -> Reply;
}

#[diagnostic::do_not_recommend]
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
