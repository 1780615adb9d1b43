//! Knowing which parts of a file the kernel's page cache holds, so that a loop touches only those.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::time::Instant;

use eddyline_driver::Transfer;
use eddyline_driver::sys::disk;

use super::recent::{self, BLOCK_BYTES, FileId};
use crate::event_loop;

/// The distance between two probes. The kernel reads and evicts neighbouring pages together, so a few probes speak for
/// a range. Each costs about a microsecond.
const PROBE_STEP_BYTES: u64 = 512 << 10;
/// A range this short gets one probe, at its end.
const ONE_PROBE_BYTES: u64 = 32 << 10;

/// The page cache as it concerns one open file. Pass the same file to every method.
#[derive(Clone, Debug)]
pub(super) struct PageCache(Cell<Evidence>);

/// What shows that a range is cached.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Evidence {
    /// A read that is told not to wait succeeds. This is assumed until the file system refuses such a read.
    Probe,
    /// Nothing is needed: the file has no disk behind it.
    NotNeeded,
    /// It was [loaded a moment ago](recent). Only loads on overlayfs are recorded, since other file systems that refuse
    /// probes, such as FUSE, may not cache at all.
    RecentLoad(FileId),
    Unavailable,
}

impl PageCache {
    #[inline]
    pub(super) fn new() -> Self {
        // What the page cache holds would make a simulation differ from run to run.
        Self(Cell::new(if event_loop::is_simulated() { Evidence::NotNeeded } else { Evidence::Probe }))
    }

    /// How many of the `len` bytes at `offset` are cached, counted from the first. It never waits.
    pub(super) fn cached_len(&self, file: &File, offset: u64, len: u64) -> u64 {
        match self.0.get() {
            Evidence::Probe => match probe(file, offset, len) {
                Err(error) if error.kind() == ErrorKind::Unsupported => {
                    self.stop_probing(file);
                    self.cached_len(file, offset, len)
                }
                cached => cached.unwrap_or(0),
            },
            Evidence::NotNeeded => len,
            Evidence::RecentLoad(id) => recent::LOADS.loaded_len(id, offset, len, Instant::now()),
            Evidence::Unavailable => 0,
        }
    }

    /// Does what it can of a small read without waiting. It leaves errors for the blocking attempt to find.
    pub(super) fn read_cached(&self, read: &mut Transfer) {
        if read.remaining() > Transfer::MAX_INLINE_BYTES {
            return;
        }
        if self.0.get() == Evidence::Probe {
            match read.read_cached() {
                Err(error) if error.kind() == ErrorKind::Unsupported => self.stop_probing(read.file()),
                _ => return,
            }
        }
        let len = read.remaining() as u64;
        if read.offset().is_some_and(|offset| self.cached_len(read.file(), offset, len) == len) {
            _ = read.finish_blocking();
        }
    }

    /// Whether [`read_blocking`](Self::read_blocking) would let the next read of the same bytes stay on the loop, where
    /// any other way of reading them would not.
    pub(super) fn would_record(&self, read: &Transfer) -> bool {
        matches!(self.0.get(), Evidence::RecentLoad(_)) && read.remaining() <= Transfer::MAX_INLINE_BYTES
    }

    /// Finishes a read, waiting for the disk.
    pub(super) fn read_blocking(&self, mut read: Transfer) -> io::Result<Vec<u8>> {
        if let (Evidence::RecentLoad(id), true, Some(offset)) = (self.0.get(), self.would_record(&read), read.offset())
            && let Some(blocks) = enclosing_blocks(offset, read.remaining() as u64)
            && disk::is_on_overlay(read.file())
        {
            // Only whole blocks can be recorded, and copying a little too much costs less than a separate load.
            let (len, skipped) = (blocks.end - blocks.start, (offset - blocks.start) as usize);
            let mut whole = Transfer::read(read.file().clone(), blocks.start, len as usize);
            whole.finish_blocking()?;
            recent::LOADS.record(id, blocks.start, len, Instant::now());
            let whole = whole.into_buffer();
            let wanted = whole.get(skipped..).unwrap_or_default();
            read.record(&wanted[..wanted.len().min(read.remaining())])?;
        } else {
            read.finish_blocking()?;
        }
        Ok(read.into_bytes())
    }

    /// Waits for the disk until a range is cached, and returns how much of it the file has. `None` if the range has to
    /// be copied into memory instead.
    pub(super) fn load(&self, file: &File, offset: u64, len: u64) -> Option<u64> {
        match self.0.get() {
            Evidence::Probe => disk::load(file, offset, len).ok(),
            Evidence::RecentLoad(id) if disk::is_on_overlay(file) => {
                let Range { start, end } = enclosing_blocks(offset, len)?;
                let loaded = disk::load(file, start, end - start).ok()?;
                recent::LOADS.record(id, start, end - start, Instant::now());
                Some((start + loaded).saturating_sub(offset).min(len))
            }
            _ => None,
        }
    }

    fn stop_probing(&self, file: &File) {
        self.0.set(if disk::is_in_memory(file) {
            Evidence::NotNeeded
        } else {
            disk::identity(file).map_or(Evidence::Unavailable, Evidence::RecentLoad)
        });
    }
}

fn enclosing_blocks(offset: u64, len: u64) -> Option<Range<u64>> {
    Some(offset - offset % BLOCK_BYTES..offset.checked_add(len)?.checked_next_multiple_of(BLOCK_BYTES)?)
}

/// How much of a range is cached, counted from its start. An error means that nothing is.
fn probe(file: &File, offset: u64, len: u64) -> io::Result<u64> {
    if len > ONE_PROBE_BYTES {
        disk::probe(file, offset)?;
    }
    let mut cached = 0;
    while cached < len {
        let end = len.min(cached + PROBE_STEP_BYTES);
        match disk::probe(file, offset.saturating_add(end - 1)) {
            Ok(()) => cached = end,
            Err(error) if cached == 0 => return Err(error),
            Err(_) => break,
        }
    }
    Ok(cached)
}
