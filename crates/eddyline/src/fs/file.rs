//! An open file.

use std::cell::{Cell, RefCell};
use std::fs::{Metadata, OpenOptions};
use std::future::poll_fn;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Poll, Waker};

use async_channel::Receiver;
use bytes::Bytes;
use eddyline_driver::{Outcome, Transfer};

use super::page_cache::PageCache;
use super::{Request, at_path, blocking, cannot};
use crate::event_loop::{Core, Source, current};

/// The most that may wait to be written to one file before further writes are refused.
const MAX_UNWRITTEN_BYTES: usize = 64 << 20;
/// What a waiting write costs besides its bytes.
const WRITE_OVERHEAD_BYTES: usize = 512;

/// An open file on the current loop. Clones share it, and it closes with the last of them.
///
/// Writes happen in the order of the calls, and every operation waits for the writes called before it, awaited or not.
/// Reads run side by side. A pipe or a terminal can be opened too; it ignores offsets.
#[derive(Clone, Debug)]
pub struct File(Rc<Shared>);

#[derive(Debug)]
struct Shared {
    file: Arc<std::fs::File>,
    path: PathBuf,
    cache: PageCache,
    /// Closes when the latest write has finished.
    latest_write: RefCell<Option<Receiver<()>>>,
    unwritten_bytes: Cell<usize>,
}

impl File {
    /// Opens a file for reading.
    pub fn open(path: impl AsRef<Path>) -> Request<Self> {
        Self::open_with(path, OpenOptions::new().read(true))
    }

    /// Opens an empty file for reading and writing, in place of any that has this name.
    pub fn create(path: impl AsRef<Path>) -> Request<Self> {
        Self::open_with(path, OpenOptions::new().read(true).write(true).create(true).truncate(true))
    }

    /// Opens a file for reading and writing, keeping its contents or creating it.
    pub fn open_to_append(path: impl AsRef<Path>) -> Request<Self> {
        Self::open_with(path, OpenOptions::new().read(true).write(true).create(true).truncate(false))
    }

    /// Opens a file as `options` say.
    pub fn open_with(path: impl AsRef<Path>, options: &OpenOptions) -> Request<Self> {
        let (path, options) = (path.as_ref().to_owned(), options.clone());
        let opening = at_path("open", &path, move |path| options.open(path));
        Request::reading(async {
            let file = Arc::new(opening.await?);
            Ok(Self(Rc::new(Shared {
                file,
                path,
                cache: PageCache::new(),
                latest_write: RefCell::new(None),
                unwritten_bytes: Cell::new(0),
            })))
        })
    }

    /// The file itself, such as for sending a region of it on a channel.
    pub fn as_std(&self) -> &Arc<std::fs::File> {
        &self.0.file
    }

    /// Reads `len` bytes at `offset`. There are fewer only where the file ends.
    pub fn read_at(&self, offset: u64, len: usize) -> Request<Vec<u8>> {
        let (shared, writes) = (self.0.clone(), self.earlier_writes());
        Request::reading(async move {
            writes.await;
            shared.read(offset, len).await.map_err(|error| cannot("read", &shared.path, error))
        })
    }

    /// Writes all of `bytes` at `offset`.
    ///
    /// # Errors
    ///
    /// Besides the system's errors, `WouldBlock` if 64 MiB already wait to be written to this file.
    pub fn write_at(&self, offset: u64, bytes: impl Into<Bytes>) -> Request<()> {
        self.write(Some(offset), bytes.into())
    }

    /// Like [`write_at`](Self::write_at), at the end of the file, even if other processes append to it too.
    pub fn append(&self, bytes: impl Into<Bytes>) -> Request<()> {
        self.write(None, bytes.into())
    }

    /// Waits until the earlier writes have reached the disk.
    pub fn sync(&self) -> Request<()> {
        Request::changing(self.after_writes("sync", sync))
    }

