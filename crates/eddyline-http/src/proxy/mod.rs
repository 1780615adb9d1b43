//! The reverse proxy: a service that relays each request to a back end and streams the response back.

mod fields;
mod tunnel;

use std::borrow::Cow;
use std::io;
use std::sync::Arc;

use http::{Method, StatusCode, Version};
use percent_encoding::percent_decode_str;

use crate::client::{Client, Message, Origin, Versions};
use crate::{Error, IntoReply, Reply, Request, Response, Result, Service};

/// Relays requests to one back end, WebSocket included.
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
pub struct Proxy(Arc<BackEnd>);

#[derive(Clone, Debug)]
struct BackEnd {
    client: Client,
    origin: Origin,
    /// What takes the place of the prefix at which the proxy is mounted, if anything does.
    base: Option<String>,
    trusts_forwarded: bool,
}

impl Proxy {
    /// Relays to `url`. If that has a path, even just `/`, it replaces the prefix at which the proxy is mounted.
    ///
    /// # Errors
    /// If `url` is not an `http` or `https` URL, or has a query.
    pub fn new(url: &str) -> io::Result<Self> {
        let (origin, path) = Origin::split(url)?;
        if path.contains('?') {
            return Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                format!("the URL of {origin} cannot have a query"),
            ));
        }
        let base = (path != "/" || url.ends_with('/')).then_some(path);
        let client = Client::new().versions(Versions::Http1);
        Ok(Self(Arc::new(BackEnd { client, origin, base, trusts_forwarded: false })))
    }

    /// Reaches the back end with `client`, and so with its limits, its TLS settings and its [`Versions`].
    ///
    /// The proxy's own client has [`Versions::Http1`]. On HTTP/2 all users' requests share connections, and a back end
    /// may close one because a single user cancels too many.
    #[must_use]
    pub fn client(mut self, client: Client) -> Self {
        Arc::make_mut(&mut self.0).client = client;
        self
    }

    /// Whether to keep what requests say in `Forwarded`, `X-Forwarded-*` and `X-Real-IP`. That is right only if they
    /// all come through another proxy of yours, so by default those fields are replaced.
    #[must_use]
    pub fn trust_forwarded(mut self, is_on: bool) -> Self {
        Arc::make_mut(&mut self.0).trusts_forwarded = is_on;
        self
    }
}

impl Service for Proxy {
    fn call(&self, mut request: Request<'_>) -> Reply {
        let message = match self.0.message(&mut request) {
            Ok(message) => message,
            Err(error) => return error.into_reply(),
        };
        let back_end = self.0.clone();
        let prefix = back_end.base.as_ref().map(|_| request.target()[..request.mount_len].to_owned());
        Reply::later(async move {
            let (mut response, switched) = back_end.client.send(&back_end.origin, message).await?;
            let Some(connection) = switched else {
                back_end.adapt(&mut response, &prefix.unwrap_or_default());
                return Ok(response.into_reply());
            };
            if !response.headers.lists("upgrade", "websocket") {
                return Err(Error::from(StatusCode::BAD_GATEWAY).caused_by("the back end switched to another protocol"));
            }
            Ok(Reply::upgrade(response, || tunnel::to(connection)))
        })
    }
}

impl BackEnd {
    fn message(&self, request: &mut Request<'_>) -> Result<Message> {
        // Any other upgrade, such as h2c, would open a tunnel to every path of the back end.
        let is_websocket = request.method() == Method::GET
            && request.version() != Version::HTTP_10
            && request.headers().lists("connection", "upgrade")
            && request.headers().lists("upgrade", "websocket");
        let (target, headers) = (self.target(request)?, fields::for_back_end(request, self));
        let body = request.take_body();
        let mut message =
            Message::new(request.method().clone(), &target, &headers, body, is_websocket.then_some("websocket"))?;
        message.caller =
            (request.version() >= Version::HTTP_2).then(|| std::ptr::from_ref(request.connection()).addr());
        Ok(message)
    }

    fn target(&self, request: &Request<'_>) -> Result<String> {
        let rest = request.relative_path();
        if climbs(rest) {
            return Err(Error::bad_request("the path has a `..` segment"));
        }
        let query = &request.target()[request.path().len()..];
        Ok(match &self.base {
            None => request.target().to_owned(),
            Some(base) if rest.is_empty() => [base, query].concat(),
            Some(base) => [base.trim_end_matches('/'), rest, query].concat(),
        })
    }

    /// Makes a back end's response fit for the client, who knows it by `prefix`.
    fn adapt(&self, response: &mut Response, prefix: &str) {
        response.author = crate::Author::BackEnd;
        response.headers = fields::end_to_end(&response.headers, |_| true);
        if let Some(location) = response.headers.get("location").and_then(|url| self.public_path(url, prefix)) {
            response.headers.remove("location");
            response.headers.push("location", location.as_bytes());
        }
    }

    /// The path by which a client reaches `url`, if that names the back end itself.
    fn public_path(&self, url: &str, prefix: &str) -> Option<String> {
        let base = self.base.as_deref().unwrap_or_default().trim_end_matches('/');
        let rest = url.strip_prefix(&self.origin.to_string())?.strip_prefix(base)?.strip_prefix('/')?;
        // With a second slash the result could name another host.
        (!rest.starts_with(['/', '\\', '\t'])).then(|| format!("{prefix}/{rest}"))
    }
}

/// Whether any common back end would take `path` for one that leaves the prefix.
fn climbs(path: &str) -> bool {
    let decoded = Cow::from(percent_decode_str(path));
    decoded.split(|byte| b"/\\;#".contains(byte)).any(|segment| segment == b"..")
}
