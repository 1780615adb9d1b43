//! A server whose streams have pipelines.

use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::sync::Arc;

use eddyline::event_loop::PerLoop;
use eddyline::net::{Protocol, UdpListener, UdpProtocol};
use eddyline::task;
use eddyline_tls::Acceptor;

use crate::connection::Channels;
use crate::raw::Listener;
use crate::{Connection, Limits};

/// Accepts QUIC connections, and gives each stream that a client opens a pipeline. Serve it with
/// [`Server::run_udp`](eddyline::Server::run_udp) or [`also_serve_udp`](eddyline::Server::also_serve_udp).
#[derive(Debug)]
pub struct Quic(Listener<Channels>);

impl Quic {
    /// Speaks `protocol` on each stream. It uses the certificates, the client authentication, the ALPN names and the
    /// handshake timeout of `tls`, and follows its reloads.
    ///
    /// # Errors
    /// If `tls` has a configuration of your own that lacks TLS 1.3 or AES-128-GCM, which QUIC needs.
    pub fn new(tls: &Acceptor, protocol: impl Protocol) -> io::Result<Self> {
        let protocol = Arc::new(protocol);
        let pipelines = PerLoop::new(move || RefCell::new(protocol.clone().on_loop()));
        Listener::new(tls, Limits::default(), move |streams| Channels::new(streams, Some(pipelines.get()))).map(Self)
    }

    /// Changes the limits.
    #[must_use]
    pub fn limits(self, limits: Limits) -> Self {
        Self(self.0.with_limits(limits))
    }

    /// Spawns a task for each connection whose handshake has finished, such as to use its datagrams or open streams.
    #[must_use]
    pub fn on_connection<F: Future + 'static>(self, serve: impl Fn(Connection) -> F + Send + Sync + 'static) -> Self {
        Self(self.0.inspect(move |channels| drop(task::spawn(serve(channels.connection().clone())))))
    }
}

impl UdpProtocol for Quic {
    fn serve(self: Arc<Self>, listener: UdpListener) -> Pin<Box<dyn Future<Output = io::Result<()>>>> {
        Arc::new(self.0.clone()).serve(listener)
    }
}
