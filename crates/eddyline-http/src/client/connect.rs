//! Making a connection to an origin: its addresses as they change, and TLS.

use std::cell::{Cell, RefCell};
use std::future::ready;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use eddyline::channel::{self, Control};
use eddyline::net::{self, Endpoint};
use eddyline::{Pipeline, task, time};
use eddyline_tls::{Connector, Session};
use futures_lite::future::BoxedLocal;

use super::pools::OriginPool;
use crate::totals::OUTPUT_BUDGET;

/// How long the addresses of a name are used before it is looked up again.
const LOOKUP_LIFETIME: Duration = Duration::from_secs(5);

/// What a TLS handshake offers.
#[derive(Clone, Copy)]
pub(super) enum Alpn {
    Http1,
    Both,
}

/// The settings for TLS, for each [`Alpn`].
#[derive(Clone, Debug)]
pub(super) struct Connectors([Connector; 2]);

impl From<Connector> for Connectors {
    fn from(connector: Connector) -> Self {
        Self([connector.clone().alpn(["http/1.1"]), connector.alpn(["h2", "http/1.1"])])
    }
}

/// Turns `host:port` into addresses.
#[derive(Clone)]
pub(super) struct Resolver(pub(super) Arc<dyn Fn(String) -> BoxedLocal<io::Result<Vec<SocketAddr>>> + Send + Sync>);

impl Default for Resolver {
    fn default() -> Self {
        Self(Arc::new(|name| Box::pin(net::lookup(name))))
    }
}

impl std::fmt::Debug for Resolver {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("Resolver")
    }
}

/// What one loop knows about the addresses of an origin's name.
#[derive(Default)]
pub(super) struct Addresses {
    /// Those of the preferred family come first, and each family is sorted.
    known: RefCell<Vec<SocketAddr>>,
    /// Until when new connections use them.
    expires: Cell<Option<Instant>>,
    /// When a request next has the name looked up in the background.
    refresh_due: Cell<Option<Instant>>,
    /// Counts connections, so that each starts at another address.
    turn: Cell<usize>,
}

impl OriginPool {
    /// Connects and completes any handshake, so that no request is spent on a server that fails it.
    pub(super) async fn connect(&self, mut pipeline: Pipeline, alpn: Alpn) -> io::Result<Control> {
        if self.origin.is_secure() {
            let connectors = match &self.settings.tls {
                Some(connectors) => connectors,
                None => system_connectors().await?,
            };
            pipeline = pipeline.on(connectors.0[alpn as usize].handler(self.origin.host())?);
        }
        let (limits, endpoint) = (self.settings.limits, self.origin.endpoint());
        let stall_timeout = limits.response_timeout;
        let mut client = eddyline::Client::new().limits(channel::Limits { stall_timeout, ..Default::default() });
        let began = time::recent();
        if let Endpoint::Name(name) = &endpoint {
            if self.addresses.expires.get().is_none_or(|expires| expires <= began) {
                self.look_up(name).await?;
            }
            let addresses = self.addresses.in_turn();
            client = client.resolver(move |_| ready(Ok(addresses.clone())));
        }
        let client = client.connect_timeout(limits.connect_timeout.saturating_sub(time::recent() - began));
        // The server may have moved, so after a failure the next connection looks its name up.
        let control = client.connect(endpoint, pipeline).await.inspect_err(|_| self.addresses.expires.set(None))?;
        control.set_output_budget(&OUTPUT_BUDGET);
        if self.origin.is_secure() {
            let mut unfinished = AbortOnDrop(Some(&control));
            Session::established(&control).await?;
            unfinished.0 = None;
        }
        Ok(control)
    }

    /// Keeps the addresses current while connections are being reused. No request waits for it.
    #[inline]
    pub(super) fn follow_name(self: &Rc<Self>) {
        if self.addresses.refresh_due.get().is_some_and(|due| due <= time::recent()) {
            self.refresh_in_background();
        }
    }

    #[cold]
    fn refresh_in_background(self: &Rc<Self>) {
        self.addresses.refresh_due.set(Some(time::recent() + LOOKUP_LIFETIME));
        let pool = self.clone();
        // While lookups fail, the connections that are open stay in use.
        task::spawn_background(async move { pool.look_up(&pool.origin.endpoint().to_string()).await });
    }

    /// If the addresses have changed, the connections that were made to the old ones are not used again.
    async fn look_up(&self, name: &str) -> io::Result<()> {
        let lookup = self.settings.resolver.0(name.to_owned());
        let mut found = time::timeout(self.settings.limits.connect_timeout, lookup).await??;
        let prefers_ipv6 = found.first().is_some_and(SocketAddr::is_ipv6);
        found.sort_unstable_by_key(|address| (address.is_ipv6() != prefers_ipv6, *address));
        let expires = Some(time::recent() + LOOKUP_LIFETIME);
        self.addresses.expires.set(expires);
        self.addresses.refresh_due.set(expires);
        let former = self.addresses.known.replace(found);
        if !former.is_empty() && former != *self.addresses.known.borrow() {
            self.http1.renew();
            self.http2.retire();
        }
        Ok(())
    }
}

impl Addresses {
    /// The addresses in the order in which the next connection tries them.
    fn in_turn(&self) -> Vec<SocketAddr> {
        let mut addresses = self.known.borrow().clone();
        if let Some(preferred) = addresses.chunk_by_mut(|one, next| one.is_ipv6() == next.is_ipv6()).next() {
            preferred.rotate_left(self.turn.replace(self.turn.get().wrapping_add(1)) % preferred.len());
        }
        addresses
    }
}

/// Ends a connection whose caller leaves during the handshake.
struct AbortOnDrop<'c>(Option<&'c Control>);

impl Drop for AbortOnDrop<'_> {
    fn drop(&mut self) {
        self.0.inspect(|control| control.abort(eddyline::Error::Closed));
    }
}

/// The system's roots are read once, off the loop.
async fn system_connectors() -> io::Result<&'static Connectors> {
    static LOADED: OnceLock<io::Result<Connectors>> = OnceLock::new();
    let loaded = match LOADED.get() {
        Some(loaded) => loaded,
        None => eddyline::fs::run_blocking(|| LOADED.get_or_init(|| Connector::new().map(Connectors::from))).await?,
    };
    loaded.as_ref().map_err(|error| io::Error::new(error.kind(), error))
}
