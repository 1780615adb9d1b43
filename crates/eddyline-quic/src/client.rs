//! A client whose streams have pipelines.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::{fmt, io};

use eddyline::Error;
use eddyline::net::{Protocol, lookup};
use eddyline_tls::Connector;

use crate::connection::Channels;
use crate::{Connection, Limits, raw};

/// Opens QUIC connections from the current loop. Each has a UDP socket of its own.
#[derive(Clone)]
pub struct Client {
    tls: Connector,
    limits: Limits,
    protocol: Option<Arc<dyn Protocol>>,
}

impl Client {
    /// Uses the roots, the identity, the ALPN names and the handshake timeout of `tls`.
    pub fn new(tls: &Connector) -> Self {
        Self { tls: tls.clone(), limits: Limits::default(), protocol: None }
    }

    /// Changes the limits.
    #[must_use]
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Lets servers open streams, and speaks `protocol` on them. By default they may open none.
    #[must_use]
    pub fn accepting(self, protocol: impl Protocol) -> Self {
        Self { protocol: Some(Arc::new(protocol)), ..self }
    }

    /// Connects to `host:port`, trying each of the host's addresses in turn.
    ///
    /// # Errors
    /// As for [`connect_to`](Self::connect_to), from the last address.
    pub async fn connect(&self, target: &str) -> Result<Connection, Error> {
        let host = target.rsplit_once(':').map_or(target, |(host, _)| host).trim_matches(['[', ']']);
        let mut outcome = Err(io::Error::new(io::ErrorKind::NotFound, format!("{host:?} has no address")).into());
        for address in lookup(target).await? {
            outcome = self.connect_to(address, host).await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    /// Connects to `address`, where the server's certificate must be for `host`.
    ///
    /// # Errors
    /// If nothing listens there, or the handshake fails or takes too long. A server judges a client's certificate only
    /// after this has returned, and then closes the connection.
    pub async fn connect_to(&self, address: SocketAddr, host: &str) -> Result<Connection, Error> {
        let pipelines = self.protocol.clone().map(|protocol| Rc::new(RefCell::new(protocol.on_loop())));
        let limits =
            Limits { max_streams: if pipelines.is_some() { self.limits.max_streams } else { 0 }, ..self.limits };
        let streams =
            raw::connect(&self.tls, address, host, limits, |streams| Channels::new(streams, pipelines)).await?;
        Connection::of(streams.control()).ok_or(Error::Closed)
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Client").field("limits", &self.limits).finish_non_exhaustive()
    }
}
