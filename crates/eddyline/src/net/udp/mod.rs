//! UDP. Datagrams are received in batches, and those sent in one turn leave together.

mod admission;
mod handler;
pub(super) mod listener;
mod queue;
mod siblings;
mod state;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::rc::Rc;

use eddyline_driver::Socket;
use eddyline_driver::sys::datagram;
pub use eddyline_driver::{Datagram, Datagrams, Ecn, Route, Transmit};

pub use self::admission::Admission;
pub use self::handler::{DatagramCodec, RawDatagrams, Responder, handle_datagrams};
pub use self::listener::{UdpListener, UdpProtocol};
use self::state::{Received, State};
use super::SocketOptions;
use crate::error::while_doing;
use crate::event_loop::{contain_panic, current};
use crate::task::{self, JoinHandle};

const MAX_V4_BYTES: usize = 65_507;
const MAX_V6_BYTES: usize = 65_527;

/// A UDP socket on the current loop. Clones share it, and it closes when the last has gone and its queue has been sent.
#[derive(Clone)]
pub struct UdpSocket(Rc<Shared>);

crate::opaque_debug!(UdpSocket);

struct Shared {
    state: Rc<State>,
    /// A duplicate of the driver's descriptor. A simulated socket has none.
    duplicate: Option<std::net::UdpSocket>,
    bound: SocketAddr,
    /// The route of the datagram that a callback is handling.
    current_route: Cell<Option<Route>>,
    /// For a wildcard socket, the address that each sender used in the batch that `receive` gave last.
    recent_routes: RefCell<HashMap<SocketAddr, IpAddr>>,
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.state.finish();
    }
}

