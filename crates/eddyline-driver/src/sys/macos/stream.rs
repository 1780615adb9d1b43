//! Sending on connected sockets.
#![expect(unsafe_code, reason = "these calls have no safe interface that keeps their whole result")]

use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::{io, ptr};

use rustix::net::RecvFlags;
use socket2::SockRef;

pub(crate) const MORE_FOLLOWS: i32 = 0;
pub(crate) const CLOSE_RECEIVED_ON_EXEC: RecvFlags = RecvFlags::empty();
/// The events that announce input.
pub(crate) const SOCKET_INPUT: mio::Interest = mio::Interest::READABLE;

pub(crate) fn send(socket: &OwnedFd, bytes: &[u8]) -> io::Result<usize> {
    SockRef::from(socket).send_with_flags(bytes, libc::MSG_NOSIGNAL)
}

/// Sends up to `len` bytes from `offset`. Zero means that the file ends there.
pub(crate) fn send_file(socket: &OwnedFd, file: &File, offset: u64, len: usize) -> io::Result<usize> {
    let offset = offset.try_into().map_err(|_| io::ErrorKind::InvalidInput)?;
    let mut count = len as libc::off_t;
    // SAFETY: `count` is valid for reading and writing, and there are no headers or trailers.
    let result =
        unsafe { libc::sendfile(file.as_raw_fd(), socket.as_raw_fd(), offset, &mut count, ptr::null_mut(), 0) };
    let result = if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) };
    super::partial::bytes_sent(result, count as usize)
}

/// How many sent bytes the peer has not acknowledged.
pub(crate) fn undelivered_bytes(socket: &OwnedFd) -> Option<u32> {
    let (mut bytes, mut len): (libc::c_int, _) = (0, size_of::<libc::c_int>() as libc::socklen_t);
    // SAFETY: this option writes one `int`, for which `len` says that there is room.
    let result = unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_NWRITE, (&raw mut bytes).cast(), &mut len)
    };
    u32::try_from(bytes).ok().filter(|_| result == 0)
}
