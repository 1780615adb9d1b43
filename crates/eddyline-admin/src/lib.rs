//! An admin listener for any eddyline program.
//!
//! ```no_run
//! let _admin = eddyline_admin::Admin::new().start("127.0.0.1:9000")?;
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! It finds the process's loops, servers and stages by itself. It has a loop of its own, so it answers while the others
//! are overloaded or blocked.

mod metrics;
mod page;
mod probe;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use eddyline::Server;
use eddyline::net::{Address, Endpoint, ServerHandle};
use eddyline::watchdog::Watchdog;
use eddyline_http::{Error, Html, Http, Json, Response, Router, StatusCode};
pub use prometheus_client;
use prometheus_client::registry::Registry;

pub use self::metrics::{Labelled, Row, encode_table};
use self::probe::Process;

/// The settings of an admin listener.
#[derive(Debug)]
#[must_use = "an admin listener does nothing until it is started"]
pub struct Admin {
    registry: Registry,
    warn_after: Duration,
    unhealthy_after: Duration,
}

impl Default for Admin {
    fn default() -> Self {
        let (warn_after, unhealthy_after) = (Duration::from_millis(250), Duration::from_secs(30));
        Self { registry: Registry::default(), warn_after, unhealthy_after }
    }
}

impl Admin {
    /// The default settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// The program's own metrics, to be served beside eddyline's.
    pub fn registry(self, registry: Registry) -> Self {
        Self { registry, ..self }
    }

    /// How long a loop may be blocked before the [`Watchdog`] logs it. 250 ms by default.
    pub fn warn_after(self, warn_after: Duration) -> Self {
        Self { warn_after, ..self }
    }

    /// How long a loop may be blocked before `/health` fails. 30 s by default.
    pub fn unhealthy_after(self, unhealthy_after: Duration) -> Self {
        Self { unhealthy_after, ..self }
    }

    /// Listens on `endpoint`, and starts a watchdog. There is no authentication, so keep the address private.
    pub fn start(mut self, endpoint: impl Into<Endpoint>) -> io::Result<Running> {
        let watchdog = Watchdog::start(self.warn_after)?;
        let process = Arc::new(Process::default());
        self.registry.register_collector(Box::new(metrics::Metrics(process.clone())));
        let router = self.routes(process.clone());
        let server = Server::bind(endpoint)?.loops(1).max_connections(256);
        let server = server.on_listening(move |server| process.begin_probing(server)).start(Http::new(router))?;
        Ok(Running { server, _watchdog: watchdog })
    }

    fn routes(self, process: Arc<Process>) -> Router {
        let Self { registry, unhealthy_after, .. } = self;
        let (for_state, for_health) = (process.clone(), process.clone());
        Router::new()
            .get("/", |_| Response::from(Html(page::HTML)).with_header("content-security-policy", page::POLICY))
            .get("/state", move |_| Json(page::state(&for_state)))
            .get("/metrics", move |_| {
                let mut text = String::new();
                prometheus_client::encoding::text::encode(&mut text, &registry).map_err(Error::internal)?;
                let media_type = "application/openmetrics-text; version=1.0.0; charset=utf-8";
                Ok::<_, Error>(Response::text(text).with_header("content-type", media_type))
            })
            .get("/health", move |_| match for_health.ill_health(unhealthy_after) {
                Some(problem) => (StatusCode::SERVICE_UNAVAILABLE, format!("{problem}\n")),
                None => (StatusCode::OK, "healthy\n".to_owned()),
            })
            .get("/ready", move |_| match process.is_ready() {
                true => (StatusCode::OK, "ready\n"),
                false => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
            })
    }
}

/// An admin listener, which runs until this is dropped.
#[derive(Debug)]
#[must_use = "the admin listener stops when this is dropped"]
pub struct Running {
    server: ServerHandle,
    _watchdog: Watchdog,
}

impl Running {
    /// The address, with the port that it got.
    pub fn address(&self) -> &Address {
        self.server.address()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.server.shutdown();
    }
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/guides/operations.md")]
struct Manual;
