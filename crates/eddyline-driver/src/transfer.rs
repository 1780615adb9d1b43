//! Reading and writing files, on a driver or off it.
#![expect(unsafe_code, reason = "reads into memory that is not initialised")]

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::{Buf, Bytes};

/// A read or a write that goes on until it is whole. It owns its memory, so whoever started it may go away.
#[derive(Debug)]
pub struct Transfer {
    pub(crate) file: Arc<File>,
    /// `None` is the end of the file.
    pub(crate) offset: Option<u64>,
    pub(crate) data: Data,
}

#[derive(Debug)]
pub(crate) enum Data {
    Read { filled: Vec<u8>, wanted: usize },
    Write(Bytes),
}

/// A read asks for this much first, then for as much again as it has, so that memory follows what the file holds.
const FIRST_READ_BYTES: usize = 4 << 20;
/// The most that is copied on the loop's own thread.
#[cfg(target_os = "linux")]
pub(crate) const MAX_INLINE_BYTES: usize = 256 << 10;

impl Transfer {
    /// Reads `len` bytes, or as many as there are before the end of the file.
    pub fn read(file: Arc<File>, offset: u64, len: usize) -> Self {
        Self { file, offset: Some(offset), data: Data::Read { filled: Vec::new(), wanted: len } }
    }

    /// Writes `bytes` at `offset`, or with `None` at the end of the file.
    pub fn write(file: Arc<File>, offset: Option<u64>, bytes: Bytes) -> Self {
        Self { file, offset, data: Data::Write(bytes) }
    }

    /// Whether nothing is left to do.
    pub fn is_finished(&self) -> bool {
        self.remaining() == 0
    }

    pub(crate) fn remaining(&self) -> usize {
        match &self.data {
            Data::Read { wanted, .. } => *wanted,
            Data::Write(bytes) => bytes.len(),
        }
    }

    /// What has been read.
    pub fn into_bytes(self) -> Vec<u8> {
        match self.data {
            Data::Read { mut filled, .. } => {
                filled.shrink_to(2 * filled.len());
                filled
            }
            Data::Write(_) => Vec::new(),
        }
    }

    /// Takes what the page cache holds of a small read. It never waits, and leaves errors for the next attempt to find.
    pub fn read_cached(&mut self) {
        #[cfg(target_os = "linux")]
        while let (Data::Read { filled, wanted: wanted @ 1..=MAX_INLINE_BYTES }, Some(offset)) =
            (&mut self.data, self.offset)
        {
            use std::os::fd::AsRawFd;

            let room = make_room(filled, *wanted);
            let slice = libc::iovec { iov_base: room.as_mut_ptr().cast(), iov_len: room.len() };
            let Ok(position) = offset.try_into() else { return };
            // SAFETY: the slice is the vector's spare capacity.
            let count = unsafe { libc::preadv2(self.file.as_raw_fd(), &slice, 1, position, libc::RWF_NOWAIT) };
            // Linux 5.9 and 5.10 also answer zero for what is merely not cached.
            let ends_early = || !self.file.metadata().is_ok_and(|file| file.len() <= offset);
            // SAFETY: the kernel wrote as many bytes as it returned.
            if count < 0 || (count == 0 && ends_early()) || unsafe { self.advance(count as usize) }.is_err() {
                return;
            }
        }
    }

    /// Does the rest with blocking calls.
    pub fn finish_blocking(&mut self) -> io::Result<()> {
        while !self.is_finished() {
            let result = match (&mut self.data, self.offset) {
                (Data::Read { filled, wanted }, offset) => {
                    rustix::io::pread(&self.file, make_room(filled, *wanted), offset.unwrap_or(0))
                        .map(|(read, _)| read.len())
                        .map_err(io::Error::from)
                }
                (Data::Write(bytes), Some(offset)) => self.file.write_at(bytes, offset),
                (Data::Write(bytes), None) => append(&self.file, bytes),
            };
            match result {
                // SAFETY: the call has just moved `count` bytes.
                Ok(count) => unsafe { self.advance(count) }?,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// # Safety
    ///
    /// For a read, the first `count` bytes of what [`make_room`] gave must have been written.
    pub(crate) unsafe fn advance(&mut self, count: usize) -> io::Result<()> {
        self.offset = self.offset.map(|offset| offset + count as u64);
        match &mut self.data {
            Data::Read { filled, wanted } => {
                // SAFETY: the caller's promise.
                unsafe { filled.set_len(filled.len() + count) };
                *wanted = if count == 0 { 0 } else { *wanted - count };
            }
            Data::Write(_) if count == 0 => return Err(io::ErrorKind::WriteZero.into()),
            Data::Write(bytes) => bytes.advance(count),
        }
        Ok(())
    }
}

pub(crate) fn make_room(filled: &mut Vec<u8>, wanted: usize) -> &mut [std::mem::MaybeUninit<u8>] {
    if filled.len() == filled.capacity() {
        filled.reserve_exact(wanted.min(filled.len().max(FIRST_READ_BYTES)));
    }
    let room = wanted.min(filled.capacity() - filled.len());
    &mut filled.spare_capacity_mut()[..room]
}

#[cfg(target_os = "linux")]
fn append(file: &File, bytes: &[u8]) -> io::Result<usize> {
    Ok(rustix::io::pwritev2(file, &[io::IoSlice::new(bytes)], 0, rustix::io::ReadWriteFlags::APPEND)?)
}

#[cfg(not(target_os = "linux"))]
fn append(file: &File, bytes: &[u8]) -> io::Result<usize> {
    file.write_at(bytes, file.metadata()?.len())
}
