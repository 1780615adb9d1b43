//! Files on a system that cannot say whether a call would wait for the disk.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::path::Path;

use rustix::fs::{Mode, OFlags};

use crate::sys::disk::{FOR_READING, without_links, write_at};

pub(crate) fn open_beneath(root: &Path, path: &Path) -> io::Result<File> {
    Ok(rustix::fs::open(root.join(without_links(root, path)?), FOR_READING | OFlags::NOFOLLOW, Mode::empty())?.into())
}

pub(crate) fn open_beneath_cached(_root: &Path, _path: &Path) -> io::Result<File> {
    Err(ErrorKind::WouldBlock.into())
}

pub(crate) fn read_cached(_file: &File, _room: &mut [MaybeUninit<u8>], _offset: u64) -> Option<usize> {
    None
}

pub(crate) fn append(file: &File, bytes: &[u8]) -> io::Result<usize> {
    write_at(file, bytes, file.metadata()?.len())
}
