//! One UDP socket and the connections that use it.

use std::cell::RefCell;
use std::io;
use std::num::NonZero;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use bytes::BytesMut;
use eddyline::channel::Control;
use eddyline::event_loop::{contain_panic, is_simulated};
use eddyline::net::{ChildChannel, Datagram, Ecn, Route, Transmit, UdpSocket};
use eddyline::{Error, task};
use quinn_proto::{
    ConnectionHandle, DatagramEvent, EcnCodepoint, EndpointConfig, EndpointEvent, Incoming, ServerConfig,
};

use super::Streams;
use super::ids::LONG_HEADER;

const SOCKET_BUFFER_BYTES: usize = 4 << 20;
/// The most datagrams, and the most bytes, that the kernel cuts from one transmit.
const MAX_SEGMENTS: usize = 64;
const MAX_TRANSMIT_BYTES: usize = 65_507;
/// How much one connection sends before the others have their turns.
const TURN_BYTES: usize = 256 << 10;

pub(super) struct Endpoint {
    socket: UdpSocket,
    /// A client's socket is connected, and so takes no destination.
    is_connected: bool,
    pub(super) quinn: RefCell<quinn_proto::Endpoint>,
    /// By quinn's handles, which are small numbers that it reuses.
    connections: RefCell<Vec<Option<Entry>>>,
    /// Where packets are built.
    buffer: RefCell<Vec<u8>>,
    /// The connections that wait for the kernel to have room.
    blocked: RefCell<Vec<Control>>,
}

struct Entry {
    streams: Streams,
    _channel: ChildChannel,
}

impl Endpoint {
    pub(super) fn new(
        socket: UdpSocket,
        mut config: EndpointConfig,
        server: Option<ServerConfig>,
    ) -> io::Result<Rc<Self>> {
        socket.grow_buffers(SOCKET_BUFFER_BYTES)?;
        // Probing for larger packets tells nothing if they may be fragmented.
        let may_probe = socket.forbid_fragmentation().is_ok();
        config.supported_versions(vec![1]).rng_seed(is_simulated().then_some([0; 32]));
        let is_connected = server.is_none();
        let quinn = quinn_proto::Endpoint::new(Arc::new(config), server.map(Arc::new), may_probe, None).into();
        let (connections, buffer, blocked) = Default::default();
        Ok(Rc::new(Self { socket, is_connected, quinn, connections, buffer, blocked }))
    }

    /// Gives a datagram to its connection, or returns the new connection that it asks for.
    pub(super) fn receive(&self, Datagram { bytes, route, ecn }: Datagram<'_>, now: Instant) -> Option<Incoming> {
        let ecn = ecn.and_then(|ecn| EcnCodepoint::from_bits(ecn as u8));
        let (packets, mut response) = (BytesMut::from(bytes), Vec::new());
        let event = self.quinn.borrow_mut().handle(now, route.peer, route.local, ecn, packets, &mut response);
        match event? {
            DatagramEvent::NewConnection(incoming) => return Some(incoming),
            // That would be a stateless reset. A packet that was overtaken may bear an id that the peer has retired
            // since, and some peers take the reset for that id as the end of their connection.
            DatagramEvent::Response(_) if bytes[0] & LONG_HEADER == 0 => {}
            DatagramEvent::Response(transmit) => self.send(&transmit, &response),
            DatagramEvent::ConnectionEvent(handle, event) => {
                let connections = self.connections.borrow();
                let streams = &connections.get(handle.0)?.as_ref()?.streams;
                let handled = contain_panic(|| {
                    let mut state = streams.change();
                    state.last_heard = now;
                    state.receive_window.note_arrived(bytes.len());
                    state.quinn.handle_event(event);
                });
                if handled.is_none() {
                    streams.control().abort(Error::Panicked("while a QUIC packet was being read".into()));
                }
            }
        }
        None
    }

    /// Sends what a connection has, as far as its turn goes. It is woken when it may send the rest.
    pub(super) fn transmit(self: &Rc<Self>, quinn: &mut quinn_proto::Connection, control: &Control, now: Instant) {
        let (buffer, mut sent_bytes) = (&mut *self.buffer.borrow_mut(), 0);
        while sent_bytes < TURN_BYTES {
            if !self.socket.is_writable() && !quinn.is_closed() {
                return self.wake_when_writable(control);
            }
            buffer.clear();
            let max_datagrams = (MAX_TRANSMIT_BYTES / usize::from(quinn.current_mtu())).min(MAX_SEGMENTS);
            let Some(transmit) = quinn.poll_transmit(now, max_datagrams, buffer) else { return };
            self.send(&transmit, buffer);
            sent_bytes += transmit.size;
        }
        control.wake();
    }

    /// A datagram that cannot be queued is as good as lost on the way, and QUIC recovers from that.
    pub(super) fn send(&self, transmit: &quinn_proto::Transmit, buffer: &[u8]) {
        _ = self.socket.transmit(&Transmit {
            bytes: &buffer[..transmit.size],
            route: (!self.is_connected).then_some(Route { peer: transmit.destination, local: transmit.src_ip }),
            ecn: transmit.ecn.and_then(|ecn| Ecn::from_bits(ecn as u8)),
            segment_bytes: transmit.segment_size.and_then(NonZero::new),
        });
    }

    fn wake_when_writable(self: &Rc<Self>, control: &Control) {
        let mut blocked = self.blocked.borrow_mut();
        if blocked.is_empty() {
            let endpoint = self.clone();
            task::spawn_background(async move {
                _ = endpoint.socket.flush().await;
                endpoint.blocked.take().iter().for_each(Control::wake);
            });
        }
        if blocked.last().is_none_or(|last| last.id() != control.id()) {
            blocked.push(control.clone());
        }
    }

    /// Keeps a connection until its driver calls [`remove`](Self::remove).
    pub(super) fn insert(&self, handle: ConnectionHandle, streams: Streams, channel: ChildChannel) {
        streams.set_control(channel.control().clone());
        // No bytes pass through the channel, so when it closes it has no end of input to wait for.
        channel.end_input();
        let mut connections = self.connections.borrow_mut();
        let len = connections.len().max(handle.0 + 1);
        connections.resize_with(len, || None);
        connections[handle.0] = Some(Entry { streams, _channel: channel });
    }

    pub(super) fn remove(&self, handle: ConnectionHandle) {
        self.quinn.borrow_mut().handle_event(handle, EndpointEvent::drained());
        let _entry = self.connections.borrow_mut().get_mut(handle.0).and_then(Option::take);
    }

    pub(super) fn connections(&self) -> Vec<Streams> {
        self.connections.borrow().iter().flatten().map(|entry| entry.streams.clone()).collect()
    }
}
