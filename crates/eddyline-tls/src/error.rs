//! Why a TLS connection failed.

use std::time::Duration;

use rustls::{AlertDescription, InvalidMessage};

/// Why a TLS connection failed. A channel reports it as [`eddyline::Error::Other`].
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum TlsError {
    /// A certificate was refused, the peer sent an alert, or it broke the protocol's rules.
    #[error("TLS failed: {0}")]
    Protocol(#[from] rustls::Error),
    /// What arrived is not a TLS record, as when plain HTTP is sent to an HTTPS port.
    #[error("the peer does not speak TLS")]
    NotTls,
    /// The handshake took longer than this.
    #[error("the TLS handshake did not finish within {0:?}")]
    HandshakeTimedOut(Duration),
    /// The peer hung up before the handshake had finished.
    #[error("the peer hung up during the TLS handshake")]
    HandshakeAbandoned,
    /// The stream ended without TLS's closing message, and no codec could tell that the data was whole.
    #[error("the peer hung up without a TLS close_notify, so its data may have been cut short")]
    Truncated,
    /// A message that has no place after the handshake.
    #[error("the TLS peer sent {0}")]
    Unexpected(&'static str),
    /// TLS 1.2 cannot change keys, and these have sealed as many records as is safe.
    #[error("the TLS 1.2 keys have sealed as many records as is safe; reconnect, or use TLS 1.3")]
    KeysExhausted,
}

impl TlsError {
    /// The TLS error inside a channel's error, if that is its cause.
    pub fn of(error: &eddyline::Error) -> Option<&Self> {
        match error {
            eddyline::Error::Other(cause) => cause.downcast_ref(),
            _ => None,
        }
    }

    /// What to tell the peer about a failure after the handshake.
    pub(crate) fn alert(&self) -> Option<AlertDescription> {
        match self {
            Self::Protocol(rustls::Error::AlertReceived(_)) => None,
            Self::Protocol(rustls::Error::DecryptError) => Some(AlertDescription::BadRecordMac),
            Self::Protocol(rustls::Error::PeerSentOversizedRecord) => Some(AlertDescription::RecordOverflow),
            Self::Protocol(rustls::Error::InvalidMessage(InvalidMessage::InvalidKeyUpdate)) => {
                Some(AlertDescription::IllegalParameter)
            }
            Self::Protocol(rustls::Error::InvalidMessage(_)) => Some(AlertDescription::DecodeError),
            _ => Some(AlertDescription::UnexpectedMessage),
        }
    }
}

impl From<TlsError> for eddyline::Error {
    fn from(error: TlsError) -> Self {
        Self::other(error)
    }
}
