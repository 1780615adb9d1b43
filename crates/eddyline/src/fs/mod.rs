//! Files, without blocking the loop.
//!
//! Each call starts at once and returns a [`Request`]: await it, or give it a callback with
//! [`then`](Request::then). Reads and writes use io_uring where it runs. Everything else runs on the `files` stage.
//!
//! ```no_run
//! use eddyline::fs::{self, File};
//!
//! # async fn example() -> std::io::Result<()> {
//! let log = File::open_to_append("events.log").await?;
//! log.append("started\n").await?;
//! fs::stat("events.log").then(|metadata| println!("{metadata:?}"));
//! # Ok(())
//! # }
//! ```
//!
//! # The page cache
//!
//! The page cache is the kernel's copy of files in memory. A small read, or a [`FileRegion`](crate::pipeline::FileRegion)
//! that is being sent, stays on the loop only as far as that cache holds it. The `files` stage fetches the rest.
//!
//! | File system | How the loop knows that a range is in the page cache |
//! |---|---|
//! | ext4, XFS, Btrfs and others that allow `RWF_NOWAIT` | It asks the kernel about samples of the range, at most 512 KiB apart |
//! | tmpfs | Every file is in memory |
//! | overlayfs, as in containers | The process has loaded the range within the last second. The first use in each second therefore costs a trip to the stage |
//! | Any other, such as FUSE | It cannot know, so the stage copies every range into memory |
//!
//! A range is checked just before it is sent, up to 4 MiB at a time. The loop can still wait for a page that lies between
//! two samples, or that the kernel drops after the check, as it may when memory is short and the peer is slow.

mod file;
mod page_cache;
mod recent;
mod region;
mod request;
mod resolution;
mod revision;
mod watcher;

use std::ffi::OsString;
use std::fs::{self, FileType, Metadata};
use std::io;
use std::path::Path;
use std::sync::LazyLock;

use bytes::Bytes;
pub use eddyline_driver::sys::disk::{Stamp, open_beneath, open_beneath_cached};

pub use self::file::File;
pub use self::region::{RegionReader, read_region, read_region_cached};
pub(crate) use self::region::{SEND_WINDOW_BYTES, SLICE_BYTES};
pub use self::request::Request;
pub use self::revision::Revision;
pub use self::watcher::{Change, ChangeKind, Watcher, watch};
use crate::error::while_doing;
use crate::stage::{self, Call, Closures};

/// One name in a directory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The name, without the directory's path.
    pub name: OsString,
    /// What it is. A symbolic link is not followed.
    pub kind: FileType,
}

/// Reads a whole file.
pub fn read(path: impl AsRef<Path>) -> Request<Vec<u8>> {
    Request::reading(at_path("read", path, |path| fs::read(path)))
}

/// Makes `bytes` the whole contents of a file, creating it if need be.
pub fn write(path: impl AsRef<Path>, bytes: impl Into<Bytes>) -> Request<()> {
    let bytes = bytes.into();
    Request::changing(at_path("write", path, |path| fs::write(path, bytes)))
}

/// The size, kind and times of a file. A symbolic link is followed.
pub fn stat(path: impl AsRef<Path>) -> Request<Metadata> {
    Request::reading(at_path("stat", path, |path| fs::metadata(path)))
}

/// A directory's entries, sorted by name.
pub fn list(path: impl AsRef<Path>) -> Request<Vec<Entry>> {
    Request::reading(at_path("list", path, |path| {
        let mut entries = Vec::new();
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            entries.push(Entry { name: entry.file_name(), kind: entry.file_type()? });
        }
        entries.sort_unstable_by(|left, right| left.name.cmp(&right.name));
        Ok(entries)
    }))
}

/// Makes a directory, and any missing ones above it.
pub fn create_directory(path: impl AsRef<Path>) -> Request<()> {
    Request::changing(at_path("create", path, |path| fs::create_dir_all(path)))
}

/// Renames a file or a directory, replacing a file that has the new name.
pub fn rename(from: impl AsRef<Path>, to: impl AsRef<Path>) -> Request<()> {
    let (from, to) = (from.as_ref().to_owned(), to.as_ref().to_owned());
    let action = format!("rename {} to", from.display());
    Request::changing(blocking(move || fs::rename(from, &to).map_err(|error| cannot(&action, &to, error))))
}

/// Removes a file, a symbolic link or an empty directory.
pub fn remove(path: impl AsRef<Path>) -> Request<()> {
    let remove =
        |path: &Path| if path.symlink_metadata()?.is_dir() { fs::remove_dir(path) } else { fs::remove_file(path) };
    Request::changing(at_path("remove", path, remove))
}

/// Runs `work`, which may wait for the disk, on the `files` stage. It needs no loop.
pub fn run_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Call<T> {
    static FILES: LazyLock<Closures> = LazyLock::new(|| stage::service("files").closures());
    FILES.run(work)
}

type Boxed<T> = std::pin::Pin<Box<dyn Future<Output = io::Result<T>>>>;

/// Hands a call to the stage now. Its error names the path.
fn at_path<T: Send + 'static>(
    action: &'static str,
    path: impl AsRef<Path>,
    call: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> Boxed<T> {
    let path = path.as_ref().to_owned();
    blocking(move || call(&path).map_err(|error| cannot(action, &path, error)))
}

fn blocking<T: Send + 'static>(call: impl FnOnce() -> io::Result<T> + Send + 'static) -> Boxed<T> {
    let call = run_blocking(call);
    Box::pin(async { call.await? })
}

fn cannot(action: &str, path: &Path, error: io::Error) -> io::Error {
    while_doing(format_args!("{action} {}", path.display()), error)
}
