//! The way through a router's middleware to its routes.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use http::Extensions;

use super::table::Table;
use crate::service::contain;
use crate::{Reply, Request};

/// Middleware as a type of its own, for [`Router::layer`](super::Router::layer).
#[diagnostic::on_unimplemented(note = "give a closure or a function to `middleware` or `middleware_async` instead")]
pub trait Middleware: Send + Sync + 'static {
    /// Answers the request, or passes it to `next`. It is called before the body has arrived, and must not block.
    fn call(&self, request: Request<'_>, next: Next<'_>) -> Reply;
}

/// The rest of the way from a [middleware](super::Router::middleware) to the handler.
#[derive(Clone)]
pub struct Next<'a> {
    chain: Cow<'a, Arc<Chain>>,
    middleware_index: usize,
}

#[derive(Clone, Default)]
pub(super) struct Chain {
    pub(super) state: Option<Arc<Extensions>>,
    /// Outermost first.
    pub(super) middleware: Vec<Arc<dyn Middleware>>,
    pub(super) table: Table,
}

pub(super) struct Function<F>(pub(super) F);

impl<F: Fn(Request<'_>, Next<'_>) -> Reply + Send + Sync + 'static> Middleware for Function<F> {
    fn call(&self, request: Request<'_>, next: Next<'_>) -> Reply {
        self.0(request, next)
    }
}

impl Chain {
    #[inline]
    pub(super) fn has_only_routes(&self) -> bool {
        self.state.is_none() && self.middleware.is_empty()
    }

    #[inline(never)]
    pub(super) fn call<'a>(self: &'a Arc<Self>, mut request: Request<'a>) -> Reply {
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
        Next { chain: Cow::Borrowed(self), middleware_index: 0 }.call(request)
    }
}

impl Next<'_> {
    /// Passes the request on. Await the reply, or [`map`](Reply::map) it, to see the response. A panic further on is a
    /// response with status 500.
    #[inline]
    pub fn call(self, request: Request<'_>) -> Reply {
        let next = Next { chain: Cow::Borrowed(&self.chain), middleware_index: self.middleware_index + 1 };
        contain(|| match self.chain.middleware.get(self.middleware_index) {
            Some(middleware) => middleware.call(request, next),
            None => self.chain.table.call(request),
        })
    }

    /// The path of the route that will take `request`, such as `/api/users/{id}`, with the prefixes of its mounts. For
    /// a mounted service that is not a router it is the prefix. It is `None` if the answer will be 404 or 405.
    ///
    /// A client cannot make up new patterns as it can paths, so they suit the labels of metrics.
    pub fn pattern(&self, request: &Request<'_>) -> Option<String> {
        self.chain.table.pattern(request)
    }

    /// A `Next` that can be moved into a future.
    pub fn into_owned(self) -> Next<'static> {
        Next { chain: Cow::Owned(self.chain.into_owned()), middleware_index: self.middleware_index }
    }
}

impl fmt::Debug for Next<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Next").finish_non_exhaustive()
    }
}
