//! UDP. Datagrams are received in batches, and those sent in one turn leave together.

use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

pub use eddyline_driver::sys::datagram::Batch as Datagrams;
use eddyline_driver::sys::datagram::{self, Queue};
use eddyline_driver::sys::errors::is_about_a_peer;

use crate::error::panic_message;
use crate::event_loop::current;
use crate::task::{self, JoinHandle};
use crate::watch::{Interest, Watch};

/// The most that waits for room in the kernel before sends are refused.
const MAX_QUEUED_BYTES: usize = 4 << 20;
/// This much is sent without waiting for the end of the turn.
const EAGER_BYTES: usize = 64 << 10;
const MAX_V4_BYTES: usize = 65_507;
const MAX_V6_BYTES: usize = 65_527;

/// A UDP socket on the current loop. Clones share it.
#[derive(Clone)]
pub struct UdpSocket(Rc<Shared>);

crate::opaque_debug!(UdpSocket);

struct Shared {
    socket: Watch<std::net::UdpSocket>,
    is_v4: bool,
    queue: RefCell<Queue>,
    /// A task has been started that will send the queue.
    flushing: Cell<bool>,
    /// Why a queued datagram was dropped, until `flush` reports it.
    failure: Cell<Option<io::Error>>,
}

impl UdpSocket {
    /// Binds a socket. Port 0 picks a free one.
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        Self::from_std(std::net::UdpSocket::bind(address).map_err(|error| cannot("bind", address, &error))?)
    }

    /// A socket on a free port that sends to `peer` and hears from no one else.
    pub fn connect(peer: SocketAddr) -> io::Result<Self> {
        let any = if peer.is_ipv4() { IpAddr::from(Ipv4Addr::UNSPECIFIED) } else { IpAddr::from([0; 16]) };
        let socket = Self::bind((any, 0).into())?;
        socket.as_std().connect(peer).map_err(|error| cannot("connect to", peer, &error))?;
        Ok(socket)
    }

    /// Joins a multicast group on a port that other members on this machine can share.
    ///
    /// An IPv4 group uses the interface that has the address `interface`, and an IPv6 group the one in its scope id.
    /// Where those are unspecified, the system chooses.
    pub fn multicast(group: SocketAddr, interface: Ipv4Addr) -> io::Result<Self> {
        Self::from_std(datagram::join(group, interface).map_err(|error| cannot("join", group, &error))?)
    }

    /// Takes over a bound socket.
    pub fn from_std(socket: std::net::UdpSocket) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self(Rc::new(Shared {
            is_v4: socket.local_addr()?.is_ipv4(),
            socket: Watch::new(socket)?,
            queue: RefCell::default(),
            flushing: Cell::new(false),
            failure: Cell::new(None),
        })))
    }

    /// The socket itself, for options such as broadcast, hop limits and further groups.
    pub fn as_std(&self) -> &std::net::UdpSocket {
        self.0.socket.get_ref()
    }

    /// The address that it is bound to.
    pub fn local_address(&self) -> io::Result<SocketAddr> {
        self.as_std().local_addr()
    }

    /// Queues a datagram, which leaves in this turn or the next. Nobody has to call [`flush`](Self::flush).
    ///
    /// # Errors
    ///
    /// `InvalidInput` if it is too long for UDP, and `WouldBlock` if 4 MiB already wait.
    pub fn send_to(&self, datagram: &[u8], target: SocketAddr) -> io::Result<()> {
        self.enqueue(datagram, Some(target))
    }

    /// Like [`send_to`](Self::send_to), to the peer of a connected socket.
    pub fn send(&self, datagram: &[u8]) -> io::Result<()> {
        self.enqueue(datagram, None)
    }

    /// Waits until the kernel has taken every queued datagram. Fails if it refused one since the last call.
    pub async fn flush(&self) -> io::Result<()> {
        self.0.socket.write_with(|_| self.0.send_queued()).await?;
        self.0.failure.take().map_or(Ok(()), Err)
    }

    /// Waits for datagrams, and puts at least one in `datagrams` in place of what it held.
    ///
    /// On a connected socket `ConnectionRefused` means that an earlier datagram found no listener; it can still be used.
    pub async fn receive(&self, datagrams: &mut Datagrams) -> io::Result<()> {
        if !self.0.socket.read_with(|socket| datagrams.fill_from(socket)).await? {
            self.0.socket.expect_to_block(Interest::Read);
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
            let mut datagrams = Datagrams::default();
            loop {
                match socket.receive(&mut datagrams).await {
                    Err(error) if is_about_a_peer(&error) => continue,
                    result => result.inspect_err(|error| tracing::error!(%error, "cannot receive datagrams"))?,
                }
                for (bytes, sender) in datagrams.iter() {
                    if let Err(panic) = catch_unwind(AssertUnwindSafe(|| callback(bytes, sender, &socket))) {
                        current().note_panic(&panic_message(&*panic));
                    }
                }
            }
        })
    }

    fn enqueue(&self, datagram: &[u8], target: Option<SocketAddr>) -> io::Result<()> {
        let (shared, len) = (&self.0, datagram.len());
        let max = if shared.is_v4 { MAX_V4_BYTES } else { MAX_V6_BYTES };
        if len > max {
            return Err(io::Error::new(
                ErrorKind::InvalidInput,
                format!("a datagram of {len} bytes exceeds UDP's {max}"),
            ));
        }
        let queued = shared.queue.borrow().bytes();
        if queued >= EAGER_BYTES && shared.send_queued().is_err() && queued >= MAX_QUEUED_BYTES {
            return Err(io::Error::new(ErrorKind::WouldBlock, "the socket's send queue is full; await `flush`"));
        }
        shared.queue.borrow_mut().push(datagram, target);
        if !shared.flushing.replace(true) {
            let shared = shared.clone();
            task::spawn_finishing(async move {
                let result = shared.socket.write_with(|_| shared.send_queued()).await;
                shared.flushing.set(false);
                result
            });
        }
        Ok(())
    }
}

impl Shared {
    /// Fails only with `WouldBlock`. A datagram that the kernel refuses is dropped, so that it holds up no other.
    fn send_queued(&self) -> io::Result<()> {
        let mut queue = self.queue.borrow_mut();
        while !queue.is_empty() {
            let Err(error) = queue.send_some(self.socket.get_ref()) else { continue };
            match error.kind() {
                ErrorKind::WouldBlock => return Err(error),
                // This is news of an earlier datagram, and is told once.
                ErrorKind::ConnectionRefused => {}
                _ => queue.discard(1),
            }
            tracing::debug!(%error, "a datagram was not delivered");
            self.failure.set(self.failure.take().or(Some(error)));
        }
        Ok(())
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let _ = self.send_queued();
    }
}

fn cannot(verb: &str, address: SocketAddr, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot {verb} UDP address {address}: {error}"))
}
