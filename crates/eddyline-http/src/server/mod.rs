//! The server: applications that read requests from a channel, call a [`Service`] and write its replies.
//!
//! Every connection starts as HTTP/1.1, and hands over to HTTP/2 if it opens with that protocol's preface.

mod date;
mod http1;
mod http2;
mod limits;
mod recognise;
mod reply;
mod stats;

use std::fmt;
use std::sync::Arc;

use eddyline::Pipeline;
use eddyline::net::{Pipelines, Protocol};

pub use self::limits::Limits;
pub use self::recognise::is_http;
pub use self::stats::{ResponseCounts, response_counts};
use crate::Service;

/// Serves HTTP/1.1 and HTTP/2 with one [`Service`]. Clones share it.
///
/// ```no_run
/// use eddyline::Server;
/// use eddyline_http::{Http, Router};
///
/// let router = Router::new().get("/", |_| "Hello, World!");
/// Server::bind("127.0.0.1:8080")?.run(Http::new(router))?;
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone)]
pub struct Http(Arc<Settings>);

struct Settings {
    limits: Limits,
    service: Arc<dyn Service>,
}

impl Http {
    /// A server with the default limits.
    pub fn new(service: impl Service) -> Self {
        Self(Arc::new(Settings { limits: Limits::default(), service: Arc::new(service) }))
    }

    /// Changes the limits.
    #[must_use]
    pub fn limits(self, limits: Limits) -> Self {
        Self(Arc::new(Settings { limits, service: self.0.service.clone() }))
    }

    /// The pipeline for one connection. Put it [`on`](Pipeline::on) any handlers that go below it, such as TLS.
    pub fn pipeline(&self) -> Pipeline {
        Pipeline::new().finish(http1::Connection::new(self.clone()))
    }
}

impl Protocol for Http {
    fn on_loop(self: Arc<Self>) -> Pipelines {
        Box::new(move || self.pipeline())
    }
}

impl fmt::Debug for Http {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Http").field("limits", &self.0.limits).finish_non_exhaustive()
    }
}
