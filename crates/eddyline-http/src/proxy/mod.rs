//! The reverse proxy: a service that relays each request to a *back end*, another HTTP server, and streams the response
//! back.
//!
//! ```
//! use eddyline_http::proxy::{BackEnd, Balance, HealthCheck, Proxy};
//!
//! let check = HealthCheck::new("/health")?;
//! let back_ends = [BackEnd::new("http://10.0.0.1:3000")?, BackEnd::new("unix:/run/app.sock")?];
//! let proxy = Proxy::balanced(back_ends.map(|back_end| back_end.health_check(check.clone())))?
//!     .balance(Balance::Cookie("session".into()))
//!     .shed(true);
//! # std::io::Result::Ok(())
//! ```

mod back_end;
mod balance;
mod check;
mod fields;
mod gather;
mod health;
mod links;
mod private;
mod relay;
mod shed;
mod target;
mod tunnel;

use std::io;
use std::sync::Arc;

use eddyline::event_loop::PerLoop;

pub use self::back_end::{BackEnd, BackEndStatus, back_ends};
pub use self::balance::Balance;
pub use self::check::HealthCheck;
pub use self::gather::RequestBodies;
use self::relay::Relay;
use crate::client::Client;
use crate::{IntoReply, Reply, Request, Service};

/// Relays requests to one or more back ends, with their upgrades, such as WebSocket.
///
/// ```
/// use eddyline_http::{Proxy, Router};
///
/// let router = Router::new()
///     .mount("/api", Proxy::new("http://127.0.0.1:3000")?) // /api/users goes to /api/users
///     .mount("/old", Proxy::new("http://127.0.0.1:4000/v1/")?); // /old/users goes to /v1/users
/// # std::io::Result::Ok(())
/// ```
///
/// A back end that cannot be reached or breaks the protocol makes a 502, and one that is too slow a 504.
#[derive(Clone, Debug)]
pub struct Proxy {
    settings: Arc<Settings>,
    relays: PerLoop<Relay>,
}

#[derive(Clone, Debug)]
struct Settings {
    /// At least one. They all have the same base path.
    back_ends: Vec<BackEnd>,
    balance: Balance,
    bodies: RequestBodies,
    max_gathered_bytes: Option<u64>,
    /// `None` keeps the client's `Host` unless TLS is used.
    keeps_host: Option<bool>,
    sheds: bool,
    trusts_forwarded: bool,
}

impl Proxy {
    /// Relays to the one back end at `url`.
    ///
    /// # Errors
    /// As for [`BackEnd::new`].
    pub fn new(url: &str) -> io::Result<Self> {
        Self::balanced([BackEnd::new(url)?])
    }

    /// Spreads requests over `back_ends`. One that fails is avoided, and a request that it did not get goes to another.
    ///
    /// # Errors
    /// If there is none, or if their URLs have different paths.
    pub fn balanced(back_ends: impl IntoIterator<Item = BackEnd>) -> io::Result<Self> {
        let invalid = |why: String| Err(io::Error::new(io::ErrorKind::InvalidInput, why));
        let back_ends = Vec::from_iter(back_ends);
        let Some(first) = back_ends.first() else { return invalid("a proxy needs at least one back end".into()) };
        if let Some(other) = back_ends.iter().find(|other| other.base() != first.base()) {
            return invalid(format!("the URLs {} and {} must have the same path", first.url(), other.url()));
        }
        Ok(Self::with(Settings {
            back_ends,
            balance: Balance::default(),
            bodies: RequestBodies::default(),
            max_gathered_bytes: None,
            keeps_host: None,
            sheds: false,
            trusts_forwarded: false,
        }))
    }

    /// Gives every back end this [client](BackEnd::client).
    #[must_use]
    pub fn client(self, client: Client) -> Self {
        let back_ends = self.back_ends().iter().map(|back_end| back_end.clone().client(client.clone())).collect();
        self.change(|settings| settings.back_ends = back_ends)
    }

    /// Changes how a back end is chosen for a request.
    #[must_use]
    pub fn balance(self, balance: Balance) -> Self {
        self.change(|settings| settings.balance = balance)
    }

    /// Changes which bodies of requests are gathered whole before they are relayed.
    #[must_use]
    pub fn request_bodies(self, bodies: RequestBodies) -> Self {
        self.change(|settings| settings.bodies = bodies)
    }

    /// The longest body that is gathered; past it comes 413. By default it is 1 GiB, or the
    /// [request's own limit](Request::set_max_body_bytes) if that is more.
    #[must_use]
    pub fn max_gathered_bytes(self, max_bytes: u64) -> Self {
        self.change(|settings| settings.max_gathered_bytes = Some(max_bytes))
    }

    /// Whether a back end gets the client's `Host` rather than its own name. By default it does, since applications make
    /// their links from it, except over TLS, where a server expects the name in its certificate.
    #[must_use]
    pub fn keep_host(self, is_on: bool) -> Self {
        self.change(|settings| settings.keeps_host = Some(is_on))
    }

    /// Whether to find out how many requests each back end can have in progress without a long queue, and to answer any
    /// more with 503 at once.
    #[must_use]
    pub fn shed(self, is_on: bool) -> Self {
        self.change(|settings| settings.sheds = is_on)
    }

    /// Whether to keep what requests say in `Forwarded`, `X-Forwarded-*` and `X-Real-IP`. That is right only if they
    /// all come through another proxy of yours, so by default those fields are replaced.
    #[must_use]
    pub fn trust_forwarded(self, is_on: bool) -> Self {
        self.change(|settings| settings.trusts_forwarded = is_on)
    }

    /// The back ends, in the order in which they were given.
    pub fn back_ends(&self) -> &[BackEnd] {
        &self.settings.back_ends
    }

    fn change(self, change: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = Settings::clone(&self.settings);
        change(&mut settings);
        Self::with(settings)
    }

    fn with(settings: Settings) -> Self {
        let settings = Arc::new(settings);
        Self { settings: settings.clone(), relays: PerLoop::new(move || Relay::new(settings.clone())) }
    }
}

impl Service for Proxy {
    fn call(&self, mut request: Request<'_>) -> Reply {
        self.relays.get().begin(&mut request).into_reply()
    }
}
