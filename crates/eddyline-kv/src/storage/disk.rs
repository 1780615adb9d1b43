//! All that the server asks of a file system, so that a test can supply one that fails, tears and forgets.

use std::ffi::OsString;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

/// A file system. [`Server::disk`](crate::Server::disk) puts one in place of the machine's.
///
/// The server assumes what POSIX promises: after a crash, a file's bytes are as written only up to its last
/// [`sync`](DiskFile::sync), and a folder's names only up to its last [`sync_folder`](Self::sync_folder).
pub trait Disk: Send + Sync {
    /// Opens a file for reading.
    fn read(&self, path: &Path) -> io::Result<Box<dyn Read + Send>>;
    /// Opens a file for writing. It is created if it is missing, and keeps its contents otherwise.
    fn write(&self, path: &Path) -> io::Result<Box<dyn DiskFile>>;
    /// Renames a file within its folder. Any file with the new name is replaced in the same step.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a file.
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// The names in a folder.
    fn list(&self, folder: &Path) -> io::Result<Vec<OsString>>;
    /// Creates a folder, unless it exists.
    fn create_folder(&self, folder: &Path) -> io::Result<()>;
    /// Makes a folder's names durable.
    fn sync_folder(&self, folder: &Path) -> io::Result<()>;
    /// Locks a file, which is created if it is missing, until the result is dropped or the process ends. Fails with
    /// [`WouldBlock`](io::ErrorKind::WouldBlock) if another has the lock.
    fn lock(&self, path: &Path) -> io::Result<Box<dyn Send>>;
}

/// A file that is open for writing. One thread may sync it while another writes.
pub trait DiskFile: Send + Sync {
    /// Writes all of `bytes`. After an error, any part of them may have been written.
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    /// Cuts the file to `len` bytes.
    fn truncate(&self, len: u64) -> io::Result<()>;
    /// Makes the contents durable. After an error, what was unsynced may be lost even if a later call succeeds.
    fn sync(&self) -> io::Result<()>;
}

/// The machine's file system.
pub(crate) struct SystemDisk;

impl Disk for SystemDisk {
    fn read(&self, path: &Path) -> io::Result<Box<dyn Read + Send>> {
        Ok(Box::new(File::open(path)?))
    }

    fn write(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        // Whatever the umask, the data is not for every user of the machine.
        Ok(Box::new(OpenOptions::new().write(true).create(true).truncate(false).mode(0o660).open(path)?))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<OsString>> {
        fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect()
    }

    fn create_folder(&self, folder: &Path) -> io::Result<()> {
        fs::create_dir(folder).or_else(|error| if folder.is_dir() { Ok(()) } else { Err(error) })
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        File::open(folder)?.sync_all()
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Send>> {
        // NFS locks only a file that is open for writing. Elsewhere, one that another user has left behind will do.
        let writable = OpenOptions::new().append(true).create(true).open(path);
        let file = writable.or_else(|error| File::open(path).map_err(|_| error))?;
        file.try_lock()?;
        Ok(Box::new(Lock(file)))
    }
}

struct Lock(File);

impl Drop for Lock {
    /// Closing is not enough: a child that another thread is starting has a copy of the descriptor for a moment.
    fn drop(&mut self) {
        _ = self.0.unlock();
    }
}

impl DiskFile for File {
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        self.set_len(len)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}
