//! The server's half of the opening handshake.

use std::fmt;

use eddyline::{Channel, Connection, Pipeline};
use http::uri::Authority;
use http::{Method, StatusCode, Version};

use super::codec::{Codec, Role};
use super::deflate::Deflate;
use super::handshake::{self, ACCEPT, EXTENSIONS, KEY, PROTOCOL, VERSION};
use super::{Message, Messages, Options};
use crate::{Error, IntoReply, Reply, Request, Response};

/// Accepts `request` as a WebSocket, with the default [`Options`].
pub fn accept(request: &Request<'_>) -> Upgrade {
    Options::default().accept(request)
}

/// Which web pages may connect.
///
/// A browser lets any page open a WebSocket to any site, with that site's cookies. Clients that are not browsers send no
/// `Origin`, and are always let in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origins {
    /// Pages on the host that the request names, in `Host` or `X-Forwarded-Host`. Like cookies, this ignores the port.
    SameHost,
    /// Pages with one of these origins, such as `https://example.org`.
    Listed(Vec<String>),
    /// Any page. That is safe if the service relies neither on cookies nor on being reachable only from inside.
    Any,
}

impl Origins {
    /// A browser sends one `Origin`. Comparing many with a long list of hosts would hold up the loop.
    fn admit(&self, request: &Request<'_>) -> bool {
        let mut origins = request.headers().get_all("origin");
        origins.next().is_none_or(|origin| self.allow(&String::from_utf8_lossy(origin), request))
            && origins.next().is_none()
    }

    fn allow(&self, origin: &str, request: &Request<'_>) -> bool {
        let host_of = |authority: &str| Some(authority.parse::<Authority>().ok()?.host().to_ascii_lowercase());
        match self {
            Self::SameHost => origin.split_once("://").and_then(|(_, page)| host_of(page)).is_some_and(|page| {
                let mut hosts = request.headers().list("host").chain(request.headers().list("x-forwarded-host"));
                hosts.any(|host| host_of(host).as_ref() == Some(&page))
            }),
            Self::Listed(origins) => {
                origins.iter().any(|listed| listed.trim_end_matches('/').eq_ignore_ascii_case(origin))
            }
            Self::Any => true,
        }
    }
}

/// A WebSocket that still lacks its application. If the request was not a valid one, the reply says why instead.
#[must_use = "give it an application, and return the reply"]
pub struct Upgrade {
    response: Response,
    /// `None` if the response is a refusal.
    codec: Option<Codec>,
}

impl fmt::Debug for Upgrade {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Upgrade").field("response", &self.response).finish_non_exhaustive()
    }
}

impl Upgrade {
    /// Gives each message to a closure.
    pub fn handle(self, read: impl FnMut(Message<'_>, &mut Channel<'_, Messages>) + 'static) -> Reply {
        self.pipeline(Pipeline::on_link::<Messages>().handle(read))
    }

    /// Gives the WebSocket to a task. Pings and the peer's Close are answered whether or not the task reads.
    pub fn spawn<F>(self, serve: impl FnOnce(Connection<Messages>) -> F + 'static) -> Reply
    where
        F: Future<Output = Result<(), eddyline::Error>> + 'static,
    {
        self.pipeline(Pipeline::on_link().spawn(serve))
    }

    /// Gives the WebSocket to handlers and an application of your own. Start them with [`Pipeline::on_link`].
    pub fn pipeline(self, pipeline: Pipeline<Messages>) -> Reply {
        match self.codec {
            Some(codec) => Reply::upgrade(self.response, || pipeline.on(codec)),
            None => self.response.into_reply(),
        }
    }
}

impl Options {
    /// Accepts `request` as a WebSocket.
    pub fn accept(&self, request: &Request<'_>) -> Upgrade {
        if let Some(response) = self.refusal(request) {
            return Upgrade { response, codec: None };
        }
        let headers = request.headers();
        let mut response = Response::from(StatusCode::SWITCHING_PROTOCOLS)
            .with_header("connection", "Upgrade")
            .with_header("upgrade", "websocket")
            .with_header(ACCEPT, handshake::answer_to(request.header(KEY).unwrap_or_default()));
        let subprotocol = self.subprotocols.iter().find(|ours| headers.list(PROTOCOL).any(|theirs| theirs == *ours));
        let (deflate, terms) = headers.list(EXTENSIONS).filter(|_| self.compression).find_map(Deflate::accept).unzip();
        for (name, value) in [(PROTOCOL, subprotocol), (EXTENSIONS, terms.as_ref())] {
            if let Some(value) = value {
                response = response.with_header(name, value);
            }
        }
        Upgrade { response, codec: Some(Codec::new(Role::Server, self, deflate, subprotocol.map(String::as_str))) }
    }

    fn refusal(&self, request: &Request<'_>) -> Option<Response> {
        let headers = request.headers();
        let asks = headers.lists("upgrade", "websocket") && headers.lists("connection", "upgrade");
        if !asks || request.method() != Method::GET || request.version() == Version::HTTP_10 {
            let error = Error::new(StatusCode::UPGRADE_REQUIRED, "this address takes a WebSocket");
            Some(Response::from(error).with_header("upgrade", "websocket"))
        } else if request.header(VERSION) != Some("13") {
            let error = Error::new(StatusCode::UPGRADE_REQUIRED, "the only WebSocket version supported is 13");
            Some(Response::from(error).with_header("upgrade", "websocket").with_header(VERSION, "13"))
        } else if !request.header(KEY).is_some_and(handshake::is_valid_key) {
            Some(Error::bad_request("the Sec-WebSocket-Key must be 16 bytes in base64").into())
        } else if !self.origins.admit(request) {
            let message = "pages of this origin may not open a WebSocket here; see `websocket::Options::origins`";
            Some(Error::new(StatusCode::FORBIDDEN, message).into())
        } else {
            None
        }
    }
}
