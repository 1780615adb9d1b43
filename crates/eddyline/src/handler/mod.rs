//! Ready-made handlers that any pipeline can use.

mod chunked;
#[cfg(feature = "compression")]
mod compression;
mod detect;
mod idle;

pub use self::chunked::{Chunked, ChunkedWrites, Chunks};
#[cfg(feature = "compression")]
pub use self::compression::Compression;
pub use self::detect::Detect;
pub use self::idle::{IdleEvents, IdleTimeout};
