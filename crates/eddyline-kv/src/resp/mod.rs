//! RESP, the protocol of Redis, in versions 2 and 3.

mod writer;

pub use writer::{Deferred, Protocol, Writer};
