//! A request as a handler sees it, borrowed from the receive buffer for as long as possible.

use std::any::type_name;
use std::borrow::Cow;
use std::mem;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use eddyline::event_loop::PerLoop;
use http::{Extensions, HeaderMap, Method, Version};

use crate::body::check_len;
use crate::target::Target;
use crate::{Body, ConnectionInfo, Error, Headers, Result};

pub(crate) const DEFAULT_MAX_BODY_BYTES: usize = 16 << 20;

/// One request. Plain handlers borrow it from the receive buffer; `Request<'static>` owns its bytes and is `Send`.
#[derive(Debug)]
pub struct Request<'a> {
    pub(crate) method: MethodRef,
    pub(crate) version: Version,
    pub(crate) target: Target<'a>,
    /// How much of the path the mounts on the way here have matched.
    pub(crate) mount_len: usize,
    pub(crate) headers: Headers<'a>,
    pub(crate) content: Content<'a>,
    pub(crate) max_body_bytes: usize,
    /// The names and undecoded values of path parameters in turn, each ended by a space, which neither can contain.
    pub(crate) params: String,
    pub(crate) extensions: Extensions,
    pub(crate) state: Option<Cow<'a, Arc<Extensions>>>,
    pub(crate) connection: Cow<'a, Arc<ConnectionInfo>>,
}

/// A method in two whole words. A [`Method`] is written a byte at a time, which stalls the next copy of the request.
#[derive(Debug)]
pub(crate) enum MethodRef {
    Usual(&'static Method),
    Other(Box<Method>),
}

impl MethodRef {
    #[inline(always)]
    pub(crate) fn usual(name: &[u8]) -> Option<Self> {
        static USUAL: [Method; 5] = [Method::GET, Method::POST, Method::PUT, Method::HEAD, Method::DELETE];
        USUAL.iter().find(|method| method.as_str().as_bytes() == name).map(Self::Usual)
    }
}

impl From<Method> for MethodRef {
    fn from(method: Method) -> Self {
        Self::usual(method.as_str().as_bytes()).unwrap_or_else(|| Self::Other(Box::new(method)))
    }
}

#[derive(Debug)]
pub(crate) enum Content<'a> {
    Borrowed(&'a [u8]),
    Owned(Body),
}

impl Request<'static> {
    /// A request made by hand, to test a [`Service`](crate::Service) without a socket.
    ///
    /// # Panics
    /// If `target` has a space or a control character.
    pub fn new(method: Method, target: &str, body: impl Into<Body>) -> Self {
        assert!(target.bytes().all(|byte| byte > b' '), "the target {target:?} must be percent-encoded");
        let connection = Cow::Owned(Arc::default());
        let (target, content) = (Target::from_bytes(target.as_bytes()).into_owned(), Content::Owned(body.into()));
        Self::from_parts(
            method.into(),
            target,
            Version::HTTP_11,
            Headers::new(),
            content,
            DEFAULT_MAX_BODY_BYTES,
            connection,
        )
    }
}

impl<'a> Request<'a> {
    #[inline(always)]
    pub(crate) fn from_parts(
        method: MethodRef,
        target: Target<'a>,
        version: Version,
        headers: Headers<'a>,
        content: Content<'a>,
        max_body_bytes: usize,
        connection: Cow<'a, Arc<ConnectionInfo>>,
    ) -> Self {
        Self {
            method,
            version,
            mount_len: 0,
            target,
            headers,
            content,
            max_body_bytes,
            params: String::new(),
            extensions: Extensions::new(),
            state: None,
            connection,
        }
    }

    /// The method.
    #[inline]
    pub fn method(&self) -> &Method {
        match &self.method {
            MethodRef::Usual(method) => method,
            MethodRef::Other(method) => method,
        }
    }

    /// The version of HTTP that the client spoke.
    pub fn version(&self) -> Version {
        self.version
    }

    /// The [`path`](Self::path) and the query.
    pub fn target(&self) -> &str {
        &self.target.text
    }

    /// The path and query as the client spelt them, for a log or a signature. Decide nothing else by it.
    pub fn target_as_sent(&self) -> &str {
        self.target.as_sent()
    }

