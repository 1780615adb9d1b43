//! One datagram to a system call.

use std::io;
use std::net::{SocketAddr, UdpSocket};

pub(crate) fn receive(socket: &UdpSocket, slots: &mut [u8], received: &mut Vec<(usize, SocketAddr)>) -> io::Result<()> {
    socket.recv_from(slots).map(|datagram| received.push(datagram))
}

pub(crate) fn send<'a>(
    socket: &UdpSocket,
    mut datagrams: impl Iterator<Item = (&'a [u8], Option<SocketAddr>)>,
) -> io::Result<usize> {
    match datagrams.next() {
        Some((bytes, Some(target))) => socket.send_to(bytes, target).map(|_| 1),
        Some((bytes, None)) => socket.send(bytes).map(|_| 1),
        None => Ok(0),
    }
}
