//! What can go wrong on a channel.

use std::any::Any;
use std::io;
use std::sync::Arc;
use std::time::Duration;

/// Why a channel failed. It is cheap to clone, since every party that waits on the channel gets a copy.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The system reported an error.
    #[error(transparent)]
    Io(Arc<io::Error>),
    /// A message is longer than its codec allows.
    #[error("a message of at least {len} bytes exceeds the {max}-byte limit; raise `max_bytes` to accept it")]
    TooLong {
        /// The length that was declared, or seen so far.
        len: u64,
        /// The codec's limit.
        max: usize,
    },
    /// Bytes or a message break the protocol's rules.
    #[error("{0}")]
    Malformed(&'static str),
    /// The peer ended its input part of the way through a message.
    #[error("the input ended {0} bytes into a message")]
    Truncated(usize),
    /// More input waited than [`Limits::max_unread_bytes`](crate::channel::Limits::max_unread_bytes).
    #[error("more than {0} bytes of input are unread; raise `max_unread_bytes` to hold more")]
    InputOverflow(usize),
    /// The server's [`Budget`](crate::channel::Budget) for buffered input, of this many bytes, had no room for more.
    #[error("the server is near its total of {0} bytes for buffered input; try again later")]
    OverBudget(usize),
    /// More output waited than [`Limits::max_backlog_bytes`](crate::channel::Limits::max_backlog_bytes).
    #[error("more than {0} bytes wait for the peer; heed `is_writable`, or raise `max_backlog_bytes`")]
    OutputOverflow(u64),
    /// An [`OutputBudget`](crate::channel::OutputBudget) of this many bytes was full, and the peer among the slowest.
    #[error("more than {0} bytes of output waited for slow peers, and this one was among the slowest")]
    OverOutputBudget(usize),
    /// Output waited for [`Limits::stall_timeout`](crate::channel::Limits::stall_timeout) and none of it left.
    #[error("no output could be sent for {0:?}")]
    Stalled(Duration),
    /// A member of a [`ChannelGroup`](crate::channel::ChannelGroup) did not keep up with it.
    #[error("the peer fell more than {0} bytes behind its group; raise `max_lag_bytes` to allow more")]
    Lagging(u64),
    /// An [`IdleTimeout`](crate::handler::IdleTimeout) ran out.
    #[error("the connection was idle for {0:?}")]
    Idle(Duration),
    /// A pipeline edit named a handler that is not there, or links that do not meet.
    #[error("cannot edit the pipeline: {0}")]
    Edit(Arc<str>),
    /// A handler or a connection's task panicked.
    #[error("a handler panicked: {0}")]
    Panicked(Arc<str>),
    /// The server or the loop stopped while the channel was open.
    #[error("the connection was still open when its server or loop stopped")]
    Stopped,
    /// The channel takes no more output.
    #[error("the channel is closed")]
    Closed,
    /// Any other error, such as a handler's own or a stage's. [`cause`](Self::cause) gives it back.
    #[error(transparent)]
    Other(Arc<dyn std::error::Error + Send + Sync>),
}

impl Error {
    /// Wraps a handler's own error or message.
    pub fn other(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Other(error.into().into())
    }

    /// The error of type `E` that this one wraps, directly or further down its chain of causes.
    pub fn cause<E: std::error::Error + 'static>(&self) -> Option<&E> {
        let mut next: Option<&(dyn std::error::Error + 'static)> = Some(self);
        while let Some(error) = next {
            if let Some(found) = error.downcast_ref() {
                return Some(found);
            }
            // These wrappers are transparent: their `source` skips the error that they wrap.
            next = match (error.downcast_ref::<Self>(), error.downcast_ref::<io::Error>()) {
                (Some(Self::Io(inner)), _) => Some(&**inner),
                (Some(Self::Other(inner)), _) => Some(&**inner),
                (_, Some(outer)) => outer.get_ref().map(|inner| inner as _),
                _ => error.source(),
            };
        }
        None
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(Arc::new(error))
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match &error {
            Error::Io(error) => error.kind(),
            Error::TooLong { .. } | Error::Malformed(_) => io::ErrorKind::InvalidData,
            Error::Truncated(_) => io::ErrorKind::UnexpectedEof,
            Error::Stalled(_) | Error::Idle(_) => io::ErrorKind::TimedOut,
            Error::Stopped => io::ErrorKind::ConnectionAborted,
            Error::Closed => io::ErrorKind::BrokenPipe,
            Error::OverBudget(_) | Error::OverOutputBudget(_) => io::ErrorKind::OutOfMemory,
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}

/// The text that a panic was raised with.
pub(crate) fn panic_message(panic: &(dyn Any + Send)) -> Arc<str> {
    let text = panic.downcast_ref::<&str>().copied().or_else(|| panic.downcast_ref::<String>().map(String::as_str));
    text.unwrap_or("(no message)").into()
}

/// Puts what was being done in front of an error, as in "cannot read key.pem: permission denied". The result has the
/// kind of `cause`, and has `cause` as its [`source`](std::error::Error::source).
pub fn while_doing(what: impl std::fmt::Display, cause: io::Error) -> io::Error {
    #[derive(Debug, thiserror::Error)]
    #[error("cannot {what}: {source}")]
    struct WhileDoing {
        what: String,
        source: io::Error,
    }

    io::Error::new(cause.kind(), WhileDoing { what: what.to_string(), source: cause })
}
