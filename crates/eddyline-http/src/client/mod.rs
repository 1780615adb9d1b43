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

mod helpers;
mod http1;
mod http2;
mod message;
mod origin;
mod shares;
mod slot;

use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use eddyline::event_loop::PerLoop;
use eddyline::pipeline::Stream;
use eddyline::pool::{self, AcquireError};
use eddyline::{Connection, while_doing};
use eddyline_tls::Connector;
use http::{Method, StatusCode};
use serde::Serialize;

pub(crate) use self::message::Message;
pub(crate) use self::origin::Origin;
use self::origin::{Connectors, OriginPool, Pools};
use self::slot::Failure;
use crate::{Body, Error, Headers, Response, Result, serialized};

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

/// How often a request is sent to an HTTP/2 server that says it has not acted on it.
const MAX_HTTP2_ATTEMPTS: usize = 4;

/// The bounds on a client. Change some and take the rest with `..Limits::default()`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// How long looking up a name and connecting may take. 10 s by default.
    pub connect_timeout: Duration,
    /// How long the server may take over the head of its response, and how long it may then fall silent or refuse the
    /// request's body. Time in which it is the caller that holds a body up does not count. 60 s by default.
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

    /// Sends `message`, and again on another connection if the first could not take it and that cannot do harm.
    pub(crate) async fn send(&self, origin: &Origin, message: Message) -> Result<Answer> {
        let pool = self.pools.get().get(origin, &self.settings);
        let tries_http2 = match self.settings.versions {
            Versions::Negotiated => origin.is_secure(),
            Versions::Http1 => false,
            Versions::Http2PriorKnowledge => true,
        };
        if tries_http2 && !message.asks_to_upgrade {
            // Boxed, so that the future of an HTTP/1.1 request stays small.
            Box::pin(pool.send_by_http2(message)).await
        } else {
            pool.send_by_http1(message).await
        }
    }
}

impl OriginPool {
    async fn send_by_http2(self: &Rc<Self>, mut message: Message) -> Result<Answer> {
        let mut attempts = 0;
        while let Some(connection) = self.multiplexed().await.map_err(|error| self.origin.unreachable(error))? {
            attempts += 1;
            let copy = if connection.is_reused() && attempts == 1 { message.copy_for_retry() } else { None };
            message = match (connection.exchange(message).await, copy) {
                (Err(Failure::Unsent(message, _)), _) if attempts < MAX_HTTP2_ATTEMPTS => *message,
                (Err(Failure::Unanswered(_)), Some(copy)) => copy,
                (outcome, _) => return Ok(outcome?),
            };
        }
        self.send_by_http1(message).await
    }

    async fn send_by_http1(&self, mut message: Message) -> Result<Answer> {
        let unreachable = |error| self.origin.unreachable(error);
        let caller = message.caller;
        let take_share = async || match caller {
            Some(caller) => {
                self.shares.take(caller, &self.settings.limits.pool, || self.usage().leased).await.map(Some)
            }
            None => Ok(None),
        };
        let share = take_share().await.map_err(unreachable)?;
        let lease = self.acquire().await.map_err(unreachable)?;
        let is_reused = lease.is_reused();
        let copy = if is_reused { message.copy_for_retry() } else { None };
        let message = match (http1::exchange(lease, share, message).await, copy) {
            (Err(Failure::Unsent(message, _)), _) if is_reused => *message,
            (Err(Failure::Unanswered(_)), Some(copy)) => copy,
            (outcome, _) => return Ok(outcome?),
        };
        let share = take_share().await.map_err(unreachable)?;
        Ok(http1::exchange(self.acquire_new().await.map_err(unreachable)?, share, message).await?)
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

/// A response, with the connection if it is a `101 Switching Protocols`.
pub(crate) type Answer = (Response, Option<Connection<Stream>>);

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

    async fn send(self, upgrade: Option<&str>) -> Result<Answer> {
        let Draft { origin, method, target, mut headers, body } = self.draft?;
        if !headers.contains("host") {
            headers.push("host", origin.authority().as_bytes());
        }
        if !headers.contains("user-agent") {
            headers.push("user-agent", concat!("eddyline/", env!("CARGO_PKG_VERSION")).as_bytes());
        }
        self.client.send(&origin, Message::new(method, &target, &headers, body, upgrade)?).await
    }
}

impl IntoFuture for Fetch {
    type Output = Result<Response>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output>>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async { Ok(self.send(None).await?.0) })
    }
}

impl Origin {
    fn unreachable(&self, error: AcquireError) -> Error {
        match error {
            AcquireError::Connect(error) => self.failed(error),
            busy => Error::from(StatusCode::SERVICE_UNAVAILABLE).caused_by(self.context(io::Error::other(busy))),
        }
    }

    /// The cause names the server, and goes only to the log.
    fn failed(&self, cause: impl Into<io::Error>) -> Error {
        let cause = cause.into();
        let is_late = cause.kind() == io::ErrorKind::TimedOut;
        let status = if is_late { StatusCode::GATEWAY_TIMEOUT } else { StatusCode::BAD_GATEWAY };
        Error::from(status).caused_by(self.context(cause))
    }

    fn context(&self, cause: io::Error) -> io::Error {
        while_doing(format_args!("get a response from {self}"), cause)
    }
}
