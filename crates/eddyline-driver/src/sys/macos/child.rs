//! Hearing of a child's exit, through SIGCHLD.

use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::process::Child;

use crate::sys::signal::{SignalGuard, watch_signal};

/// A descriptor that is readable when a child may have exited.
#[derive(Debug)]
pub struct ExitNotice {
    deliveries: UnixStream,
    _guard: SignalGuard,
}

impl ExitNotice {
    /// A notice about a child that has not been reaped. It also tells of every other child.
    pub fn new(_child: &Child) -> io::Result<Self> {
        let (guard, deliveries) = watch_signal(libc::SIGCHLD)?;
        deliveries.set_nonblocking(true)?;
        Ok(Self { deliveries, _guard: guard })
    }

    /// Makes ready for another wait.
    pub fn reset(&self) {
        while let Ok(1..) = (&self.deliveries).read(&mut [0; 64]) {}
    }
}

impl AsFd for ExitNotice {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.deliveries.as_fd()
    }
}
