//! Files on a system that cannot say whether a call would wait for the disk.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::path::Path;

use rustix::fs::OFlags;

pub(crate) use super::append::append;
use crate::sys::disk::open_stepwise;

/// Opens a directory to look names up in it.
pub(crate) const FOR_SEARCHING: OFlags = OFlags::RDONLY;

pub(crate) fn open_beneath(root: &Path, path: &Path) -> io::Result<File> {
    open_stepwise(root, path)
}

pub(crate) fn open_beneath_cached(_root: &Path, _path: &Path) -> io::Result<File> {
    Err(ErrorKind::WouldBlock.into())
}

pub(crate) fn read_cached(_file: &File, _room: &mut [MaybeUninit<u8>], _offset: u64) -> io::Result<usize> {
    Err(ErrorKind::Unsupported.into())
}

/// Fails: a range cannot be brought into the page cache without copying it.
pub fn load(_file: &File, _offset: u64, _len: u64) -> io::Result<u64> {
    Err(ErrorKind::Unsupported.into())
}

/// Always `false`: there is no tmpfs.
pub fn is_in_memory(_file: &File) -> bool {
    false
}

/// Always `false`: there is no overlayfs.
pub fn is_on_overlay(_file: &File) -> bool {
    false
}

/// Always `None`: asking could wait for a remote file system.
pub fn identity(_file: &File) -> Option<(u64, u64)> {
    None
}
