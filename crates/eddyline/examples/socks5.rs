//! A SOCKS5 proxy for the command CONNECT (RFC 1928). It asks for no password, so whoever can reach it can reach all
//! that this machine can.
//!
//! `cargo run --release --example socks5 127.0.0.1:1080`, then `curl --socks5-hostname 127.0.0.1:1080 URL`

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use eddyline::channel::{Control, Pause};
use eddyline::handler::Relay;
use eddyline::net::Endpoint;
use eddyline::pipeline::{Input, Stream};
use eddyline::{Application, Channel, Client, Error, Handle, Pipeline, Server, time};

const VERSION: u8 = 5;
const NO_AUTHENTICATION: u8 = 0;
const NO_ACCEPTABLE_METHOD: u8 = 0xff;
const CONNECT: u8 = 1;
const IPV4: u8 = 1;
const DOMAIN_NAME: u8 = 3;
const IPV6: u8 = 4;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
enum Status {
    Succeeded = 0,
    NetworkUnreachable = 3,
    HostUnreachable = 4,
    ConnectionRefused = 5,
    CommandNotSupported = 7,
    AddressTypeNotSupported = 8,
}

fn main() -> io::Result<()> {
    tracing_subscriber::fmt().with_writer(io::stderr).init();
    let address = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:1080".to_owned());

    Server::bind(address)?.run(|| Pipeline::new().finish(Handshake::AwaitingGreeting))
}

enum Handshake {
    AwaitingGreeting,
    AwaitingRequest,
}

impl Application<Stream> for Handshake {
    fn opened(&mut self, channel: &mut Channel<'_, Stream>) {
        channel.set_timer(time::now() + HANDSHAKE_TIMEOUT);
    }

    fn timer(&mut self, channel: &mut Channel<'_, Stream>) {
        channel.fail(Error::Idle(HANDSHAKE_TIMEOUT));
    }

    // Input that is not taken is offered again when more has arrived.
    fn read(&mut self, input: Input<'_>, channel: &mut Channel<'_, Stream>) {
        match (&self, input.bytes()) {
            (Self::AwaitingGreeting, &[VERSION, count, ref rest @ ..]) => {
                let Some(methods) = rest.get(..count.into()) else { return };
                input.take(2 + methods.len());
                *self = Self::AwaitingRequest;
                if methods.contains(&NO_AUTHENTICATION) {
                    channel.write(&[VERSION, NO_AUTHENTICATION]);
                } else {
                    channel.write(&[VERSION, NO_ACCEPTABLE_METHOD]);
                    channel.close();
                }
            }
            (Self::AwaitingRequest, &[VERSION, CONNECT, _, kind, ref rest @ ..]) => match parse_target(kind, rest) {
                Ok(Some((target, len))) => {
                    input.take(4 + len);
                    channel.cancel_timer();
                    eddyline::spawn(connect(channel.handle(), channel.pause(), target));
                }
                Ok(None) => {}
                Err(status) => refuse(&channel.handle(), status),
            },
            (Self::AwaitingRequest, [VERSION, _, _, _, ..]) => refuse(&channel.handle(), Status::CommandNotSupported),
            (_, [VERSION, ..]) => {}
            _ => channel.fail(Error::Malformed("the client does not speak SOCKS5")),
        }
    }
}

/// The target of a request and its length in `bytes`, once all of it has arrived.
fn parse_target(kind: u8, bytes: &[u8]) -> Result<Option<(Endpoint, usize)>, Status> {
    let host_len = match kind {
        IPV4 => 4,
        IPV6 => 16,
        DOMAIN_NAME => 1 + usize::from(bytes.first().copied().unwrap_or(0)),
        _ => return Err(Status::AddressTypeNotSupported),
    };
    let Some((host, &[high, low, ..])) = bytes.split_at_checked(host_len) else { return Ok(None) };
    let port = u16::from_be_bytes([high, low]);
    let target = match (kind, <[u8; 4]>::try_from(host), <[u8; 16]>::try_from(host)) {
        (IPV4, Ok(ip), _) => SocketAddr::from((ip, port)).into(),
        (IPV6, _, Ok(ip)) => SocketAddr::from((ip, port)).into(),
        // Built as a name outright: converting the text would let a client ask for a Unix socket with `unix:PATH`.
        _ => Endpoint::Name(format!("{}:{port}", String::from_utf8_lossy(&host[1..]))),
    };
    Ok(Some((target, host_len + 2)))
}

/// While `_pause` lasts, what the client sends early stays unread, and so reaches the relay.
async fn connect(client: Handle<Stream>, _pause: Pause, target: Endpoint) {
    match Client::new().open(target, Pipeline::new()).await {
        Ok(upstream) => {
            reply(&client, Status::Succeeded, Some(&upstream));
            Relay::join(&client, &upstream);
        }
        Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => refuse(&client, Status::ConnectionRefused),
        Err(error) if error.kind() == io::ErrorKind::NetworkUnreachable => refuse(&client, Status::NetworkUnreachable),
        Err(_) => refuse(&client, Status::HostUnreachable),
    }
}

fn refuse(client: &Handle<Stream>, status: Status) {
    reply(client, status, None);
    client.close();
}

fn reply(client: &Handle<Stream>, status: Status, upstream: Option<&Control>) {
    let bound = upstream.and_then(|upstream| upstream.local_address().ok()?.as_ip());
    let bound = bound.unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into());
    let host = match bound.ip() {
        IpAddr::V4(ip) => [&[IPV4][..], &ip.octets()].concat(),
        IpAddr::V6(ip) => [&[IPV6][..], &ip.octets()].concat(),
    };
    // It fails only if the client has gone.
    _ = client.write([&[VERSION, status as u8, 0][..], &host, &bound.port().to_be_bytes()].concat());
}
