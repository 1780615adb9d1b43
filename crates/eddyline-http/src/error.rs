//! The one error of this crate: a failure that knows which status reports it.

use std::borrow::Cow;
use std::time::Duration;
use std::{fmt, io};

use eddyline::pool::AcquireError;
use eddyline::time::Elapsed;
use http::StatusCode;

use crate::{Author, Response};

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
    retry_after: Option<Duration>,
}

impl Error {
    /// An error whose `message` the client may see.
    #[cold]
    pub fn new(status: StatusCode, message: impl Into<Cow<'static, str>>) -> Self {
        Self(Box::new(Details { status, message: message.into(), cause: None, retry_after: None }))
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

    /// Tells the client, in a `Retry-After` field, how long to stay away.
    #[must_use]
    pub fn retry_after(mut self, delay: Duration) -> Self {
        self.0.retry_after = Some(delay);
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

    /// The refusal of a request for which the server's input budget has no room.
    pub(crate) fn over_budget() -> Self {
        let message = "the server has no memory to spare for this request; try again later";
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message).retry_after(Duration::from_secs(1))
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

/// The failure of a channel that a handler uses, such as a connection to a database.
impl From<eddyline::Error> for Error {
    fn from(error: eddyline::Error) -> Self {
        Self::internal(error)
    }
}

/// 502 if the pool could not connect, and 503 if it is busy.
impl From<AcquireError> for Error {
    fn from(error: AcquireError) -> Self {
        let is_busy = !matches!(error, AcquireError::Connect(_));
        Self::from(if is_busy { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::BAD_GATEWAY }).caused_by(error)
    }
}

/// 504, since the handler gave up waiting for something else.
impl From<Elapsed> for Error {
    fn from(error: Elapsed) -> Self {
        Self::from(StatusCode::GATEWAY_TIMEOUT).caused_by(error)
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}

impl From<Error> for Response {
    fn from(error: Error) -> Self {
        if error.0.cause.is_some() {
            tracing::error!(status = error.status().as_u16(), %error, "a request failed");
        }
        // The message may quote the client, so no browser may take it for a page.
        let lines = "content-type: text/plain; charset=utf-8\r\nx-content-type-options: nosniff\r\n";
        let mut response = Self::typed(lines, [error.message(), "\n"].concat()).with_status(error.status());
        response.author = Author::Error;
        if let Some(delay) = error.0.retry_after {
            response
                .headers
                .push("retry-after", itoa::Buffer::new().format(delay.as_millis().div_ceil(1000)).as_bytes());
        }
        response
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
