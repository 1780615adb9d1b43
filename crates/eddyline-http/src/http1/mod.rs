//! HTTP/1.1 on the wire, with no I/O and no clock: heads and body framing, for servers and clients alike.
//!
//! The parsers are strict wherever two programs could disagree about where a message ends, and give the same result
//! however the input is split.

mod chunked;
mod framing;
mod head;
mod scanner;
mod writer;

pub use framing::{BodyDecoder, Framing, Piece};
pub use head::{HeadParser, RequestHead, ResponseHead};
pub(crate) use head::{check_host, parse_length, status_allows_body};
pub(crate) use writer::BodyWriter;
