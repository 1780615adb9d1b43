//! Messages that carry descriptors, over a Unix socket that keeps message boundaries.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, ReturnFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};
use socket2::{Domain, Socket, Type};

use super::platform::stream::CLOSE_RECEIVED_ON_EXEC;

/// The longest message.
pub const MAX_MESSAGE_BYTES: usize = 128 << 10;
/// The most descriptors in one message, which is the kernel's limit.
pub const MAX_DESCRIPTORS: usize = 253;
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS));

/// Two connected, non-blocking sockets.
pub fn pair() -> io::Result<(OwnedFd, OwnedFd)> {
    let (near, far) = Socket::pair(Domain::UNIX, Type::SEQPACKET, None)?;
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
    let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(descriptors));
    // The leading byte tells an empty message from the end of the connection.
    sendmsg(socket, &[IoSlice::new(&[0]), IoSlice::new(bytes)], &mut control, SendFlags::empty())?;
    Ok(())
}

/// Receives one message into `buffer` and returns its length and descriptors, or `None` once the peer has gone.
pub fn receive(socket: &OwnedFd, buffer: &mut [u8]) -> io::Result<Option<(usize, Vec<OwnedFd>)>> {
    let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let message = match recvmsg(
        socket,
        &mut [IoSliceMut::new(&mut [0]), IoSliceMut::new(buffer)],
        &mut control,
        CLOSE_RECEIVED_ON_EXEC,
    ) {
        // The peer left messages unread. That is said once, ahead of what it had sent.
        Err(Errno::CONNRESET) => return receive(socket, buffer),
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
