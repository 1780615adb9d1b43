//! An HTTP/1.1 client that keeps a pool of connections for each origin on each loop.
//!
//! ```no_run
//! use eddyline_http::client::Client;
//!
//! # async fn example() -> eddyline_http::Result<()> {
//! let client = Client::new();
//! let response = client.post("http://127.0.0.1:8080/echo").header("accept", "text/plain").body("hello").await?;
//! let text = response.body.collect(1 << 20).await?;
//! # Ok(()) }
//! ```
//!
//! A failure is an [`Error`] with the status that a gateway would answer, so a handler can pass it on with `?`: 502 if
//! the server cannot be reached or breaks the protocol, 503 if the pool has no room, and 504 after a timeout.

mod connection;
mod exchange;
mod message;
mod origin;

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use eddyline::event_loop::PerLoop;
use eddyline::pipeline::Stream;
use eddyline::pool::{self, AcquireError};
use eddyline::{Connection, while_doing};
use eddyline_tls::Connector;
use http::{Method, StatusCode};
use serde::Serialize;

use self::exchange::Failure;
pub(crate) use self::message::Message;
pub(crate) use self::origin::Origin;
use self::origin::Pools;
use crate::{Body, Error, Headers, Response, Result};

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
    tls: Option<Connector>,
}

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
        Self::with(Settings { limits, tls: self.settings.tls.clone() })
    }

    /// Changes whom it trusts for `https`, and which certificate it shows.
    #[must_use]
    pub fn tls(self, tls: Connector) -> Self {
        Self::with(Settings { limits: self.settings.limits, tls: Some(tls.alpn(["http/1.1"])) })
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

    /// Sends `message`, and once more on a new connection if a reused one was dead and that cannot do harm.
    pub(crate) async fn send(&self, origin: &Origin, message: Message) -> Result<Answer> {
        let pool = self.pools.get().get(origin, &self.settings);
        let lease = pool.acquire().await.map_err(|error| origin.unreachable(error))?;
        let (mut message, is_reused) = (message, lease.is_reused());
        let copy = if is_reused { message.copy_for_retry() } else { None };
        let message = match (connection::exchange(lease, message).await, copy) {
            (Err(Failure::Unsent(message, _)), _) if is_reused => *message,
            (Err(Failure::Unanswered(_)), Some(copy)) => copy,
            (outcome, _) => return Ok(outcome?),
        };
        let lease = pool.acquire_new().await.map_err(|error| origin.unreachable(error))?;
        Ok(connection::exchange(lease, message).await?)
    }
}

/// A request that is being put together. Awaiting it sends it, and gives the response once its head has arrived.
///
/// Dropping the future, or a body that is still arriving, abandons the request and its connection.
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
        self.header("content-type", "application/json").edit(|draft| {
            draft.body = serde_json::to_vec(value).map_err(Error::internal)?.into();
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
