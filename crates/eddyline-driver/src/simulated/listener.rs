//! Simulated addresses, listeners and the making of connections.

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use super::stream::Stream;
use super::world::{Id, Kind, World};
use crate::sys::{errors, net};
use crate::{Address, Close, Outcome, SocketOptions};

pub(super) const FIRST_ASSIGNED_PORT: u16 = 32_768;

pub(super) struct Listener {
    /// Connections not yet accepted, with their peers' addresses.
    waiting: VecDeque<(Id, Address)>,
    receive_buffer_bytes: Option<usize>,
    only_v6: bool,
    reuse_port: bool,
    failure: Option<io::Error>,
}

impl World {
    pub(super) fn listen(&mut self, address: &Address, options: &SocketOptions) -> io::Result<(Id, Address)> {
        self.close_abandoned();
        let address = match *address {
            Address::Unnamed => return Err(net::unnamed_address()),
            Address::Ip(ip) if ip.port() == 0 => (FIRST_ASSIGNED_PORT..=u16::MAX)
                .map(|port| Address::Ip(SocketAddr::new(ip.ip(), port)))
                .find(|candidate| !self.is_taken(candidate, options.only_v6, false)),
            _ => Some(address.clone()).filter(|address| !self.is_taken(address, options.only_v6, options.reuse_port)),
        };
        let address = address.ok_or(io::Error::from_raw_os_error(errors::EADDRINUSE))?;
        let SocketOptions { receive_buffer_bytes, only_v6, reuse_port, .. } = *options;
        let listener = Listener { waiting: VecDeque::new(), receive_buffer_bytes, only_v6, reuse_port, failure: None };
        let id = self.open(address.clone(), Kind::Listener(listener));
        self.listeners.push(id);
        Ok((id, address))
    }

    /// Opens the near end of a connection, which dials at its first step.
    pub(super) fn start_connecting(&mut self, target: &Address, options: &SocketOptions) -> io::Result<Id> {
        let local = match target {
            Address::Ip(target) => Address::Ip(self.assign_source(target.ip(), options.source)),
            Address::Unix(_) => Address::Unnamed,
            Address::Unnamed => return Err(net::unnamed_address()),
        };
        Ok(self.open(local, Kind::Stream(Stream::dialling(target.clone(), options.receive_buffer_bytes))))
    }

    /// Returns the far end, if anything listens at `target`.
    pub(super) fn dial(&mut self, client: Id, target: Address) -> Option<Id> {
        let serving: Vec<Id> = self.listeners_at(&target).collect();
        let listener = *serving.get(self.random.next() as usize % serving.len().max(1))?;
        let stream = Stream::connected(client, self.listener(listener).receive_buffer_bytes);
        let server = self.open(target, Kind::Stream(stream));
        let peer = self.sockets[client].address.clone();
        self.listener(listener).waiting.push_back((server, peer));
        self.schedule(listener);
        Some(server)
    }

    pub(super) fn step_listener(&mut self, id: Id) {
        if !self.sockets[id].reading {
            return;
        }
        if let Some(error) = self.listener(id).failure.take() {
            self.sockets[id].reading = false;
            return self.report(id, Outcome::Failed(error));
        }
        while let Some((connection, peer)) = self.listener(id).waiting.pop_front() {
            self.report(id, Outcome::Accepted(self.export(connection), peer));
        }
    }

    pub(super) fn fail_listener(&mut self, address: &Address, error: io::Error) -> bool {
        let Some(id) = self.listeners_at(address).next() else { return false };
        self.listener(id).failure = Some(error);
        self.schedule(id);
        true
    }

    pub(super) fn close_listener(&mut self, id: Id, listener: Listener) {
        self.listeners.retain(|&other| other != id);
        listener.waiting.into_iter().for_each(|(connection, _)| self.close(connection, Close::Reset));
    }

    fn listener(&mut self, id: Id) -> &mut Listener {
        match &mut self.sockets[id].kind {
            Kind::Listener(listener) => listener,
            _ => unreachable!("socket {id} is not a listener"),
        }
    }

    fn all_listeners(&self) -> impl Iterator<Item = (Id, &Address, &Listener)> {
        self.listeners.iter().filter_map(|&id| match &self.sockets[id].kind {
            Kind::Listener(listener) => Some((id, &self.sockets[id].address, listener)),
            _ => None,
        })
    }

    fn listeners_at(&self, target: &Address) -> impl Iterator<Item = Id> {
        self.all_listeners().filter(|(_, bound, listener)| covers(bound, listener.only_v6, target)).map(|(id, ..)| id)
    }

    fn is_taken(&self, address: &Address, only_v6: bool, reuse_port: bool) -> bool {
        self.all_listeners().any(|(_, bound, listener)| {
            (covers(bound, listener.only_v6, address) || covers(address, only_v6, bound))
                && !(reuse_port && listener.reuse_port)
        })
    }

    /// Moves on to the next loopback address whenever the ports run out, so there is room for millions of clients.
    fn assign_source(&mut self, target: IpAddr, wanted: Option<SocketAddr>) -> SocketAddr {
        let (host, port) = (self.assigned >> 15, u16::MAX - (self.assigned & 0x7fff) as u16);
        self.assigned = self.assigned.wrapping_add(1);
        match (wanted, target) {
            (Some(wanted), _) if wanted.port() != 0 => wanted,
            (Some(wanted), _) => (wanted.ip(), port).into(),
            (None, IpAddr::V4(_)) => (Ipv4Addr::from_bits(Ipv4Addr::LOCALHOST.to_bits() + host), port).into(),
            (None, IpAddr::V6(_)) => (Ipv6Addr::from_bits(1 + u128::from(host)), port).into(),
        }
    }
}

/// Whether a socket that is bound to `bound` takes what is sent to `target`.
pub(super) fn covers(bound: &Address, only_v6: bool, target: &Address) -> bool {
    let (Address::Ip(bound), Address::Ip(target)) = (bound, target) else { return bound == target };
    let same_family = bound.is_ipv4() == target.is_ipv4() || (bound.is_ipv6() && !only_v6);
    bound.port() == target.port() && (bound.ip() == target.ip() || (bound.ip().is_unspecified() && same_family))
}
