//! An HTTP/1.1 and HTTP/2 client that keeps a pool of connections for each origin on each loop.
//!
//! ```no_run
//! use eddyline_http::client::Client;
//!
//! # async fn example() -> eddyline_http::Result<()> {
//! let client = Client::new();
//! let response = client.post("http://127.0.0.1:8080/echo").header("accept", "text/plain").body("hello").await?;
//! let text = response.read_text().await?;
//! # Ok(()) }
//! ```
//!
//! A failure is an [`Error`] with the status that a gateway would answer, so a handler can pass it on with `?`: 502 if
//! the server cannot be reached or breaks the protocol, 503 if the pool has no room, and 504 after a timeout.

mod connect;
mod helpers;
mod http1;
mod http2;
mod message;
mod origin;
mod pools;
mod send;
mod shares;
mod slot;

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use eddyline::event_loop::PerLoop;
use eddyline::pipeline::Stream;
use eddyline::{Connection, pool};
use eddyline_tls::Connector;
use http::Method;
use serde::Serialize;

use self::connect::{Connectors, Resolver};
pub(crate) use self::message::{InProgress, Message};
pub(crate) use self::origin::{Origin, invalid_url};
pub(crate) use self::pools::OwnedPool;
use self::pools::Pools;
pub(crate) use self::slot::{Answer, Failure};
use crate::headers::is_about_transport;
use crate::{Body, Error, Headers, Response, Result, serialized};

pub(crate) const USER_AGENT: &[u8] = concat!("eddyline/", env!("CARGO_PKG_VERSION")).as_bytes();

/// Sends requests from any loop. Clones share their connections, and dropping the last closes the idle ones.
///
/// It sends what it is given and returns what it gets: it follows no redirect and decompresses nothing.
#[derive(Clone, Debug, Default)]
pub struct Client {
    settings: Arc<Settings>,
    pools: PerLoop<Pools>,
}

#[derive(Clone, Debug, Default)]
struct Settings {
    limits: Limits,
    /// `None` trusts the system's roots, which are then loaded for the first `https` request.
    tls: Option<Connectors>,
    versions: Versions,
    resolver: Resolver,
}

/// Which versions of HTTP a client speaks. An upgrade, such as to WebSocket, always uses HTTP/1.1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Versions {
    /// HTTP/2 with an `https` server that offers it, and otherwise HTTP/1.1.
    #[default]
    Negotiated,
    /// HTTP/1.1 alone.
    Http1,
    /// HTTP/2 with `http` servers too, which must be known to speak it, as gRPC servers do.
    Http2PriorKnowledge,
}

/// The bounds on a client. Change some and take the rest with `..Limits::default()`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// How long looking up a name and connecting may take. 10 s by default.
    pub connect_timeout: Duration,
    /// How long the server may take over the head of its response, and how long it may then fall silent or refuse the
    /// request's body. Time in which it is the caller that holds a body up does not count, and an event stream or a
    /// gRPC response that has started may be silent for any time. 60 s by default.
    pub response_timeout: Duration,
    /// The longest head of a response. 64 KiB by default.
    pub max_head_bytes: usize,
    /// The bounds for each origin on each loop. By default the pool's own, but with 1,024 connections.
    pub pool: pool::Limits,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connect_timeout: Duration::from_secs(10),
            response_timeout: Duration::from_secs(60),
            max_head_bytes: 64 << 10,
            pool: pool::Limits { max_connections: 1024, ..pool::Limits::default() },
        }
    }
}

impl Limits {
    /// The defaults of a [`Proxy`](crate::Proxy), which has no limit on connections. Event streams, long polls and slow
    /// clients each keep one for minutes, so other requests must not wait for theirs. The server's limit on its own
    /// connections bounds their number.
    pub fn for_proxy() -> Self {
        Self { pool: pool::Limits { max_connections: usize::MAX, ..pool::Limits::default() }, ..Self::default() }
    }
}

impl Client {
    /// A client with the default limits, which verifies servers against the system's roots.
    pub fn new() -> Self {
        Self::default()
    }

    /// Changes the limits.
    #[must_use]
    pub fn limits(self, limits: Limits) -> Self {
        Self::with(Settings { limits, ..Settings::clone(&self.settings) })
    }

    /// Changes whom it trusts for `https`, and which certificate it shows.
    #[must_use]
    pub fn tls(self, tls: Connector) -> Self {
        Self::with(Settings { tls: Some(tls.into()), ..Settings::clone(&self.settings) })
    }

    /// Changes which versions of HTTP it speaks.
    #[must_use]
    pub fn versions(self, versions: Versions) -> Self {
        Self::with(Settings { versions, ..Settings::clone(&self.settings) })
    }

