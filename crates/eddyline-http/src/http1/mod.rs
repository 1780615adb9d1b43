//! HTTP/1.1 on the wire, with no I/O and no clock: heads and body framing, for servers and clients alike.
//!
//! The parsers are strict wherever two programs could disagree about where a request ends. In a response they put up with
//! what browsers do. They give the same result however the input is split.

mod chunked;
mod framing;
mod head;
mod lenient;
mod scanner;
mod writer;

pub use framing::{BodyDecoder, Framing, Piece};
pub use head::{HeadParser, RequestHead, ResponseHead};
pub(crate) use head::{check_expectation, check_host, escape_invalid_utf8, parse_length, status_allows_body, too_long};
pub(crate) use scanner::{MAX_FIELDS, too_many_fields};
pub(crate) use writer::BodyOutput;
