//! One back end: where it is, and what all loops know about it.

use std::io;
use std::path::Path;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

use eddyline::event_loop::PerLoop;
use eddyline::latency::{Histogram, SharedHistogram};
use eddyline::sync::lock;

use super::HealthCheck;
use super::balance::stable_hash;
use super::health::Health;
use super::private::PrivatePools;
use super::shed::Shedder;
use crate::client::{Client, InProgress, Limits, Origin, OwnedPool, Versions, invalid_url};

/// The back ends that have been started.
static STARTED: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());

/// A server that a [`Proxy`](super::Proxy) relays to.
///
/// Clones share their connections, their health and their counts. So to keep those when a proxy is replaced, give its
/// successor a clone. Changing a setting makes another back end, which starts afresh.
#[derive(Clone, Debug)]
pub struct BackEnd(pub(super) Arc<Shared>);

#[derive(Debug)]
pub(super) struct Shared {
    pub(super) settings: Settings,
    /// Its identity in a consistent hash.
    pub(super) seed: u64,
    pub(super) health: Health,
    pub(super) shedder: Shedder,
    pub(super) in_progress: InProgress,
    pub(super) requests: AtomicU64,
    pub(super) latency: SharedHistogram,
    pub(super) is_checked: AtomicBool,
    is_listed: AtomicBool,
    locals: PerLoop<Local>,
}

#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub(super) url: Arc<str>,
    pub(super) origin: Origin,
    /// What takes the place of the prefix at which the proxy is mounted, if anything does.
    base: Option<String>,
    /// The versions that the URL's scheme demands.
    versions: Option<Versions>,
    pub(super) client: Client,
    pub(super) check: Option<HealthCheck>,
}

/// One loop's connections to a back end.
pub(super) struct Local {
    /// A copy, so that loops do not contend for its count of references.
    pub(super) url: Arc<str>,
    pub(super) pool: OwnedPool,
    pub(super) private: Rc<PrivatePools>,
}

/// What is known about a back end at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BackEndStatus {
    /// Its URL.
    pub url: Arc<str>,
    /// False from when it fails until a request or a health check shows that it works again.
    pub is_healthy: bool,
    /// Why a request or a health check last failed, even if it has recovered since.
    pub last_error: Option<String>,
    /// The requests that it is busy with, including open tunnels.
    pub active: usize,
    /// The requests that it has been given.
    pub requests: u64,
    /// Those of them that it failed: it gave no response, or 502, 503 or 504.
    pub failures: u64,
    /// The requests that were kept from it because it was at its `limit`.
    pub shed: u64,
    /// How many requests it may have in progress, once a proxy that [sheds](super::Proxy::shed) has used it.
    pub limit: Option<usize>,
    /// The times until the heads of its responses arrived or failed to, while a [`Timing`](eddyline::latency::Timing)
    /// existed. Requests that never reached it are left out.
    pub latency: Histogram,
}

/// The status of every back end in this process that has been [started](BackEnd::start) and still exists, by URL.
pub fn back_ends() -> Vec<BackEndStatus> {
    // The lock is let go first, since dropping the last reference takes it.
    let started = Vec::from_iter(lock(&STARTED).iter().filter_map(Weak::upgrade));
    let mut all = Vec::from_iter(started.into_iter().map(|shared| BackEnd(shared).status()));
    all.sort_by(|one, other| one.url.cmp(&other.url));
    all
}

