//! What a route leads to.

use std::sync::Arc;

use crate::{Reply, Request, Router, Service};

#[derive(Clone)]
pub(super) enum Endpoint {
    /// Borrows a request with its whole body.
    Plain(Arc<dyn Fn(&Request<'_>) -> Reply + Send + Sync>),
    /// Takes a request with its whole body.
    Buffered(Arc<dyn Service>),
    /// Takes a request whose body may still be arriving.
    Streaming(Arc<dyn Service>),
    /// A router that matches the path below the mount's prefix.
    Mounted(Router),
    /// A router with state or middleware, which matches the same path again.
    Merged(Router),
}

impl Endpoint {
    pub(super) fn buffered(service: impl Fn(Request<'_>) -> Reply + Send + Sync + 'static) -> Self {
        Self::Buffered(Arc::new(service))
    }

    #[inline(never)]
    pub(super) fn call(&self, request: Request<'_>) -> Reply {
        match self {
            Self::Plain(handler) if request.is_buffered() => handler(&request),
            Self::Buffered(service) if request.is_buffered() => service.call(request),
            Self::Plain(_) | Self::Buffered(_) => self.clone().call_once_buffered(request),
            Self::Streaming(service) => service.call(request),
            Self::Mounted(router) | Self::Merged(router) => router.call(request),
        }
    }

    #[inline(never)]
    fn call_once_buffered(self, request: Request<'_>) -> Reply {
        let request = request.buffered();
        Reply::later(async move { request.await.map(|request| self.call(request)) })
    }
}
