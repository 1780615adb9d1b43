//! Files through `openat2`, `preadv2` and `pwritev2`.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::path::Path;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::{Errno, ReadWriteFlags};

use crate::sys::disk::{FOR_READING, without_links};

pub(crate) fn open_beneath(root: &Path, path: &Path) -> io::Result<File> {
    match open_confined(root, path, ResolveFlags::empty()) {
        // The kernel refuses every absolute link, also one that comes back in, and `..` during any rename.
        Err(Errno::XDEV | Errno::AGAIN) => Ok(open_confined(root, &without_links(root, path)?, ResolveFlags::empty())?),
        opened => Ok(opened?),
    }
}

pub(crate) fn open_beneath_cached(root: &Path, path: &Path) -> io::Result<File> {
    match open_confined(root, path, ResolveFlags::CACHED) {
        // Linux before 5.12 calls the flag invalid.
        Err(Errno::XDEV | Errno::INVAL) => Err(ErrorKind::WouldBlock.into()),
        opened => Ok(opened?),
    }
}

/// Reads what the page cache holds at `offset`, and returns how many bytes it wrote to the start of `room`.
/// `None` if the read would wait or fails.
#[expect(unsafe_code, reason = "reads into memory that is not initialised")]
pub(crate) fn read_cached(file: &File, room: &mut [MaybeUninit<u8>], offset: u64) -> Option<usize> {
    let slice = libc::iovec { iov_base: room.as_mut_ptr().cast(), iov_len: room.len() };
    // SAFETY: the slice is `room`, which the kernel only writes.
    let count = unsafe { libc::preadv2(file.as_raw_fd(), &slice, 1, offset.try_into().ok()?, libc::RWF_NOWAIT) };
    // Linux 5.9 and 5.10 also answer zero for what is merely not cached.
    let is_at_end = || file.metadata().is_ok_and(|file| file.len() <= offset);
    usize::try_from(count).ok().filter(|&count| count > 0 || is_at_end())
}

pub(crate) fn append(file: &File, bytes: &[u8]) -> io::Result<usize> {
    Ok(rustix::io::pwritev2(file, &[io::IoSlice::new(bytes)], 0, ReadWriteFlags::APPEND)?)
}

/// The root is opened anew each time, because deployments replace it, by a rename or by turning a link.
fn open_confined(root: &Path, path: &Path, how: ResolveFlags) -> rustix::io::Result<File> {
    let root = openat2(CWD, root, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty(), how)?;
    let confined = how | ResolveFlags::BENEATH | ResolveFlags::NO_MAGICLINKS;
    Ok(openat2(root, path, FOR_READING, Mode::empty(), confined)?.into())
}
