//! Addresses as users give them.

use std::net::SocketAddr;
use std::{fmt, io};

use super::Address;
use super::lookup::{lookup_blocking, no_address};
use crate::stage;

/// Where to listen or connect: an [`Address`], or text such as `127.0.0.1:80`, `[::1]:80`, `example.org:80` or
/// `unix:/run/app.sock`. A server also takes `systemd` or `systemd:NAME`, for sockets that it has inherited.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Endpoint {
    /// An address that needs no lookup.
    Address(Address),
    /// `host:port`, still to be looked up.
    Name(String),
}

/// Where a server is to listen.
#[derive(PartialEq)]
pub(super) enum ListenAddress {
    Given(Address),
    /// The inherited sockets with this name, or else those that nothing asks for by name or address. They are looked
    /// for when the server binds, which a process that is sent its connections never does.
    Inherited(Option<String>),
}

impl Endpoint {
    /// Where to listen. Of a name's addresses an IPv4 one is preferred, since every client can reach it.
    pub(super) fn resolve_blocking(self) -> io::Result<ListenAddress> {
        Ok(match self {
            Self::Address(address) => ListenAddress::Given(address),
            Self::Name(name) if is_inherited(&name) => {
                ListenAddress::Inherited(name.strip_prefix("systemd:").map(str::to_owned))
            }
            Self::Name(name) => {
                let address = lookup_blocking(&name)?.into_iter().min_by_key(SocketAddr::is_ipv6);
                ListenAddress::Given(address.ok_or_else(no_address)?.into())
            }
        })
    }

    /// The same, for a caller on a loop.
    pub(super) async fn resolve(self) -> io::Result<ListenAddress> {
        match &self {
            Self::Name(name) if !is_inherited(name) => stage::spawn_blocking(|| self.resolve_blocking()).await?,
            _ => self.resolve_blocking(),
        }
    }
}

fn is_inherited(name: &str) -> bool {
    name.split(':').next() == Some("systemd")
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

impl From<&str> for Endpoint {
    fn from(text: &str) -> Self {
        match (text.strip_prefix("unix:"), text.parse::<SocketAddr>()) {
            (Some(path), _) => Self::Address(Address::Unix(path.into())),
            (None, Ok(address)) => address.into(),
            (None, Err(_)) => Self::Name(text.to_owned()),
        }
    }
}

impl From<String> for Endpoint {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<&String> for Endpoint {
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        Self::Address(address.into())
    }
}

impl From<Address> for Endpoint {
    fn from(address: Address) -> Self {
        Self::Address(address)
    }
}

impl From<&Address> for Endpoint {
    fn from(address: &Address) -> Self {
        Self::Address(address.clone())
    }
}
