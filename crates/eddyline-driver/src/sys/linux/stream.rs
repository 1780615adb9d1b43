//! Sending on connected sockets.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::net::{RecvFlags, SendFlags};

pub(crate) const MORE_FOLLOWS: i32 = libc::MSG_MORE;
pub(crate) const CLOSE_RECEIVED_ON_EXEC: RecvFlags = RecvFlags::CMSG_CLOEXEC;
/// The events that announce input. A read stops short at an urgent byte, so the driver must know of those.
pub(crate) const SOCKET_INPUT: mio::Interest = mio::Interest::READABLE.add(mio::Interest::PRIORITY);

#[inline]
pub(crate) fn send(socket: &OwnedFd, bytes: &[u8]) -> io::Result<usize> {
    Ok(rustix::net::send(socket, bytes, SendFlags::NOSIGNAL)?)
}

/// Sends up to `len` bytes from `offset`. Zero means that the file ends there.
pub(crate) fn send_file(socket: &OwnedFd, file: &File, mut offset: u64, len: usize) -> io::Result<usize> {
    Ok(rustix::fs::sendfile(socket, file, Some(&mut offset), len)?)
}

/// How many sent bytes the peer has not acknowledged.
#[expect(unsafe_code, reason = "an ioctl")]
pub(crate) fn undelivered_bytes(socket: &OwnedFd) -> Option<u32> {
    let mut bytes: libc::c_int = 0;
    // SAFETY: this request writes one `int`.
    let result = unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &mut bytes) };
    u32::try_from(bytes).ok().filter(|_| result == 0)
}
