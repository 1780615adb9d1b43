//! Changes to directories, through inotify.

use std::ffi::OsStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use crate::sys::notify::{ChangeKind, Notice, Scope};

pub(crate) fn open() -> io::Result<OwnedFd> {
    Ok(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?)
}

pub(crate) fn add(fd: &OwnedFd, directory: &Path, scope: Scope) -> io::Result<i32> {
    let mut flags = WatchFlags::CREATE | WatchFlags::MOVE | WatchFlags::DELETE;
    if scope == Scope::Contents {
        flags |= WatchFlags::MODIFY | WatchFlags::ATTRIB | WatchFlags::DELETE_SELF | WatchFlags::MOVE_SELF;
    }
    Ok(inotify::add_watch(fd, directory, flags | WatchFlags::MASK_ADD | WatchFlags::ONLYDIR | WatchFlags::EXCL_UNLINK)?)
}

pub(crate) fn remove(fd: &OwnedFd, directory: i32) {
    _ = inotify::remove_watch(fd, directory);
}

pub(crate) fn read(fd: &OwnedFd) -> io::Result<Vec<Notice>> {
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
