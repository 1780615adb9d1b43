//! Servers and clients, over TCP and Unix sockets; UDP; pipes; passing descriptors.

mod client;
mod connection;
mod descriptors;
mod ending;
mod endpoint;
mod handle;
mod ingress;
mod listener;
mod lookup;
mod main_job;
mod pipe;
mod protocol;
mod reconnect;
mod running;
mod server;
pub(crate) mod service_manager;
mod set;
mod stagger;
mod supervision;
mod udp;
mod worker;

pub use eddyline_driver::{Address, SocketOptions};

pub use self::client::Client;
pub use self::connection::{Connection, Incoming};
pub use self::descriptors::DescriptorSocket;
pub use self::ending::{ConnectionEnd, EndReason};
pub use self::endpoint::Endpoint;
pub(crate) use self::handle::StopGuard;
pub use self::handle::{ServerHandle, StopDelay, servers};
pub(crate) use self::ingress::Ingress;
pub use self::listener::WhenTaken;
pub use self::lookup::lookup;
pub(crate) use self::main_job::run_until_signalled;
pub use self::pipe::attach;
pub use self::protocol::{Pipelines, Protocol, per_loop};
pub use self::reconnect::Reconnect;
pub use self::server::{Server, Shape};
pub use self::set::ListenerSet;
pub use self::udp::{
    Admission, Datagram, DatagramCodec, Datagrams, Ecn, RawDatagrams, Responder, Route, Transmit, UdpListener,
    UdpProtocol, UdpSocket, handle_datagrams,
};
pub use crate::transport::ChildChannel;
