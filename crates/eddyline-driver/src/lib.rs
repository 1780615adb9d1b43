//! The layer between eddyline's event loop and the kernel.
//!
//! A [`Driver`] starts operations and reports them as [`Completion`]s. Programs use the `eddyline` crate and come
//! here only to write a driver of their own.

mod buffer;
mod driver;
mod output;
pub mod pool;
mod socket;

pub use buffer::Buffer;
pub use driver::{Close, Completion, Driver, Outcome, Token};
pub use output::{FileRegion, Output, Segment};
pub use socket::{Address, Socket, SocketOptions};
