//! RESP, the protocol of Redis, in versions 2 and 3.
//!
//! [`ServerCodec`] and [`ClientCodec`] put it in a pipeline. Under them are parts that do no I/O: [`CommandParser`]
//! and [`ValueParser`] read in place, and [`Writer`] encodes.

mod assembler;
mod batch;
mod codec;
mod command;
mod error;
mod line;
mod queue;
mod value;
mod writer;

pub(crate) use assembler::Assembler;
pub use batch::Batch;
pub(crate) use batch::SharedWords;
pub use codec::{ClientCodec, Commands, Replies, ServerCodec};
pub use command::CommandParser;
pub use error::{Limits, ProtocolError};
pub(crate) use line::{join_words, split_words};
pub(crate) use queue::Queue;
pub use value::{Value, ValueParser};
pub(crate) use writer::Deferred;
pub use writer::{Protocol, Writer};