    /// The file's size, kind and times.
    pub fn stat(&self) -> Request<Metadata> {
        Request::reading(self.after_writes("stat", std::fs::File::metadata))
    }

    fn write(&self, offset: Option<u64>, bytes: Bytes) -> Request<()> {
        let (shared, cost) = (self.0.clone(), bytes.len() + WRITE_OVERHEAD_BYTES);
        if shared.unwritten_bytes.get() >= MAX_UNWRITTEN_BYTES {
            let full =
                io::Error::new(io::ErrorKind::WouldBlock, "64 MiB are waiting to be written; await earlier writes");
            return Request::reading(async move { Err(cannot("write", &shared.path, full)) });
        }
        shared.unwritten_bytes.update(|bytes| bytes + cost);
        let (writes, (unfinished, finished)) = (self.earlier_writes(), async_channel::bounded(1));
        shared.latest_write.replace(Some(finished));
        Request::changing(async move {
            writes.await;
            let result = finish(Transfer::write(shared.file.clone(), offset, bytes)).await;
            shared.unwritten_bytes.update(|bytes| bytes - cost);
            drop(unfinished);
            result.map(drop).map_err(|error| cannot("write", &shared.path, error))
        })
    }

    fn after_writes<T: Send + 'static>(
        &self,
        action: &'static str,
        call: fn(&std::fs::File) -> io::Result<T>,
    ) -> impl Future<Output = io::Result<T>> + use<T> {
        let (shared, writes) = (self.0.clone(), self.earlier_writes());
        async move {
            writes.await;
            let file = shared.file.clone();
            at_path(action, &shared.path, move |_| call(&file)).await
        }
    }

    fn earlier_writes(&self) -> impl Future<Output = ()> + use<> {
        let latest = self.0.latest_write.borrow().clone().filter(|_| self.0.unwritten_bytes.get() > 0);
        async {
            if let Some(finished) = latest {
                _ = finished.recv().await;
            }
        }
    }
}

impl Shared {
    /// Reads at once from the page cache, and otherwise off the loop.
    async fn read(&self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        let mut read = Transfer::read(self.file.clone(), offset, len);
        self.cache.read_cached(&mut read);
        if read.is_finished() {
            Ok(read.into_bytes())
        } else if self.cache.would_record(&read) {
            let cache = self.cache.clone();
            blocking(move || cache.read_blocking(read)).await
        } else {
            finish(read).await.map(Transfer::into_bytes)
        }
    }
}

/// A pipe or a terminal has nothing to sync, and calls that invalid.
fn sync(file: &std::fs::File) -> io::Result<()> {
    match file.sync_all() {
        Err(error) if error.kind() == io::ErrorKind::InvalidInput && !file.metadata()?.is_file() => Ok(()),
        synced => synced,
    }
}

/// Finishes a transfer on the driver if it can, and otherwise on the stage.
async fn finish(mut transfer: Transfer) -> io::Result<Transfer> {
    let core = current();
    if !core.driver().transfers_files() {
        return blocking(move || transfer.finish_blocking().map(|()| transfer)).await;
    }
    let slot = core.sources.insert(|token| {
        core.driver().transfer(token, transfer);
        Rc::new(ResultSlot::default())
    });
    poll_fn(|context| {
        slot.waker.set(Some(context.waker().clone()));
        slot.result.take().map_or(Poll::Pending, Poll::Ready)
    })
    .await
}

#[derive(Default)]
struct ResultSlot {
    result: Cell<Option<io::Result<Transfer>>>,
    waker: Cell<Option<Waker>>,
}

impl Source for ResultSlot {
    fn complete(&self, _: &Core, outcome: Outcome) {
        match outcome {
            Outcome::Transferred(transfer) => self.result.set(Some(Ok(*transfer))),
            Outcome::Failed(error) => self.result.set(Some(Err(error))),
            _ => return,
        }
        self.waker.take().into_iter().for_each(Waker::wake);
    }
}