impl BackEnd {
    /// The back end at `url`, which takes one of these forms:
    ///
    /// | URL | Speaks |
    /// |---|---|
    /// | `http://HOST:PORT`, `https://HOST:PORT`, `unix:PATH` | HTTP/1.1 |
    /// | `h2c://HOST:PORT`, `h2c+unix:PATH` | HTTP/2 without TLS, as gRPC servers do |
    /// | `h2://HOST:PORT` | HTTP/2 over TLS, or HTTP/1.1 if the server declines |
    ///
    /// If the URL has a path, even just `/`, that replaces the prefix at which the proxy is mounted. After a socket it
    /// follows a colon: `unix:/run/app.sock:/v1/`.
    ///
    /// # Errors
    /// If `url` has another form, or a query.
    pub fn new(url: &str) -> io::Result<Self> {
        let (scheme, rest) = url.split_once(':').unwrap_or_default();
        let (scheme, is_unix, versions) = match &*scheme.to_ascii_lowercase() {
            "http" | "ws" => ("http", false, None),
            "https" | "wss" => ("https", false, None),
            "unix" => ("http", true, None),
            "h2c" => ("http", false, Some(Versions::Http2PriorKnowledge)),
            "h2c+unix" => ("http", true, Some(Versions::Http2PriorKnowledge)),
            "h2" => ("https", false, Some(Versions::Negotiated)),
            _ => return Err(invalid_url(url, "must start with http://, https://, h2c://, h2://, unix: or h2c+unix:")),
        };
        let (origin, path) = if is_unix {
            let (socket, path) = rest.find(":/").map_or((rest, ""), |colon| (&rest[..colon], &rest[colon + 1..]));
            if socket.is_empty() {
                return Err(invalid_url(url, "needs the path of a socket"));
            }
            let (origin, path) = Origin::split(&format!("http://localhost{path}"))?;
            (origin.at_socket(Path::new(socket)), path)
        } else {
            Origin::split(&format!("{scheme}:{rest}"))?
        };
        if path.contains('?') {
            return Err(invalid_url(url, "cannot have a query"));
        }
        let base = (path != "/" || url.ends_with('/')).then_some(path);
        let client = Client::new().limits(Limits::for_proxy()).versions(versions.unwrap_or(Versions::Http1));
        Ok(Self::with(Settings { url: url.into(), origin, base, versions, client, check: None }))
    }

    /// Reaches it with the settings of `client`: its limits, its TLS, its resolver and, unless the URL asks for HTTP/2,
    /// its [`Versions`].
    ///
    /// Without this it has [`Limits::for_proxy`] and [`Versions::Http1`]. On HTTP/2 all users' requests share connections, and a back end may close
    /// one because a single user cancels too many.
    #[must_use]
    pub fn client(self, client: Client) -> Self {
        let client = self.0.settings.versions.into_iter().fold(client, Client::versions);
        Self::with(Settings { client, ..self.0.settings.clone() })
    }

    /// Asks it for a page at intervals, and avoids it while that fails.
    #[must_use]
    pub fn health_check(self, check: HealthCheck) -> Self {
        Self::with(Settings { check: Some(check), ..self.0.settings.clone() })
    }

    /// Lists it in [`back_ends`], and runs its health check on the current loop until the last clone is dropped. A
    /// proxy's first request does that too, and doing it again has no effect.
    ///
    /// # Panics
    /// If it has a health check and no loop is running on this thread.
    pub fn start(&self) {
        if !self.0.is_listed.swap(true, Ordering::Relaxed) {
            lock(&STARTED).push(Arc::downgrade(&self.0));
        }
        self.0.settings.check.iter().for_each(|check| check.start(&self.0));
    }

    /// The URL, as it was given.
    pub fn url(&self) -> &str {
        &self.0.settings.url
    }

    /// What is known about it now.
    pub fn status(&self) -> BackEndStatus {
        let Shared { settings, health, shedder, requests, latency, .. } = &*self.0;
        let (shed, limit) = shedder.status();
        BackEndStatus {
            url: settings.url.clone(),
            is_healthy: health.is_healthy(),
            last_error: health.last_error(),
            active: self.active(),
            requests: requests.load(Ordering::Relaxed),
            failures: health.failures(),
            shed,
            limit,
            latency: latency.read(),
        }
    }

    pub(super) fn active(&self) -> usize {
        Arc::strong_count(&self.0.in_progress) - 1
    }

    pub(super) fn base(&self) -> Option<&str> {
        self.0.settings.base.as_deref()
    }

    pub(super) fn origin(&self) -> &Origin {
        &self.0.settings.origin
    }

    pub(super) fn may_use_http2(&self) -> bool {
        self.0.settings.client.may_use_http2(self.origin())
    }

    pub(super) fn local(&self) -> Rc<Local> {
        self.0.locals.get()
    }

    fn with(settings: Settings) -> Self {
        let own = settings.clone();
        let locals =
            PerLoop::new(move || Local { url: (*own.url).into(), pool: own.new_pool(), private: Rc::default() });
        let (shedder, in_progress, requests, latency, is_checked, is_listed) = Default::default();
        let (seed, health) = (stable_hash(&settings.url), Health::new(settings.url.clone()));
        Self(Arc::new(Shared {
            settings,
            seed,
            health,
            shedder,
            in_progress,
            requests,
            latency,
            is_checked,
            is_listed,
            locals,
        }))
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if *self.is_listed.get_mut() {
            let mut started = lock(&STARTED);
            started.retain(|other| other.strong_count() > 0);
            started.shrink_to_fit();
        }
    }
}

impl Settings {
    pub(super) fn new_pool(&self) -> OwnedPool {
        self.client.own_pool(&self.origin)
    }
}
