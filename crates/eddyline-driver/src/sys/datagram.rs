//! Making UDP sockets. Sending and receiving differ too much between systems to share anything here.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{io, thread};

use socket2::{Domain, Socket, Type};

use super::net;
pub use super::platform::datagram::forbid_fragmentation;
pub(crate) use super::platform::datagram::{Receiver, Sender};
use crate::SocketOptions;

/// The kernel takes a killed process's io_uring apart some time after the process has gone, and until then its UDP
/// ports are taken. So for this long after a process has opened its first driver, a bind waits for a port.
const RESTART_GRACE: Duration = Duration::from_millis(500);
const RETRY_INTERVAL: Duration = Duration::from_millis(5);

static FIRST_DRIVER_OPENED: LazyLock<Instant> = LazyLock::new(Instant::now);

pub(crate) fn note_driver_opened() {
    LazyLock::force(&FIRST_DRIVER_OPENED);
}

pub(crate) fn bind(
    address: SocketAddr,
    options: &SocketOptions,
    count: usize,
) -> io::Result<(Vec<crate::Socket>, SocketAddr)> {
    let first = loop {
        match bind_one(address, options) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && FIRST_DRIVER_OPENED.elapsed() < RESTART_GRACE => {
                thread::sleep(RETRY_INTERVAL);
            }
            result => break result?,
        }
    };
    // Set only now, so that the first bind fails if another process has the port.
    if count > 1 {
        first.set_reuse_port(true)?;
    }
    let (first, address) = with_address(first)?;
    let sharing = SocketOptions { reuse_port: true, ..options.clone() };
    let others = (1..count).map(|_| Ok(crate::Socket::Os(bind_one(address, &sharing)?.into())));
    Ok(([Ok(first)].into_iter().chain(others).collect::<io::Result<_>>()?, address))
}

pub(crate) fn connect(peer: SocketAddr, options: &SocketOptions) -> io::Result<(crate::Socket, SocketAddr)> {
    let any = if peer.is_ipv4() { IpAddr::from(Ipv4Addr::UNSPECIFIED) } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = bind_one(options.source.unwrap_or((any, 0).into()), options)?;
    socket.connect(&peer.into())?;
    with_address(socket)
}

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

/// Raises the kernel's buffers for both directions to `bytes`, where they are smaller.
pub fn grow_buffers(socket: &UdpSocket, bytes: usize) -> io::Result<()> {
    let socket = socket2::SockRef::from(socket);
    if socket.recv_buffer_size()? < bytes {
        socket.set_recv_buffer_size(bytes)?;
    }
    if socket.send_buffer_size()? < bytes {
        socket.set_send_buffer_size(bytes)?;
    }
    Ok(())
}

fn bind_one(address: SocketAddr, options: &SocketOptions) -> io::Result<Socket> {
    let socket = net::open(&address.into(), Type::DGRAM, options)?;
    super::platform::datagram::ask_for_details(&socket, address)?;
    socket.bind(&address.into())?;
    Ok(socket)
}

fn with_address(socket: Socket) -> io::Result<(crate::Socket, SocketAddr)> {
    let socket = UdpSocket::from(socket);
    let address = socket.local_addr()?;
    Ok((crate::Socket::Os(socket.into()), address))
}
