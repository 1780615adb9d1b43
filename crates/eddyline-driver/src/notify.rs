//! Notices of changes to directories.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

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

#[cfg(target_os = "linux")]
mod linux {
    use std::ffi::OsStr;
    use std::mem::MaybeUninit;
    use std::os::unix::ffi::OsStrExt;

    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

    use super::*;

    pub(super) fn open() -> io::Result<OwnedFd> {
        Ok(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?)
    }

    pub(super) fn add(fd: &OwnedFd, directory: &Path) -> io::Result<i32> {
        let entries =
            WatchFlags::CREATE | WatchFlags::MOVE | WatchFlags::DELETE | WatchFlags::MODIFY | WatchFlags::ATTRIB;
        let itself = WatchFlags::DELETE_SELF | WatchFlags::MOVE_SELF;
        Ok(inotify::add_watch(fd, directory, entries | itself | WatchFlags::EXCL_UNLINK)?)
    }

    pub(super) fn read(fd: &OwnedFd) -> io::Result<Vec<Notice>> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let (mut reader, mut notices) = (inotify::Reader::new(fd, &mut buffer), Vec::new());
        loop {
            let event = reader.next()?;
            let kinds = [
                (ReadFlags::CREATE | ReadFlags::MOVED_TO, ChangeKind::Created),
                (ReadFlags::MODIFY | ReadFlags::ATTRIB, ChangeKind::Modified),
                (
                    ReadFlags::DELETE | ReadFlags::MOVED_FROM | ReadFlags::DELETE_SELF | ReadFlags::MOVE_SELF,
                    ChangeKind::Removed,
                ),
                (ReadFlags::QUEUE_OVERFLOW, ChangeKind::Overflow),
            ];
            if let Some((_, kind)) = kinds.into_iter().find(|(flags, _)| event.events().intersects(*flags)) {
                let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()).into());
                notices.push(Notice { directory: event.wd(), name, kind });
            }
            if reader.is_buffer_empty() {
                return Ok(notices);
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod elsewhere {
    use super::*;

    pub(super) fn open() -> io::Result<OwnedFd> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "files can be watched only on Linux"))
    }

    pub(super) fn add(_: &OwnedFd, _: &Path) -> io::Result<i32> {
        unreachable!("no notifier can be opened")
    }

    pub(super) fn read(_: &OwnedFd) -> io::Result<Vec<Notice>> {
        unreachable!("no notifier can be opened")
    }
}

#[cfg(not(target_os = "linux"))]
use elsewhere as system;
#[cfg(target_os = "linux")]
use linux as system;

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
