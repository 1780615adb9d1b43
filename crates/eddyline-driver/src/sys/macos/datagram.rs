//! One datagram to a system call, with neither local addresses nor congestion marks.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};

use rustix::net::{RecvFlags, SendFlags, recvfrom, send, sendto};

use crate::{Datagram, Transmit};

const PAYLOAD_BYTES: usize = 64 << 10;

pub(crate) fn ask_for_details(_socket: &impl AsFd, _address: SocketAddr) -> io::Result<()> {
    Ok(())
}

/// Fails: this is done only on Linux.
pub fn forbid_fragmentation(_socket: &UdpSocket) -> io::Result<()> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "fragmentation can be forbidden only on Linux"))
}

/// The memory that one driver's datagrams are received into.
#[derive(Debug, Default)]
pub(crate) struct Receiver {
    payload: Vec<u8>,
}

impl Receiver {
    /// Makes one call, and gives `deliver` its datagram. Returns whether more may be waiting.
    pub(crate) fn receive(&mut self, socket: &OwnedFd, mut deliver: impl FnMut(Datagram<'_>)) -> io::Result<bool> {
        self.payload.resize(PAYLOAD_BYTES, 0);
        let (len, _, sender) = recvfrom(socket, &mut self.payload[..], RecvFlags::empty())?;
        if let Some(sender) = sender.and_then(|sender| SocketAddr::try_from(sender).ok()) {
            deliver(Datagram { bytes: &self.payload[..len], route: sender.into(), ecn: None });
        }
        Ok(true)
    }
}

/// What sending needs to know about one socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Sender(());

impl Sender {
    pub(crate) fn new(_socket: &OwnedFd) -> io::Result<Self> {
        Ok(Self(()))
    }

    /// Sends the first transmit, unless it has several segments.
    pub(crate) fn send(self, socket: &OwnedFd, transmits: &[Transmit<'_>]) -> io::Result<usize> {
        let first =
            transmits.first().filter(|first| first.payloads().count() == 1).ok_or(io::ErrorKind::Unsupported)?;
        match first.route {
            Some(route) => sendto(socket, first.bytes, SendFlags::empty(), &route.peer),
            None => send(socket, first.bytes, SendFlags::empty()),
        }?;
        Ok(1)
    }
}
