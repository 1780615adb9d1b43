//! Responses, and the plain values that stand for one.

use std::fmt;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use eddyline::Pipeline;
use http::{HeaderMap, StatusCode};
use send_wrapper::SendWrapper;
use serde::Serialize;

use crate::error::BoxError;
use crate::{Body, Error, Headers};

/// A status, header fields and a body.
///
/// The server adds `Date` and the fields that frame the body, and leaves the body out where HTTP forbids one. A
/// `Content-Length` given here counts only if the body cannot say: for a stream, or an empty answer to `HEAD`.
#[derive(Debug, Default)]
pub struct Response {
    /// The status.
    pub status: StatusCode,
    /// The header fields.
    pub headers: Headers<'static>,
    /// The body.
    pub body: Body,
    pub(crate) author: Author,
    attachments: Option<Box<Attachments>>,
}

/// Who made a [`Response`]. Middleware that replaces error pages or adds caching rules needs to tell them apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Author {
    /// A handler or another service of this server.
    #[default]
    Service,
    /// This server, from an [`Error`]: the body is that error's message.
    Error,
    /// A back end, whose response a proxy relays.
    BackEnd,
}

/// What travels with a response to the server, and is not sent.
#[derive(Default)]
struct Attachments {
    /// Only the loop that made it may use it or drop it.
    upgrade: Option<SendWrapper<Successor>>,
}

/// Makes the pipeline that takes a connection over.
pub(crate) type Successor = Box<dyn FnOnce() -> Pipeline>;

/// A response's attachments, as an extension of an [`http::Response`].
#[derive(Clone)]
struct SharedAttachments(Arc<Mutex<Option<Box<Attachments>>>>);

/// A value to be sent as JSON.
#[derive(Clone, Copy, Debug)]
pub struct Json<T>(pub T);

/// Markup to be sent as HTML, exactly as it is: escaping is up to whoever made it.
#[derive(Clone, Copy, Debug)]
pub struct Html<T>(pub T);

impl Response {
    /// A response with no header fields.
    pub fn new(status: StatusCode, body: impl Into<Body>) -> Self {
        Self::from_parts(status, Headers::new(), body.into())
    }

    /// A response with these header fields.
    #[inline]
    pub fn from_parts(status: StatusCode, headers: Headers<'static>, body: Body) -> Self {
        Self { status, headers, body, author: Author::Service, attachments: None }
    }

    /// A `200 OK` of plain text.
    #[inline]
    pub fn text(body: impl Into<Body>) -> Self {
        Self::typed("content-type: text/plain; charset=utf-8\r\n", body)
    }

    /// A `303 See Other`, which sends the client on to `location` with a `GET`.
    pub fn redirect(location: &str) -> Self {
        Self::from(StatusCode::SEE_OTHER).with_header("location", location)
    }

    /// Who made the response.
    pub fn author(&self) -> Author {
        self.author
    }

    /// Changes the status.
    #[must_use]
    pub fn with_status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    /// Sets a header field, in place of any of that name but `Set-Cookie`, which is always added.
    ///
    /// An invalid name or value, such as one with a line break, is logged and turns the response into a 500.
    #[must_use]
    pub fn with_header(mut self, name: impl AsRef<str>, value: impl AsRef<[u8]>) -> Self {
        let added = if name.as_ref().eq_ignore_ascii_case("set-cookie") {
            self.headers.append(name, value)
        } else {
            self.headers.insert(name, value)
        };
        added.map_or_else(Self::from, |()| self)
    }

    #[inline]
    pub(crate) fn typed(header_lines: &'static str, body: impl Into<Body>) -> Self {
        Self::from_parts(StatusCode::OK, Headers::constant(header_lines), body.into())
    }

    pub(crate) fn set_upgrade(&mut self, successor: Successor) {
        self.attachments.get_or_insert_default().upgrade = Some(SendWrapper::new(successor));
    }

    /// Whether the response comes from [`Reply::upgrade`](crate::Reply::upgrade), as a WebSocket's does.
    #[inline]
    pub fn has_upgrade(&self) -> bool {
        self.attachments.as_ref().is_some_and(|attachments| attachments.upgrade.is_some())
    }

