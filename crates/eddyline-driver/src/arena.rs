//! The memory that plain reads go into.

use std::io;
use std::os::fd::OwnedFd;

use bytes::{Buf, BytesMut};

use crate::Buffer;
use crate::endpoint::Role;
use crate::sys::datagram::Receiver;
use crate::sys::stream;

/// The most that one read takes, and the least that it asks for.
const MAX_READ_BYTES: usize = 256 << 10;
const MIN_READ_BYTES: usize = 64 << 10;
/// Five large reads, and the gap before the first.
const ARENA_BYTES: usize = 5 * MIN_READ_BYTES + PAGE_BYTES;
const PAGE_BYTES: usize = 4096;
/// Where in a page the first read of a poll starts.
///
/// On AMD's processors a long copy is many times slower if its destination lies a little further into a page than its
/// source. The kernel's buffers and the allocator's large blocks tend to start at or just after a page's start, so bytes
/// in the middle of a page are quick to copy in and out again.
const FIRST_OFFSET: usize = PAGE_BYTES / 2;

/// One block that a poll's reads fill end to end, so that small messages share pages.
#[derive(Debug, Default)]
pub(crate) struct Arena {
    block: BytesMut,
    /// Datagrams are copied out of this at once.
    pub(crate) datagrams: Receiver,
}

impl Arena {
    /// Goes back to the start of the block, or to a new one if buffers from it are still held and it is full.
    pub(crate) fn rewind(&mut self) {
        if !self.block.try_reclaim(ARENA_BYTES) && self.is_full() {
            self.block = BytesMut::with_capacity(ARENA_BYTES);
        }
        let gap = FIRST_OFFSET.wrapping_sub(self.block.as_ptr().addr()) % PAGE_BYTES;
        self.block.resize(gap, 0);
        self.block.advance(gap);
    }

    pub(crate) fn is_full(&self) -> bool {
        self.block.capacity() < MIN_READ_BYTES
    }

    /// Returns the bytes, and whether they filled the room offered.
    #[expect(unsafe_code, reason = "reads into memory that is not initialised")]
    pub(crate) fn read(&mut self, fd: &OwnedFd, role: Role) -> io::Result<(Buffer, bool)> {
        let room = self.block.capacity().min(MAX_READ_BYTES);
        let spare = &mut self.block.spare_capacity_mut()[..room];
        let len = match role {
            Role::Stream => stream::receive(fd, spare)?,
            _ => stream::read(fd, spare)?,
        };
        // SAFETY: the block was empty, and the kernel has just written its first `len` bytes.
        unsafe { self.block.set_len(len) };
        Ok((self.block.split().freeze().into(), len == room))
    }
}
