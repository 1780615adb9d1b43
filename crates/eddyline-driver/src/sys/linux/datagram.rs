//! Many datagrams to a system call.
#![expect(unsafe_code, reason = "`recvmmsg` and `sendmmsg` have no safe interface that does not allocate")]

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::{array, mem, ptr};

use socket2::{SockAddr, SockAddrStorage};

use crate::sys::datagram::{BATCH, SLOT_BYTES};

fn blank() -> ([libc::mmsghdr; BATCH], [libc::iovec; BATCH]) {
    // SAFETY: both are integers and raw pointers, for which zero is valid.
    unsafe { mem::zeroed() }
}

pub(crate) fn receive(socket: &UdpSocket, slots: &mut [u8], received: &mut Vec<(usize, SocketAddr)>) -> io::Result<()> {
    let (mut headers, mut slices) = blank();
    let mut senders: [_; BATCH] = array::from_fn(|_| SockAddrStorage::zeroed());
    for (((header, slice), sender), slot) in
        headers.iter_mut().zip(&mut slices).zip(&mut senders).zip(slots.chunks_mut(SLOT_BYTES))
    {
        *slice = libc::iovec { iov_base: slot.as_mut_ptr().cast(), iov_len: slot.len() };
        (header.msg_hdr.msg_iov, header.msg_hdr.msg_iovlen) = (slice, 1);
        (header.msg_hdr.msg_namelen, header.msg_hdr.msg_name) = (sender.size_of(), ptr::from_mut(sender).cast());
    }
    // SAFETY: every header points at live memory of the length that it states.
    let count = unsafe { libc::recvmmsg(socket.as_raw_fd(), headers.as_mut_ptr(), BATCH as u32, 0, ptr::null_mut()) };
    let count = usize::try_from(count).map_err(|_| io::Error::last_os_error())?;
    for (header, sender) in headers.iter().zip(senders).take(count) {
        // SAFETY: the kernel wrote an address of this length.
        let sender = unsafe { SockAddr::new(sender, header.msg_hdr.msg_namelen) };
        received.push((header.msg_len as usize, sender.as_socket().ok_or(io::ErrorKind::InvalidData)?));
    }
    Ok(())
}

pub(crate) fn send<'a>(
    socket: &UdpSocket,
    datagrams: impl Iterator<Item = (&'a [u8], Option<SocketAddr>)>,
) -> io::Result<usize> {
    let (mut headers, mut slices) = blank();
    let mut targets = [const { None::<SockAddr> }; BATCH];
    let mut count = 0;
    for (((header, slice), stored), (bytes, target)) in
        headers.iter_mut().zip(&mut slices).zip(&mut targets).zip(datagrams)
    {
        *slice = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
        (header.msg_hdr.msg_iov, header.msg_hdr.msg_iovlen) = (slice, 1);
        if let Some(target) = target {
            let target = stored.insert(target.into());
            (header.msg_hdr.msg_namelen, header.msg_hdr.msg_name) = (target.len(), target.as_ptr().cast_mut().cast());
        }
        count += 1;
    }
    // SAFETY: the first `count` headers point at live memory of the length that they state, which is only read.
    let sent = unsafe { libc::sendmmsg(socket.as_raw_fd(), headers.as_mut_ptr(), count, 0) };
    usize::try_from(sent).map_err(|_| io::Error::last_os_error())
}
