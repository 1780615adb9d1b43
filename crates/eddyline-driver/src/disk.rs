//! Opening files below a directory, and finding out whether a call would wait for the disk.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

/// Without the last two, opening a FIFO would wait for a writer and opening a terminal could adopt it.
const FOR_READING: OFlags = OFlags::RDONLY.union(OFlags::CLOEXEC).union(OFlags::NONBLOCK).union(OFlags::NOCTTY);

/// Opens `path` for reading, unless it leads out of `root` by `..` or a symbolic link: that is `NotFound`.
///
/// It may wait for the disk, but never for a FIFO or a device.
pub fn open_beneath(root: &Path, path: &Path) -> io::Result<File> {
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::ResolveFlags;
        use rustix::io::Errno;

        match open_confined(root, path, ResolveFlags::empty()) {
            // The kernel refuses every absolute link, also one that comes back in, and `..` during any rename.
            Err(Errno::XDEV | Errno::AGAIN) => {
                Ok(open_confined(root, &without_links(root, path)?, ResolveFlags::empty())?)
            }
            opened => Ok(opened?),
        }
    }
    #[cfg(not(target_os = "linux"))]
    Ok(rustix::fs::open(root.join(without_links(root, path)?), FOR_READING | OFlags::NOFOLLOW, Mode::empty())?.into())
}

/// Like [`open_beneath`], but fails with `WouldBlock` unless the kernel's caches have the answer.
pub fn open_beneath_cached(root: &Path, path: &Path) -> io::Result<File> {
    #[cfg(target_os = "linux")]
    match open_confined(root, path, rustix::fs::ResolveFlags::CACHED) {
        // Linux before 5.12 calls the flag invalid.
        Err(rustix::io::Errno::XDEV | rustix::io::Errno::INVAL) => {}
        opened => return Ok(opened?),
    }
    let _ = (root, path);
    Err(ErrorKind::WouldBlock.into())
}

/// Whether the page cache has the byte of `file` at `offset`. False also where the system cannot say.
pub fn is_cached(file: &File, offset: u64) -> bool {
    #[cfg(target_os = "linux")]
    {
        use rustix::io::{ReadWriteFlags, preadv2};

        preadv2(file, &mut [io::IoSliceMut::new(&mut [0])], offset, ReadWriteFlags::NOWAIT) == Ok(1)
    }
    #[cfg(not(target_os = "linux"))]
    {
        let _ = (file, offset);
        false
    }
}

/// The root is opened anew each time, because deployments replace it, by a rename or by turning a link.
#[cfg(target_os = "linux")]
fn open_confined(root: &Path, path: &Path, how: rustix::fs::ResolveFlags) -> rustix::io::Result<File> {
    use rustix::fs::{CWD, ResolveFlags, openat2};

    let root = openat2(CWD, root, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty(), how)?;
    let confined = how | ResolveFlags::BENEATH | ResolveFlags::NO_MAGICLINKS;
    Ok(openat2(root, path, FOR_READING, Mode::empty(), confined)?.into())
}

/// Where `path` really is, relative to `root`.
fn without_links(root: &Path, path: &Path) -> io::Result<PathBuf> {
    // Any other error would tell what exists outside the root.
    let target = root.join(path).canonicalize().map_err(|_| ErrorKind::NotFound)?;
    let below = target.strip_prefix(root.canonicalize()?).map_err(|_| ErrorKind::NotFound)?;
    Ok(Path::new(".").join(below))
}
