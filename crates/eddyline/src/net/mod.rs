//! Servers and clients, over TCP and Unix sockets; UDP; pipes; passing descriptors.

mod client;
mod connection;
mod descriptors;
mod endpoint;
mod inlet;
mod listener;
mod lookup;
mod pipe;
mod protocol;
mod reconnect;
mod running;
mod server;
mod stagger;
mod udp;
mod worker;

pub use eddyline_driver::{Address, SocketOptions};

pub use self::client::Client;
pub use self::connection::Connection;
pub use self::descriptors::DescriptorSocket;
pub use self::endpoint::Endpoint;
pub(crate) use self::inlet::Inlet;
pub use self::listener::WhenTaken;
pub use self::lookup::lookup;
pub use self::pipe::attach;
pub use self::protocol::{Pipelines, Protocol, per_loop};
pub use self::reconnect::Reconnect;
pub(crate) use self::running::Duty;
pub use self::running::{ServerHandle, servers};
pub(crate) use self::server::run_until_signalled;
pub use self::server::{Server, Shape};
pub use self::udp::{Datagrams, UdpSocket};
