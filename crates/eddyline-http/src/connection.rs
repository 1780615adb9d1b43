//! What handlers learn about a connection.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU8, Ordering};

use bytes::Bytes;
use eddyline::channel::Control;

/// What is known about the connection that a request came by.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ConnectionInfo {
    /// The client's address, unless the socket has no IP address.
    pub peer: Option<SocketAddr>,
    /// The address that the client connected to, unless the socket has no IP address.
    pub local: Option<SocketAddr>,
    /// Whether the connection is encrypted. This and the fields below need the feature `tls`, which is on by default.
    pub secure: bool,
    /// The host name that the client asked for in the TLS handshake (SNI), in lower case.
    pub server_name: Option<Box<str>>,
    /// The client's verified certificate chain in DER form, its own certificate first. Empty if it presented none.
    pub client_certificates: Box<[Bytes]>,
    /// How many of its requests [`AltSvc`](crate::middleware::AltSvc) has seen, modulo 256.
    pub(crate) seen_by_alt_svc: Tally,
}

/// A count that only the connection's own loop changes.
#[derive(Debug, Default)]
pub(crate) struct Tally(AtomicU8);

impl Tally {
    /// Adds one, and returns the count before.
    pub(crate) fn next(&self) -> u8 {
        let count = self.0.load(Ordering::Relaxed);
        self.0.store(count.wrapping_add(1), Ordering::Relaxed);
        count
    }
}

impl Clone for Tally {
    fn clone(&self) -> Self {
        Self(self.0.load(Ordering::Relaxed).into())
    }
}

impl ConnectionInfo {
    /// Asked at the first request, by when the handlers below have learnt what they can.
    pub(crate) fn of(channel: &Control) -> Self {
        let local = channel.local_address().ok().and_then(|address| address.as_ip());
        let plain = Self { peer: channel.peer_address().as_ip(), local, ..Self::default() };
        #[cfg(feature = "tls")]
        if let Some(session) = eddyline_tls::Session::of(channel) {
            return plain.secured(session.server_name(), session.peer_certificates());
        }
        #[cfg(feature = "http3")]
        if let Some(session) = eddyline_quic::Session::of(channel) {
            return plain.secured(session.server_name(), session.peer_certificates());
        }
        plain
    }

    #[cfg(feature = "tls")]
    fn secured(self, server_name: Option<&str>, chain: &[impl AsRef<[u8]>]) -> Self {
        let client_certificates = chain.iter().map(|der| Bytes::copy_from_slice(der.as_ref())).collect();
        Self { secure: true, server_name: server_name.map(Box::from), client_certificates, ..self }
    }
}