    #[inline]
    pub(crate) fn take_upgrade(&mut self) -> Option<Successor> {
        self.attachments.as_mut()?.upgrade.take().map(SendWrapper::take)
    }
}

impl fmt::Debug for Attachments {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Attachments").finish_non_exhaustive()
    }
}

impl From<()> for Response {
    fn from((): ()) -> Self {
        StatusCode::NO_CONTENT.into()
    }
}

impl From<StatusCode> for Response {
    fn from(status: StatusCode) -> Self {
        Self::new(status, Body::empty())
    }
}

impl From<&'static str> for Response {
    #[inline]
    fn from(text: &'static str) -> Self {
        Self::text(text)
    }
}

impl From<String> for Response {
    fn from(text: String) -> Self {
        Self::text(text)
    }
}

impl From<Body> for Response {
    fn from(body: Body) -> Self {
        Self::typed("content-type: application/octet-stream\r\n", body)
    }
}

impl From<Bytes> for Response {
    fn from(bytes: Bytes) -> Self {
        Body::from(bytes).into()
    }
}

impl From<Vec<u8>> for Response {
    fn from(bytes: Vec<u8>) -> Self {
        Body::from(bytes).into()
    }
}

impl<T: Into<Body>> From<Html<T>> for Response {
    fn from(Html(markup): Html<T>) -> Self {
        Self::typed("content-type: text/html; charset=utf-8\r\n", markup)
    }
}

impl<T: Serialize> From<Json<T>> for Response {
    fn from(Json(value): Json<T>) -> Self {
        let json = serde_json::to_vec(&value).map_err(Error::internal);
        json.map(|json| Self::typed("content-type: application/json\r\n", json)).into()
    }
}

impl<T: Into<Self>> From<(StatusCode, T)> for Response {
    fn from((status, content): (StatusCode, T)) -> Self {
        let response = content.into();
        // Content that is an `Err` or a `None`, or that failed to convert, must not pass for success.
        let hides_refusal = response.status.is_client_error() && status < StatusCode::BAD_REQUEST;
        if hides_refusal || response.status.is_server_error() { response } else { response.with_status(status) }
    }
}

impl<T: Into<Self>> From<Option<T>> for Response {
    fn from(found: Option<T>) -> Self {
        found.ok_or_else(|| Error::from(StatusCode::NOT_FOUND)).into()
    }
}

impl<T: Into<Self>, E: Into<Self>> From<Result<T, E>> for Response {
    fn from(result: Result<T, E>) -> Self {
        result.map_or_else(Into::into, Into::into)
    }
}

/// For services written against the `http` crate.
impl<B: http_body::Body<Error: Into<BoxError>> + Send + 'static> From<http::Response<B>> for Response {
    fn from(response: http::Response<B>) -> Self {
        let (head, body) = response.into_parts();
        Self::from_http(&head, Body::stream(body))
    }
}

impl Response {
    /// A response with the head of an [`http::Response`], including an upgrade that was converted into one.
    pub fn from_http(head: &http::response::Parts, body: Body) -> Self {
        let attachments = head.extensions.get::<SharedAttachments>().and_then(|shared| shared.0.lock().ok()?.take());
        Self { status: head.status, headers: Headers::from(&head.headers), body, author: Author::Service, attachments }
    }
}

/// For layers written against the `http` crate. An upgrade is kept in the extensions, and survives the way back.
impl From<Response> for http::Response<Body> {
    fn from(response: Response) -> Self {
        let headers = match HeaderMap::try_from(&response.headers) {
            Ok(headers) => headers,
            Err(error) => return Response::from(error).into(),
        };
        let mut converted = Self::new(response.body);
        (*converted.status_mut(), *converted.headers_mut()) = (response.status, headers);
        if response.attachments.is_some() {
            converted.extensions_mut().insert(SharedAttachments(Arc::new(Mutex::new(response.attachments))));
        }
        converted
    }
}
