//! Notices of changes to directories.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use super::platform::notify as system;

/// What happened to a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ChangeKind {
    /// It was made, or another file was moved to its name.
    Created,
    /// Its contents or its attributes changed.
    Modified,
    /// It was removed or moved away.
    Removed,
    /// Changes came faster than they were read, and some were lost. Anything may have changed.
    Overflow,
}

/// One change in a directory that a [`Notifier`] watches.
#[derive(Debug)]
pub struct Notice {
    /// What [`Notifier::add`] returned for the directory.
    pub directory: i32,
    /// The entry, or `None` for the directory itself.
    pub name: Option<OsString>,
    /// What happened.
    pub kind: ChangeKind,
}

/// A non-blocking descriptor that is readable when a directory has changed. Only Linux has it.
#[derive(Debug)]
pub struct Notifier(OwnedFd);

impl AsFd for Notifier {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Notifier {
    /// A notifier that watches nothing yet.
    pub fn new() -> io::Result<Self> {
        system::open().map(Self)
    }

    /// Watches a directory's entries, and returns the number that its notices carry.
    pub fn add(&self, directory: &Path) -> io::Result<i32> {
        system::add(&self.0, directory)
    }

    /// Some of the waiting notices, or [`WouldBlock`](io::ErrorKind::WouldBlock).
    pub fn read(&self) -> io::Result<Vec<Notice>> {
        system::read(&self.0)
    }
}
