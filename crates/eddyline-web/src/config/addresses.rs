//! Addresses to listen on, ranges of clients' addresses, and host names.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use eddyline::net::Endpoint;
use ipnet::IpNet;
use serde::Deserialize;

use super::OneOrMany;
use super::shapes::deserialize_from_text;

deserialize_from_text! {
    ListenAddress: "0.0.0.0:80",
    AddressRange: "10.0.0.0/8",
    HostPattern: "example.org",
}

#[derive(Debug)]
pub(crate) struct ListenAddress(pub(crate) Endpoint);

impl FromStr for ListenAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Ok(port) = text.parse::<u16>() {
            return Ok(Self(SocketAddr::from(([127, 0, 0, 1], port)).into()));
        }
        let is_name_and_port = |name: &str| {
            name.split_once(':').is_some_and(|(host, port)| !matches!(host, "" | "*") && port.parse::<u16>().is_ok())
        };
        match Endpoint::from(text) {
            Endpoint::Name(name) if name.split(':').next() != Some("systemd") && !is_name_and_port(&name) => {
                Err(format!(
                    "{text:?} is not an address; write it as 127.0.0.1:PORT, or as 0.0.0.0:PORT to let other machines in"
                ))
            }
            endpoint => Ok(Self(endpoint)),
        }
    }
}

/// Clients, by their addresses.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(transparent)]
pub(crate) struct AddressSet(OneOrMany<AddressRange>);

#[derive(Clone, Debug)]
enum AddressRange {
    Network(IpNet),
    /// The clients of a Unix socket, which have no address.
    Unix,
}

impl AddressSet {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `None` is a client of a Unix socket.
    pub(crate) fn contains(&self, address: Option<IpAddr>) -> bool {
        self.0.iter().any(|range| match (range, address) {
            (AddressRange::Network(network), Some(address)) => network.contains(&address.to_canonical()),
            (range, address) => matches!((range, address), (AddressRange::Unix, None)),
        })
    }
}

impl FromStr for AddressRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim_end_matches(':').eq_ignore_ascii_case("unix") {
            return Ok(Self::Unix);
        }
        let network = text.parse().or_else(|_| text.parse().map(|address: IpAddr| address.to_canonical().into()));
        network.map(Self::Network).map_err(|_| {
            format!(
                "{text:?} is not an address or a range; write \"192.0.2.7\", \"10.0.0.0/8\", \"fd00::/8\" or \"unix\""
            )
        })
    }
}

/// The hosts that a site answers for. Names are in lower case, with no final dot.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum HostPattern {
    /// A name, an IPv4 address, or an IPv6 address in brackets.
    Exact(String),
    /// Any one label in front of this name.
    Below(String),
    Any,
}

impl HostPattern {
    pub(crate) fn is_ip_address(&self) -> bool {
        matches!(self, Self::Exact(name) if name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok())
    }
}

impl FromStr for HostPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Ok(address) = text.trim_matches(['[', ']']).parse::<Ipv6Addr>() {
            return Ok(Self::Exact(format!("[{address}]")));
        }
        let lower = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let name = lower.strip_prefix("*.").unwrap_or(&lower);
        let is_label = |label: &str| {
            !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        let cure = if text == "*" {
            return Ok(Self::Any);
        } else if text == "_" {
            "write \"*\" for every other host"
        } else if name.split('.').all(is_label) {
            return Ok(if name.len() < lower.len() { Self::Below(name.into()) } else { Self::Exact(lower) });
        } else if text.contains([':', '/']) {
            "write the name alone, with no scheme, port or path; ports go in `listen` and `listen_tls`"
        } else if text.contains([' ', ',']) {
            "write each name in quotes of its own, as in [\"example.org\", \"www.example.org\"]"
        } else if !text.is_ascii() {
            "write it in the form that browsers send, which starts with xn--"
        } else {
            "write a name such as \"example.org\", or a wildcard such as \"*.example.org\""
        };
        Err(format!("{text:?} is not a host; {cure}"))
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(name) => formatter.write_str(name),
            Self::Below(name) => write!(formatter, "*.{name}"),
            Self::Any => formatter.write_str("*"),
        }
    }
}
