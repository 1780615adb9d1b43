//! Many datagrams to a system call, on a non-blocking socket. Outside Linux it is one to a call.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::{fmt, io};

use socket2::{Domain, Socket, Type};

/// The most datagrams in one call.
const BATCH: usize = 32;
/// Room for the largest datagram, so that none is ever cut short, and an odd number of cache lines.
const SLOT_BYTES: usize = (64 << 10) + 64;

/// A socket that has joined `group` and sends through the same interface: for IPv4 the one with the address
/// `interface`, for IPv6 the one in the group's scope id.
pub fn join(group: SocketAddr, interface: Ipv4Addr) -> io::Result<UdpSocket> {
    let socket = Socket::new(Domain::for_address(group), Type::DGRAM, None)?;
    socket.set_reuse_address(true)?;
    // Bound to the wildcard, it would also hear every other group that uses this port.
    socket.bind(&group.into())?;
    match group {
        SocketAddr::V4(group) => {
            socket.join_multicast_v4(group.ip(), &interface)?;
            socket.set_multicast_if_v4(&interface)?;
        }
        SocketAddr::V6(group) => {
            socket.join_multicast_v6(group.ip(), group.scope_id())?;
            socket.set_multicast_if_v6(group.scope_id())?;
        }
    }
    Ok(socket.into())
}

/// Datagrams that were received together. Its memory becomes resident only as they fill it.
pub struct Batch {
    slots: Box<[u8]>,
    received: Vec<(usize, SocketAddr)>,
}

impl Batch {
    /// The datagrams, each with its sender.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&[u8], SocketAddr)> {
        self.slots.chunks(SLOT_BYTES).zip(&self.received).map(|(slot, &(len, sender))| (&slot[..len], sender))
    }

    /// Replaces the contents with what waits at `socket`. Returns whether more may be waiting.
    pub fn fill_from(&mut self, socket: &UdpSocket) -> io::Result<bool> {
        self.received.clear();
        system::receive(socket, &mut self.slots, &mut self.received)?;
        Ok(self.received.len() == BATCH)
    }
}

impl Default for Batch {
    fn default() -> Self {
        Self { slots: vec![0; BATCH * SLOT_BYTES].into(), received: Vec::with_capacity(BATCH) }
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(&self.received).finish()
    }
}

/// Datagrams waiting to be sent, in order.
#[derive(Debug, Default)]
pub struct Queue {
    bytes: Vec<u8>,
    /// Where the first waiting datagram starts.
    start: usize,
    waiting: VecDeque<(usize, Option<SocketAddr>)>,
}

impl Queue {
    /// Queues a copy of a datagram. It needs no target if the socket is connected.
    pub fn push(&mut self, datagram: &[u8], target: Option<SocketAddr>) {
        self.bytes.extend_from_slice(datagram);
        self.waiting.push_back((datagram.len(), target));
    }

    /// Whether nothing waits.
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// The memory that the waiting datagrams take.
    pub fn bytes(&self) -> usize {
        self.bytes.len() - self.start + self.waiting.len() * size_of::<(usize, Option<SocketAddr>)>()
    }

    /// Sends some from the front. An error leaves the queue as it was.
    pub fn send_some(&mut self, socket: &UdpSocket) -> io::Result<()> {
        let mut rest = &self.bytes[self.start..];
        let datagrams =
            self.waiting.iter().take(BATCH).map(|&(len, target)| (rest.split_off(..len).unwrap_or(&[]), target));
        let sent = system::send(socket, datagrams)?;
        self.discard(sent);
        Ok(())
    }

    /// Drops the first `count` datagrams.
    pub fn discard(&mut self, count: usize) {
        self.start += self.waiting.drain(..count).map(|(len, _)| len).sum::<usize>();
        if self.start >= self.bytes.len() / 2 {
            self.bytes.drain(..std::mem::take(&mut self.start));
        }
    }
}

#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "`recvmmsg` and `sendmmsg` have no safe interface that does not allocate")]
mod system {
    use std::os::fd::AsRawFd;
    use std::{array, mem, ptr};

    use socket2::{SockAddr, SockAddrStorage};

    use super::*;

    fn blank() -> ([libc::mmsghdr; BATCH], [libc::iovec; BATCH]) {
        // SAFETY: both are integers and raw pointers, for which zero is valid.
        unsafe { mem::zeroed() }
    }

    pub(super) fn receive(
        socket: &UdpSocket,
        slots: &mut [u8],
        received: &mut Vec<(usize, SocketAddr)>,
    ) -> io::Result<()> {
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
        let count =
            unsafe { libc::recvmmsg(socket.as_raw_fd(), headers.as_mut_ptr(), BATCH as u32, 0, ptr::null_mut()) };
        let count = usize::try_from(count).map_err(|_| io::Error::last_os_error())?;
        for (header, sender) in headers.iter().zip(senders).take(count) {
            // SAFETY: the kernel wrote an address of this length.
            let sender = unsafe { SockAddr::new(sender, header.msg_hdr.msg_namelen) };
            received.push((header.msg_len as usize, sender.as_socket().ok_or(io::ErrorKind::InvalidData)?));
        }
        Ok(())
    }

    pub(super) fn send<'a>(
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
                (header.msg_hdr.msg_namelen, header.msg_hdr.msg_name) =
                    (target.len(), target.as_ptr().cast_mut().cast());
            }
            count += 1;
        }
        // SAFETY: the first `count` headers point at live memory of the length that they state, which is only read.
        let sent = unsafe { libc::sendmmsg(socket.as_raw_fd(), headers.as_mut_ptr(), count, 0) };
        usize::try_from(sent).map_err(|_| io::Error::last_os_error())
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use super::*;

    pub(super) fn receive(
        socket: &UdpSocket,
        slots: &mut [u8],
        received: &mut Vec<(usize, SocketAddr)>,
    ) -> io::Result<()> {
        socket.recv_from(slots).map(|datagram| received.push(datagram))
    }

    pub(super) fn send<'a>(
        socket: &UdpSocket,
        mut datagrams: impl Iterator<Item = (&'a [u8], Option<SocketAddr>)>,
    ) -> io::Result<usize> {
        match datagrams.next() {
            Some((bytes, Some(target))) => socket.send_to(bytes, target).map(|_| 1),
            Some((bytes, None)) => socket.send(bytes).map(|_| 1),
            None => Ok(0),
        }
    }
}
