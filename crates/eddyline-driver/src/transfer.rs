//! Reading and writing files, on a driver or off it.
#![expect(unsafe_code, reason = "reads into memory that is not initialised")]

use std::fs::File;
use std::io;
use std::sync::Arc;

use bytes::{Buf, Bytes};

use crate::Segment;
use crate::sys::disk;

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

impl Transfer {
    /// The most that is copied on the loop's own thread.
    pub const MAX_INLINE_BYTES: usize = 256 << 10;

    /// Reads `len` bytes, or as many as there are before the end of the file.
    pub fn read(file: Arc<File>, offset: u64, len: usize) -> Self {
        Self::read_into(file, offset, len, Vec::new())
    }

    /// Like [`read`](Self::read), to the end of `buffer`.
    pub fn read_into(file: Arc<File>, offset: u64, len: usize, buffer: Vec<u8>) -> Self {
        Self { file, offset: Some(offset), data: Data::Read { filled: buffer, wanted: len } }
    }

    /// Writes `bytes` at `offset`, or with `None` at the end of the file.
    pub fn write(file: Arc<File>, offset: Option<u64>, bytes: Bytes) -> Self {
        Self { file, offset, data: Data::Write(bytes) }
    }

    /// Whether nothing is left to do.
    pub fn is_finished(&self) -> bool {
        self.remaining() == 0
    }

    /// The file.
    pub fn file(&self) -> &Arc<File> {
        &self.file
    }

    /// Where the next step starts. `None` is the end of the file.
    pub fn offset(&self) -> Option<u64> {
        self.offset
    }

    /// The bytes that are still to be written, or `None` for a read.
    pub fn unwritten(&self) -> Option<&[u8]> {
        match &self.data {
            Data::Read { .. } => None,
            Data::Write(bytes) => Some(bytes),
        }
    }

    /// For a driver that makes the calls itself: notes that a step has read `bytes`, or written them from the front of
    /// [`unwritten`](Self::unwritten). A read of none is the end of the file, and a write of none is an error.
    ///
    /// # Panics
    ///
    /// If they are more than [`remaining`](Self::remaining).
    pub fn record(&mut self, bytes: &[u8]) -> io::Result<()> {
        assert!(bytes.len() <= self.remaining(), "a step moved more bytes than were left");
        if let Data::Read { filled, .. } = &mut self.data {
            filled.reserve(bytes.len());
            filled.spare_capacity_mut()[..bytes.len()].write_copy_of_slice(bytes);
        }
        // SAFETY: for a read, that many bytes have just been written after those that were filled.
        unsafe { self.advance(bytes.len()) }
    }

    /// How many bytes are still to be read or written.
    pub fn remaining(&self) -> usize {
        match &self.data {
            Data::Read { wanted, .. } => *wanted,
            Data::Write(bytes) => bytes.len(),
        }
    }

    /// What has been read.
    pub fn into_bytes(self) -> Vec<u8> {
        let mut bytes = self.into_buffer();
        bytes.shrink_to(2 * bytes.len());
        bytes
    }

    /// What has been read, in a vector that keeps its spare capacity.
    pub fn into_buffer(self) -> Vec<u8> {
        match self.data {
            Data::Read { filled, .. } => filled,
            Data::Write(_) => Vec::new(),
        }
    }

    /// The bytes of a write, which a driver must hand back instead of dropping them.
    pub fn into_spent(self) -> Option<Segment> {
        match self.data {
            Data::Read { .. } => None,
            Data::Write(bytes) => Some(Segment::Shared(bytes)),
        }
    }

    /// Takes what the page cache holds of a read, and never waits. After an error the transfer can still be finished.
    ///
    /// # Errors
    ///
    /// `WouldBlock` if some of it is not cached, and `Unsupported` if the file system cannot say.
    pub fn read_cached(&mut self) -> io::Result<()> {
        while let (Data::Read { filled, wanted: wanted @ 1.. }, Some(offset)) = (&mut self.data, self.offset) {
            let count = disk::read_cached(&self.file, make_room(filled, *wanted), offset)?;
            // SAFETY: the call has just written `count` bytes.
            unsafe { self.advance(count) }?;
        }
        Ok(())
    }

    /// Does the rest with blocking calls.
    pub fn finish_blocking(&mut self) -> io::Result<()> {
        while !self.is_finished() {
            let result = match (&mut self.data, self.offset) {
                (Data::Read { filled, wanted }, offset) => {
                    disk::read_at(&self.file, make_room(filled, *wanted), offset.unwrap_or(0))
                }
                (Data::Write(bytes), Some(offset)) => disk::write_at(&self.file, bytes, offset),
                (Data::Write(bytes), None) => disk::append(&self.file, bytes),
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
