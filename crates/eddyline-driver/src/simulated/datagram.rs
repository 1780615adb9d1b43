//! Simulated UDP sockets. A sender puts each datagram in the receiver's bounded inbox, unless a fault loses it.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use super::listener::{FIRST_ASSIGNED_PORT, covers};
use super::world::{Id, Kind, World};
use crate::sys::errors;
use crate::{Datagram, Ecn, Outcome, Route, SocketOptions, Transmit};

const INBOX_BYTES: usize = 256 << 10;
/// What a datagram counts for in an inbox besides its payload, so that empty ones fill it too.
const OVERHEAD_BYTES: usize = 64;
/// The longest that a reordered datagram is held back.
const MAX_HOLD: Duration = Duration::from_millis(10);

pub(super) struct DatagramSocket {
    address: SocketAddr,
    peer: Option<SocketAddr>,
    only_v6: bool,
    reuse_port: bool,
    /// By the time of arrival, then by the order of sending.
    inbox: BTreeMap<(Duration, u64), Packet>,
    /// How many datagrams have ever been put in the inbox.
    arrivals: u64,
    room_bytes: usize,
    /// A datagram that it sent to its peer found no socket there.
    was_refused: bool,
}

#[derive(Clone)]
struct Packet {
    bytes: Vec<u8>,
    route: Route,
    ecn: Option<Ecn>,
}

impl World {
    pub(super) fn bind_datagram(
        &mut self,
        mut address: SocketAddr,
        options: &SocketOptions,
        count: usize,
    ) -> io::Result<(Vec<Id>, SocketAddr)> {
        self.close_abandoned();
        let in_use = || io::Error::from_raw_os_error(errors::EADDRINUSE);
        if address.port() == 0 {
            let free = (FIRST_ASSIGNED_PORT..=u16::MAX).find(|port| !self.datagram_ports.contains_key(port));
            address.set_port(free.ok_or_else(in_use)?);
        }
        let &SocketOptions { only_v6, reuse_port, receive_buffer_bytes, .. } = options;
        let conflicts = |other: &DatagramSocket| {
            (other.takes(address) || covers(&address.into(), only_v6, &other.address.into()))
                && !(reuse_port && other.reuse_port)
        };
        if self.sockets_on(address.port()).any(|(_, other)| conflicts(other)) {
            return Err(in_use());
        }
        let open = |_| {
            let (inbox, room_bytes) = (BTreeMap::new(), receive_buffer_bytes.unwrap_or(INBOX_BYTES));
            let socket = DatagramSocket {
                address,
                peer: None,
                only_v6,
                reuse_port,
                inbox,
                arrivals: 0,
                room_bytes,
                was_refused: false,
            };
            let id = self.open(address.into(), Kind::Datagram(Box::new(socket)));
            self.sockets[id].reading = false;
            self.datagram_ports.entry(address.port()).or_default().push(id);
            id
        };
        Ok(((0..count).map(open).collect(), address))
    }

    pub(super) fn connect_datagram(
        &mut self,
        peer: SocketAddr,
        options: &SocketOptions,
    ) -> io::Result<(Id, SocketAddr)> {
        let (ids, address) =
            self.bind_datagram(options.source.unwrap_or((loopback(peer.ip()), 0).into()), options, 1)?;
        self.datagram_socket(ids[0]).peer = Some(canonical(peer));
        Ok((ids[0], address))
    }

