//! The engine on eddyline's loops.
//!
//! ```text
//! one thread     socket ── Session ── Inline ──────────────────────── Engine
//! --io-threads   socket ── Session ── Lane ══ parcels ══ Dispatcher ── Engine
//!                └──────── each I/O loop ───┘           └─ the server's loop ─┘
//! ```

mod executor;
mod inline;
mod listeners;
mod session;
mod threaded;

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use eddyline::channel::Limits;
use eddyline::event_loop::LoopOptions;
use eddyline::group::{Group, GroupOptions};
use eddyline::net::{Endpoint, Pipelines, Protocol, ServerHandle, Shape, SocketOptions};

use self::listeners::Listeners;
use crate::{Config, Monitor};

/// The cache server.
///
/// ```no_run
/// use eddyline_kv::{Config, Server};
///
/// Server::new(Config::from_args(["--port", "6380", "--maxmemory", "1gb"])?).run()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[must_use = "a server does nothing until it is run"]
pub struct Server {
    config: Config,
    listeners: Listeners,
    loop_options: LoopOptions,
    drain_delay: Duration,
    monitor: Monitor,
}

/// What every loop of one server shares.
struct Shared {
    config: Config,
    listeners: Listeners,
    monitor: Monitor,
    /// Set once every address is bound, which is before any connection is served.
    handle: OnceLock<ServerHandle>,
}

/// How connections reach the engine.
struct Service {
    shared: Arc<Shared>,
    /// The way to the engine's thread, if that is not the connections' own.
    dispatcher: Option<threaded::Address>,
}

impl Server {
    /// A server with these settings.
    pub fn new(config: Config) -> Self {
        Self {
            config,
            listeners: Listeners::default(),
            loop_options: LoopOptions::default(),
            drain_delay: Duration::ZERO,
            monitor: Monitor::default(),
        }
    }

    /// Listens here, and not where the settings say. Unlike `port`, this takes port 0 to mean any free port.
    pub fn bind(mut self, endpoint: impl Into<Endpoint>) -> Self {
        self.listeners.plain.push(endpoint.into());
        self
    }

    /// Like [`bind`](Self::bind), with TLS as the `tls-` settings describe it.
    pub fn bind_tls(mut self, endpoint: impl Into<Endpoint>) -> Self {
        self.listeners.secure.push(endpoint.into());
        self
    }

    /// The settings of the loops that the server makes itself.
    pub fn loop_options(mut self, options: LoopOptions) -> Self {
        self.loop_options = options;
        self
    }

    /// See [`eddyline::Server::drain_delay`].
    pub fn drain_delay(mut self, delay: Duration) -> Self {
        self.drain_delay = delay;
        self
    }

    /// A way to read the server's figures once it runs.
    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }

    /// Serves on this thread until `SHUTDOWN`, SIGTERM or SIGINT. See [`eddyline::Server::run`].
    pub fn run(self) -> io::Result<()> {
        let (server, service) = self.build(true)?;
        server.run(service)
    }

    /// Serves on a thread of its own. Returns once every address is bound.
    pub fn start(self) -> io::Result<ServerHandle> {
        let (server, service) = self.build(true)?;
        server.start(service)
    }

    /// Serves on the current loop. A simulated one also does the work of any I/O threads, through the same queues.
    pub async fn listen(self) -> io::Result<ServerHandle> {
        let (server, service) = self.build(!eddyline::event_loop::is_simulated())?;
        server.listen(service).await
    }

    fn build(self, may_spawn: bool) -> io::Result<(eddyline::Server, Service)> {
        let Self { config, mut listeners, loop_options, drain_delay, monitor } = self;
        listeners.complete(&config)?;
        let keep_alive = Some(Duration::from_secs(config.tcp_keepalive_seconds.into())).filter(|time| !time.is_zero());
        // Sessions enforce limits that depend on the client. One may also write for long before it reads.
        let limits = Limits {
            max_backlog_bytes: u64::MAX,
            max_unread_bytes: usize::MAX,
            stall_timeout: Duration::from_secs(3600),
            ..Limits::default()
        };
        let shape = match config.io_threads - 1 {
            size @ 1.. if may_spawn => {
                let options =
                    GroupOptions { name: "kv-io".to_owned(), loops: loop_options.clone(), ..GroupOptions::default() };
                Shape::Dealt { acceptors: None, workers: Group::with_options(size, options) }
            }
            _ => Shape::OneLoop,
        };
        let (dispatcher, parcels) = (config.io_threads > 1).then(async_channel::unbounded).unzip();
        let shared = Arc::new(Shared { config, listeners, monitor, handle: OnceLock::new() });
        let service = Service { shared: shared.clone(), dispatcher };
        let server = shared
            .listeners
            .server()?
            .shape(shape)
            .loop_options(loop_options)
            .limits(limits)
            .socket_options(SocketOptions { keep_alive, only_v6: true, ..SocketOptions::default() })
            .drain_delay(drain_delay)
            .shutdown_deadline(Duration::from_secs(10))
            .on_listening(move |handle| {
                shared.announce(handle);
                parcels.into_iter().for_each(|parcels| threaded::dispatch(&shared, parcels));
            });
        Ok((server, service))
    }
}

impl Shared {
    fn announce(&self, handle: &ServerHandle) {
        self.handle.get_or_init(|| handle.clone());
        listeners::set_unix_mode(&self.config);
        let ignored: Vec<_> = self.config.ignored().collect();
        if !ignored.is_empty() {
            tracing::warn!("these settings have no effect on this server: {}", ignored.join(", "));
        }
        tracing::info!("Ready to accept connections. This is a cache: nothing is kept on disk.");
    }

    fn shut_down(&self) {
        self.handle.get().inspect(|handle| handle.shutdown());
    }
}

impl Protocol for Service {
    fn on_loop(self: Arc<Self>) -> Pipelines {
        let shared = self.shared.clone();
        match &self.dispatcher {
            Some(dispatcher) => session::pipelines(threaded::Lane::start(dispatcher.clone()), shared),
            None => session::pipelines(inline::Inline::start(&shared), shared),
        }
    }
}
