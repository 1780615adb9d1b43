//! Servers as URLs name them, and each loop's pool of connections to one.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ops::Deref;
use std::rc::{Rc, Weak};
use std::sync::{Arc, OnceLock};
use std::{fmt, io};

use eddyline::Pipeline;
use eddyline::channel::Control;
use eddyline::pool::Pool;
use eddyline_tls::Connector;
use http::Uri;
use http::uri::Authority;

use super::http1::Upstream;
use super::shares::Shares;
use super::{Settings, http2};

/// One client's pools on one loop. A pool is owned by its connections and its callers, so it goes when the last of
/// them does.
#[derive(Default)]
pub(super) struct Pools(RefCell<HashMap<Origin, Weak<OriginPool>>>);

impl Pools {
    pub(super) fn get(self: &Rc<Self>, origin: &Origin, settings: &Arc<Settings>) -> Rc<OriginPool> {
        let known = self.0.borrow().get(origin).and_then(Weak::upgrade);
        known.unwrap_or_else(|| {
            let pool = OriginPool::new(origin.clone(), settings.clone(), Rc::downgrade(self));
            self.0.borrow_mut().insert(origin.clone(), Rc::downgrade(&pool));
            pool
        })
    }
}

impl Drop for Pools {
    /// Otherwise a program that makes a client for each request would leave a connection behind for each.
    fn drop(&mut self) {
        self.0.get_mut().values().filter_map(Weak::upgrade).for_each(|pool| pool.retire());
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Origin {
    is_secure: bool,
    authority: Authority,
    port: u16,
}

pub(super) struct OriginPool {
    pub(super) origin: Origin,
    pub(super) settings: Arc<Settings>,
    listed_in: Weak<Pools>,
    pool: Pool<Upstream>,
    /// A connection that the pool is about to take instead of making one.
    negotiated: Cell<Option<Control>>,
    is_retired: Cell<bool>,
    pub(super) shares: Rc<Shares>,
    pub(super) http2: http2::Connections,
}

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

impl Origin {
    /// Splits a URL into its origin and its request target.
    pub(crate) fn split(url: &str) -> io::Result<(Self, String)> {
        // The query may hold a secret, and so may whatever stands before an `@`.
        let shown = url.split('?').next().and_then(|url| url.rsplit('@').next()).unwrap_or_default();
        let invalid = |why: &str| io::Error::new(io::ErrorKind::InvalidInput, format!("the URL {shown:?} {why}"));
        let uri = url.parse::<Uri>().map_err(|error| invalid(&format!("is malformed: {error}")))?;
        let scheme = uri.scheme_str().unwrap_or_default();
        let has_scheme = |names: [&str; 2]| names.iter().any(|name| scheme.eq_ignore_ascii_case(name));
        let is_secure = has_scheme(["https", "wss"]);
        let authority = uri.authority().filter(|_| is_secure || has_scheme(["http", "ws"]));
        let authority = authority.ok_or_else(|| invalid("must start with http:// or https://"))?.clone();
        if authority.host().is_empty() || authority.as_str().contains('@') {
            return Err(invalid("needs a host, with no user or password before it"));
        }
        let port = match &authority.as_str()[authority.host().len()..] {
            "" | ":" if is_secure => 443,
            "" | ":" => 80,
            _ => authority.port_u16().ok_or_else(|| invalid("has an invalid port"))?,
        };
        let target = uri.query().map_or_else(|| uri.path().to_owned(), |query| format!("{}?{query}", uri.path()));
        Ok((Self { is_secure, authority, port }, target))
    }

    pub(crate) fn is_secure(&self) -> bool {
        self.is_secure
    }

    /// The host, and the port if the URL gave one.
    pub(crate) fn authority(&self) -> &str {
        self.authority.as_str()
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}://{}", if self.is_secure { "https" } else { "http" }, self.authority)
    }
}

impl OriginPool {
    fn new(origin: Origin, settings: Arc<Settings>, listed_in: Weak<Pools>) -> Rc<Self> {
        Rc::new_cyclic(|this: &Weak<Self>| {
            let this = this.clone();
            let connect = async move || this.upgrade().expect("the caller holds the pool").connect_http1().await;
            let (negotiated, is_retired, shares, http2) = Default::default();
            Self {
                pool: Pool::new(connect).limits(settings.limits.pool),
                origin,
                settings,
                listed_in,
                negotiated,
                is_retired,
                shares,
                http2,
            }
        })
    }

    /// Keeps no more connections than are in use.
    fn retire(&self) {
        self.is_retired.set(true);
        self.pool.retire();
        self.http2.retire();
    }

    pub(super) fn is_retired(&self) -> bool {
        self.is_retired.get()
    }

    async fn connect_http1(self: Rc<Self>) -> io::Result<Upstream> {
        let (pipeline, finish) = Upstream::pipeline(self.clone());
        let Some(control) = self.negotiated.take() else {
            return self.connect(pipeline, Alpn::Http1).await.map(finish);
        };
        control.switch_application(pipeline);
        Ok(finish(control))
    }

    /// Adds a connection on which the server has chosen HTTP/1.1 to the idle ones.
    pub(super) async fn adopt_http1(&self, control: Control) {
        self.negotiated.set(Some(control));
        if let Ok(lease) = self.pool.acquire_new().await {
            lease.release();
        }
        self.negotiated.take().inspect(|unused| unused.close());
    }

    /// Looks the name up afresh.
    pub(super) async fn connect(&self, mut pipeline: Pipeline, alpn: Alpn) -> io::Result<Control> {
        let host = self.origin.authority.host();
        if self.origin.is_secure {
            let connectors = match &self.settings.tls {
                Some(connectors) => connectors,
                None => system_connectors().await?,
            };
            pipeline = pipeline.on(connectors.0[alpn as usize].handler(host)?);
        }
        let client = eddyline::Client::new().connect_timeout(self.settings.limits.connect_timeout);
        client.connect(format!("{host}:{}", self.origin.port), pipeline).await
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

impl Deref for OriginPool {
    type Target = Pool<Upstream>;

    fn deref(&self) -> &Self::Target {
        &self.pool
    }
}

impl Drop for OriginPool {
    fn drop(&mut self) {
        if let Some(pools) = self.listed_in.upgrade() {
            pools.0.borrow_mut().remove(&self.origin);
        }
    }
}
