//! Making sockets, and their addresses.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileTypeExt;
pub use std::os::unix::net::UnixStream as LocalStream;
use std::path::Path;

use socket2::{SockAddr, SockRef, TcpKeepalive, Type};

use super::inherited;
use crate::{Address, Socket, SocketOptions};

pub(crate) fn listen(address: &Address, options: &SocketOptions) -> io::Result<(Socket, Address)> {
    let socket = match inherited::listener_for(address)? {
        Some(socket) => configure(socket, Type::STREAM, address.as_ip(), options)?,
        None => bind(&to_os(address)?, options)?,
    };
    let bound = from_os(&socket.local_addr()?);
    Ok((Socket::Os(socket.into()), bound))
}

fn bind(address: &SockAddr, options: &SocketOptions) -> io::Result<socket2::Socket> {
    let socket = open(address, Type::STREAM, options)?;
    if let Some(path) = address.as_pathname() {
        remove_if_stale(path, address)?;
    } else if !address.is_unix() {
        // Otherwise a restarted server would wait for its old connections to leave TIME_WAIT.
        socket.set_reuse_address(true)?;
    }
    socket.bind(address)?;
    socket.listen(options.backlog.into())?;
    Ok(socket)
}

/// The socket becomes writable when the attempt is over.
pub(crate) fn start_connecting(address: &Address, options: &SocketOptions) -> io::Result<OwnedFd> {
    let address = to_os(address)?;
    let socket = open(&address, Type::STREAM, options)?;
    if let Some(source) = options.source.filter(|_| !address.is_unix()) {
        socket.bind(&source.into())?;
    }
    match socket.connect(&address) {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
        _ => Ok(socket.into()),
    }
}

pub(crate) fn local_address(socket: &OwnedFd) -> io::Result<Address> {
    Ok(from_os(&SockRef::from(socket).local_addr()?))
}

/// Takes a connection from a non-blocking listener. Returns it with its peer's address.
pub fn accept(listener: &OwnedFd) -> io::Result<(OwnedFd, Address)> {
    SockRef::from(listener).accept().map(|(socket, peer)| (socket.into(), from_os(&peer)))
}

/// The far end of a connection. It is an error once the connection has been reset.
pub fn peer_address(socket: &OwnedFd) -> io::Result<Address> {
    Ok(from_os(&SockRef::from(socket).peer_addr()?))
}

/// The result of the attempt that [`start_connecting`] began, once the socket is writable.
pub(crate) fn finish_connecting(socket: &OwnedFd) -> io::Result<()> {
    SockRef::from(socket).take_error()?.map_or(Ok(()), Err)
}

pub(super) fn from_os(address: &SockAddr) -> Address {
    match (address.as_socket(), address.as_pathname()) {
        (Some(ip), _) => Address::Ip(ip),
        (_, Some(path)) => Address::Unix(path.into()),
        _ => Address::Unnamed,
    }
}

pub(crate) fn unnamed_address() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, "an unnamed address cannot be bound or connected to")
}

/// A server that has ended leaves its socket's file behind. Any other file, or a live server's, stays for `bind` to
/// refuse.
fn remove_if_stale(path: &Path, address: &SockAddr) -> io::Result<()> {
    if path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket()) {
        let answer = open(address, Type::STREAM, &SocketOptions::default())?.connect(address);
        if answer.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused) {
            std::fs::remove_file(path)?;
        }
    }
    Ok(())
}

fn to_os(address: &Address) -> io::Result<SockAddr> {
    match address {
        Address::Ip(address) => Ok((*address).into()),
        Address::Unix(path) => SockAddr::unix(path),
        Address::Unnamed => Err(unnamed_address()),
    }
}

pub(super) fn open(address: &SockAddr, kind: Type, options: &SocketOptions) -> io::Result<socket2::Socket> {
    let socket = socket2::Socket::new(address.domain(), kind, None)?;
    if options.reuse_port && !address.is_unix() {
        socket.set_reuse_port(true)?;
    }
    if address.is_ipv6() {
        socket.set_only_v6(options.only_v6)?;
    }
    configure(socket, kind, address.as_socket(), options)
}

/// Sets the options that can still change once a socket is bound.
fn configure(
    socket: socket2::Socket,
    kind: Type,
    ip: Option<SocketAddr>,
    options: &SocketOptions,
) -> io::Result<socket2::Socket> {
    // One call, where `set_nonblocking` makes two.
    rustix::io::ioctl_fionbio(&socket, true)?;
    options.send_buffer_bytes.map(|bytes| socket.set_send_buffer_size(bytes)).transpose()?;
    options.receive_buffer_bytes.map(|bytes| socket.set_recv_buffer_size(bytes)).transpose()?;
    let Some(ip) = ip else { return Ok(socket) };
    if kind == Type::STREAM {
        socket.set_tcp_nodelay(options.no_delay)?;
        options.keep_alive.map(|idle| socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(idle))).transpose()?;
    }
    if ip.is_ipv6() {
        options.hop_limit.map(|hops| socket.set_unicast_hops_v6(hops.into())).transpose()?;
        options.traffic_class.map(|class| socket.set_tclass_v6(class.into())).transpose()?;
    } else {
        options.hop_limit.map(|hops| socket.set_ttl_v4(hops.into())).transpose()?;
        options.traffic_class.map(|class| socket.set_tos_v4(class.into())).transpose()?;
    }
    Ok(socket)
}
