//! Choosing a handler by path and method.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use http::{Extensions, Method, StatusCode};
use matchit::Params;

use crate::{Body, Error, IntoReply, Reply, Request, Response, Service, target};

/// Sends each request to the handler for its path and method.
///
/// A path may hold parameters, `/users/{id}`, and end in one that takes the rest, `/files/{*path}`. An unknown path
/// is a 404 and an unknown method a 405 with `Allow`. `HEAD` uses the `GET` handler unless it has its own.
///
/// It matches the [normal form](Request::path) of a path, however that was escaped.
///
/// # Panics
/// The methods that add a route panic if its path is malformed or clashes with another.
#[derive(Default)]
#[must_use]
pub struct Router {
    /// Shared with each owned [`Next`], and so with nobody until the router serves.
    routes: Arc<Routes>,
    state: Option<Arc<Extensions>>,
}

/// The rest of the way from a [middleware](Router::middleware) to the handler.
pub struct Next<'a> {
    routes: Cow<'a, Arc<Routes>>,
    middleware_index: usize,
}

type Middleware = Box<dyn Fn(Request<'_>, Next<'_>) -> Reply + Send + Sync>;

#[derive(Default)]
struct Routes {
    /// Outermost first.
    middleware: Vec<Middleware>,
    tree: matchit::Router<Place>,
    /// The handlers of each path, at the index that `tree` and `paths` give.
    resources: Vec<Vec<(Method, Endpoint)>>,
    paths: HashMap<String, usize>,
    /// The paths without parameters, sorted, at the index of their length. They are found faster than by the tree.
    literals: Vec<Vec<(String, usize)>>,
    /// Longest prefix first.
    mounts: Vec<(String, Box<dyn Service>)>,
}

/// Where a path leads.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Route { index: usize, takes_rest: bool },
    Mount(usize),
    Nowhere,
}