    /// Like a real socket, it sometimes takes only some of the transmits, or has no room for any.
    pub(super) fn send_datagrams(&mut self, id: Id, transmits: &[Transmit<'_>]) -> io::Result<usize> {
        if self.random.chance(self.faults.short_writes / 4.0) {
            self.report(id, Outcome::Ready(crate::Interest::Write));
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let count = self.random.part_of(transmits.len(), self.faults.short_writes);
        for (sent, transmit) in transmits[..count].iter().enumerate() {
            match self.datagram_socket(id).ends_of(transmit) {
                Ok((from, to)) => transmit.payloads().for_each(|bytes| self.carry(id, from, to, bytes, transmit.ecn)),
                Err(code) if sent == 0 => return Err(io::Error::from_raw_os_error(code)),
                Err(_) => return Ok(sent),
            }
        }
        Ok(count)
    }

    pub(super) fn step_datagram(&mut self, id: Id) {
        let (now, token) = (self.now, self.sockets[id].token);
        let Some(token) = token.filter(|_| self.sockets[id].reading) else { return };
        while let Some(Packet { bytes, route, ecn }) = self.datagram_socket(id).take_arrived(now) {
            self.reports.about(token).push_datagram(Datagram { bytes: &bytes, route, ecn });
        }
        if std::mem::take(&mut self.datagram_socket(id).was_refused) {
            self.report(id, Outcome::Undelivered(io::Error::from_raw_os_error(errors::ECONNREFUSED)));
        }
    }

    pub(super) fn close_datagram(&mut self, id: Id, socket: &DatagramSocket) {
        let sharers = self.datagram_ports.entry(socket.address.port()).or_default();
        sharers.retain(|&other| other != id);
        if sharers.is_empty() {
            self.datagram_ports.remove(&socket.address.port());
        }
    }

    /// Takes one datagram across the network, through its faults.
    fn carry(&mut self, sender: Id, from: SocketAddr, to: SocketAddr, bytes: &[u8], ecn: Option<Ecn>) {
        if self.random.chance(self.faults.lost_datagrams) {
            return;
        }
        let hears = |socket: &DatagramSocket| socket.takes(to) && socket.peer.is_none_or(|peer| peer == from);
        let candidates: Vec<Id> =
            self.sockets_on(to.port()).filter(|(_, socket)| hears(socket)).map(|(id, _)| id).collect();
        // Of sockets that share a port, the same one gets all that a peer sends.
        let Some(&receiver) = candidates.get(usize::from(from.port()) % candidates.len().max(1)) else {
            let socket = self.datagram_socket(sender);
            socket.was_refused |= socket.peer == Some(to);
            return self.schedule(sender);
        };
        let packet = Packet { bytes: bytes.to_vec(), route: self.datagram_socket(receiver).route_of(from, to), ecn };
        for _ in 0..=u8::from(self.random.chance(self.faults.duplicated_datagrams)) {
            let is_held = self.random.chance(self.faults.reordered_datagrams);
            let hold = if is_held { self.random.duration_up_to(MAX_HOLD) } else { Duration::ZERO };
            let arrival = self.now + hold;
            self.datagram_socket(receiver).put(arrival, packet.clone());
            if is_held { self.schedule_at(receiver, arrival) } else { self.schedule(receiver) }
        }
    }

    fn sockets_on(&self, port: u16) -> impl Iterator<Item = (Id, &DatagramSocket)> {
        self.datagram_ports.get(&port).into_iter().flatten().filter_map(|&id| match &self.sockets[id].kind {
            Kind::Datagram(socket) => Some((id, &**socket)),
            _ => None,
        })
    }

    fn datagram_socket(&mut self, id: Id) -> &mut DatagramSocket {
        match &mut self.sockets[id].kind {
            Kind::Datagram(socket) => socket,
            _ => panic!("socket {id} is not a datagram socket"),
        }
    }
}

impl DatagramSocket {
    fn takes(&self, target: SocketAddr) -> bool {
        covers(&canonical(self.address).into(), self.only_v6, &target.into())
    }

    /// Where a transmit leaves from and where it goes, or the error code of a kernel that refuses it.
    fn ends_of(&self, transmit: &Transmit<'_>) -> Result<(SocketAddr, SocketAddr), i32> {
        let route = transmit.route.or(self.peer.map(Route::from)).ok_or(errors::EDESTADDRREQ)?;
        if self.address.is_ipv4() && route.peer.is_ipv6() {
            return Err(errors::EAFNOSUPPORT);
        }
        let (mut to, own) = (canonical(route.peer), Some(self.address.ip()).filter(|ip| !ip.is_unspecified()));
        if to.ip().is_unspecified() {
            to.set_ip(loopback(to.ip()));
        }
        Ok((canonical((route.local.or(own).unwrap_or(loopback(to.ip())), self.address.port()).into()), to))
    }

    /// How this socket sees a datagram's ends. An IPv6 socket shows IPv4 addresses in the mapped form.
    fn route_of(&self, from: SocketAddr, to: SocketAddr) -> Route {
        let shown = |ip| match ip {
            IpAddr::V4(ip) if self.address.is_ipv6() => ip.to_ipv6_mapped().into(),
            ip => ip,
        };
        let local = self.address.ip().is_unspecified().then(|| shown(to.ip()));
        Route { peer: (shown(from.ip()), from.port()).into(), local }
    }

    fn put(&mut self, arrival: Duration, packet: Packet) {
        if let Some(room) = self.room_bytes.checked_sub(packet.bytes.len() + OVERHEAD_BYTES) {
            (self.room_bytes, self.arrivals) = (room, self.arrivals + 1);
            self.inbox.insert((arrival, self.arrivals), packet);
        }
    }

    fn take_arrived(&mut self, now: Duration) -> Option<Packet> {
        let packet = self.inbox.first_entry().filter(|first| first.key().0 <= now)?.remove();
        self.room_bytes += packet.bytes.len() + OVERHEAD_BYTES;
        Some(packet)
    }
}

fn canonical(address: SocketAddr) -> SocketAddr {
    (address.ip().to_canonical(), address.port()).into()
}

fn loopback(like: IpAddr) -> IpAddr {
    match like {
        IpAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(ip) if ip.to_ipv4_mapped().is_some() => Ipv4Addr::LOCALHOST.to_ipv6_mapped().into(),
        IpAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
    }
}
