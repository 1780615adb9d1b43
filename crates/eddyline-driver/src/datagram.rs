//! Datagrams, on their way in and out.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::num::NonZero;
use std::{fmt, iter, mem};

use bytes::{Buf, BufMut};

use crate::pool;

/// The two ends of a datagram. A reply that is sent by the same route reaches the sender, from the address that it used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Route {
    /// The far end.
    pub peer: SocketAddr,
    /// Which of this machine's addresses is the near end, for a socket that is bound to all of them.
    /// `None` leaves the choice to the socket.
    pub local: Option<IpAddr>,
}

impl From<SocketAddr> for Route {
    fn from(peer: SocketAddr) -> Self {
        Self { peer, local: None }
    }
}

/// A mark for explicit congestion notification (RFC 3168).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ecn {
    /// The sender can react to congestion marks: ECT(0).
    Ect0 = 0b10,
    /// The same, as ECT(1).
    Ect1 = 0b01,
    /// A router on the way was congested.
    Ce = 0b11,
}

impl Ecn {
    /// The mark in the low two bits of a traffic class, if there is one.
    pub fn from_bits(traffic_class: u8) -> Option<Self> {
        [None, Some(Self::Ect1), Some(Self::Ect0), Some(Self::Ce)][usize::from(traffic_class & 0b11)]
    }
}

/// A datagram that has arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Datagram<'a> {
    /// Its payload.
    pub bytes: &'a [u8],
    /// Who sent it, and to which address.
    pub route: Route,
    /// Its congestion mark.
    pub ecn: Option<Ecn>,
}

/// One datagram to send, or several that go the same way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Transmit<'a> {
    /// The payload, or the payloads end to end.
    pub bytes: &'a [u8],
    /// Where they go. `None` is the peer of a connected socket.
    pub route: Option<Route>,
    /// Their congestion mark.
    pub ecn: Option<Ecn>,
    /// Cuts `bytes` into datagrams of this length, of which the last may be shorter.
    pub segment_bytes: Option<NonZero<usize>>,
}

impl<'a> Transmit<'a> {
    /// The payload of each datagram.
    #[inline]
    pub fn payloads(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        split(self.bytes, self.segment_bytes)
    }
}

/// Cuts `bytes` into segments. No bytes are one empty segment, since a datagram may be empty.
#[inline]
pub(crate) fn split(bytes: &[u8], segment_bytes: Option<NonZero<usize>>) -> impl Iterator<Item = &[u8]> {
    let (len, mut rest) = (segment_bytes.map_or(usize::MAX, NonZero::get), Some(bytes));
    iter::from_fn(move || {
        let bytes = rest?;
        let (segment, later) = bytes.split_at(len.min(bytes.len()));
        rest = (!later.is_empty()).then_some(later);
        Some(segment)
    })
}

/// Datagrams that were received together, in order.
#[derive(Default)]
pub struct Datagrams {
    /// A record for each: its fields, then its payload. So one vector from the [`pool`] holds everything.
    records: Vec<u8>,
    count: usize,
}

/// The most that a record takes besides its payload.
const MAX_FIELD_BYTES: usize = 48;

impl Datagrams {
    /// The payloads, each with its sender.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&[u8], SocketAddr)> {
        self.with_details().map(|datagram| (datagram.bytes, datagram.route.peer))
    }

    /// The datagrams with their routes and congestion marks.
    pub fn with_details(&self) -> impl ExactSizeIterator<Item = Datagram<'_>> {
        let mut rest = &self.records[..];
        (0..self.count).map(move |_| {
            let (len, ecn, port) = (rest.get_u32_ne() as usize, Ecn::from_bits(rest.get_u8()), rest.get_u16_ne());
            let peer = match get_ip(&mut rest).expect("a datagram has a sender") {
                IpAddr::V4(ip) => (ip, port).into(),
                IpAddr::V6(ip) => SocketAddrV6::new(ip, port, 0, rest.get_u32_ne()).into(),
            };
            let route = Route { peer, local: get_ip(&mut rest) };
            Datagram { bytes: rest.split_off(..len).expect("a record holds its payload"), route, ecn }
        })
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// How much memory they take.
    pub fn memory_bytes(&self) -> usize {
        self.records.len()
    }

    /// Adds a copy of `datagram`.
    pub fn push(&mut self, Datagram { bytes, route, ecn }: Datagram<'_>) {
        let records = &mut self.records;
        pool::reserve(records, MAX_FIELD_BYTES + bytes.len());
        records.put_u32_ne(bytes.len().try_into().expect("a datagram is shorter than 4 GiB"));
        records.put_u8(ecn.map_or(0, |ecn| ecn as u8));
        records.put_u16_ne(route.peer.port());
        put_ip(records, Some(route.peer.ip()));
        if let SocketAddr::V6(peer) = route.peer {
            records.put_u32_ne(peer.scope_id());
        }
        put_ip(records, route.local);
        records.extend_from_slice(bytes);
        self.count += 1;
    }

    /// Adds `later` at the end.
    pub fn append(&mut self, mut later: Self) {
        if self.is_empty() {
            mem::swap(self, &mut later);
        } else {
            pool::reserve(&mut self.records, later.records.len());
            self.records.extend_from_slice(&later.records);
            self.count += later.count;
        }
        later.clear();
    }

    /// Removes them all, and gives their memory to the thread's pool.
    pub fn clear(&mut self) {
        pool::give_back(mem::take(self).records);
    }
}

impl fmt::Debug for Datagrams {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter().map(|(bytes, sender)| (bytes.len(), sender))).finish()
    }
}

#[inline]
fn put_ip(records: &mut Vec<u8>, ip: Option<IpAddr>) {
    records.put_u8(ip.map_or(0, |ip| if ip.is_ipv4() { 4 } else { 6 }));
    match ip {
        Some(IpAddr::V4(ip)) => records.put_u32(ip.to_bits()),
        Some(IpAddr::V6(ip)) => records.put_u128(ip.to_bits()),
        None => {}
    }
}

#[inline]
fn get_ip(records: &mut &[u8]) -> Option<IpAddr> {
    match records.get_u8() {
        4 => Some(Ipv4Addr::from_bits(records.get_u32()).into()),
        6 => Some(Ipv6Addr::from_bits(records.get_u128()).into()),
        _ => None,
    }
}
