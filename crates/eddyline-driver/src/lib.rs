//! The layer between eddyline's event loop and the kernel.
//!
//! A [`Driver`] starts operations and reports them as [`Completion`]s. There are three: one on io_uring, for Linux 6.1
//! and later; one on epoll or kqueue; and a [`simulated`] one, which needs no kernel at all. [`open`] picks between the
//! first two. Programs do not depend on this crate: `eddyline::driver` re-exports what they need.

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
compile_error!("eddyline builds only for Linux and macOS; on Windows, build and run it in WSL 2");

mod arena;
mod backend;
mod buffer;
mod datagram;
mod driver;
mod endpoint;
mod label;
mod outgoing;
mod output;
pub mod pool;
mod readiness;
mod report;
pub mod simulated;
mod socket;
pub mod sys;
mod table;
mod transfer;
#[cfg_attr(not(target_os = "linux"), path = "uring/unsupported.rs")]
mod uring;

pub use backend::{Backend, UringOptions, open};
pub use buffer::Buffer;
pub use datagram::{Datagram, Datagrams, Ecn, Route, Transmit};
pub use driver::{Clock, Close, Completion, Driver, Interest, Outcome, Token};
pub use label::{Label, Name};
pub use output::{FileRegion, Output, Segment};
pub use socket::{Address, Socket, SocketOptions};
pub use transfer::Transfer;