#[derive(Clone)]
pub(crate) enum Endpoint {
    /// Borrows a request with its whole body.
    Plain(Arc<dyn Fn(&Request<'_>) -> Reply + Send + Sync>),
    /// Takes a request with its whole body.
    Buffered(Arc<dyn Service>),
    /// Takes a request whose body may still be arriving.
    Streaming(Arc<dyn Service>),
}

impl Endpoint {
    pub(crate) fn buffered(service: impl Fn(Request<'_>) -> Reply + Send + Sync + 'static) -> Self {
        Self::Buffered(Arc::new(service))
    }

    #[inline(never)]
    fn call(&self, request: Request<'_>) -> Reply {
        match self {
            Self::Plain(handler) if request.is_buffered() => handler(&request),
            Self::Buffered(service) if request.is_buffered() => service.call(request),
            Self::Streaming(service) => service.call(request),
            _ => self.clone().call_once_buffered(request),
        }
    }

    #[inline(never)]
    fn call_once_buffered(self, request: Request<'_>) -> Reply {
        let request = request.buffered();
        Reply::later(async move { request.await.map(|request| self.call(request)) })
    }
}

macro_rules! shorthands {
    ($($method:ident: $plain:ident, $asynchronous:ident;)*) => {$(
        #[doc = concat!("[`on`](Self::on) for `", stringify!($method), "`.")]
        pub fn $plain<R: IntoReply>(self, path: &str, handler: impl Fn(&Request<'_>) -> R + Send + Sync + 'static) -> Self {
            self.on(Method::$method, path, handler)
        }

        #[doc = concat!("[`on_async`](Self::on_async) for `", stringify!($method), "`.")]
        pub fn $asynchronous<F>(self, path: &str, handler: impl Fn(Request<'static>) -> F + Send + Sync + 'static) -> Self
        where
            F: Future<Output: IntoReply> + 'static,
        {
            self.on_async(Method::$method, path, handler)
        }
    )*};
}

impl Router {
    /// A router with no routes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a plain handler. It runs on the loop once the whole body has arrived, and must not block.
    pub fn on<R: IntoReply, F>(self, method: Method, path: &str, handler: F) -> Self
    where
        F: Fn(&Request<'_>) -> R + Send + Sync + 'static,
    {
        let call = move |request: &Request<'_>| eddyline::watchdog::running::<F, _>(|| handler(request).into_reply());
        self.add(method, path, Endpoint::Plain(Arc::new(call)))
    }

    /// Adds an async handler, which starts once the whole body has arrived. Its future need not be `Send`.
    pub fn on_async<F: Future<Output: IntoReply> + 'static>(
        self,
        method: Method,
        path: &str,
        handler: impl Fn(Request<'static>) -> F + Send + Sync + 'static,
    ) -> Self {
        self.add(method, path, Endpoint::buffered(move |request| Reply::later(handler(request.into_owned()))))
    }

    /// Adds an async handler that starts at once and reads the body as it arrives, however long it is.
    pub fn on_streaming<F: Future<Output: IntoReply> + 'static>(
        self,
        method: Method,
        path: &str,
        handler: impl Fn(Request<'static>, Body) -> F + Send + Sync + 'static,
    ) -> Self {
        let service = move |mut request: Request<'_>| {
            let body = request.take_body();
            Reply::later(handler(request.into_owned(), body))
        };
        self.add(method, path, Endpoint::Streaming(Arc::new(service)))
    }

    shorthands! {
        GET: get, get_async;
        POST: post, post_async;
        PUT: put, put_async;
        PATCH: patch, patch_async;
        DELETE: delete, delete_async;
    }

    /// Hands a service, such as another router, the requests at or below `prefix` that no route takes.
    ///
    /// The longest prefix wins, and `/` takes whatever is left. The service finds the rest of the path in
    /// [`Request::relative_path`].
    pub fn mount(mut self, prefix: &str, service: impl Service) -> Self {
        assert!(prefix.starts_with('/'), "the prefix `{prefix}` must start with a slash");
        assert!(!prefix.contains('{'), "the prefix `{prefix}` cannot have parameters");
        let key = pattern_key(prefix);
        assert!(target::loose_reading(&key).is_none(), "the prefix `{prefix}` cannot have `;`, `\\` or `%2F`");
        let prefix = key.trim_end_matches('/');
        let mounts = &mut self.routes().mounts;
        assert!(mounts.iter().all(|(other, _)| other != prefix), "two services are mounted at `{prefix}/`");
        let place = mounts.partition_point(|(other, _)| other.len() > prefix.len());
        mounts.insert(place, (prefix.to_owned(), Box::new(service)));
        self
    }

    /// Shares a value with every handler, mounted routers' included, which finds it with [`Request::state`].
    pub fn state<T: Send + Sync + 'static>(mut self, value: T) -> Self {
        Arc::make_mut(self.state.get_or_insert_default()).insert(Arc::new(value));
        self
    }

    /// Runs `middleware` for every request that reaches this router, unknown paths included, in the order added.
    ///
    /// It sees each request before the body has arrived, and either answers or passes it to [`Next`]. To guard only
    /// some routes, give them a router of their own and [`mount`](Self::mount) it.
    pub fn middleware<R: IntoReply>(
        mut self,
        middleware: impl Fn(Request<'_>, Next<'_>) -> R + Send + Sync + 'static,
    ) -> Self {
        self.routes().middleware.push(Box::new(move |request, next| middleware(request, next).into_reply()));
        self
    }

    pub(crate) fn add(mut self, method: Method, path: &str, endpoint: Endpoint) -> Self {
        assert!(path.starts_with('/'), "the path `{path}` must start with a slash");
        assert!(path.bytes().all(|byte| byte.is_ascii_graphic()), "the path `{path}` must be percent-encoded");
        let (routes, path) = (self.routes(), &pattern_key(path));
        let index = *routes.paths.entry(path.to_owned()).or_insert_with(|| {
            let place = Place::Route { index: routes.resources.len(), takes_rest: path.contains("{*") };
            let inserted = routes.tree.insert(path, place);
            inserted.unwrap_or_else(|error| panic!("cannot route `{path}`: {error}"));
            if !path.contains(['{', '}']) {
                routes.literals.resize_with(routes.literals.len().max(path.len() + 1), Vec::new);
                routes.literals[path.len()].push((path.to_owned(), routes.resources.len()));
                routes.literals[path.len()].sort();
            }
            routes.resources.push(Vec::new());
            routes.resources.len() - 1
        });
        let resource = &mut routes.resources[index];
        assert!(resource.iter().all(|(other, _)| *other != method), "`{method} {path}` has two handlers");
        resource.push((method, endpoint));
        self
    }

    #[inline(never)]
    fn call_in_context<'a>(&'a self, mut request: Request<'a>) -> Reply {
        if let Some(state) = &self.state {
            request.state = Some(match &request.state {
                None => Cow::Borrowed(state),
                Some(outer) => {
                    let mut both = Extensions::clone(outer);
                    both.extend(Extensions::clone(state));
                    Cow::Owned(Arc::new(both))
                }
            });
        }
        Next { routes: Cow::Borrowed(&self.routes), middleware_index: 0 }.call(request)
    }

    fn routes(&mut self) -> &mut Routes {
        Arc::get_mut(&mut self.routes).expect("a router cannot change while it has a request in progress")
    }
}

impl Service for Router {
    fn call(&self, request: Request<'_>) -> Reply {
        if self.state.is_some() || !self.routes.middleware.is_empty() {
            return self.call_in_context(request);
        }
        // A literal path is the commonest case. It is handled here because passing the request on would copy it.
        match self.routes.find_literal(&request) {
            Some(Endpoint::Plain(handler)) if request.is_buffered() => handler(&request),
            Some(endpoint) => endpoint.call(request),
            None => self.routes.search(request),
        }
    }
}

impl Next<'_> {
    /// Passes the request on.
    #[inline]
    pub fn call(self, request: Request<'_>) -> Reply {
        let Some(middleware) = self.routes.middleware.get(self.middleware_index) else {
            return self.routes.call(request);
        };
        middleware(request, Next { routes: Cow::Borrowed(&self.routes), middleware_index: self.middleware_index + 1 })
    }

    /// A `Next` that can be moved into a future, for middleware that has to wait before it decides.
    pub fn into_owned(self) -> Next<'static> {
        Next { routes: Cow::Owned(self.routes.into_owned()), middleware_index: self.middleware_index }
    }
}

impl Routes {
    fn call(&self, request: Request<'_>) -> Reply {
        match self.find_literal(&request) {
            Some(endpoint) => endpoint.call(request),
            None => self.search(request),
        }
    }

