//! A body in a file, handed out in ranges so that a cold disk never stalls the loop.
//!
//! A range that the page cache holds goes out as it is, which on a plain socket means `sendfile`. Any other is read
//! on the [`DISK`] stage, and that also starts the kernel's read-ahead for the ranges after it.

use std::io;
use std::pin::Pin;
use std::sync::LazyLock;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use eddyline::driver::Transfer;
use eddyline::pipeline::{FileRegion, Payload};
use eddyline::stage::{self, Call, Closures};

/// Where this crate waits for the disk.
pub(crate) static DISK: LazyLock<Closures> = LazyLock::new(|| stage::service("http-files").closures());

const MAX_RANGE_BYTES: u64 = 1 << 20;
/// The most that is read into memory at once, and the distance between two probes of the page cache.
const SLICE_BYTES: u64 = 256 << 10;
/// A range this short gets only one probe.
const RUN_BYTES: u64 = 32 << 10;

pub(crate) struct FileBody {
    rest: FileRegion,
    reading: Option<Call<io::Result<Vec<u8>>>>,
}

impl FileBody {
    pub(super) fn new(region: FileRegion) -> Self {
        Self { rest: region, reading: None }
    }

    pub(super) fn remaining(&self) -> u64 {
        self.rest.len
    }

    /// The next part, left in the file if it is cached. It is empty at the end.
    pub(crate) fn poll_payload(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Payload<'static>>> {
        let range = FileRegion { len: self.rest.len.min(MAX_RANGE_BYTES), ..self.rest.clone() };
        if self.reading.is_none() && range.len > 0 && is_cached(&range) {
            self.advance(range.len);
            return Poll::Ready(Ok(range.into()));
        }
        self.poll_bytes(context).map_ok(Payload::from)
    }

    /// The next part, in memory. It is empty at the end.
    pub(super) fn poll_bytes(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Bytes>> {
        let len = self.rest.len.min(SLICE_BYTES);
        let reading = match &mut self.reading {
            Some(reading) => reading,
            None => {
                let mut read = Transfer::read(self.rest.file.clone(), self.rest.offset, len as usize);
                read.read_cached();
                if read.is_finished() {
                    return Poll::Ready(self.accept(read.into_bytes(), len));
                }
                self.reading.insert(DISK.run(move || read.finish_blocking().map(|()| read.into_bytes())).reply_only())
            }
        };
        let read = ready!(Pin::new(reading).poll(context));
        self.reading = None;
        Poll::Ready(self.accept(read??, len))
    }

    fn accept(&mut self, bytes: Vec<u8>, wanted: u64) -> io::Result<Bytes> {
        if (bytes.len() as u64) < wanted {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the file shrank while it was being sent"));
        }
        self.advance(wanted);
        Ok(bytes.into())
    }

    fn advance(&mut self, len: u64) {
        self.rest.offset += len;
        self.rest.len -= len;
    }
}

/// The kernel reads and evicts pages in runs, so a few probes speak for the whole range.
fn is_cached(range: &FileRegion) -> bool {
    let start = (range.len > RUN_BYTES).then_some(0);
    let mut probes = (0..range.len).rev().step_by(SLICE_BYTES as usize).chain(start);
    probes.all(|at| eddyline::fs::is_cached(&range.file, range.offset + at))
}
