//! Opening files below a directory, and calls on files that must not wait for the disk.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use super::platform;
pub(crate) use super::platform::disk::{append, read_cached};

/// Without the last two, opening a FIFO would wait for a writer and opening a terminal could adopt it.
pub(super) const FOR_READING: OFlags =
    OFlags::RDONLY.union(OFlags::CLOEXEC).union(OFlags::NONBLOCK).union(OFlags::NOCTTY);

/// Opens `path` for reading, unless it leads out of `root` by `..` or a symbolic link: that is `NotFound`.
///
/// It may wait for the disk, but never for a FIFO or a device.
pub fn open_beneath(root: &Path, path: &Path) -> io::Result<File> {
    platform::disk::open_beneath(root, path)
}

/// Like [`open_beneath`], but fails with `WouldBlock` unless the kernel's caches have the answer.
pub fn open_beneath_cached(root: &Path, path: &Path) -> io::Result<File> {
    platform::disk::open_beneath_cached(root, path)
}

/// Whether the page cache has the byte of `file` at `offset`. False also where the system cannot say.
pub fn is_cached(file: &File, offset: u64) -> bool {
    read_cached(file, &mut [MaybeUninit::uninit()], offset) == Some(1)
}

/// Returns how many bytes it wrote to the start of `room`.
pub(crate) fn read_at(file: &File, room: &mut [MaybeUninit<u8>], offset: u64) -> io::Result<usize> {
    Ok(rustix::io::pread(file, room, offset)?.0.len())
}

pub(crate) fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<usize> {
    file.write_at(bytes, offset)
}

/// Where `path` really is, relative to `root`.
pub(super) fn without_links(root: &Path, path: &Path) -> io::Result<PathBuf> {
    // Any other error would tell what exists outside the root.
    let target = root.join(path).canonicalize().map_err(|_| ErrorKind::NotFound)?;
    let below = target.strip_prefix(root.canonicalize()?).map_err(|_| ErrorKind::NotFound)?;
    Ok(Path::new(".").join(below))
}
