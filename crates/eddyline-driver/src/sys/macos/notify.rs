//! Changes to directories, which cannot be watched here.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use crate::sys::notify::{Notice, Scope};

pub(crate) fn open() -> io::Result<OwnedFd> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "files can be watched only on Linux"))
}

pub(crate) fn add(_: &OwnedFd, _: &Path, _: Scope) -> io::Result<i32> {
    unreachable!("no notifier can be opened")
}

pub(crate) fn remove(_: &OwnedFd, _: i32) {
    unreachable!("no notifier can be opened")
}

pub(crate) fn read(_: &OwnedFd) -> io::Result<Vec<Notice>> {
    unreachable!("no notifier can be opened")
}
