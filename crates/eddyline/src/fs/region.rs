//! Reading a file region, without ever waiting for the disk on a loop.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use eddyline_driver::{FileRegion, Segment, Transfer};

use super::page_cache::PageCache;
use super::{Revision, run_blocking};
use crate::stage::Call;

/// Small enough to stay in the CPU's cache between being read and being used.
pub(crate) const SLICE_BYTES: usize = 64 << 10;
/// The most that is checked at once for sendfile, which is what a socket's buffer holds at its largest. Less would take
/// several calls to refill it, and more would have longer to leave the page cache again.
pub(crate) const SEND_WINDOW_BYTES: u64 = 4 << 20;
/// The most that is fetched from the disk at once, since none of it is sent until all has come.
const LOAD_BYTES: u64 = 1 << 20;
/// Where a read starts in its buffer. glibc puts a large vector 16 bytes into a page, and some CPUs copy many times
/// slower to an address that is just past the source's within its page.
const ALIGNMENT: usize = 64;
/// The end of a revision's region, which is sent only once the file has been checked.
const HELD_BACK_BYTES: u64 = 4 << 10;
/// Up to this length a revision's region is read whole, which costs less than sending it in two parts.
const MAX_UNSPLIT_BYTES: u64 = 48 << 10;

/// Reads a [`FileRegion`] piece by piece. What the page cache holds comes at once, and the rest from the `files` stage,
/// so it never blocks. It reads only when polled, and works from any thread or executor.
///
/// ```
/// use eddyline::{fs::RegionReader, pipeline::FileRegion};
///
/// async fn count_lines(region: FileRegion) -> std::io::Result<usize> {
///     let (mut reader, mut lines) = (RegionReader::new(region), 0);
///     while reader.remaining() > 0 {
///         let piece = std::future::poll_fn(|context| reader.poll_read(context, 64 << 10)).await?;
///         lines += piece.iter().filter(|&&byte| byte == b'\n').count();
///     }
///     Ok(lines)
/// }
/// ```
#[derive(Debug)]
pub struct RegionReader {
    /// What has not been handed out.
    rest: FileRegion,
    cache: PageCache,
    /// The start of `rest`, if more was read than the caller then had room for.
    buffered: Bytes,
    /// The stage's work on the start of `rest`.
    fetching: Option<Call<io::Result<Fetched>>>,
    /// What the file must still be when the last byte has been read.
    revision: Option<Revision>,
}

#[derive(Debug)]
enum Fetched {
    /// This many bytes are now in the page cache.
    Cached(u64),
    Read(Vec<u8>),
}

impl RegionReader {
    /// A reader at the start of `region`.
    #[inline]
    pub fn new(region: FileRegion) -> Self {
        Self { rest: region, cache: PageCache::new(), buffered: Bytes::new(), fetching: None, revision: None }
    }

    pub(super) fn of_revision(region: FileRegion, revision: Revision) -> Self {
        Self { revision: Some(revision), ..Self::new(region) }
    }

    /// How many bytes are left.
    #[inline]
    pub fn remaining(&self) -> u64 {
        self.rest.len
    }

    /// The next bytes: at most `max_len`, and at most 256 KiB. There are none only if none are left or wanted.
    ///
    /// # Errors
    ///
    /// If the file cannot be read, and `UnexpectedEof` if it ends before the region does. The reader of a [`Revision`]
    /// also fails, in place of giving the last bytes, if the file has been overwritten.
    pub fn poll_read(&mut self, context: &mut Context<'_>, max_len: usize) -> Poll<io::Result<Bytes>> {
        let len = self.next_len(max_len);
        while len > 0 && !ready!(self.poll_buffered(context))? {
            let mut buffer = Vec::<u8>::with_capacity(ALIGNMENT + len);
            let padding = buffer.as_ptr().addr().wrapping_neg() % ALIGNMENT;
            buffer.resize(padding, 0);
            if self.read_or_fetch(&mut buffer, len)? > 0 {
                let mut bytes = Bytes::from(buffer);
                bytes.advance(padding);
                return Poll::Ready(Ok(bytes));
            }
        }
        Poll::Ready(Ok(self.take_buffered(len)))
    }

