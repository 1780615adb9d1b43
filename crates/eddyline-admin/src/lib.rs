//! An admin listener for any eddyline program: Prometheus metrics, health, readiness and a live page.
//!
//! ```no_run
//! let _admin = eddyline_admin::Admin::new().start("127.0.0.1:9000")?;
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! It finds the process's loops, servers, stages and back ends by itself. It has a loop of its own, so it answers while
//! the others are overloaded or blocked.
//!
//! Inside, a `reading` is the process's counters at one moment, and `metrics` gives one to Prometheus. For the page, the
//! `recorder` takes one every second. Two readings make a `summary`, which has rates in place of counts. From that come
//! the `problems`, and the `history` keeps both. The page only draws what it is sent.

#[cfg(feature = "kv")]
mod cache;
mod cluster;
mod encode;
mod history;
mod metrics;
mod page;
mod probe;
mod problems;
mod reading;
mod recorder;
mod summary;
mod window;

use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fmt, io};

use eddyline::group::Group;
use eddyline::latency::Timing;
use eddyline::net::{Address, Endpoint, ServerHandle};
use eddyline::sync::lock;
use eddyline::watchdog::Watchdog;
use eddyline::{Server, time};
use eddyline_http::{Error, Http, Response, Router, StatusCode};
pub use prometheus_client;
use prometheus_client::collector::Collector;
use prometheus_client::registry::Registry;

use self::probe::Process;
use self::problems::Problem;
use self::recorder::{Recorder, Source, Summarizer};

/// The settings of an admin listener.
#[must_use = "an admin listener does nothing until it is started"]
pub struct Admin {
    registry: Registry,
    collectors: Vec<Box<dyn Collector>>,
    sources: Vec<Source>,
    period: Duration,
    warn_after: Duration,
    unhealthy_after: Duration,
}

impl Default for Admin {
    fn default() -> Self {
        let (registry, collectors, sources) = Default::default();
        let (warn_after, unhealthy_after) = (Duration::from_millis(250), Duration::from_secs(30));
        Self { registry, collectors, sources, period: Duration::from_secs(1), warn_after, unhealthy_after }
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

    /// Has the page name the program's own problems too. `find` runs on the admin listener's loop in every period, so it
    /// must not block. It returns a sentence for each problem, and the same sentence for as long as that lasts.
    pub fn problems(mut self, mut find: impl FnMut() -> Vec<String> + Send + 'static) -> Self {
        self.sources.push(Box::new(move |summary, _| {
            summary.problems.extend(find().into_iter().map(|text| Problem::warning(text.clone(), text)));
        }));
        self
    }

    /// How often the page's figures are read. Its rates cover the last 10 periods, and its charts the last 900. One
    /// second by default, and at least a millisecond.
    pub fn period(self, period: Duration) -> Self {
        Self { period: period.max(Duration::from_millis(1)), ..self }
    }

    /// How long a loop may be blocked before the [`Watchdog`] logs it and the page names it. 250 ms by default.
    pub fn warn_after(self, warn_after: Duration) -> Self {
        Self { warn_after, ..self }
    }

    /// How long a loop may be blocked before `/health` fails. 30 s by default.
    pub fn unhealthy_after(self, unhealthy_after: Duration) -> Self {
        Self { unhealthy_after, ..self }
    }

    /// Listens on `endpoint`, and starts a watchdog. There is no authentication, so keep the address private.
    ///
    /// In a worker of a [cluster](eddyline::cluster) it does not listen. It sends the worker's figures to the primary,
    /// whose listener serves them.
    pub fn start(self, endpoint: impl Into<Endpoint>) -> io::Result<Running> {
        let Self { mut registry, collectors, sources, period, warn_after, unhealthy_after } = self;
        let (watchdog, timing) = (Watchdog::start(warn_after)?, Timing::start());
        let process = Arc::new(Process::new(warn_after));
        registry.register_collector(Box::new(metrics::Metrics(process.clone())));
        collectors.into_iter().for_each(|collector| registry.register_collector(collector));
        let summarizer = Summarizer::new(process.clone(), sources, period);
        let role = match eddyline::cluster::worker_index() {
            Some(_) => Role::Worker { _loop: cluster::start_reporting(summarizer, registry)? },
            None => {
                let recorder = Arc::new(Mutex::new(Recorder::new(summarizer)));
                let router = routes(page::routes(recorder.clone()), process.clone(), registry, unhealthy_after);
                let server = Server::bind(endpoint)?.loops(1).max_connections(256).on_listening(move |server| {
                    process.begin_probing(Some(server));
                    lock(&recorder).sample();
                    time::with_fixed_delay(period, move |_| lock(&recorder).sample());
                });
                Role::Listener(server.start(Http::new(router))?)
            }
        };
        Ok(Running { role, _watchdog: watchdog, _timing: timing })
    }
}

fn routes(page: Router, process: Arc<Process>, registry: Registry, unhealthy_after: Duration) -> Router {
    let for_health = process.clone();
    page.get("/metrics", move |_| {
        let text = cluster::with_workers_metrics(encode::text(&registry).map_err(Error::internal)?);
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

impl fmt::Debug for Admin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Admin").field("period", &self.period).finish_non_exhaustive()
    }
}

/// An admin listener, which runs until this is dropped.
#[derive(Debug)]
#[must_use = "the admin listener stops when this is dropped"]
pub struct Running {
    role: Role,
    _watchdog: Watchdog,
    _timing: Timing,
}

#[derive(Debug)]
enum Role {
    Listener(ServerHandle),
    Worker { _loop: Group },
}

impl Running {
    /// The address, with the port that it got. In a cluster's worker it is [`Address::Unnamed`].
    pub fn address(&self) -> &Address {
        match &self.role {
            Role::Listener(server) => server.address(),
            Role::Worker { .. } => &Address::Unnamed,
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Role::Listener(server) = &self.role {
            server.shutdown();
        }
    }
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/guides/operations.md")]
struct Manual;
