//! Many datagrams to a system call, on a non-blocking socket. Outside Linux it is one to a call.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::{fmt, io};

use socket2::{Domain, Socket, Type};

use super::platform::datagram as system;

/// The most datagrams in one call.
pub(super) const BATCH: usize = 32;
/// Room for the largest datagram, so that none is ever cut short, and an odd number of cache lines.
pub(super) const SLOT_BYTES: usize = (64 << 10) + 64;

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
