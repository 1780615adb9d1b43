//! Choosing a handler by path and method.

mod chain;
mod endpoint;
mod offload;
mod pattern;
pub mod signatures;
mod table;
mod trie;

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use eddyline::event_loop::PerLoop;
use http::Method;

use self::chain::{Chain, Function};
pub use self::chain::{Middleware, Next};
use self::endpoint::Endpoint;
use self::pattern::Pattern;
pub use self::pattern::RouteError;
use self::signatures::{MiddlewareFunction, TakesOwnership, TakesReference};
use self::table::{Route, Table};
use crate::{Body, IntoReply, Reply, Request, Service};

/// Sends each request to the handler for its path and method.
///
/// A path may hold parameters, `/users/{id}`, and end in one that takes the rest, `/files/{*path}`. An unknown path
/// is a 404 and an unknown method a 405 with `Allow`. `HEAD` uses the `GET` handler unless it has its own.
///
/// Of the routes for the request's method and the mounts, the most specific wins. Segments are compared from the left:
/// literal text beats a parameter, which beats `{*rest}`, which beats the open end of a mount.
///
/// It matches the [normal form](Request::path) of a path, however that was escaped.
///
/// # Panics
/// The methods that add a route panic if its path is malformed or taken, except within [`try_build`](Self::try_build).
#[derive(Clone, Default)]
#[must_use]
pub struct Router {
    chain: Arc<Chain>,
    /// Within `try_build`, the first error or else `Ok`.
    outcome: Option<Result<(), RouteError>>,
}

