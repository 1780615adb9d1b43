//! Sockets, their addresses and their options.

use std::fmt;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Duration;

/// An open socket that no driver has taken over yet. It can move to another thread, and dropping it closes it.
#[derive(Debug)]
pub enum Socket {
    /// A descriptor of the operating system.
    Os(OwnedFd),
    /// An endpoint that only the driver that made it understands.
    Virtual(Box<dyn std::any::Any + Send>),
}

/// One end of a connection.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Address {
    /// An IPv4 or IPv6 address and a port.
    Ip(SocketAddr),
    /// The path of a Unix socket.
    Unix(PathBuf),
    /// An end with no name: a pipe, or the client of a Unix socket.
    Unnamed,
}

impl Address {
    /// The IP address and port, if it is one.
    pub fn as_ip(&self) -> Option<SocketAddr> {
        match self {
            Self::Ip(address) => Some(*address),
            Self::Unix(_) | Self::Unnamed => None,
        }
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self::Ip(address)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
            Self::Unnamed => f.write_str("unnamed"),
        }
    }
}

/// Options for a listener, whose connections inherit them, or for an outgoing connection.
/// `None` leaves the system's setting. TCP options are ignored on Unix and UDP sockets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SocketOptions {
    /// `TCP_NODELAY`. On by default, since the loop already batches writes.
    pub no_delay: bool,
    /// `SO_KEEPALIVE`, with the idle time before the first probe. 5 minutes by default, so that a peer that vanished
    /// does not hold its connection for ever.
    pub keep_alive: Option<Duration>,
    /// `SO_SNDBUF`.
    pub send_buffer_bytes: Option<usize>,
    /// `SO_RCVBUF`.
    pub receive_buffer_bytes: Option<usize>,
    /// `IP_TTL` or `IPV6_UNICAST_HOPS`.
    pub hop_limit: Option<u8>,
    /// `IP_TOS` or `IPV6_TCLASS`.
    pub traffic_class: Option<u8>,
    /// `IPV6_V6ONLY`. Off by default, so that `[::]` serves IPv4 as well.
    pub only_v6: bool,
    /// `SO_REUSEPORT`. Off by default, because it lets a second process share the port unnoticed.
    pub reuse_port: bool,
    /// How many connections may wait for a listener to accept them. By default, as many as the system allows.
    pub backlog: u16,
    /// The address that an outgoing connection leaves from.
    pub source: Option<SocketAddr>,
}

impl Default for SocketOptions {
    fn default() -> Self {
        Self {
            no_delay: true,
            keep_alive: Some(Duration::from_secs(300)),
            send_buffer_bytes: None,
            receive_buffer_bytes: None,
            hop_limit: None,
            traffic_class: None,
            only_v6: false,
            reuse_port: false,
            backlog: u16::MAX,
            source: None,
        }
    }
}
