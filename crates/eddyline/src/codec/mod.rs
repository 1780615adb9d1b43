//! Handlers that cut a stream into messages, and put messages back into one.
//!
//! Each has a maximum, and a message past it closes the channel with [`Error::TooLong`](crate::Error::TooLong) as soon
//! as that is known. Input that ends inside a message is [`Error::Truncated`](crate::Error::Truncated), except that
//! the last line needs no line ending. A message that cannot be encoded closes the channel rather than corrupt it.

mod delimited;
mod fixed;
mod length_field;
mod lines;

pub use self::delimited::Delimited;
pub use self::fixed::FixedSize;
pub use self::length_field::LengthField;
pub use self::lines::Lines;
use crate::Error;
use crate::pipeline::{Sink, Stream};

/// The longest line or delimited frame, unless the user says otherwise.
const DEFAULT_MAX_SEARCH_BYTES: usize = 1 << 20;

/// Closes the channel because the program wrote a message that cannot be encoded. That is its own fault and not the
/// peer's, so it is logged where it will be seen.
#[cold]
fn refuse(below: &dyn Sink<Stream>, error: Error) {
    tracing::error!(channel = %below.control().id(), %error, "cannot encode a message");
    below.control().refuse_output(error);
}
