//! HPACK (RFC 7541), the compression of HTTP/2's header fields.
//!
//! Both tables keep each field as the line that HTTP/1.1 would send, which is how [`Headers`](crate::Headers) keeps it
//! too. So a field that has been sent before is decoded by one copy, and encoded by one comparison.
//!
//! ```
//! use eddyline_http::Headers;
//! use eddyline_http::http2::hpack::{Decoder, Encoder};
//!
//! let (mut headers, mut block) = (Headers::new(), Vec::new());
//! headers.append("Accept", "text/plain")?;
//! Encoder::new().encode(&headers, &mut block);
//! let decoded = Decoder::new().decode(&block, |field| assert_eq!(field.name(), b"accept"));
//! assert!(decoded.is_ok());
//! # Ok::<_, eddyline_http::Error>(())
//! ```

mod decoder;
mod encoder;
mod field;
mod huffman;
mod table;

pub use self::decoder::{DecodeError, Decoder};
pub use self::encoder::Encoder;
pub use self::field::Field;
pub(super) use self::field::Kind;

/// What QPACK takes over from HPACK.
#[cfg(feature = "http3")]
pub(crate) mod shared {
    pub(crate) use super::decoder::{Name, UNKNOWN_INDEX, take_field, take_integer};
    pub(crate) use super::encoder::{is_secret, may_be_sent, put_integer, put_string};
    pub(crate) use super::field::static_table;
}
