//! Where a connection leaves the outcome of a request for its caller.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Poll, Waker};

use eddyline::Connection;
use eddyline::pipeline::Stream;

use super::Message;
use crate::{Error, Headers, Response};

/// How many `103 Early Hints` one request passes on. Further ones are dropped.
const MAX_EARLY_HINTS: u8 = 8;

#[derive(Default)]
pub(super) struct ResponseSlot {
    outcome: Cell<Option<Result<Answer, Failure>>>,
    early_hints: RefCell<Vec<Headers<'static>>>,
    hint_count: Cell<u8>,
    waker: Cell<Option<Waker>>,
    is_filled: Cell<bool>,
}

/// A response whose head has arrived.
pub(crate) struct Answer {
    pub(crate) response: Response,
    /// For a `101 Switching Protocols`, what gives the connection.
    pub(crate) switched: Option<Switched>,
}

type Switched = Pin<Box<dyn Future<Output = Result<Connection<Stream>, Error>>>>;

/// What the caller does with the fields of a `103 Early Hints`.
pub(crate) type OnHints = fn(Headers<'static>);

pub(crate) enum Failure {
    /// The server has certainly not acted on the request.
    Unsent(Box<Message>, Error),
    /// The connection closed without a byte in reply, so the server may or may not have acted.
    Unanswered(Box<Message>, Error),
    Final(Error),
}

impl Failure {
    /// The failure of a request that got no reply, which is handed back if it can be sent again.
    pub(super) fn without_reply(message: Box<Message>, may_have_run: bool, error: Error) -> Self {
        match (message.is_spent, may_have_run) {
            (true, _) => Self::Final(error),
            (false, true) => Self::Unanswered(message, error),
            (false, false) => Self::Unsent(message, error),
        }
    }

    pub(crate) fn error(&self) -> &Error {
        let (Self::Unsent(_, error) | Self::Unanswered(_, error) | Self::Final(error)) = self;
        error
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let (Failure::Unsent(_, error) | Failure::Unanswered(_, error) | Failure::Final(error)) = failure;
        error
    }
}

impl ResponseSlot {
    pub(super) fn fill(&self, outcome: Result<Answer, Failure>) {
        self.is_filled.set(true);
        self.outcome.set(Some(outcome));
        self.wake();
    }

    pub(super) fn add_early_hints(&self, fields: Headers<'_>) {
        if self.hint_count.get() < MAX_EARLY_HINTS {
            self.hint_count.update(|count| count + 1);
            self.early_hints.borrow_mut().push(fields.into_owned());
            self.wake();
        }
    }

    fn wake(&self) {
        self.waker.take().into_iter().for_each(Waker::wake);
    }

    /// Waits for the outcome. If the future is dropped before there is one, it calls `cancel`.
    pub(super) fn wait(&self, on_hints: OnHints, cancel: impl Fn()) -> impl Future<Output = Result<Answer, Failure>> {
        struct Guard<'s, F: Fn()>(&'s ResponseSlot, F);
        impl<F: Fn()> Drop for Guard<'_, F> {
            fn drop(&mut self) {
                if !self.0.is_filled.get() {
                    self.1();
                }
            }
        }

        let guard = Guard(self, cancel);
        poll_fn(move |context| {
            let Guard(slot, _) = &guard;
            if slot.hint_count.get() > 0 {
                slot.early_hints.take().into_iter().for_each(on_hints);
            }
            slot.outcome.take().map(Poll::Ready).unwrap_or_else(|| {
                slot.waker.set(Some(context.waker().clone()));
                Poll::Pending
            })
        })
    }
}
