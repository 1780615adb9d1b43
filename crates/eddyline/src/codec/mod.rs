//! Handlers that cut a stream into messages, and put messages back into one.
//!
//! Each has a maximum, and a message past it closes the channel with [`Error::TooLong`](crate::Error::TooLong) as soon
//! as that is known. Input that ends inside a message is [`Error::Truncated`](crate::Error::Truncated), except that
//! the last line needs no line ending. A message that cannot be encoded closes the channel rather than corrupt it.
//!
//! The features `json` and `protobuf` add codecs that turn those messages into the program's own types.

mod delimited;
mod fixed;
#[cfg(feature = "json")]
mod json;
mod length_field;
mod lines;
#[cfg(feature = "protobuf")]
mod protobuf;
#[cfg(any(feature = "json", feature = "protobuf"))]
mod typed;

pub use self::delimited::Delimited;
pub use self::fixed::FixedSize;
#[cfg(feature = "json")]
pub use self::json::Json;
pub use self::length_field::LengthField;
pub use self::lines::Lines;
#[cfg(feature = "protobuf")]
pub use self::protobuf::Protobuf;

/// The longest line or delimited frame, unless the user says otherwise.
const DEFAULT_MAX_SEARCH_BYTES: usize = 1 << 20;
