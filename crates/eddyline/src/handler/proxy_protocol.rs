//! HAProxy's PROXY protocol, versions 1 and 2: a header in which a load balancer names the real client.

use std::cell::RefCell;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ppp::{PartialResult, v1, v2};

use crate::channel::Control;
use crate::net::{Address, Pipelines, Protocol};
use crate::pipeline::{Context, Input, Payload, Sink, Stream, Tail};
use crate::{Application, Channel, Error, Handler, Pipeline, time};

const MAX_TEXT_BYTES: usize = 107;

/// A [`Protocol`] that requires a PROXY header of either version, and then speaks another protocol.
///
/// That protocol's pipeline is made after the header, so [`Control::peer_address`] gives it the real client from its
/// first call. The whole [`ProxyHeader`] is in the channel's [`state`](Control::state). A connection without a header
/// is closed: were it optional, any client could claim any address.
///
/// ```no_run
/// use eddyline::{Pipeline, Server, codec::Lines, handler::ProxyProtocol};
///
/// let who_am_i = || {
///     Pipeline::new().then(Lines::new()).handle(|_, channel| channel.write(channel.peer_address().to_string()))
/// };
/// Server::bind("127.0.0.1:7000")?.run(ProxyProtocol::before(who_am_i))?;
/// # std::io::Result::Ok(())
/// ```
#[must_use = "give it to a server"]
pub struct ProxyProtocol {
    inner: Arc<dyn Protocol>,
    is_trusted: Box<dyn Fn(&Address) -> bool + Send + Sync>,
    timeout: Duration,
}

crate::opaque_debug!(ProxyProtocol);

impl ProxyProtocol {
    /// Reads the header, and hands what follows it to `protocol`.
    pub fn before(protocol: impl Protocol) -> Self {
        Self { inner: Arc::new(protocol), is_trusted: Box::new(is_internal), timeout: Duration::from_secs(10) }
    }

    /// Which peers may send a header; others are closed. By default Unix sockets, and loopback, private, shared
    /// (100.64.0.0/10) and link-local addresses.
    pub fn trusting(mut self, is_trusted: impl Fn(&Address) -> bool + Send + Sync + 'static) -> Self {
        self.is_trusted = Box::new(is_trusted);
        self
    }

    /// How long the header may take. 10 s by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }
}

fn is_internal(peer: &Address) -> bool {
    peer.as_ip().is_none_or(|peer| match peer.ip().to_canonical() {
        IpAddr::V4(ip) => {
            ip.is_loopback() || ip.is_private() || ip.is_link_local() || matches!(ip.octets(), [100, 64..128, ..])
        }
        IpAddr::V6(ip) => ip.is_loopback() || ip.is_unique_local() || ip.is_unicast_link_local(),
    })
}

impl Protocol for ProxyProtocol {
    fn on_loop(self: Arc<Self>) -> Pipelines {
        let next = Rc::new(RefCell::new(self.inner.clone().on_loop()));
        Box::new(move || Pipeline::new().finish(AwaitHeader { settings: self.clone(), next: next.clone() }))
    }
}

struct AwaitHeader {
    settings: Arc<ProxyProtocol>,
    next: Rc<RefCell<Pipelines>>,
}

impl Application<Stream> for AwaitHeader {
    fn opened(&mut self, channel: &mut Channel<'_, Stream>) {
        let peer = channel.peer_address();
        if !(self.settings.is_trusted)(&peer) {
            let refusal = format!("{peer} may not send a PROXY header; allow it with `ProxyProtocol::trusting`");
            tracing::warn!("{refusal}");
            return channel.fail(Error::other(refusal));
        }
        channel.set_timer(time::later(time::now(), self.settings.timeout));
    }

    fn read(&mut self, input: Input<'_>, channel: &mut Channel<'_, Stream>) {
        match ProxyHeader::parse(input.bytes()) {
            Ok(Some((header, len))) => {
                input.take(len);
                if let Some((source, _)) = header.addresses {
                    channel.set_peer_address(source.into());
                }
                channel.set_state(header);
                channel.switch_application(self.next.borrow_mut()());
            }
            Ok(None) => {}
            Err(error) => channel.fail(error),
        }
    }

    fn timer(&mut self, channel: &mut Channel<'_, Stream>) {
        channel.fail(Error::Idle(self.settings.timeout));
    }
}

/// What a proxy says about a connection.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ProxyHeader {
    /// The client, and the address that it connected to. `None` for the proxy's own connections, such as health
    /// checks, and for clients that have no IP address.
    pub addresses: Option<(SocketAddr, SocketAddr)>,
    /// Version 2's further fields, each a type and a value. A checksum among them is not verified.
    pub fields: Vec<(u8, Vec<u8>)>,
}

impl ProxyHeader {
    /// Describes an accepted channel, to pass on. If it came through a proxy itself, these are that one's addresses.
    pub fn describing(channel: &Control) -> Self {
        let own = || Some((channel.peer_address().as_ip()?, channel.local_address().ok()?.as_ip()?));
        let addresses = channel.state::<Self>().and_then(|header| header.addresses).or_else(own);
        Self { addresses, fields: Vec::new() }
    }

    /// A handler that sends this header as text, without its fields. It goes at the bottom, below TLS.
    pub fn send_v1(&self) -> SendProxyHeader {
        SendProxyHeader(self.same_family().map_or(v1::Addresses::Unknown, Into::into).to_string().into())
    }