    /// Like [`poll_read`](Self::poll_read), but appends the bytes to `buffer` and returns their number.
    pub fn poll_read_into(
        &mut self,
        context: &mut Context<'_>,
        buffer: &mut Vec<u8>,
        max_len: usize,
    ) -> Poll<io::Result<usize>> {
        let len = self.next_len(max_len);
        while len > 0 && !ready!(self.poll_buffered(context))? {
            buffer.reserve(len);
            if let read @ 1.. = self.read_or_fetch(buffer, len)? {
                return Poll::Ready(Ok(read));
            }
        }
        let bytes = self.take_buffered(len);
        buffer.extend_from_slice(&bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    /// How many of the remaining bytes [`take_region`](Self::take_region) can give. The reader of a [`Revision`] holds
    /// back the last 4 KiB, or all of a short rest: [read](Self::poll_read) those once every region that you took has
    /// been sent.
    #[inline]
    pub fn remaining_as_regions(&self) -> u64 {
        match self.revision {
            None => self.rest.len,
            Some(_) if self.rest.len <= MAX_UNSPLIT_BYTES => 0,
            Some(_) => self.rest.len - HELD_BACK_BYTES,
        }
    }

    /// Skips up to `max_len` bytes and returns them as a region, such as for writing to a channel.
    #[inline]
    pub fn take_region(&mut self, max_len: u64) -> FileRegion {
        let taken = FileRegion { len: self.remaining_as_regions().min(max_len), ..self.rest.clone() };
        (self.buffered, self.fetching) = (Bytes::new(), None);
        self.advance(taken.len);
        taken
    }

    /// The next part of a region that is not used up, in a form that a driver can send without waiting for the disk:
    /// a range that is cached, or else bytes in memory.
    pub(crate) fn poll_sendable(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Segment>> {
        if self.fetching.is_none() {
            let (FileRegion { file, offset, len }, cache) = (&self.rest, &self.cache);
            let (offset, len) = (*offset, SEND_WINDOW_BYTES.min(*len));
            if let cached @ 1.. = cache.cached_len(file, offset, len) {
                return Poll::Ready(Ok(Segment::File(self.take_region(cached))));
            }
            let (file, cache, len) = (file.clone(), cache.clone(), LOAD_BYTES.min(len));
            let fetch = move || match cache.load(&file, offset, len) {
                Some(cached) => Ok(Fetched::Cached(cached)),
                None => {
                    let read = Transfer::read(file, offset, Transfer::MAX_INLINE_BYTES.min(len as usize));
                    cache.read_blocking(read).map(Fetched::Read)
                }
            };
            self.fetching = Some(run_blocking(fetch).reply_only());
        }
        // A range that was just loaded is not probed again, so that a send makes progress however short memory is.
        let len = ready!(self.poll_fetched(context))?;
        let segment = if self.buffered.is_empty() {
            Segment::File(self.take_region(len))
        } else {
            Segment::Shared(self.take_buffered(usize::MAX))
        };
        Poll::Ready(Ok(segment))
    }

    fn next_len(&self, max_len: usize) -> usize {
        self.rest.len.min(max_len.min(Transfer::MAX_INLINE_BYTES) as u64) as usize
    }

    /// Appends what is cached of the next `len` bytes, and returns how many those are. If none, it starts a fetch.
    fn read_or_fetch(&mut self, buffer: &mut Vec<u8>, len: usize) -> io::Result<usize> {
        let (file, offset, before) = (&self.rest.file, self.rest.offset, buffer.len());
        let mut read = Transfer::read_into(file.clone(), offset, len, std::mem::take(buffer));
        self.cache.read_cached(&mut read);
        let is_finished = read.is_finished();
        *buffer = read.into_buffer();
        let is_last = |read: usize| read as u64 == self.rest.len;
        match buffer.len() - before {
            0 if is_finished => return Err(ended_early()),
            0 => self.fetch(len),
            read if is_last(read) && self.revision.as_ref().is_some_and(Revision::has_new_stamp) => {
                // Telling an overwrite from a harmless change takes another read, which may wait.
                buffer.truncate(before);
                self.fetch(len);
            }
            read => self.advance(read as u64),
        }
        Ok(buffer.len() - before)
    }

    /// Has the stage read the next `len` bytes, and then check the revision if they are the last.
    fn fetch(&mut self, len: usize) {
        let (cache, read) = (self.cache.clone(), Transfer::read(self.rest.file.clone(), self.rest.offset, len));
        let revision = self.revision.clone().filter(|_| len as u64 == self.rest.len);
        let fetch = move || {
            let bytes = cache.read_blocking(read)?;
            revision.as_ref().map_or(Ok(()), Revision::verify)?;
            Ok(Fetched::Read(bytes))
        };
        self.fetching = Some(run_blocking(fetch).reply_only());
    }

    /// Waits for the fetch that is under way, if any, and returns whether bytes are buffered.
    fn poll_buffered(&mut self, context: &mut Context<'_>) -> Poll<io::Result<bool>> {
        if self.fetching.is_some() {
            ready!(self.poll_fetched(context))?;
        }
        Poll::Ready(Ok(!self.buffered.is_empty()))
    }

    /// Waits for the stage, and returns how many bytes it fetched. Those that it read go to `buffered`.
    fn poll_fetched(&mut self, context: &mut Context<'_>) -> Poll<io::Result<u64>> {
        let fetched = ready!(Pin::new(self.fetching.as_mut().expect("a fetch is under way")).poll(context));
        self.fetching = None;
        Poll::Ready(match fetched?? {
            Fetched::Cached(0) => Err(ended_early()),
            Fetched::Cached(len) => Ok(len),
            Fetched::Read(bytes) => self.buffer(bytes).map(|()| self.buffered.len() as u64),
        })
    }

    fn buffer(&mut self, bytes: Vec<u8>) -> io::Result<()> {
        self.buffered = bytes.into();
        if self.buffered.is_empty() { Err(ended_early()) } else { Ok(()) }
    }

    fn take_buffered(&mut self, max_len: usize) -> Bytes {
        let bytes = self.buffered.split_to(self.buffered.len().min(max_len));
        self.advance(bytes.len() as u64);
        bytes
    }

    #[inline]
    fn advance(&mut self, len: u64) {
        self.rest.offset = self.rest.offset.saturating_add(len);
        self.rest.len -= len;
    }
}

/// Reads a region whole, or as far as the file goes. It may wait for the disk, so call it from [`run_blocking`].
pub fn read_region(region: FileRegion) -> io::Result<Vec<u8>> {
    let (cache, read) = read_from_cache(region);
    if read.is_finished() { Ok(read.into_bytes()) } else { cache.read_blocking(read) }
}

/// Like [`read_region`], but fails with `WouldBlock` unless the region is cached and has at most 256 KiB.
pub fn read_region_cached(region: FileRegion) -> io::Result<Vec<u8>> {
    let (_, read) = read_from_cache(region);
    if read.is_finished() { Ok(read.into_bytes()) } else { Err(ErrorKind::WouldBlock.into()) }
}

fn read_from_cache(FileRegion { file, offset, len }: FileRegion) -> (PageCache, Transfer) {
    let (cache, mut read) = (PageCache::new(), Transfer::read(file, offset, len.try_into().unwrap_or(usize::MAX)));
    cache.read_cached(&mut read);
    (cache, read)
}

fn ended_early() -> io::Error {
    io::Error::new(ErrorKind::UnexpectedEof, "a file is shorter than the range that was being sent from it")
}
