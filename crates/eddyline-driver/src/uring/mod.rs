//! The io_uring driver, for Linux 6.1 and later.
//!
//! A turn of the loop is one `io_uring_enter`, which submits every send and collects every receive. Accepts and
//! receives are multishot, and receives land in a ring of buffers that all sockets share, so an idle socket holds none.

#[cfg(target_os = "linux")]
mod buffers;
#[cfg(target_os = "linux")]
mod driver;
#[cfg(target_os = "linux")]
mod ring;
#[cfg(target_os = "linux")]
mod slot;
#[cfg(target_os = "linux")]
mod transfers;

use std::time::Duration;

#[cfg(target_os = "linux")]
pub(crate) use buffers::Loan;
#[cfg(target_os = "linux")]
pub use driver::UringDriver;

/// Settings for one io_uring driver. None of them limits how many sockets it can serve.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UringOptions {
    /// The size of the submission queue; 512 by default. It is halved for as long as locked memory is short.
    pub ring_entries: u32,
    /// The most receive buffers that the sockets share: a power of two up to 32,768; 256 by default.
    pub buffer_count: u16,
    /// The size of each; 64 KiB by default. Pages become resident only as they are used.
    pub buffer_bytes: u32,
    /// Has a kernel thread poll for submissions, and sleep after this long without one. It spends a core to save
    /// system calls, and receive buffers stay resident after a burst. Off by default.
    pub sqpoll: Option<Duration>,
    /// Whether to use multishot receives where the kernel can cap them (Linux 6.17) and SQPOLL is off. On by default.
    pub multishot_receive: bool,
}

impl Default for UringOptions {
    fn default() -> Self {
        Self { ring_entries: 512, buffer_count: 256, buffer_bytes: 64 << 10, sqpoll: None, multishot_receive: true }
    }
}
