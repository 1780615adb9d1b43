//! Servers as URLs name them.

use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use eddyline::net::{Address, Endpoint};
use eddyline::pool::AcquireError;
use eddyline::while_doing;
use http::uri::Authority;
use http::{StatusCode, Uri};

use crate::Error;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Origin {
    is_secure: bool,
    authority: Authority,
    port: u16,
    /// The Unix socket at which the server listens, in place of its host and port.
    socket: Option<Arc<Path>>,
}

impl Origin {
    /// Splits a URL into its origin and its request target.
    pub(crate) fn split(url: &str) -> io::Result<(Self, String)> {
        let invalid = |why: &str| invalid_url(url, why);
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
        Ok((Self { is_secure, authority, port, socket: None }, target))
    }

    /// The same server, reached through a Unix socket.
    pub(crate) fn at_socket(self, path: &Path) -> Self {
        Self { socket: Some(path.into()), ..self }
    }

    pub(crate) fn is_secure(&self) -> bool {
        self.is_secure
    }

    /// The host, and the port if the URL gave one.
    pub(crate) fn authority(&self) -> &str {
        self.authority.as_str()
    }

    pub(crate) fn host(&self) -> &str {
        self.authority.host()
    }

    pub(crate) fn port(&self) -> u16 {
        self.port
    }

    pub(super) fn endpoint(&self) -> Endpoint {
        match &self.socket {
            Some(path) => Address::Unix((&**path).into()).into(),
            None => format!("{}:{}", self.host(), self.port).into(),
        }
    }

    pub(super) fn unreachable(&self, error: AcquireError) -> Error {
        match error {
            AcquireError::Connect(error) => self.failed(error),
            busy => Error::from(StatusCode::SERVICE_UNAVAILABLE).caused_by(self.context(io::Error::other(busy))),
        }
    }

    /// The cause names the server, and goes only to the log.
    pub(crate) fn failed(&self, cause: impl Into<io::Error>) -> Error {
        let cause = cause.into();
        let is_late = cause.kind() == io::ErrorKind::TimedOut;
        let status = if is_late { StatusCode::GATEWAY_TIMEOUT } else { StatusCode::BAD_GATEWAY };
        Error::from(status).caused_by(self.context(cause))
    }

    fn context(&self, cause: io::Error) -> io::Error {
        while_doing(format_args!("get a response from {self}"), cause)
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.socket {
            Some(path) => write!(formatter, "unix:{}", path.display()),
            None => write!(formatter, "{}://{}", if self.is_secure { "https" } else { "http" }, self.authority),
        }
    }
}

pub(crate) fn invalid_url(url: &str, why: &str) -> io::Error {
    // The query may hold a secret, and so may whatever stands before an `@`.
    let shown = url.split('?').next().and_then(|url| url.rsplit('@').next()).unwrap_or_default();
    io::Error::new(io::ErrorKind::InvalidInput, format!("the URL {shown:?} {why}"))
}
