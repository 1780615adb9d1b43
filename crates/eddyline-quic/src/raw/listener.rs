//! A server's endpoint on each loop: which datagrams it takes, which handshakes it begins, and its shutdown.

use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;
use std::{fmt, io};

use eddyline::channel::Reservation;
use eddyline::event_loop::contain_panic;
use eddyline::net::{Datagrams, Route, UdpListener, UdpProtocol};
use eddyline::{Error, Event, task, time};
use eddyline_tls::Acceptor;
use eddyline_tls::rustls::quic::{ServerConnection, Version};
use futures_lite::FutureExt;
use quinn_proto::crypto::rustls::QuicServerConfig;
use quinn_proto::{EndpointConfig, Incoming, ServerConfig};

use super::driver::{Driver, Handshake};
use super::endpoint::Endpoint;
use super::ids::{Addressee, IdKey};
use super::{Multiplexer, Streams};
use crate::Limits;

/// With this many handshakes under way on a loop, a client must first prove its address by answering a Retry packet.
/// That costs it a round trip, and costs the server no state.
const MAX_UNPROVEN_HANDSHAKES: usize = 64;
/// With this many, further clients are refused.
const MAX_HANDSHAKES: usize = 4096;
/// What a handshake counts for in the input budget. rustls gathers messages of up to this length.
const HANDSHAKE_BYTES: usize = 64 << 10;

/// Accepts QUIC connections, and gives each a [`Multiplexer`]. Serve it with [`Server::run_udp`](eddyline::Server::run_udp)
/// or [`also_serve_udp`](eddyline::Server::also_serve_udp).
pub struct Listener<M> {
    tls: Acceptor,
    limits: Limits,
    /// These three hold keys, which every loop must share.
    endpoint_config: EndpointConfig,
    server_config: ServerConfig,
    id_key: IdKey,
    multiplexer: MakeMultiplexer<M>,
}

type MakeMultiplexer<M> = Arc<dyn Fn(&Streams) -> M + Send + Sync>;

impl<M: Multiplexer> Listener<M> {
    /// Uses the certificates, the client authentication, the ALPN names and the handshake timeout of `tls`, and follows
    /// its reloads. `multiplexer` is called for each connection whose handshake has finished.
    ///
    /// # Errors
    /// If `tls` has a configuration of your own that lacks TLS 1.3 or AES-128-GCM, which QUIC needs.
    pub fn new(
        tls: &Acceptor,
        limits: Limits,
        multiplexer: impl Fn(&Streams) -> M + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let mut server_config = ServerConfig::with_crypto(crypto(tls)?);
        server_config.transport = limits.transport(M::MAX_ONE_WAY_STREAMS);
        let (endpoint_config, id_key) = Default::default();
        Ok(Self {
            tls: tls.clone(),
            limits,
            endpoint_config,
            server_config,
            id_key,
            multiplexer: Arc::new(multiplexer),
        })
    }

    pub(crate) fn with_limits(mut self, limits: Limits) -> Self {
        self.server_config.transport = limits.transport(M::MAX_ONE_WAY_STREAMS);
        Self { limits, ..self }
    }

    /// Shows `inspect` each new multiplexer.
    pub(crate) fn inspect(self, inspect: impl Fn(&M) + Send + Sync + 'static) -> Self {
        let make = self.multiplexer;
        let multiplexer = Arc::new(move |streams: &Streams| {
            let multiplexer = make(streams);
            inspect(&multiplexer);
            multiplexer
        });
        Self { multiplexer, ..self }
    }
}

/// The TLS settings as they are now.
fn crypto(tls: &Acceptor) -> io::Result<Arc<QuicServerConfig>> {
    let mut config = tls.to_rustls();
    config.max_early_data_size = 0;
    let config = Arc::new(config);
    // quinn would panic at each handshake with a configuration that this refuses.
    ServerConnection::new(config.clone(), Version::V1, Vec::new()).map_err(io::Error::other)?;
    QuicServerConfig::try_from(config).map(Arc::new).map_err(io::Error::other)
}

impl<M: Multiplexer> UdpProtocol for Listener<M> {
    fn serve(self: Arc<Self>, udp: UdpListener) -> Pin<Box<dyn Future<Output = io::Result<()>>>> {
        Box::pin(async move {
            let (mut config, key, index) = (self.endpoint_config.clone(), self.id_key.clone(), udp.index);
            config.cid_generator(move || key.generator(index));
            let endpoint = Endpoint::new(udp.socket.clone(), config, Some(self.server_config.clone()))?;
            let serving = Serving { listener: self, udp, endpoint, handshakes: Rc::default() };
            serving.receive().or(serving.drain()).await
        })
    }
}

/// One loop's share of a listener.
struct Serving<M: Multiplexer> {
    listener: Arc<Listener<M>>,
    udp: UdpListener,
    endpoint: Rc<Endpoint>,
    /// Each handshake that is under way has a clone.
    handshakes: Rc<()>,
}

