//! Output that has not been sealed yet.
//!
//! Small writes gather here, so that a turn's replies share one record. Large `Bytes` and file regions wait here, and
//! are sealed a slice at a time while the socket has room, so that a slow reader costs little memory.

use std::io;
use std::pin::Pin;
use std::sync::LazyLock;
use std::task::{Context, Poll, ready};

use eddyline::Error;
use eddyline::channel::{Control, Held};
use eddyline::driver::{FileRegion, Output, Segment, Transfer, pool};
use eddyline::pipeline::{Payload, Sink, Size, Stream};
use eddyline::stage::{self, Call, Stage};

use crate::record::MAX_PLAINTEXT_BYTES;
use crate::traffic::Traffic;

/// How much is sealed between two looks at the socket's room. It stays in the CPU's cache from reading to sealing.
const SLICE_BYTES: usize = 4 * MAX_PLAINTEXT_BYTES;
/// How much is read in one trip to the stage.
const COLD_SLICE_BYTES: usize = 4 * SLICE_BYTES;

/// Reads what the page cache does not have, so that a slow disk never stalls a loop.
static COLD_READS: LazyLock<Stage<Transfer, io::Result<Vec<u8>>>> = LazyLock::new(|| {
    stage::service("tls-files").handle(|mut read: Transfer| read.finish_blocking().map(|()| read.into_bytes()))
});

#[derive(Default)]
pub(crate) struct Outbox {
    /// What is left of the segment that is being sealed.
    front: Option<Segment>,
    queue: Output,
    cold_read: Option<Call<io::Result<Vec<u8>>>>,
    held: Option<Held>,
}

impl Outbox {
    pub(crate) fn is_empty(&self) -> bool {
        self.front.is_none() && self.queue.is_empty()
    }

    /// How much of the channel's backlog is here.
    pub(crate) fn len(&self) -> u64 {
        self.held.as_ref().map_or(0, |held| held.size().total())
    }

    #[inline]
    pub(crate) fn push(&mut self, payload: Payload<'_>, control: &Control) {
        self.held.get_or_insert_with(|| control.hold()).add(payload.size());
        match payload {
            Payload::Borrowed(bytes) => self.queue.copy(bytes),
            // A copy lets it share a record with its neighbours.
            Payload::Shared(bytes) if bytes.len() < MAX_PLAINTEXT_BYTES => self.queue.copy(&bytes),
            Payload::Shared(bytes) => self.queue.share(bytes),
            Payload::File(region) => self.queue.file(region),
        }
    }

    /// Seals and writes, until the outbox is empty, the socket has enough or the disk has to be waited for.
    pub(crate) fn release(&mut self, traffic: &mut Traffic, below: &mut dyn Sink<Stream>) -> Result<(), Error> {
        while below.control().has_room()
            && let Some(segment) = self.front.take().or_else(|| self.queue.pop())
        {
            match segment {
                Segment::Chunk(chunk) => {
                    self.seal(&chunk, Size::memory(chunk.len()), traffic, below)?;
                    pool::give_back(chunk);
                }
                Segment::Shared(mut bytes) => {
                    let slice = bytes.split_to(bytes.len().min(SLICE_BYTES));
                    self.front = (!bytes.is_empty()).then_some(Segment::Shared(bytes));
                    self.seal(&slice, Size::memory(slice.len()), traffic, below)?;
                }
                Segment::File(region) => {
                    let Poll::Ready(slice) = self.poll_read(&region, below.control())? else {
                        self.front = Some(Segment::File(region));
                        break;
                    };
                    let len = slice.len() as u64;
                    let rest = FileRegion { offset: region.offset + len, len: region.len - len, ..region };
                    self.front = (rest.len > 0).then_some(Segment::File(rest));
                    self.seal(&slice, Size { memory: 0, file: len }, traffic, below)?;
                }
            }
        }
        Ok(())
    }

    fn seal(
        &mut self,
        data: &[u8],
        size: Size,
        traffic: &mut Traffic,
        below: &mut dyn Sink<Stream>,
    ) -> Result<(), Error> {
        if let Some(held) = &mut self.held {
            held.remove(size);
        }
        Ok(traffic.seal(data, below)?)
    }

    /// The first slice of `region`, which is never empty.
    fn poll_read(&mut self, region: &FileRegion, control: &Control) -> Poll<io::Result<Vec<u8>>> {
        let read = |max: usize| Transfer::read(region.file.clone(), region.offset, region.len.min(max as u64) as usize);
        let slice = loop {
            if let Some(call) = &mut self.cold_read {
                let outcome = ready!(Pin::new(call).poll(&mut Context::from_waker(control.waker())));
                self.cold_read = None;
                break outcome??;
            }
            let mut cached = read(SLICE_BYTES);
            cached.read_cached();
            if cached.is_finished() {
                break cached.into_bytes();
            }
            self.cold_read = Some(COLD_READS.call(read(COLD_SLICE_BYTES)).reply_only());
        };
        if slice.is_empty() {
            let problem = "a file is shorter than the range that was being sent from it";
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::UnexpectedEof, problem)));
        }
        Poll::Ready(Ok(slice))
    }
}
