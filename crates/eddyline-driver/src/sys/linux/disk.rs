//! Files through `openat2`, `preadv2` and `pwritev2`.
//!
//! `mincore` and `cachestat` are not used. Neither tells the truth about a file that the process may not write,
//! `cachestat` sees nothing through overlayfs, and systemd's usual filter kills a process that calls `mincore`.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::path::{Component, Path};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, ResolveFlags, StatxFlags, openat2};
use rustix::io::{Errno, ReadWriteFlags};

use crate::sys::disk::{FOR_READING, open_stepwise};

/// Opens a directory only to look names up in it, which needs no right to list it.
pub(crate) const FOR_SEARCHING: OFlags = OFlags::PATH;

pub(crate) fn open_beneath(root: &Path, path: &Path) -> io::Result<File> {
    match open_confined(root, path, ResolveFlags::empty()) {
        // The kernel refuses every absolute link, also one that comes back in, and `..` during any rename.
        // System-call filters answer with the last two, since they cannot inspect this call's flags.
        Err(Errno::XDEV | Errno::AGAIN | Errno::NOSYS | Errno::PERM) => open_stepwise(root, path),
        opened => Ok(opened?),
    }
}

pub(crate) fn open_beneath_cached(root: &Path, path: &Path) -> io::Result<File> {
    match open_confined(root, path, ResolveFlags::CACHED) {
        // Linux before 5.12 calls the flag invalid.
        Err(Errno::XDEV | Errno::INVAL | Errno::NOSYS | Errno::PERM) => Err(ErrorKind::WouldBlock.into()),
        opened => Ok(opened?),
    }
}

/// Reads what the page cache holds at `offset`, and returns how many bytes it wrote to the start of `room`.
/// Fails with `WouldBlock` if it holds nothing there, and with `Unsupported` if the file system cannot say.
#[expect(unsafe_code, reason = "reads into memory that is not initialised")]
pub(crate) fn read_cached(file: &File, room: &mut [MaybeUninit<u8>], offset: u64) -> io::Result<usize> {
    let slice = libc::iovec { iov_base: room.as_mut_ptr().cast(), iov_len: room.len() };
    let position = offset.try_into().map_err(|_| Errno::INVAL)?;
    // SAFETY: the slice is `room`, which the kernel only writes.
    let count = unsafe { libc::preadv2(file.as_raw_fd(), &slice, 1, position, libc::RWF_NOWAIT) };
    match usize::try_from(count) {
        Err(_) => Err(io::Error::last_os_error()),
        // Linux 5.9 and 5.10 also answer zero for what is merely not cached.
        Ok(0) if file.metadata()?.len() > offset => Err(ErrorKind::WouldBlock.into()),
        Ok(count) => Ok(count),
    }
}

/// Waits until the page cache has a range of `file`, without copying it. Returns its length, which is less than `len`
/// only where the file ends.
pub fn load(file: &File, offset: u64, len: u64) -> io::Result<u64> {
    let (nowhere, mut position) = (File::options().write(true).open("/dev/null")?, offset);
    while position - offset < len {
        let left = usize::try_from(len - (position - offset)).unwrap_or(usize::MAX);
        if rustix::io::retry_on_intr(|| rustix::fs::sendfile(&nowhere, file, Some(&mut position), left))? == 0 {
            break;
        }
    }
    Ok(position - offset)
}

/// Whether `file` is on tmpfs, which has no disk. It never waits.
pub fn is_in_memory(file: &File) -> bool {
    // Only such files have seals. `fstatfs` would say it directly, but waits for the server of a remote file system.
    rustix::fs::fcntl_get_seals(file).is_ok()
}

/// Whether `file` is on overlayfs. It may wait.
pub fn is_on_overlay(file: &File) -> bool {
    rustix::fs::fstatfs(file).is_ok_and(|system| i128::from(system.f_type) == libc::OVERLAYFS_SUPER_MAGIC.into())
}

/// The device and the inode of `file`. It never waits.
pub fn identity(file: &File) -> Option<(u64, u64)> {
    let status = rustix::fs::statx(file, "", AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC, StatxFlags::INO).ok()?;
    Some((rustix::fs::makedev(status.stx_dev_major, status.stx_dev_minor), status.stx_ino))
}

pub(crate) fn append(file: &File, bytes: &[u8]) -> io::Result<usize> {
    Ok(rustix::io::pwritev2(file, &[io::IoSlice::new(bytes)], 0, ReadWriteFlags::APPEND)?)
}

/// The root is opened anew each time, because deployments replace it, by a rename or by turning a link.
fn open_confined(root: &Path, path: &Path, how: ResolveFlags) -> rustix::io::Result<File> {
    // A path that only descends and meets no link cannot leave the root, and takes one call in place of three.
    if path.components().all(|component| matches!(component, Component::CurDir | Component::Normal(_))) {
        match openat2(CWD, root.join(path), FOR_READING, Mode::empty(), how | ResolveFlags::NO_SYMLINKS) {
            Err(Errno::LOOP | Errno::NAMETOOLONG) => {}
            opened => return Ok(opened?.into()),
        }
    }
    let root = openat2(CWD, root, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty(), how)?;
    let confined = how | ResolveFlags::BENEATH | ResolveFlags::NO_MAGICLINKS;
    Ok(openat2(root, path, FOR_READING, Mode::empty(), confined)?.into())
}