impl<M: Multiplexer> Serving<M> {
    async fn receive(&self) -> io::Result<()> {
        let mut datagrams = Datagrams::default();
        loop {
            self.udp.receive(&mut datagrams).await?;
            let now = time::now();
            for datagram in datagrams.with_details() {
                match self.listener.id_key.addressee(datagram.bytes, self.udp.loops) {
                    Addressee::Nobody => {}
                    Addressee::Loop(index) if index != self.udp.index => self.udp.forward(index, datagram),
                    addressee => drop(contain_panic(|| match self.endpoint.receive(datagram, now) {
                        // Only after a Retry does a new connection bear one of our ids. Otherwise this is a late packet
                        // of one that has gone, which quinn reads with the wrong keys and by chance finds well formed.
                        Some(late) if matches!(addressee, Addressee::Loop(_)) && late.may_retry() => {
                            self.endpoint.quinn.borrow_mut().ignore(late);
                        }
                        Some(incoming) => self.answer(incoming, datagram.route, now),
                        None => {}
                    })),
                }
            }
            // The socket's datagrams come once a turn, but other loops may forward without a break.
            if self.udp.loops > 1 {
                task::yield_now().await;
            }
        }
    }

    async fn drain(&self) -> io::Result<()> {
        self.udp.server.stopping().await;
        let channels = Vec::from_iter(self.endpoint.connections().into_iter().map(|streams| streams.control().clone()));
        channels.iter().for_each(|channel| channel.fire_event(Event::Shutdown));
        for channel in channels {
            _ = channel.closed().await;
        }
        Ok(())
    }

    fn answer(&self, incoming: Incoming, route: Route, now: Instant) {
        let (server, handshakes) = (&self.udp.server, Rc::strong_count(&self.handshakes) - 1);
        let (mut quinn, mut buffer) = (self.endpoint.quinn.borrow_mut(), Vec::new());
        // Forged addresses must not use up a small cap on connections, or a small budget, either.
        let is_crowded = handshakes >= MAX_UNPROVEN_HANDSHAKES
            || server.connections() >= self.udp.max_connections() / 2
            || server.input_budget().is_tight();
        if is_crowded && incoming.may_retry() {
            let retry = quinn.retry(incoming, &mut buffer).expect("a client that has not been asked to retry can be");
            return self.endpoint.send(&retry, &buffer);
        }
        let mut memory = server.input_budget().reserve();
        let has_room = handshakes < MAX_HANDSHAKES && !server.is_stopping() && memory.resize(HANDSHAKE_BYTES).is_ok();
        let admitted = has_room.then(|| self.udp.admit(route)).flatten();
        let Some((admission, crypto)) = admitted.and_then(|place| Some((place, crypto(&self.listener.tls).ok()?)))
        else {
            return self.endpoint.send(&quinn.refuse(incoming, &mut buffer), &buffer);
        };
        let mut config = self.listener.server_config.clone();
        config.crypto = crypto;
        let accepted = quinn.accept(incoming, now, &mut buffer, Some(Arc::new(config)));
        drop(quinn);
        match accepted {
            Ok((handle, connection)) => {
                let streams = Streams::new(connection, server.input_budget(), now);
                let (endpoint, limits) = (self.endpoint.clone(), &self.listener.limits);
                let pipeline = Driver::pipeline(endpoint, handle, streams.clone(), self.handshake(memory, now), limits);
                self.endpoint.insert(handle, streams, admission.open_channel(pipeline));
            }
            Err(error) => {
                tracing::debug!(peer = %route.peer, error = ?error.cause.to_string(), "a QUIC handshake failed");
                error.response.inspect(|response| self.endpoint.send(response, &buffer));
            }
        }
    }

    fn handshake(&self, memory: Reservation, now: Instant) -> Handshake<M> {
        let (listener, counted) = (self.listener.clone(), self.handshakes.clone());
        let deadline = time::later(now, listener.tls.time_for_handshake());
        let finish = move |streams: &Streams| {
            drop((counted, memory));
            (listener.multiplexer)(streams)
        };
        Handshake { deadline, finish: Box::new(finish) }
    }
}

/// Connections remain only if the socket has failed or the shutdown's deadline has passed.
impl<M: Multiplexer> Drop for Serving<M> {
    fn drop(&mut self) {
        for streams in self.endpoint.connections().into_iter().filter(|streams| streams.control().is_open()) {
            // The socket closes before the channel does, so the peer is told from here.
            let control = streams.control();
            streams.close(M::INTERNAL_ERROR, "the server has stopped");
            self.endpoint.transmit(&mut streams.state().quinn, control, control.recent_time());
            control.abort(Error::Stopped);
        }
    }
}

impl<M> Clone for Listener<M> {
    fn clone(&self) -> Self {
        Self {
            tls: self.tls.clone(),
            limits: self.limits,
            endpoint_config: self.endpoint_config.clone(),
            server_config: self.server_config.clone(),
            id_key: self.id_key.clone(),
            multiplexer: self.multiplexer.clone(),
        }
    }
}

impl<M> fmt::Debug for Listener<M> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Listener").field("limits", &self.limits).finish_non_exhaustive()
    }
}
