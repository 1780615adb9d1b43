//! Channels for the connections of a protocol that runs on UDP, such as QUIC.

use std::net::SocketAddr;
use std::rc::Rc;

use super::{Route, UdpListener, UdpSocket};
use crate::Pipeline;
use crate::control::{Backpressure, Budget, Carrier, Limits};
use crate::event_loop::current;
use crate::group::Counted;
use crate::net::{ChildChannel, ConnectionEnd, EndReason};
use crate::transport::Setup;

/// A place among a server's connections, from [`UdpListener::admit`]. Dropping it gives the place back.
pub struct Admission<'a> {
    listener: &'a UdpListener,
    route: Route,
    under_cap: Counted,
}

crate::opaque_debug!(Admission<'_>);

impl UdpListener {
    /// The server's [`max_connections`](crate::Server::max_connections).
    pub fn max_connections(&self) -> usize {
        self.server.settings().max_connections
    }

    /// Counts a new connection by `route` among the server's, or reports it as refused if there is no room.
    pub fn admit(&self, route: Route) -> Option<Admission<'_>> {
        let (under_cap, others) = Counted::new(self.server.connection_count());
        if others < self.max_connections() {
            return Some(Admission { listener: self, route, under_cap });
        }
        drop(under_cap);
        self.server.settings().on_connection_end.tell_of_unopened(route.peer.into(), EndReason::Refused);
        None
    }
}

impl Admission<'_> {
    /// Like [`UdpSocket::open_channel`], with the server's limits and input budget. The channel keeps the place until it
    /// closes, and then [`on_connection_end`](crate::Server::on_connection_end) hears of it.
    pub fn open_channel(self, pipeline: Pipeline) -> ChildChannel {
        let (UdpListener { socket, server, .. }, under_cap) = (self.listener, self.under_cap);
        let channel = socket.channel(self.route, pipeline, server.settings().limits, server.input_budget().clone());
        let (server, control) = (server.clone(), channel.control().clone());
        channel.control().on_closed(move || {
            server.settings().on_connection_end.tell(|| ConnectionEnd::of(&control));
            drop(under_cap);
        });
        channel
    }
}

impl UdpSocket {
    /// Opens a channel that stands for one connection by `route`. The protocol gets an identity, timers and a waker
    /// from it, and a parent for the channels of its streams. No datagram passes through it by itself.
    pub fn open_channel(&self, route: Route, pipeline: Pipeline) -> ChildChannel {
        self.channel(route, pipeline, Limits::default(), Budget::unlimited())
    }

    fn channel(&self, route: Route, pipeline: Pipeline, limits: Limits, input_budget: Budget) -> ChildChannel {
        let local = SocketAddr::new(route.local.unwrap_or(self.0.bound.ip()), self.0.bound.port());
        let (peer, limits, backpressure) = (route.peer.into(), Rc::new(limits), Backpressure::KeepReading);
        let setup = Setup { pipeline, peer, limits, input_budget, backpressure };
        ChildChannel::carried_by(Carrier::Datagrams(Box::new(local.into())), &current(), setup)
    }
}
