//! HTTP/3 (RFC 9114) for servers: frames and QPACK on the streams of a QUIC connection.
//!
//! Its heads follow the rules of HTTP/2's, and are built by the same code. Of all this only [`qpack`] is public; the way
//! to serve is [`Http::http3`](crate::Http::http3).

mod control;
mod frame;
mod output;
pub mod qpack;
mod request;
mod session;

pub(crate) use self::control::MAX_ONE_WAY_STREAMS;
pub(crate) use self::frame::{Violation, code};
pub(crate) use self::output::StreamOutput;
pub(crate) use self::session::{Event, Session};
