//! A client's connection, on a UDP socket of its own.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use eddyline::channel::{Budget, Control};
use eddyline::net::{Datagrams, UdpSocket};
use eddyline::{Error, task, time};
use eddyline_tls::Connector;
use eddyline_tls::rustls::pki_types::ServerName;
use eddyline_tls::rustls::quic::{ClientConnection, Version};
use futures_lite::FutureExt;
use quinn_proto::crypto::rustls::QuicClientConfig;
use quinn_proto::{ClientConfig, EndpointConfig};

use super::driver::{Driver, Handshake};
use super::endpoint::Endpoint;
use super::{Multiplexer, Streams};
use crate::{Limits, Session};

/// Connects to `address`, where the server's certificate must be for `host`. `multiplexer` is called when the handshake
/// has finished. Dropping the future gives the attempt up.
///
/// # Errors
/// If nothing listens there, or the handshake fails or takes longer than `tls` allows.
pub async fn connect<M: Multiplexer>(
    tls: &Connector,
    address: SocketAddr,
    host: &str,
    limits: Limits,
    multiplexer: impl FnOnce(&Streams) -> M + 'static,
) -> Result<Streams, Error> {
    let mut config = client_config(tls, host)?;
    config.transport_config(limits.transport(M::MAX_ONE_WAY_STREAMS));
    let (socket, now) = (UdpSocket::connect(address)?, time::now());
    let endpoint = Endpoint::new(socket.clone(), EndpointConfig::default(), None)?;
    let (handle, connection) = endpoint.quinn.borrow_mut().connect(now, config, address, host).map_err(Error::other)?;
    let streams = Streams::new(connection, &Budget::unlimited(), now);

    let finished = event_listener::Event::new();
    let established = finished.listen();
    let finish = move |streams: &Streams| {
        finished.notify(1);
        multiplexer(streams)
    };
    let handshake = Handshake { deadline: time::later(now, tls.time_for_handshake()), finish: Box::new(finish) };
    let pipeline = Driver::pipeline(endpoint.clone(), handle, streams.clone(), handshake, &limits);
    endpoint.insert(handle, streams.clone(), socket.open_channel(address.into(), pipeline));
    let control = streams.control().clone();
    task::spawn_background(async move {
        receive(&socket, endpoint, &control).or(async { _ = control.closed().await }).await;
    });

    let _attempt = Attempt(streams.control());
    established.or(async { _ = streams.control().closed().await }).await;
    if streams.control().is_open() {
        Ok(streams.clone())
    } else {
        Err(streams.control().error().unwrap_or(Error::Closed))
    }
}

fn client_config(tls: &Connector, host: &str) -> io::Result<ClientConfig> {
    let name = ServerName::try_from(host.to_owned())
        .map_err(|_| io::Error::new(ErrorKind::InvalidInput, format!("{host:?} is not a DNS name or an IP address")))?;
    // quinn would panic with a configuration that this refuses.
    ClientConnection::new(tls.to_rustls(), Version::V1, name, Vec::new()).map_err(io::Error::other)?;
    Ok(ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls.to_rustls()).map_err(io::Error::other)?)))
}

async fn receive(socket: &UdpSocket, endpoint: Rc<Endpoint>, control: &Control) {
    let mut datagrams = Datagrams::default();
    loop {
        match socket.receive(&mut datagrams).await {
            Ok(()) => {
                let now = time::now();
                datagrams.with_details().for_each(|datagram| _ = endpoint.receive(datagram, now));
            }
            // Anyone can forge the news that a datagram was not delivered, so it ends only a handshake.
            Err(_) if Session::of(control).is_some() && !socket.has_failed() => {}
            Err(error) => return control.abort(error.into()),
        }
    }
}

/// Closes a connection whose handshake nobody waits for any more.
struct Attempt<'a>(&'a Control);

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        if Session::of(self.0).is_none() {
            self.0.close();
        }
    }
}