    #[inline(always)]
    fn find_literal(&self, request: &Request<'_>) -> Option<&Endpoint> {
        let path = &request.target.text.as_bytes()[request.mount_len..request.target.path_len];
        let candidates = self.literals.get(path.len())?;
        let place = candidates.binary_search_by(|(other, _)| other.as_bytes().cmp(path)).ok()?;
        find_method(&self.resources[candidates[place].1], request.method())
    }

    #[inline(never)]
    fn search(&self, mut request: Request<'_>) -> Reply {
        let path = &request.target.text[request.mount_len..request.target.path_len];
        let key = target::key(if path.is_empty() { "/" } else { path });
        let (place, params) = self.locate(&key);
        // A mount or a `{*rest}` route passes the path on, and its service may read `%2F`, `%5C` or `;` more loosely than
        // the router does. If that reading belongs to another route, the request would get past that route's guards.
        if matches!(place, Place::Mount(_) | Place::Route { takes_rest: true, .. })
            && target::loose_reading(&key).is_some_and(|loose| self.locate(&loose).0 != place)
        {
            return Error::bad_request("an escaped slash, a backslash or a semicolon makes the path ambiguous")
                .into_reply();
        }
        match place {
            Place::Route { index, .. } => {
                request.params.reserve(2 * path.len());
                let params = params.iter().flat_map(Params::iter);
                request.params.extend(params.flat_map(|(name, value)| [name, " ", value, " "]));
                match find_method(&self.resources[index], request.method()) {
                    Some(endpoint) => endpoint.call(request),
                    None => list_methods(&self.resources[index], request.method()).into_reply(),
                }
            }
            Place::Mount(index) => {
                let (prefix, service) = &self.mounts[index];
                // The path may spell the prefix with more escapes, but not with more segments.
                let slashes = |text: &str| text.bytes().filter(|&byte| byte == b'/').count();
                let end = path.bytes().enumerate().filter(|&(_, byte)| byte == b'/').nth(slashes(prefix));
                request.mount_len += end.map_or(path.len(), |(at, _)| at);
                service.call(request)
            }
            Place::Nowhere => Error::from(StatusCode::NOT_FOUND).into_reply(),
        }
    }

    #[inline]
    fn locate<'k>(&self, key: &'k str) -> (Place, Option<Params<'_, 'k>>) {
        if let Ok(found) = self.tree.at(key) {
            return (*found.value, Some(found.params));
        }
        let is_below = |prefix: &str| {
            // With AVX-512, `memcmp` takes a slow path on the dangling address of an empty string.
            let rest = if prefix.is_empty() { Some(key) } else { key.strip_prefix(prefix) };
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        (self.mounts.iter().position(|(prefix, _)| is_below(prefix)).map_or(Place::Nowhere, Place::Mount), None)
    }
}

/// A route's path, spelt as the keys of the requests that it matches are.
fn pattern_key(path: &str) -> String {
    let respell = |piece: &str| {
        let (literal, parameter) = piece.split_at(piece.find('{').unwrap_or(piece.len()));
        target::literal_key(literal) + parameter
    };
    let pattern: String = path.split_inclusive('}').map(respell).collect();
    let is_normal = !pattern.contains("//") && pattern.split('/').all(|segment| !matches!(segment, "." | ".."));
    assert!(is_normal, "the path `{path}` can never match, since it has an empty, `.` or `..` segment");
    pattern
}

#[inline(always)]
fn find_method<'r>(resource: &'r [(Method, Endpoint)], method: &Method) -> Option<&'r Endpoint> {
    let find = |method: &Method| resource.iter().find(|(offered, _)| offered == method).map(|(_, endpoint)| endpoint);
    find(method).or_else(|| find(&Method::GET).filter(|_| method == Method::HEAD))
}

#[cold]
fn list_methods(resource: &[(Method, Endpoint)], asked: &Method) -> Response {
    let mut allowed: Vec<_> = resource.iter().map(|(method, _)| method.as_str()).chain(["OPTIONS"]).collect();
    allowed.extend(allowed.contains(&"GET").then_some("HEAD"));
    allowed.sort_unstable();
    allowed.dedup();
    let response: Response =
        if asked == Method::OPTIONS { ().into() } else { Error::from(StatusCode::METHOD_NOT_ALLOWED).into() };
    response.with_header("allow", allowed.join(", "))
}

impl fmt::Debug for Router {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Router").field("paths", &self.routes.paths.keys()).finish_non_exhaustive()
    }
}

impl fmt::Debug for Next<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Next").finish_non_exhaustive()
    }
}