    /// Makes [`target_as_sent`](Self::target_as_sent) the normal form, so that a proxy relays that.
    pub fn forget_spelling(&mut self) {
        self.target.forget_spelling();
    }

    /// The path in its normal form: with no `.` or `..` segment, no repeated slash and no escaped letter, digit or
    /// `-._~`. Other escapes remain, in upper case, and whatever needed one has it.
    pub fn path(&self) -> &str {
        &self.target.text[..self.target.path_len]
    }

    /// The part of the [`path`](Self::path) below the prefix at which the service is [mounted](crate::Router::mount).
    /// It is empty for the prefix itself, and otherwise starts with a slash.
    #[inline]
    pub fn relative_path(&self) -> &str {
        &self.target.text[self.mount_len..self.target.path_len]
    }

    /// What follows the question mark, not decoded.
    pub fn query_string(&self) -> Option<&str> {
        self.target.text.get(self.target.path_len + 1..)
    }

    /// The first value of a header field, if it is there and is UTF-8. HTTP/2's authority appears as `host`.
    pub fn header(&self, name: impl AsRef<str>) -> Option<&str> {
        self.headers.get(name)
    }

    /// All header fields.
    pub fn headers(&self) -> &Headers<'a> {
        &self.headers
    }

    /// All header fields, for middleware to change.
    pub fn headers_mut(&mut self) -> &mut Headers<'a> {
        &mut self.headers
    }

    /// The connection that the request came by.
    pub fn connection(&self) -> &ConnectionInfo {
        &self.connection
    }

    /// Replaces what is known about the connection, for a test, or behind a proxy that reports the client's address.
    pub fn set_connection(&mut self, connection: impl Into<Arc<ConnectionInfo>>) {
        self.connection = Cow::Owned(connection.into());
    }

    /// Values that middleware attached to this request, by type.
    pub fn extensions(&self) -> &Extensions {
        &self.extensions
    }

    /// Where middleware attaches values for the handler, such as the user that it authenticated.
    pub fn extensions_mut(&mut self) -> &mut Extensions {
        &mut self.extensions
    }

    /// The value of type `T` that was given to [`Router::state`](crate::Router::state).
    ///
    /// # Panics
    /// If there is none, which makes the response a 500.
    pub fn state<T: Send + Sync + 'static>(&self) -> &T {
        self.find_state().unwrap_or_else(|| panic!("no `{}` was given to `Router::state`", type_name::<T>()))
    }

    /// This loop's value of type `T`, from [`Router::local_state`](crate::Router::local_state).
    ///
    /// # Panics
    /// If there is none, or in an offloaded handler, which does not run on a loop. The response is then a 500.
    pub fn local_state<T: 'static>(&self) -> Rc<T> {
        let key = self.find_state::<PerLoop<T>>();
        key.unwrap_or_else(|| panic!("no `{}` was given to `Router::local_state`", type_name::<T>())).get()
    }

    fn find_state<T: Send + Sync + 'static>(&self) -> Option<&T> {
        self.state.as_ref()?.get::<Arc<T>>().map(Arc::as_ref)
    }

    /// The whole body.
    ///
    /// # Panics
    /// If it is still arriving. That is never so in a router's plain, async and offloaded handlers; middleware and
    /// other services call [`buffered`](Self::buffered) first.
    pub fn body(&self) -> &[u8] {
        self.whole_body().expect("the body is still arriving; await `Request::buffered` first")
    }

    /// The whole body as bytes that outlive the request. A large body is shared rather than copied.
    ///
    /// # Panics
    /// As for [`body`](Self::body).
    pub fn bytes(&self) -> Bytes {
        match &self.content {
            Content::Owned(Body(crate::body::Source::Shared(bytes))) => bytes.clone(),
            _ => Bytes::copy_from_slice(self.body()),
        }
    }

    /// Takes the body, to read as it arrives and with no limit on its length, and leaves an empty one.
    pub fn take_body(&mut self) -> Body {
        match mem::replace(&mut self.content, Content::Borrowed(&[])) {
            Content::Borrowed([]) => Body::empty(),
            Content::Borrowed(bytes) => Bytes::copy_from_slice(bytes).into(),
            Content::Owned(body) => body,
        }
    }

    /// Replaces the body.
    pub fn set_body(&mut self, body: Body) {
        self.content = Content::Owned(body);
    }

    /// Changes, for this request, how long a body may be gathered in memory.
    pub fn set_max_body_bytes(&mut self, max_bytes: usize) {
        self.max_body_bytes = max_bytes;
    }

    /// Waits until the whole body is in memory. The future borrows nothing.
    ///
    /// # Errors
    /// If the body is too long, malformed, stalled or cut short, with the status that says so.
    pub fn buffered(self) -> impl Future<Output = Result<Request<'static>>> + use<> {
        let mut request = self.into_owned();
        async move {
            let body = request.take_body().collect(request.max_body_bytes).await?;
            request.set_body(body.into());
            Ok(request)
        }
    }

    /// Copies whatever is borrowed.
    pub fn into_owned(mut self) -> Request<'static> {
        Request {
            content: Content::Owned(self.take_body()),
            target: self.target.into_owned(),
            headers: self.headers.into_owned(),
            state: self.state.map(|state| Cow::Owned(state.into_owned())),
            connection: Cow::Owned(self.connection.into_owned()),
            method: self.method,
            version: self.version,
            mount_len: self.mount_len,
            max_body_bytes: self.max_body_bytes,
            params: self.params,
            extensions: self.extensions,
        }
    }

    /// Whether the body is all in memory and within the limit.
    #[inline]
    pub(crate) fn is_buffered(&self) -> bool {
        self.whole_body().is_some_and(|body| check_len(body.len() as u64, self.max_body_bytes).is_ok())
    }

    #[inline]
    fn whole_body(&self) -> Option<&[u8]> {
        match &self.content {
            Content::Borrowed(bytes) => Some(bytes),
            Content::Owned(body) => body.as_bytes(),
        }
    }
}

