//! Which header fields cross a proxy, and what it adds to them.

use std::io::Write;
use std::net::IpAddr;

use http::Version;

use super::private::authenticates_connection;
use crate::client::Message;
use crate::headers::{items, split_bytes};
use crate::{Headers, Request};

/// What a proxy has to know about a field.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Other,
    /// It is about one connection.
    HopByHop,
    /// It is hop by hop, and names further fields that are.
    Connection,
    Te,
    Upgrade,
    Authorization,
    ContentLength,
    Expect,
    Host,
    /// CGI would turn it into the variable `HTTP_PROXY`.
    Proxy,
    ForwardedFor,
    ForwardedHost,
    ForwardedProto,
    /// Any other field that says where a request came from.
    Claim,
    /// It holds a URL.
    Link,
    SetCookie,
}

impl Kind {
    #[inline]
    fn of(name: &[u8]) -> Self {
        let is = |known: &str| name.eq_ignore_ascii_case(known.as_bytes());
        match (name[0] | 0x20, name.len()) {
            (b'a', 13) if is("authorization") => Self::Authorization,
            (b'c', 10) if is("connection") => Self::Connection,
            (b'c', 14) if is("content-length") => Self::ContentLength,
            (b'c', 16) if is("content-location") => Self::Link,
            (b'e', 6) if is("expect") => Self::Expect,
            (b'f', 9) if is("forwarded") => Self::Claim,
            (b'h', 4) if is("host") => Self::Host,
            (b'h', 14) if is("http2-settings") => Self::HopByHop,
            (b'k', 10) if is("keep-alive") => Self::HopByHop,
            (b'l', 8) if is("location") => Self::Link,
            (b'p', 5) if is("proxy") => Self::Proxy,
            (b'p', 16..) if is("proxy-authenticate") || is("proxy-authorization") || is("proxy-connection") => {
                Self::HopByHop
            }
            (b'r', 7) if is("refresh") => Self::Link,
            (b's', 10) if is("set-cookie") => Self::SetCookie,
            (b't', 2) if is("te") => Self::Te,
            (b't', 17) if is("transfer-encoding") => Self::HopByHop,
            (b'u', 7) if is("upgrade") => Self::Upgrade,
            (b'x', 15) if is("x-forwarded-for") => Self::ForwardedFor,
            (b'x', 16) if is("x-forwarded-host") => Self::ForwardedHost,
            (b'x', 17) if is("x-forwarded-proto") => Self::ForwardedProto,
            (b'x', 9..) if starts_like(name, "x-forwarded-") || starts_like(name, "x-real-ip") => Self::Claim,
            _ => Self::Other,
        }
    }

    fn is_hop_by_hop(self) -> bool {
        matches!(self, Self::HopByHop | Self::Connection | Self::Te | Self::Upgrade)
    }
}

/// CGI and its heirs read an underscore as a dash.
fn starts_like(name: &[u8], start: &str) -> bool {
    let fold = |&byte: &u8| if byte == b'_' { b'-' } else { byte.to_ascii_lowercase() };
    name.iter().map(fold).take(start.len()).eq(start.bytes())
}

/// The fields that `Connection` declares to be hop by hop, besides those that always are.
fn named_by_connection<'h>(headers: &'h Headers<'_>) -> Vec<&'h [u8]> {
    let is_usual = |name: &[u8]| name.eq_ignore_ascii_case(b"close") || name.eq_ignore_ascii_case(b"keep-alive");
    headers.get_all("connection").flat_map(items).filter(|name| !is_usual(name)).collect()
}

fn is_among(name: &[u8], names: &[&[u8]]) -> bool {
    names.iter().any(|other| name.eq_ignore_ascii_case(other))
}

/// What a proxy does with the fields of requests.
#[derive(Clone, Copy)]
pub(super) struct Policy {
    pub(super) keeps_host: bool,
    pub(super) trusts_forwarded: bool,
    /// The back ends speak HTTP/2, on which gRPC servers need to hear that the client takes trailers.
    pub(super) passes_te: bool,
}

/// What the fields of a request say about its relaying.
#[derive(Default)]
pub(super) struct Findings {
    pub(super) expects_continue: bool,
    /// The protocols that the back end is asked to switch to, separated by commas.
    pub(super) upgrade: Option<String>,
}

