//! What goes up a pipeline besides messages.

use std::any::Any;

use crate::Error;

/// Goes from handler to handler until one keeps it. Each variant says what happens if the application passes it on.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// Every message of one receive has been read. Nothing happens.
    ReadComplete,
    /// The peer will send no more, and all that it sent has been read. The channel closes; keep the event to go on
    /// writing.
    EndOfInput,
    /// The backlog rose above the high water mark (`false`) or fell to the low one (`true`). Nothing happens.
    Writability(bool),
    /// From [`IdleEvents`](crate::handler::IdleEvents). Nothing happens.
    Idle(Idle),
    /// The server is stopping. Once the channel is between messages and not paused, the application gets
    /// [`EndOfInput`](Self::EndOfInput); keep the event to close in your own time, before the server's deadline.
    Shutdown,
    /// The socket has failed, as when the peer resets it, so nothing more can be received or sent. Input that had
    /// arrived is decoded next, as far as pauses allow: drop yours to get it. [`Error`](Self::Error) follows with the
    /// same error. Nothing happens.
    Disconnected(Error),
    /// Something failed. The channel closes with this error.
    Error(Error),
    /// A handler's own event. Nothing happens.
    User(Box<dyn Any>),
}

impl Event {
    /// Wraps a handler's own event.
    pub fn user(value: impl Any) -> Self {
        Self::User(Box::new(value))
    }

    /// The handler's own event, if this is one of type `T`.
    pub fn as_user<T: Any>(&self) -> Option<&T> {
        match self {
            Self::User(value) => value.downcast_ref(),
            _ => None,
        }
    }
}

/// Which direction has been quiet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Idle {
    /// No message was read.
    Reader,
    /// Nothing was sent.
    Writer,
    /// Neither.
    All,
}
