//! Opening files below a directory, and calls on files that must not wait for the disk.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Seek, SeekFrom, Write};
use std::mem::MaybeUninit;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags, openat};
use rustix::io::Errno;

use super::platform;
pub(crate) use super::platform::disk::read_cached;
pub use super::platform::disk::{identity, is_in_memory, is_on_overlay, load};

/// Without the last two, opening a FIFO would wait for a writer and opening a terminal could adopt it.
pub(super) const FOR_READING: OFlags =
    OFlags::RDONLY.union(OFlags::CLOEXEC).union(OFlags::NONBLOCK).union(OFlags::NOCTTY);

/// What tells one state of one file from another, without reading it.
///
/// Two changes within one tick of the file system's clock may leave the same stamp, and so may a write through a
/// memory map. Times before 1970 count as its first second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stamp {
    /// The file's device and inode, which all of its names share.
    pub identity: (u64, u64),
    /// Its length in bytes.
    pub len: u64,
    /// When its content last changed, unless a program has set another time.
    pub modified: SystemTime,
    /// When its content, names or permissions last changed. No program can set this.
    pub changed: SystemTime,
}

impl From<&Metadata> for Stamp {
    fn from(metadata: &Metadata) -> Self {
        let time = |seconds: i64, nanos: i64| UNIX_EPOCH + Duration::new(seconds.max(0) as u64, nanos as u32);
        Self {
            identity: (metadata.dev(), metadata.ino()),
            len: metadata.len(),
            modified: time(metadata.mtime(), metadata.mtime_nsec()),
            changed: time(metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}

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

/// Succeeds if the page cache has the byte of `file` at `offset`. The error is `Unsupported` where the file system
/// cannot say.
pub fn probe(file: &File, offset: u64) -> io::Result<()> {
    match read_cached(file, &mut [MaybeUninit::uninit()], offset)? {
        0 => Err(ErrorKind::UnexpectedEof.into()),
        _ => Ok(()),
    }
}

/// Returns how many bytes it wrote to the start of `room`. As with io_uring, a pipe or a terminal ignores the offset.
pub(crate) fn read_at(file: &File, room: &mut [MaybeUninit<u8>], offset: u64) -> io::Result<usize> {
    match rustix::io::pread(file, &mut *room, offset).map(|(read, _)| read.len()) {
        Err(Errno::SPIPE) => when_ready(file, PollFlags::IN, || Ok(rustix::io::read(file, &mut *room)?.0.len())),
        read => Ok(read?),
    }
}

/// As with io_uring, a pipe or a terminal ignores the offset.
pub(crate) fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<usize> {
    match file.write_at(bytes, offset) {
        Err(error) if error.kind() == ErrorKind::NotSeekable => write(file, bytes),
        written => written,
    }
}

pub(crate) fn append(mut file: &File, bytes: &[u8]) -> io::Result<usize> {
    match platform::disk::append(file, bytes) {
        Err(error) if error.kind() == ErrorKind::NotSeekable => write(file, bytes),
        // Some devices, and the files of /proc, take no flags with a write. Not all of them have an end to seek to.
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            _ = file.seek(SeekFrom::End(0));
            write(file, bytes)
        }
        written => written,
    }
}

fn write(mut file: &File, bytes: &[u8]) -> io::Result<usize> {
    when_ready(file, PollFlags::OUT, move || file.write(bytes))
}

/// Makes `call` block even if the descriptor is non-blocking.
fn when_ready(file: &File, ready: PollFlags, mut call: impl FnMut() -> io::Result<usize>) -> io::Result<usize> {
    loop {
        match call() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => _ = poll(&mut [PollFd::new(file, ready)], None)?,
            result => return result,
        }
    }
}

/// [`open_beneath`] without the kernel's help. It resolves the path, and then opens it one name at a time, following
/// no link. A name that has become a link in between therefore fails, and cannot lead out.
pub(super) fn open_stepwise(root: &Path, path: &Path) -> io::Result<File> {
    let as_directory = platform::disk::FOR_SEARCHING | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let mut directory = rustix::fs::open(root, as_directory, Mode::empty())?;
    let resolved = without_links(root, path)?;
    let mut names = resolved.iter();
    let last = names.next_back().unwrap_or(".".as_ref());
    for name in names {
        directory = openat(&directory, name, as_directory | OFlags::NOFOLLOW, Mode::empty())?;
    }
    Ok(openat(&directory, last, FOR_READING | OFlags::NOFOLLOW, Mode::empty())?.into())
}

/// Where `path` really is, relative to `root`.
fn without_links(root: &Path, path: &Path) -> io::Result<PathBuf> {
    // Any other error would tell what exists outside the root.
    let target = root.join(path).canonicalize().map_err(|_| ErrorKind::NotFound)?;
    let below = target.strip_prefix(root.canonicalize()?).map_err(|_| ErrorKind::NotFound)?;
    Ok(below.to_owned())
}

/// The number that tells a file from the others of its file system.
pub fn inode(metadata: &Metadata) -> u64 {
    metadata.ino()
}
