//! The server: applications that read requests from a channel, call a [`Service`] and write its replies.
//!
//! Every connection starts as HTTP/1.1, and hands over to HTTP/2 if it opens with that protocol's preface.

mod content;
mod date;
mod exchange;
mod http1;
mod http2;
#[cfg(feature = "http3")]
mod http3;
mod limits;
mod multiplex;
mod recognise;
mod stats;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use eddyline::Pipeline;
use eddyline::channel::OutputBudget;
use eddyline::net::{Pipelines, Protocol};

use self::content::Reserve;
use self::exchange::Observer;
pub use self::exchange::ResponseEnd;
pub use self::limits::Limits;
pub use self::recognise::is_http;
pub use self::stats::{ResponseCounts, response_counts};
use crate::totals::OUTPUT_BUDGET;
use crate::{Request, Service};

/// Serves HTTP/1.1 and HTTP/2 with one [`Service`], and HTTP/3 too with the feature `http3`. Clones share it.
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

#[derive(Clone)]
struct Settings {
    limits: Limits,
    service: Arc<dyn Service>,
    observer: Option<Observer>,
    observer_switch: Option<Arc<AtomicBool>>,
    reserve: Arc<Reserve>,
    output_budget: OutputBudget,
}

impl Settings {
    #[inline]
    fn observer(&self) -> Option<&Observer> {
        self.observer.as_ref().filter(|_| self.observer_switch.as_ref().is_none_or(|it| it.load(Ordering::Relaxed)))
    }
}

impl Http {
    /// A server with the default limits.
    pub fn new(service: impl Service) -> Self {
        let (limits, observer, observer_switch, reserve) = Default::default();
        let (service, output_budget) = (Arc::new(service), OUTPUT_BUDGET.clone());
        Self(Arc::new(Settings { limits, service, observer, observer_switch, reserve, output_budget }))
    }

    /// Changes the limits.
    #[must_use]
    pub fn limits(mut self, limits: Limits) -> Self {
        Arc::make_mut(&mut self.0).limits = limits;
        self
    }

    /// Changes the total for responses, WebSocket messages and tunnels' bytes that wait for slow clients. Past it the
    /// slowest are cut off. By default all of a process's servers and clients share a quarter of its memory.
    #[must_use]
    pub fn output_budget(mut self, budget: OutputBudget) -> Self {
        Arc::make_mut(&mut self.0).output_budget = budget;
        self
    }

    /// Has each response reported when it ends, for an access log or metrics.
    ///
    /// `begin` sees a request before the service does, and gets `None` for one whose head is refused. What it returns is
    /// called once, on the same loop, when the kernel has taken the response or that can no longer happen.
    ///
    /// ```
    /// use eddyline_http::{Http, Router};
    ///
    /// let http = Http::new(Router::new()).observe(|request| {
    ///     let target = request.map(|request| request.target().to_owned());
    ///     move |end| println!("{target:?}: {:?}, {} bytes in {:?}", end.status, end.body_bytes, end.duration)
    /// });
    /// ```
    #[must_use]
    pub fn observe<F: FnOnce(&ResponseEnd) + 'static>(
        mut self,
        begin: impl Fn(Option<&mut Request<'_>>) -> F + Send + Sync + 'static,
    ) -> Self {
        Arc::make_mut(&mut self.0).observer = Some(exchange::observer(begin));
        self
    }

    /// Makes the [observer](Self::observe) see only the requests that begin while `is_on` is true, on open connections
    /// too. The others cost no more than without an observer.
    #[must_use]
    pub fn observe_while(mut self, is_on: Arc<AtomicBool>) -> Self {
        Arc::make_mut(&mut self.0).observer_switch = Some(is_on);
        self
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
