//! A file that is written under a temporary name, and gets its real one only when it is whole and synced.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Disk, DiskFile, cannot};

/// A draft is synced each time that it has grown by this much. Syncing a large file at once floods the disk, which can
/// stall the whole machine for tens of milliseconds.
const SYNC_STEP_BYTES: u64 = 4 << 20;

/// The temporary name is fixed, so what a crash leaves is reused. The folder's lock keeps other servers from it.
pub(crate) struct Draft {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    file: Box<dyn DiskFile>,
    len: u64,
}

impl Draft {
    pub(super) fn create(disk: &Arc<dyn Disk>, path: PathBuf) -> io::Result<Self> {
        let file = disk.write(&path).and_then(|file| file.truncate(0).map(|()| file));
        Ok(Self { disk: disk.clone(), file: file.map_err(cannot("create", &path))?, path, len: 0 })
    }

    pub(super) fn len(&self) -> u64 {
        self.len
    }

    pub(crate) fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_at(bytes, self.len).map_err(cannot("write", &self.path))?;
        let steps = self.len / SYNC_STEP_BYTES;
        self.len += bytes.len() as u64;
        if self.len / SYNC_STEP_BYTES > steps { self.sync() } else { Ok(()) }
    }

    pub(crate) fn sync(&self) -> io::Result<()> {
        self.file.sync().map_err(cannot("sync", &self.path))
    }

    /// Durably gives the file, which must have been synced, another name in its folder.
    pub(crate) fn publish(&self, path: &Path) -> io::Result<()> {
        let folder = path.parent().expect("a file is in a folder");
        self.disk.rename(&self.path, path).map_err(cannot("replace", path))?;
        self.disk.sync_folder(folder).map_err(cannot("sync", folder))
    }

    /// Removes the file, unless it has been published.
    pub(crate) fn discard(self) {
        _ = self.disk.remove(&self.path);
    }
}