impl UdpSocket {
    /// Binds a socket. Port 0 picks a free one.
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        Self::bind_with(address, &SocketOptions::default())
    }

    /// Like [`bind`](Self::bind), with options such as the size of the kernel's buffers.
    pub fn bind_with(address: SocketAddr, options: &SocketOptions) -> io::Result<Self> {
        let bound = current().driver().bind_datagram(address, options, 1);
        let (mut sockets, bound) = bound.map_err(|error| cannot("bind", address, error))?;
        Self::attach(sockets.remove(0), bound)
    }

    /// A socket on a free port that sends to `peer` and hears from no one else.
    pub fn connect(peer: SocketAddr) -> io::Result<Self> {
        let connected = current().driver().connect_datagram(peer, &SocketOptions::default());
        let (socket, bound) = connected.map_err(|error| cannot("connect to", peer, error))?;
        Self::attach(socket, bound)
    }

    /// Joins a multicast group on a port that other members on this machine can share.
    ///
    /// An IPv4 group uses the interface that has the address `interface`, and an IPv6 group the one in its scope id.
    /// Where those are unspecified, the system chooses. A simulated network has no groups.
    pub fn multicast(group: SocketAddr, interface: Ipv4Addr) -> io::Result<Self> {
        Self::from_std(datagram::join(group, interface).map_err(|error| cannot("join", group, error))?)
    }

    /// Takes over a bound socket.
    pub fn from_std(socket: std::net::UdpSocket) -> io::Result<Self> {
        let bound = socket.local_addr()?;
        Self::attach(Socket::Os(socket.into()), bound)
    }

    /// The socket itself, for options such as broadcast, hop limits and further groups. Do not receive from it.
    ///
    /// # Panics
    ///
    /// On a simulated loop, which has no real sockets.
    pub fn as_std(&self) -> &std::net::UdpSocket {
        self.0.duplicate.as_ref().expect("a simulated UDP socket is not one of the operating system's")
    }

    /// The address that it is bound to.
    pub fn local_address(&self) -> io::Result<SocketAddr> {
        self.0.duplicate.as_ref().map_or(Ok(self.0.bound), std::net::UdpSocket::local_addr)
    }

    /// Makes a datagram that is too large for its path get lost instead of fragmented, for a protocol such as QUIC that
    /// probes the path's size itself.
    pub fn forbid_fragmentation(&self) -> io::Result<()> {
        self.0.duplicate.as_ref().map_or(Ok(()), datagram::forbid_fragmentation)
    }

    /// Asks the kernel for at least this much room for arriving and for leaving datagrams, as far as the system allows.
    /// The usual 208 KiB overflows in a few milliseconds of bulk transfer.
    pub fn grow_buffers(&self, bytes: usize) -> io::Result<()> {
        self.0.duplicate.as_ref().map_or(Ok(()), |socket| datagram::grow_buffers(socket, bytes))
    }

    /// Queues a datagram, which leaves in this turn or the next. Nobody has to call [`flush`](Self::flush).
    ///
    /// If `target` sent the datagram that is being handled, or one of those that [`receive`](Self::receive) gave last, the
    /// reply leaves from the address that it was sent to. For a later reply, keep the [`Route`] and use
    /// [`transmit`](Self::transmit).
    ///
    /// # Errors
    ///
    /// `InvalidInput` if it is too long for UDP, and `WouldBlock` if 4 MiB already wait.
    pub fn send_to(&self, datagram: &[u8], target: SocketAddr) -> io::Result<()> {
        let route = self
            .0
            .current_route
            .get()
            .filter(|route| route.peer == target)
            .unwrap_or_else(|| Route { peer: target, local: self.0.recent_routes.borrow().get(&target).copied() });
        self.transmit(&Transmit { bytes: datagram, route: Some(route), ..Transmit::default() })
    }

    /// Like [`send_to`](Self::send_to), to the peer of a connected socket.
    pub fn send(&self, datagram: &[u8]) -> io::Result<()> {
        self.transmit(&Transmit { bytes: datagram, ..Transmit::default() })
    }

    /// Like [`send_to`](Self::send_to), with a source address, a congestion mark or several datagrams at once.
    /// After an error none of them has been queued.
    pub fn transmit(&self, transmit: &Transmit<'_>) -> io::Result<()> {
        let len = transmit.payloads().next().map_or(0, <[u8]>::len);
        let max = if self.0.bound.is_ipv4() { MAX_V4_BYTES } else { MAX_V6_BYTES };
        if len > max {
            let message = format!("a datagram of {len} bytes exceeds UDP's {max}");
            return Err(io::Error::new(ErrorKind::InvalidInput, message));
        }
        self.0.state.enqueue(transmit)
    }

    /// Whether the kernel had room for all that it was last offered. If not, a sender that can wait awaits
    /// [`flush`](Self::flush) before it makes more datagrams.
    pub fn is_writable(&self) -> bool {
        !self.0.state.is_blocked()
    }

    /// Whether the socket is of no more use. Until then, an error from [`receive`](Self::receive) is only news of an
    /// earlier datagram.
    pub fn has_failed(&self) -> bool {
        self.0.state.check().is_err()
    }

    /// Waits until the kernel has taken every queued datagram. Fails if it refused one since the last call.
    pub async fn flush(&self) -> io::Result<()> {
        self.0.state.flushed().await
    }

    /// Waits for datagrams, and puts at least one in `datagrams` in place of what it held. Dropping the future loses none.
    ///
    /// On a connected socket `ConnectionRefused` means that an earlier datagram found no listener; it can still be used.
    pub async fn receive(&self, datagrams: &mut Datagrams) -> io::Result<()> {
        datagrams.clear();
        if let Received::Undelivered(error) = self.0.state.receive(datagrams).await? {
            return Err(error);
        }
        if self.0.bound.ip().is_unspecified() {
            let mut routes = self.0.recent_routes.borrow_mut();
            routes.clear();
            routes
                .extend(datagrams.with_details().filter_map(|Datagram { route, .. }| Some((route.peer, route.local?))));
        }
        Ok(())
    }

    /// Calls `callback` with each datagram and its sender, until the returned task is aborted.
    ///
    /// News of datagrams that were not delivered is skipped, and a panic costs only the datagram that caused it.
    pub fn on_datagram(
        &self,
        mut callback: impl FnMut(&[u8], SocketAddr, &Self) + 'static,
    ) -> JoinHandle<io::Result<()>> {
        let socket = self.clone();
        task::spawn(async move {
            let error = socket.for_each(|datagram| callback(datagram.bytes, datagram.route.peer, &socket)).await;
            tracing::error!(%error, "cannot receive datagrams");
            Err(error)
        })
    }

    /// Calls `callback` with each datagram, until the socket fails.
    async fn for_each(&self, mut callback: impl FnMut(Datagram<'_>)) -> io::Error {
        let mut datagrams = Datagrams::default();
        loop {
            if let Err(error) = self.0.state.receive(&mut datagrams).await {
                return error;
            }
            for datagram in datagrams.with_details() {
                self.0.current_route.set(Some(datagram.route));
                contain_panic(|| callback(datagram));
            }
            self.0.current_route.set(None);
            datagrams.clear();
        }
    }

    fn attach(socket: Socket, bound: SocketAddr) -> io::Result<Self> {
        let duplicate = match &socket {
            Socket::Os(descriptor) => Some(descriptor.try_clone()?.into()),
            Socket::Virtual(_) => None,
        };
        let (current_route, recent_routes) = Default::default();
        Ok(Self(Rc::new(Shared { state: State::attach(socket)?, duplicate, bound, current_route, recent_routes })))
    }
}

fn cannot(verb: &str, address: SocketAddr, error: io::Error) -> io::Error {
    while_doing(format_args!("{verb} UDP address {address}"), error)
}
