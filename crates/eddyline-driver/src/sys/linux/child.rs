//! Hearing of a child's exit, through a pidfd.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::Child;

use rustix::process::{Pid, PidfdFlags, pidfd_open};

/// A descriptor that is readable when a child may have exited.
#[derive(Debug)]
pub struct ExitNotice(OwnedFd);

impl ExitNotice {
    /// A notice about `child`, which has not been reaped.
    pub fn new(child: &Child) -> io::Result<Self> {
        Ok(Self(pidfd_open(Pid::from_child(child), PidfdFlags::empty())?))
    }

    /// Makes ready for another wait. A pidfd needs nothing, since it gives no false alarms.
    pub fn reset(&self) {}
}

impl AsFd for ExitNotice {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
