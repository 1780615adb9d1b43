//! The memory that plain reads go into.

use std::io;
use std::os::fd::OwnedFd;

use bytes::BytesMut;

use crate::Buffer;
use crate::endpoint::Role;
use crate::sys::datagram::Receiver;
use crate::sys::stream;

/// The most that one read takes, and the least that it asks for.
const MAX_READ_BYTES: usize = 256 << 10;
const MIN_READ_BYTES: usize = 64 << 10;
const ARENA_BYTES: usize = 320 << 10;

/// One block that a poll's reads fill end to end, so that small messages share cache lines and pages.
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
