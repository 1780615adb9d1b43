//! Why a connection or a stream ended.

use quinn_proto::{ConnectionError, TransportErrorCode};

/// Why a connection or a stream ended. Get it from a channel's error with [`cause`](eddyline::Error::cause).
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum QuicError {
    /// The peer's application closed the connection.
    #[error("the peer closed the QUIC connection with code {code}: {reason:?}")]
    ClosedByPeer {
        /// Its meaning is up to the application protocol.
        code: u64,
        /// What the peer said, which may be any text.
        reason: String,
    },
    /// This side's application closed the connection.
    #[error("the QUIC connection was closed with code {code}: {reason:?}")]
    Closed {
        /// Its meaning is up to the application protocol.
        code: u64,
        /// What the peer was told.
        reason: String,
    },
    /// The peer has abandoned one direction of a stream, with this code.
    #[error("the peer abandoned the QUIC stream with code {0}")]
    StreamReset(u64),
    /// The handshake did not finish in time, or nothing came from the peer for the idle timeout.
    #[error("the QUIC connection timed out")]
    TimedOut,
    /// The server has no room for the connection, or is stopping.
    #[error("the server refused the QUIC connection")]
    Refused,
    /// The handshake failed, or one side broke the rules of QUIC.
    #[error("the QUIC connection failed: {0:?}")]
    Transport(String),
}

impl QuicError {
    /// Whether either side's application closed the connection with `code`.
    pub(crate) fn is_close_with(&self, code: u32) -> bool {
        matches!(self, Self::Closed { code: used, .. } | Self::ClosedByPeer { code: used, .. } if *used == u64::from(code))
    }

    pub(crate) fn of_connection(error: ConnectionError) -> Self {
        match error {
            ConnectionError::ApplicationClosed(close) => Self::ClosedByPeer {
                code: close.error_code.into(),
                reason: String::from_utf8_lossy(&close.reason).into_owned(),
            },
            ConnectionError::ConnectionClosed(close) if close.error_code == TransportErrorCode::NO_ERROR => {
                Self::ClosedByPeer { code: 0, reason: String::new() }
            }
            ConnectionError::ConnectionClosed(close) if close.error_code == TransportErrorCode::CONNECTION_REFUSED => {
                Self::Refused
            }
            ConnectionError::TimedOut => Self::TimedOut,
            error => Self::Transport(error.to_string()),
        }
    }
}

impl From<QuicError> for eddyline::Error {
    fn from(error: QuicError) -> Self {
        Self::other(error)
    }
}
