//! What the server calls for each request, and what it gets back.

use std::fmt;
use std::future::poll_fn;
use std::pin::{Pin, pin};

use eddyline::{Pipeline, watchdog};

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
    Upgrade(Box<Upgrade>),
}

pub(crate) struct Upgrade {
    pub(crate) response: Response,
    pub(crate) successor: Box<dyn FnOnce() -> Pipeline>,
}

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
    /// Only HTTP/1.1 can upgrade, so on another version the answer is 400.
    pub fn upgrade(response: Response, successor: impl FnOnce() -> Pipeline + 'static) -> Self {
        Self(Outcome::Upgrade(Box::new(Upgrade { response, successor: Box::new(successor) })))
    }

    /// Changes the response once there is one.
    #[must_use]
    pub fn map(self, change: impl FnOnce(Response) -> Response + 'static) -> Self {
        match self.0 {
            Outcome::Now(response) => Self(Outcome::Now(change(response))),
            Outcome::Later(future) => Self(Outcome::Later(Box::pin(async { future.await.map(change) }))),
            Outcome::Upgrade(upgrade) => Self::upgrade(change(upgrade.response), upgrade.successor),
        }
    }

    /// Waits for the response. Nothing comes of an upgrade that is taken apart so; [`map`](Self::map) keeps it.
    pub async fn response(mut self) -> Response {
        loop {
            match self.0 {
                Outcome::Now(response) => return response,
                Outcome::Upgrade(upgrade) => return upgrade.response,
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