/// What a request had from the server and from outer routers, as an extension of an [`http::Request`].
#[derive(Clone)]
struct Inherited {
    max_body_bytes: usize,
    state: Option<Arc<Extensions>>,
}

/// For services written against the `http` crate. The body streams, and the extensions carry over. They gain an
/// `Arc<ConnectionInfo>`.
impl TryFrom<Request<'_>> for http::Request<Body> {
    type Error = Error;

    fn try_from(mut request: Request<'_>) -> Result<Self> {
        let mut converted = Self::new(request.take_body());
        *converted.uri_mut() = request.target.to_uri().map_err(|_| Error::bad_request("the target is not a URI"))?;
        *converted.headers_mut() = HeaderMap::try_from(&request.headers)?;
        *converted.method_mut() = request.method().clone();
        *converted.version_mut() = request.version;
        let Request { mut extensions, connection, state, max_body_bytes, .. } = request;
        extensions.insert(connection.into_owned());
        if state.is_some() || max_body_bytes != DEFAULT_MAX_BODY_BYTES {
            extensions.insert(Inherited { max_body_bytes, state: state.map(Cow::into_owned) });
        }
        *converted.extensions_mut() = extensions;
        Ok(converted)
    }
}

/// The way back. The connection, the state and the body's limit of a request that was converted before are restored.
impl From<http::Request<Body>> for Request<'static> {
    fn from(request: http::Request<Body>) -> Self {
        let (mut head, body) = request.into_parts();
        let mut headers = Headers::from(&head.headers);
        if let Some(authority) = head.uri.authority().filter(|_| !headers.contains("host")) {
            headers.push("host", authority.as_str().as_bytes());
        }
        let target = Target::new(head.uri.path_and_query().map_or("/".into(), ToString::to_string).into());
        let connection = Cow::Owned(head.extensions.remove().unwrap_or_default());
        let Inherited { max_body_bytes, state } =
            head.extensions.remove().unwrap_or(Inherited { max_body_bytes: DEFAULT_MAX_BODY_BYTES, state: None });
        let (method, content) = (head.method.into(), Content::Owned(body));
        let request = Self::from_parts(method, target, head.version, headers, content, max_body_bytes, connection);
        Self { extensions: head.extensions, state: state.map(Cow::Owned), ..request }
    }
}