    /// Turns `host:port` into addresses with `resolver`, in place of the system's [`lookup`](eddyline::net::lookup).
    #[must_use]
    pub fn resolver<F>(self, resolver: impl Fn(String) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = io::Result<Vec<SocketAddr>>> + 'static,
    {
        let resolver = Resolver(Arc::new(move |name| Box::pin(resolver(name))));
        Self::with(Settings { resolver, ..Settings::clone(&self.settings) })
    }

    fn with(settings: Settings) -> Self {
        Self { settings: Arc::new(settings), pools: PerLoop::default() }
    }

    /// Starts a `GET` request.
    pub fn get(&self, url: impl AsRef<str>) -> Fetch {
        self.request(Method::GET, url)
    }

    /// Starts a `POST` request.
    pub fn post(&self, url: impl AsRef<str>) -> Fetch {
        self.request(Method::POST, url)
    }

    /// Starts a request to an `http` or `https` URL, in which anything special has been percent-encoded.
    pub fn request(&self, method: Method, url: impl AsRef<str>) -> Fetch {
        let draft = Origin::split(url.as_ref()).map_err(Error::internal).map(|(origin, target)| {
            let headers = Headers::new();
            Draft { origin, method, target, headers, body: Body::empty() }
        });
        Fetch { client: self.clone(), draft }
    }

    /// A pool on this loop with the client's settings, apart from those that the client itself uses.
    pub(crate) fn own_pool(&self, origin: &Origin) -> OwnedPool {
        OwnedPool::new(origin.clone(), self.settings.clone())
    }

    pub(crate) fn may_use_http2(&self, origin: &Origin) -> bool {
        self.settings.versions.may_use_http2(origin.is_secure())
    }
}

/// A request that is being put together. Awaiting it sends it, and gives the response once its head has arrived.
///
/// Dropping the future, or a body that is still arriving, abandons the request. On HTTP/1.1 that closes its connection.
#[derive(Debug)]
#[must_use = "a request is sent only when it is awaited"]
pub struct Fetch {
    client: Client,
    draft: Result<Draft>,
}

#[derive(Debug)]
struct Draft {
    origin: Origin,
    method: Method,
    target: String,
    headers: Headers<'static>,
    body: Body,
}

impl Fetch {
    /// Sets a header field, in place of any of that name. An invalid name or value fails the request.
    pub fn header(self, name: impl AsRef<str>, value: impl AsRef<[u8]>) -> Self {
        self.edit(|draft| draft.headers.insert(name, value))
    }

    /// Sets the body. One that streams is read only as fast as the server takes it.
    pub fn body(self, body: impl Into<Body>) -> Self {
        self.edit(|draft| {
            draft.body = body.into();
            Ok(())
        })
    }

    /// Sets the body to `value` as JSON, and the type to match.
    pub fn json(self, value: &impl Serialize) -> Self {
        self.header("content-type", serialized::JSON).edit(|draft| {
            draft.body = serialized::to_json(value)?.into();
            Ok(())
        })
    }

    /// Asks the server to switch to `protocol`, and gives the connection as well if it does.
    ///
    /// # Errors
    /// As for any request. A refusal to switch is an ordinary response.
    pub async fn upgrade(self, protocol: &str) -> Result<(Response, Option<Connection<Stream>>)> {
        self.send(Some(protocol)).await
    }

    fn edit(mut self, change: impl FnOnce(&mut Draft) -> Result<()>) -> Self {
        self.draft = self.draft.and_then(|mut draft| change(&mut draft).map(|()| draft));
        self
    }

    async fn send(self, upgrade: Option<&str>) -> Result<(Response, Option<Connection<Stream>>)> {
        let Draft { origin, method, target, mut headers, body } = self.draft?;
        if !headers.contains("host") {
            headers.push("host", origin.authority().as_bytes());
        }
        if !headers.contains("user-agent") {
            headers.push("user-agent", USER_AGENT);
        }
        let mut message = Message::new(&method, &target, headers.as_bytes().len());
        // Request signatures cover the date, so that one stays.
        let given = headers.iter().filter(|(name, _)| !is_about_transport(name) || name.eq_ignore_ascii_case("date"));
        given.for_each(|(name, value)| message.push(name, value));
        (message.has_host, message.expects_continue) = (true, headers.lists("expect", "100-continue"));
        let len = body.exact_len().or_else(|| headers.content_length());
        message.set_body(body, len);
        if let Some(protocol) = upgrade {
            // This refuses a value that is not valid.
            headers.append("upgrade", protocol)?;
            message.ask_to_upgrade(protocol);
        }
        let pool = self.client.pools.get().get(&origin, &self.client.settings);
        let Answer { response, switched } = pool.send(message, drop).await?;
        let Some(switched) = switched else { return Ok((response, None)) };
        Ok((response, Some(switched.await?)))
    }
}

impl IntoFuture for Fetch {
    type Output = Result<Response>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output>>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async { Ok(self.send(None).await?.0) })
    }
}
