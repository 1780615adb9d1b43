//! The server's files: the snapshot, and the append-only file with its manifest.
//!
//! Everything here blocks, so it runs on other threads than the engine's, except while the server starts. Nothing here
//! knows the data: a snapshot and the effect log arrive as bytes.

mod disk;
mod draft;
mod folder;
mod log_reader;
mod log_writer;
mod manifest;

use std::io;
use std::path::Path;

pub(crate) use self::disk::SystemDisk;
pub use self::disk::{Disk, DiskFile};
pub(crate) use self::draft::Draft;
pub(crate) use self::folder::{Folder, Names};
pub(crate) use self::log_reader::{Extent, read_commands};
pub(crate) use self::log_writer::{LogState, LogWriter};
pub(crate) use self::manifest::Manifest;

/// Makes an error say what could not be done, and to which file.
pub(crate) fn cannot(verb: &'static str, path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("cannot {verb} {}: {error}", path.display()))
}

/// The error for a file whose contents are wrong.
pub(crate) fn damaged(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}

/// `None` if the file or folder is not there.
fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