    /// A handler that sends this header in binary. It goes at the bottom, below TLS.
    ///
    /// # Errors
    /// If the fields take more than 64 KiB.
    pub fn send_v2(&self) -> io::Result<SendProxyHeader> {
        let (command, protocol, addresses) = match self.same_family() {
            Some(pair) => (v2::Command::Proxy, v2::Protocol::Stream, pair.into()),
            None => (v2::Command::Local, v2::Protocol::Unspecified, v2::Addresses::Unspecified),
        };
        let builder = v2::Builder::with_addresses(v2::Version::Two | command, protocol, addresses);
        let builder = self.fields.iter().try_fold(builder, |builder, (kind, value)| builder.write_tlv(*kind, value));
        let too_long = |_| io::Error::new(io::ErrorKind::InvalidInput, "a PROXY header's fields exceed 64 KiB");
        builder.and_then(v2::Builder::build).map(SendProxyHeader).map_err(too_long)
    }

    /// A header has one address family, so an IPv4 address beside an IPv6 one is mapped.
    fn same_family(&self) -> Option<(SocketAddr, SocketAddr)> {
        let mapped = |address| match address {
            SocketAddr::V4(address) => (address.ip().to_ipv6_mapped(), address.port()).into(),
            SocketAddr::V6(_) => address,
        };
        self.addresses
            .map(|(from, to)| if from.is_ipv4() && to.is_ipv4() { (from, to) } else { (mapped(from), mapped(to)) })
    }

    /// The header and its length, once all of it has arrived.
    fn parse(bytes: &[u8]) -> Result<Option<(Self, usize)>, Error> {
        let starts_like = |prefix: &[u8]| prefix.iter().zip(bytes).all(|(expected, byte)| expected == byte);
        if starts_like(b"PROXY ") {
            Self::parse_text(&bytes[..bytes.len().min(MAX_TEXT_BYTES)])
        } else if starts_like(v2::PROTOCOL_PREFIX) {
            Self::parse_binary(bytes)
        } else {
            Err(Error::Malformed("the connection does not start with a PROXY header"))
        }
    }

    fn parse_text(bytes: &[u8]) -> Result<Option<(Self, usize)>, Error> {
        // The parser takes a line that stops inside an address for a wrong one, so it only gets whole lines.
        let len = match memchr::memchr(b'\n', bytes) {
            Some(end) => end + 1,
            None if bytes.len() < MAX_TEXT_BYTES => return Ok(None),
            None => return Err(Error::Malformed("a PROXY header is longer than 107 bytes")),
        };
        let addresses = match v1::Header::try_from(&bytes[..len]).map_err(invalid)?.addresses {
            v1::Addresses::Tcp4(pair) => Some(v4_pair(pair)),
            v1::Addresses::Tcp6(pair) => Some(v6_pair(pair)),
            v1::Addresses::Unknown => None,
        };
        Ok(Some((Self { addresses, fields: Vec::new() }, len)))
    }

    fn parse_binary(bytes: &[u8]) -> Result<Option<(Self, usize)>, Error> {
        let header = match v2::Header::try_from(bytes) {
            Err(error) if error.is_incomplete() => return Ok(None),
            header => header.map_err(invalid)?,
        };
        let addresses = match header.addresses {
            _ if header.command == v2::Command::Local => None,
            v2::Addresses::IPv4(pair) => Some(v4_pair(pair)),
            v2::Addresses::IPv6(pair) => Some(v6_pair(pair)),
            v2::Addresses::Unix(_) | v2::Addresses::Unspecified => None,
        };
        let fields = header.tlvs().map(|field| field.map(|field| (field.kind, field.value.into_owned())));
        Ok(Some((Self { addresses, fields: fields.collect::<Result<_, _>>().map_err(invalid)? }, header.len())))
    }
}

fn v4_pair(pair: v1::IPv4) -> (SocketAddr, SocketAddr) {
    ((pair.source_address, pair.source_port).into(), (pair.destination_address, pair.destination_port).into())
}

fn v6_pair(pair: v1::IPv6) -> (SocketAddr, SocketAddr) {
    ((pair.source_address, pair.source_port).into(), (pair.destination_address, pair.destination_port).into())
}

fn invalid(error: impl std::error::Error) -> Error {
    Error::other(format!("invalid PROXY header: {}", error.to_string().replace('\r', "\\r").replace('\n', "\\n")))
}

/// Writes a PROXY header as its channel opens, and then passes everything on. See [`ProxyHeader::send_v2`].
#[derive(Debug)]
pub struct SendProxyHeader(Vec<u8>);

impl Handler<Stream> for SendProxyHeader {
    type Above = Stream;

    fn opened(&mut self, context: &mut Context<'_, Stream, Self>) {
        context.write(std::mem::take(&mut self.0));
    }

    #[inline]
    fn read(&mut self, input: Input<'_>, context: &mut Context<'_, Stream, Self>) {
        context.fire(self, input);
    }

    #[inline]
    fn write(&mut self, payload: Payload<'_>, below: &mut dyn Sink<Stream>) {
        below.write(payload);
    }

    #[inline]
    fn tail<'a>(&'a mut self, size_hint: usize, below: &'a mut dyn Sink<Stream>) -> Option<Tail<'a>> {
        below.tail(size_hint)
    }
}
