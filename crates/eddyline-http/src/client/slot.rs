//! Where a connection leaves the outcome of a request for its caller.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Poll, Waker};

use eddyline::Connection;
use eddyline::pipeline::Stream;

use super::Message;
use crate::{Error, Response};

#[derive(Default)]
pub(super) struct ResponseSlot {
    outcome: Cell<Option<Result<Head, Failure>>>,
    waker: Cell<Option<Waker>>,
    is_filled: Cell<bool>,
}

/// What the caller waits for.
pub(super) struct Head {
    pub(super) response: Response,
    pub(super) switched: Option<Switched>,
}

type Switched = Pin<Box<dyn Future<Output = Result<Connection<Stream>, eddyline::Error>>>>;

pub(super) enum Failure {
    /// The server has certainly not acted on the request.
    Unsent(Box<Message>, Error),
    /// The connection closed without a byte in reply, so the server may or may not have acted.
    Unanswered(Error),
    Final(Error),
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let (Failure::Unsent(_, error) | Failure::Unanswered(error) | Failure::Final(error)) = failure;
        error
    }
}

impl ResponseSlot {
    pub(super) fn fill(&self, outcome: Result<Head, Failure>) {
        self.is_filled.set(true);
        self.outcome.set(Some(outcome));
        self.waker.take().into_iter().for_each(Waker::wake);
    }

    /// Waits for the outcome. If the future is dropped before there is one, it calls `cancel`.
    pub(super) async fn wait(&self, cancel: impl Fn()) -> Result<Head, Failure> {
        struct Guard<'s, F: Fn()>(&'s ResponseSlot, F);
        impl<F: Fn()> Drop for Guard<'_, F> {
            fn drop(&mut self) {
                if !self.0.is_filled.get() {
                    self.1();
                }
            }
        }

        let _guard = Guard(self, cancel);
        let poll = poll_fn(|context| {
            self.outcome.take().map(Poll::Ready).unwrap_or_else(|| {
                self.waker.set(Some(context.waker().clone()));
                Poll::Pending
            })
        });
        poll.await
    }
}
