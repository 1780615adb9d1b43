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

/// Which changes to a directory's entries are noticed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Entries that come and go.
    Names,
    /// Changes to their contents and attributes too.
    Contents,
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

    /// Watches a directory's entries, and returns the number that its notices carry. Adding a directory again gives the
    /// same number, and never narrows its scope.
    pub fn add(&self, directory: &Path, scope: Scope) -> io::Result<i32> {
        system::add(&self.0, directory, scope)
    }

    /// Stops watching a directory, unless that has stopped by itself because the directory is gone.
    pub fn remove(&self, directory: i32) {
        system::remove(&self.0, directory);
    }

    /// Some of the waiting notices, or [`WouldBlock`](io::ErrorKind::WouldBlock).
    pub fn read(&self) -> io::Result<Vec<Notice>> {
        system::read(&self.0)
    }
}
