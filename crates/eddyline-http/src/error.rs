//! The one error of this crate: a failure that knows which status reports it.

use std::borrow::Cow;
use std::{fmt, io};

use http::StatusCode;

/// The result of a handler, or of anything that a handler calls with `?`.
pub type Result<T, E = Error> = std::result::Result<T, E>;

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A failure with a status and a message. A handler that returns one answers with both, as plain text.
#[derive(Debug)]
pub struct Error(Box<Details>);

#[derive(Debug)]
struct Details {
    status: StatusCode,
    message: Cow<'static, str>,
    cause: Option<BoxError>,
}

impl Error {
    /// An error whose `message` the client may see.
    #[cold]
    pub fn new(status: StatusCode, message: impl Into<Cow<'static, str>>) -> Self {
        Self(Box::new(Details { status, message: message.into(), cause: None }))
    }

    /// A `400 Bad Request`.
    pub fn bad_request(message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    /// A `500 Internal Server Error`. The cause goes to the log and never to the client.
    pub fn internal(cause: impl Into<BoxError>) -> Self {
        Self::from(StatusCode::INTERNAL_SERVER_ERROR).caused_by(cause)
    }

    /// Adds a cause, which goes to the log and never to the client.
    #[must_use]
    pub fn caused_by(mut self, cause: impl Into<BoxError>) -> Self {
        self.0.cause = Some(cause.into());
        self
    }

    /// The status that reports this error.
    pub fn status(&self) -> StatusCode {
        self.0.status
    }

    /// What the client is told.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// A copy, for a failure that two parties must hear of.
    pub(crate) fn without_cause(&self) -> Self {
        Self::new(self.0.status, self.0.message.clone())
    }
}

impl From<StatusCode> for Error {
    fn from(status: StatusCode) -> Self {
        Self::new(status, status.canonical_reason().unwrap_or_default())
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::internal(error)
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.message())?;
        self.0.cause.iter().try_for_each(|cause| write!(formatter, ": {cause}"))
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.cause.as_deref().map(|cause| cause as _)
    }
}
