//! RESP, the protocol of Redis, in versions 2 and 3.

mod batch;
mod command;
mod error;
mod line;
mod value;
mod writer;

pub use batch::Batch;
pub(crate) use batch::Queue;
pub use command::CommandParser;
pub use error::{Limits, ProtocolError};
pub(crate) use line::split_words;
pub use value::{Value, ValueParser};
pub use writer::{Deferred, Protocol, Writer};
