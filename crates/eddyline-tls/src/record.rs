//! Finding the records in a stream.

use rustls::{ContentType, ProtocolVersion};

use crate::TlsError;

pub(crate) const HEADER_BYTES: usize = 5;
/// The most data that one record carries.
pub(crate) const MAX_PLAINTEXT_BYTES: usize = 16 << 10;
const MAX_BODY_BYTES: usize = MAX_PLAINTEXT_BYTES + 2048;

/// Whether a connection that starts with `bytes` is TLS; a test for [`Detect::when`](eddyline::handler::Detect::when).
pub fn is_tls(bytes: &[u8]) -> Option<bool> {
    match bytes {
        [] | [22] => None,
        _ => Some(bytes.starts_with(&[22, 3])),
    }
}

/// One whole record, with its header.
#[derive(Clone, Copy)]
pub(crate) struct Record<'a>(&'a [u8]);

impl<'a> Record<'a> {
    /// The record that `bytes` start with, once all of it is there. Another protocol is refused at its first byte.
    pub(crate) fn first(bytes: &'a [u8]) -> Result<Option<Self>, TlsError> {
        match *bytes {
            [20..=23, 3, _, high, low, ..] => match usize::from(u16::from_be_bytes([high, low])) {
                len @ ..=MAX_BODY_BYTES => Ok(bytes.get(..HEADER_BYTES + len).map(Self)),
                _ => Err(rustls::Error::PeerSentOversizedRecord.into()),
            },
            [] | [20..=23] | [20..=23, 3, ..] => Ok(None),
            _ => Err(TlsError::NotTls),
        }
    }

    pub(crate) fn bytes(self) -> &'a [u8] {
        self.0
    }

    pub(crate) fn content_type(self) -> ContentType {
        self.0[0].into()
    }

    pub(crate) fn version(self) -> ProtocolVersion {
        u16::from_be_bytes([self.0[1], self.0[2]]).into()
    }

    pub(crate) fn body(self) -> &'a [u8] {
        &self.0[HEADER_BYTES..]
    }
}
