//! Messages that carry descriptors, over a Unix socket.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, ReturnFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};
use socket2::{Domain, Socket};

use super::platform::passing as platform;
use super::platform::stream::CLOSE_RECEIVED_ON_EXEC;

/// The longest message.
pub const MAX_MESSAGE_BYTES: usize = 128 << 10;
/// The most descriptors in one message, which is Linux's limit.
pub const MAX_DESCRIPTORS: usize = 253;
/// On macOS a message takes one more descriptor than it is given.
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS + 1));

/// The length of a message that has been received, and its descriptors.
pub type Received = (usize, Vec<OwnedFd>);

/// Two connected, non-blocking sockets.
pub fn pair() -> io::Result<(OwnedFd, OwnedFd)> {
    let (near, far) = Socket::pair(Domain::UNIX, platform::SOCKET_TYPE, None)?;
    near.set_nonblocking(true)?;
    far.set_nonblocking(true)?;
    Ok((near.into(), far.into()))
}

/// Sends one message. The peer gets duplicates of the descriptors.
pub fn send(socket: &OwnedFd, bytes: &[u8], descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
    if bytes.len() > MAX_MESSAGE_BYTES || descriptors.len() > MAX_DESCRIPTORS {
        let (len, count) = (bytes.len(), descriptors.len());
        let message = format!(
            "a message of {len} bytes and {count} descriptors exceeds the limits of {MAX_MESSAGE_BYTES} and {MAX_DESCRIPTORS}"
        );
        return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
    }
    platform::send(socket, bytes, descriptors)
}

/// Receives one message into `buffer`, or gives `None` once the peer has gone.
pub fn receive(socket: &OwnedFd, buffer: &mut [u8]) -> io::Result<Option<Received>> {
    platform::receive(socket, buffer)
}

/// Sends with one system call.
pub(super) fn send_packet(socket: &OwnedFd, bytes: &[u8], descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(descriptors));
    // The leading byte tells an empty message from the end of the connection.
    sendmsg(socket, &[IoSlice::new(&[0]), IoSlice::new(bytes)], &mut control, SendFlags::empty())?;
    Ok(())
}

/// Receives what one [`send_packet`] sent.
pub(super) fn receive_packet(socket: &OwnedFd, buffer: &mut [u8]) -> io::Result<Option<Received>> {
    let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let message = match recvmsg(
        socket,
        &mut [IoSliceMut::new(&mut [0]), IoSliceMut::new(buffer)],
        &mut control,
        CLOSE_RECEIVED_ON_EXEC,
    ) {
        // The peer left messages unread. That is said once, ahead of what it had sent.
        Err(Errno::CONNRESET) => return receive_packet(socket, buffer),
        result => result?,
    };
    if message.flags.intersects(ReturnFlags::TRUNC | ReturnFlags::CTRUNC) {
        return Err(io::Error::other("a message was dropped: it is too long, or this process is out of descriptors"));
    }
    let descriptors = control.drain().filter_map(|item| match item {
        RecvAncillaryMessage::ScmRights(descriptors) => Some(descriptors),
        _ => None,
    });
    Ok(message.bytes.checked_sub(1).map(|len| (len, descriptors.flatten().collect())))
}