/// Adds the fields of `request` that are meant for the back end to `message`, and those that say where it came from.
pub(super) fn copy_request(request: &Request<'_>, policy: Policy, message: &mut Message) -> Findings {
    let (given, mut findings) = (request.headers(), Findings::default());
    let named = named_by_connection(given);
    let (mut host, mut has_forwarded_host, mut has_forwarded_proto) = (&[][..], false, false);
    for line in given.lines() {
        let (name, value) = split_bytes(line);
        let is_copied = match Kind::of(name) {
            Kind::Host => {
                host = value;
                false
            }
            Kind::Te if policy.passes_te && items(value).any(|item| item.eq_ignore_ascii_case(b"trailers")) => {
                message.push("te", b"trailers");
                false
            }
            Kind::Expect => {
                findings.expects_continue = request.version() != Version::HTTP_10;
                false
            }
            _ if is_among(name, &named) => false,
            Kind::Authorization => {
                message.continues_handshake |= authenticates_connection(value);
                true
            }
            Kind::ForwardedHost if policy.trusts_forwarded => {
                has_forwarded_host = true;
                true
            }
            Kind::ForwardedProto if policy.trusts_forwarded => {
                has_forwarded_proto = true;
                true
            }
            Kind::Claim => policy.trusts_forwarded,
            Kind::Other | Kind::Link | Kind::SetCookie => true,
            _ => false,
        };
        if is_copied {
            message.push_line(line);
        }
    }

    message.has_host = policy.keeps_host && !host.is_empty();
    if message.has_host {
        message.push("host", host);
    }
    push_forwarded_for(request, policy, message);
    if !has_forwarded_host && !host.is_empty() {
        message.push("x-forwarded-host", host);
    }
    if !has_forwarded_proto {
        message.push("x-forwarded-proto", if request.connection().secure { b"https" } else { b"http" });
    }
    message.push("via", via(request.version()).as_bytes());
    if is_among(b"upgrade", &named) && request.version() != Version::HTTP_10 {
        findings.upgrade = protocols_to_relay(given);
    }
    findings
}

fn push_forwarded_for(request: &Request<'_>, policy: Policy, message: &mut Message) {
    let mut room = [0; MAX_ADDRESS_BYTES];
    let peer = request.connection().peer.map(|peer| spell(peer.ip().to_canonical(), &mut room));
    if policy.trusts_forwarded {
        let chain = Vec::from_iter(request.headers().get_all("x-forwarded-for").flat_map(items).chain(peer));
        if !chain.is_empty() {
            message.push("x-forwarded-for", &chain.join(&b", "[..]));
        }
    } else if let Some(peer) = peer {
        message.push("x-forwarded-for", peer);
    }
}

const MAX_ADDRESS_BYTES: usize = "ffff:ffff:ffff:ffff:ffff:ffff:255.255.255.255".len();

fn spell(address: IpAddr, room: &mut [u8; MAX_ADDRESS_BYTES]) -> &[u8] {
    let mut rest = &mut room[..];
    let written = match address {
        // `Display` takes as long as all the other fields together.
        IpAddr::V4(address) => {
            address.octets().into_iter().zip([&b""[..], b".", b".", b"."]).try_for_each(|(octet, dot)| {
                rest.write_all(dot).and_then(|()| rest.write_all(itoa::Buffer::new().format(octet).as_bytes()))
            })
        }
        IpAddr::V6(address) => write!(rest, "{address}"),
    };
    written.expect("there is room for any address");
    let len = MAX_ADDRESS_BYTES - rest.len();
    &room[..len]
}

fn via(version: Version) -> &'static str {
    match version {
        Version::HTTP_10 => "1.0 eddyline",
        Version::HTTP_2 => "2 eddyline",
        Version::HTTP_3 => "3 eddyline",
        _ => "1.1 eddyline",
    }
}

/// A tunnel that carries HTTP itself would reach every path of the back end, past any guard, so those are left out.
fn protocols_to_relay(headers: &Headers<'_>) -> Option<String> {
    let carries_http = |protocol: &str| ["h2", "http", "tls"].iter().any(|name| starts_like(protocol.as_bytes(), name));
    let protocols = Vec::from_iter(headers.list("upgrade").filter(|protocol| !carries_http(protocol)));
    (!protocols.is_empty()).then(|| protocols.join(", "))
}

/// Removes the fields of a response that are about the back end's connection. Returns whether any of the others holds
/// a URL, or is a cookie while `cookies_need_paths`.
pub(super) fn strip_response(headers: &mut Headers<'static>, cookies_need_paths: bool) -> bool {
    let (mut has_hop_by_hop, mut has_link) = (false, false);
    for line in headers.lines() {
        let kind = Kind::of(split_bytes(line).0);
        has_hop_by_hop |= kind.is_hop_by_hop();
        has_link |= kind == Kind::Link || (kind == Kind::SetCookie && cookies_need_paths);
    }
    if has_hop_by_hop {
        let named = named_by_connection(headers);
        *headers = headers.filtered(|name| !Kind::of(name).is_hop_by_hop() && !is_among(name, &named));
    }
    has_link
}
