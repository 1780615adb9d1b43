//! Calls on the descriptor of a byte stream: a connected socket, a pipe or a terminal.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::Duration;

use mio::unix::SourceFd;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::OFlags;
use rustix::io::Errno;
use socket2::SockRef;

use super::platform::stream::MORE_FOLLOWS;
pub(crate) use super::platform::stream::{SOCKET_INPUT, send, send_file, undelivered_bytes};
use crate::Interest;

/// Blocks the thread until `stream` is ready, whether or not it is non-blocking.
pub fn wait_until_ready(stream: &impl AsFd, interest: Interest) -> io::Result<()> {
    let events = match interest {
        Interest::Read => PollFlags::IN,
        Interest::Write => PollFlags::OUT,
    };
    rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(stream, events)], None))?;
    Ok(())
}

/// Calls `change` with the descriptor in the form that mio registers.
pub(crate) fn with_source<T>(fd: &OwnedFd, change: impl FnOnce(&mut SourceFd<'_>) -> T) -> T {
    change(&mut SourceFd(&fd.as_raw_fd()))
}

pub(crate) fn set_non_blocking(fd: &OwnedFd) -> io::Result<()> {
    Ok(rustix::io::ioctl_fionbio(fd, true)?)
}

pub(crate) fn is_socket(fd: &OwnedFd) -> bool {
    rustix::net::sockopt::socket_type(fd).is_ok()
}

pub(crate) fn is_write_only(fd: &OwnedFd) -> io::Result<bool> {
    Ok(rustix::fs::fcntl_getfl(fd)? & OFlags::RWMODE == OFlags::WRONLY)
}

/// The code of a write's error, if the cause is that the peer has reset the connection.
pub(crate) fn reset_code(socket: &OwnedFd, error: &io::Error) -> Option<i32> {
    let is_disconnected = || rustix::net::getpeername(socket).err() == Some(Errno::NOTCONN);
    error.raw_os_error().filter(|&code| matches!(code, libc::EPIPE | libc::ECONNRESET) && is_disconnected())
}

/// Returns how many bytes it wrote to the start of `room`.
#[inline]
pub(crate) fn receive(socket: &OwnedFd, room: &mut [MaybeUninit<u8>]) -> io::Result<usize> {
    Ok(rustix::net::recv(socket, room, rustix::net::RecvFlags::empty())?.1)
}

/// Like [`receive`], for what is not a socket.
pub(crate) fn read(fd: &OwnedFd, room: &mut [MaybeUninit<u8>]) -> io::Result<usize> {
    Ok(rustix::io::read(fd, room)?.0.len())
}

/// With `more_follows`, the kernel may hold back a last packet that is not full.
pub(crate) fn send_vectored(socket: &OwnedFd, slices: &[IoSlice<'_>], more_follows: bool) -> io::Result<usize> {
    let more = if more_follows { MORE_FOLLOWS } else { 0 };
    SockRef::from(socket).send_vectored_with_flags(slices, libc::MSG_NOSIGNAL | more)
}

/// Like [`send_vectored`], for what is not a socket.
pub(crate) fn write_vectored(fd: &OwnedFd, slices: &[IoSlice<'_>]) -> io::Result<usize> {
    Ok(rustix::io::writev(fd, slices)?)
}

pub(crate) fn end_output(socket: &OwnedFd) -> io::Result<()> {
    SockRef::from(socket).shutdown(Shutdown::Write)
}

/// Makes closing the socket reset its connection.
pub(crate) fn reset_on_close(socket: &OwnedFd) -> io::Result<()> {
    SockRef::from(socket).set_linger(Some(Duration::ZERO))
}
