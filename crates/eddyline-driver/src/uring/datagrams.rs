//! Multishot receives of datagrams.
//!
//! They land in a ring of buffers of their own, so that none is cut short whatever size the streams' buffers have, and
//! a flood of them takes no buffer from a stream. Sends are plain calls: one call takes a whole batch, and rarely waits.
#![expect(unsafe_code, reason = "the kernel reads a header that is shared by all threads")]

use std::mem;

use io_uring::types::{Fd, RecvMsgOut};
use io_uring::{opcode, squeue};

use super::buffers::Layout;
use crate::report::Report;
use crate::sys::platform::datagram::{ADDRESS_BYTES, CONTROL_BYTES, PAYLOAD_BYTES, unpack};

/// The kernel starts each buffer with the lengths of its three parts, and flags.
const LENGTHS_BYTES: usize = 16;

pub(super) const LAYOUT: Layout = Layout {
    group: 1,
    count: 128,
    buffer_bytes: (LENGTHS_BYTES + ADDRESS_BYTES + CONTROL_BYTES + PAYLOAD_BYTES).next_multiple_of(64) as u32,
};

/// Tells the kernel how much of each buffer to set aside for the address and for control messages.
static HEADER: Header = {
    // SAFETY: a header is integers and raw pointers, for which zero is valid.
    let mut header: libc::msghdr = unsafe { mem::zeroed() };
    (header.msg_namelen, header.msg_controllen) = (ADDRESS_BYTES as _, CONTROL_BYTES as _);
    Header(header)
};

struct Header(libc::msghdr);

// SAFETY: its pointers are null, and nobody writes it.
unsafe impl Sync for Header {}

/// The entry names no memory but a static.
pub(super) fn receive_entry(socket: Fd) -> squeue::Entry {
    opcode::RecvMsgMulti::new(socket, &HEADER.0, LAYOUT.group).build()
}

/// Reports the datagrams in a buffer that such a receive has filled.
#[inline]
pub(super) fn report_received(buffer: &[u8], report: &mut Report<'_>) {
    if let Ok(message) = RecvMsgOut::parse(buffer, &HEADER.0) {
        let deliver = |datagram: crate::Datagram<'_>| report.push_datagram(datagram);
        unpack(message.name_data(), message.control_data(), message.payload_data(), deliver);
    }
}