macro_rules! shorthands {
    ($($method:ident: $plain:ident, $asynchronous:ident;)*) => {$(
        #[doc = concat!("[`on`](Self::on) for `", stringify!($method), "`.")]
        #[track_caller]
        pub fn $plain<R: IntoReply, A>(
            self,
            path: &str,
            handler: impl TakesReference<A> + Fn(&Request<'_>) -> R + Send + Sync + 'static,
        ) -> Self {
            self.on(Method::$method, path, handler)
        }

        #[doc = concat!("[`on_async`](Self::on_async) for `", stringify!($method), "`.")]
        #[track_caller]
        pub fn $asynchronous<F: Future<Output: IntoReply> + 'static, A>(
            self,
            path: &str,
            handler: impl TakesOwnership<A> + Fn(Request<'static>) -> F + Send + Sync + 'static,
        ) -> Self {
            self.on_async(Method::$method, path, handler)
        }
    )*};
}

impl Router {
    /// A router with no routes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Builds a router from paths that are not known in advance, such as those of a configuration file.
    ///
    /// ```
    /// let built = eddyline_http::Router::try_build(|router| router.get("/users/:id", |_| "a user"));
    /// assert!(built.unwrap_err().to_string().contains("write `{id}`"));
    /// ```
    ///
    /// # Errors
    /// The first route, mount or merge that the router given to `build` refuses.
    pub fn try_build(build: impl FnOnce(Self) -> Self) -> Result<Self, RouteError> {
        let mut router = build(Self { outcome: Some(Ok(())), ..Self::default() });
        router.outcome.take().transpose().map(|_| router)
    }

    /// Adds a plain handler. It runs on the loop once the whole body has arrived, and must not block.
    #[track_caller]
    pub fn on<R: IntoReply, F, A>(self, method: Method, path: &str, handler: F) -> Self
    where
        F: TakesReference<A> + Fn(&Request<'_>) -> R + Send + Sync + 'static,
    {
        let call = move |request: &Request<'_>| eddyline::watchdog::running::<F, _>(|| handler(request).into_reply());
        self.add(method, path, Endpoint::Plain(Arc::new(call)))
    }

    /// Adds an async handler, which starts once the whole body has arrived. Its future need not be `Send`.
    #[track_caller]
    pub fn on_async<F: Future<Output: IntoReply> + 'static, A>(
        self,
        method: Method,
        path: &str,
        handler: impl TakesOwnership<A> + Fn(Request<'static>) -> F + Send + Sync + 'static,
    ) -> Self {
        self.add(method, path, Endpoint::buffered(move |request| Reply::later(handler(request.into_owned()))))
    }

    /// Adds an async handler that starts at once and reads the body as it arrives, however long it is.
    #[track_caller]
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

    /// Hands a service the requests for exactly `path` whose method has no handler of its own there.
    #[track_caller]
    pub fn on_any(self, path: &str, service: impl Service) -> Self {
        self.insert(Pattern::route(path), None, Endpoint::Streaming(Arc::new(service)))
    }

    /// Hands a service, such as another router, the requests at or below `prefix` that nothing more specific takes.
    ///
    /// The prefix may have parameters, and `/` takes whatever is left. The service finds the rest of the path in
    /// [`Request::relative_path`].
    #[track_caller]
    pub fn mount(self, prefix: &str, service: impl Service) -> Self {
        let endpoint = match (&service as &dyn Any).downcast_ref::<Self>() {
            Some(router) => Endpoint::Mounted(router.clone()),
            None => Endpoint::Streaming(Arc::new(service)),
        };
        self.insert(Pattern::mount(prefix), None, endpoint)
    }

    /// Adds the routes and mounts of `other`. Its state and middleware apply to those alone, inside this router's.
    #[track_caller]
    pub fn merge(mut self, other: Self) -> Self {
        for route in &other.table().routes {
            let endpoint =
                if other.chain.has_only_routes() { route.endpoint.clone() } else { Endpoint::Merged(other.clone()) };
            self = self.insert(Ok(route.pattern.clone()), route.method.clone(), endpoint);
        }
        self
    }

    /// Shares a value with every handler, mounted routers' included, which finds it with [`Request::state`].
    pub fn state<T: Send + Sync + 'static>(mut self, value: T) -> Self {
        Arc::make_mut(Arc::make_mut(&mut self.chain).state.get_or_insert_default()).insert(Arc::new(value));
        self
    }

    /// Gives each loop a value of its own, which handlers find with [`Request::local_state`]. A loop calls `make` when
    /// it first needs the value, which need not be `Send` and needs no lock.
    pub fn local_state<T: 'static>(self, make: impl Fn() -> T + Send + Sync + 'static) -> Self {
        self.state(PerLoop::new(make))
    }

    /// Runs `middleware` for every request that reaches this router, unknown paths included, in the order added.
    ///
    /// It sees each request before the body has arrived, and either answers or passes it to [`Next`]. To cover only
    /// some routes, give them a router of their own and [`merge`](Self::merge) it.
    pub fn middleware<R: IntoReply>(self, middleware: impl MiddlewareFunction<R> + Send + Sync + 'static) -> Self {
        self.layer(Function(move |request: Request<'_>, next: Next<'_>| middleware(request, next).into_reply()))
    }

    /// [`middleware`](Self::middleware) that can wait, at the cost of a copy of each request.
    ///
    /// ```
    /// let router = eddyline_http::Router::new().middleware_async(async |request, next| {
    ///     let response = next.call(request).await;
    ///     response.with_header("x-frame-options", "deny")
    /// });
    /// ```
    pub fn middleware_async<R: IntoReply>(
        self,
        middleware: impl AsyncFn(Request<'static>, Next<'static>) -> R + Send + Sync + 'static,
    ) -> Self {
        let middleware = Arc::new(middleware);
        self.middleware(move |request, next| {
            let (middleware, request, next) = (middleware.clone(), request.into_owned(), next.into_owned());
            Reply::later(async move { middleware(request, next).await.into_reply() })
        })
    }

    /// [`middleware`](Self::middleware) that is a type of its own.
    pub fn layer(mut self, middleware: impl Middleware) -> Self {
        Arc::make_mut(&mut self.chain).middleware.push(Arc::new(middleware));
        self
    }

    #[track_caller]
    fn add(self, method: Method, path: &str, endpoint: Endpoint) -> Self {
        self.insert(Pattern::route(path), Some(method), endpoint)
    }

    #[track_caller]
    fn insert(mut self, pattern: Result<Pattern, RouteError>, method: Option<Method>, endpoint: Endpoint) -> Self {
        let table = &mut Arc::make_mut(&mut self.chain).table;
        match (pattern.and_then(|pattern| table.add(Route { pattern, method, endpoint })), &mut self.outcome) {
            (Err(error), None) => panic!("{error}"),
            (added, Some(outcome @ Ok(()))) => *outcome = added,
            _ => {}
        }
        self
    }

    fn table(&self) -> &Table {
        &self.chain.table
    }
}

impl Service for Router {
    fn call(&self, request: Request<'_>) -> Reply {
        if self.chain.has_only_routes() { self.table().call(request) } else { self.chain.call(request) }
    }
}

impl fmt::Debug for Router {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let paths: Vec<_> = self.table().routes.iter().map(|route| &route.pattern.text).collect();
        formatter.debug_struct("Router").field("paths", &paths).finish_non_exhaustive()
    }
}
