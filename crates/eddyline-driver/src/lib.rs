//! The layer between eddyline's event loop and the kernel.
//!
//! A [`Driver`] starts operations and reports them as [`Completion`]s. There are three: `uring` on Linux 6.1 and
//! later, [`readiness`] on epoll or kqueue, and [`simulated`], which needs no kernel at all. [`open`] picks between
//! the first two. Programs use the `eddyline` crate and come here for a driver of their own, or for
//! the loop's spare buffers in [`pool`].

mod backend;
mod buffer;
pub mod datagram;
pub mod disk;
mod driver;
mod endpoint;
mod inherited;
mod label;
mod net;
pub mod notify;
pub mod os;
mod outgoing;
mod output;
pub mod passing;
pub mod pool;
pub mod readiness;
pub mod simulated;
mod socket;
mod table;
mod transfer;
pub mod uring;

pub use backend::{Backend, open};
pub use buffer::Buffer;
pub use driver::{Close, Completion, Driver, Interest, Outcome, Token};
pub use inherited::inherited_address;
pub use label::{Label, Name};
pub use output::{FileRegion, Output, Segment};
pub use socket::{Address, Socket, SocketOptions};
pub use transfer::Transfer;
pub use uring::UringOptions;
