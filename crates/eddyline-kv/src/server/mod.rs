//! The engine on eddyline's loops.
//!
//! Each loop that has connections gathers their `Requests` during a turn. The `Executor`, which owns the engine, takes
//! them and answers through a `Responder`. Only the way between the two depends on `io-threads`:
//!
//! ```text
//! one thread     socket ── CommandHandler ── IoLoop ───────────── Executor ── Engine
//! --io-threads   socket ── CommandHandler ── IoLoop ══ mailbox ══ Executor ── Engine
//!                └────────── each I/O loop ───────┘               └ the server's loop ┘
//! ```

mod connection;
mod disk_threads;
mod executor;
mod handler;
mod io_loop;
mod listeners;
mod messages;
mod primary_link;
mod transfers;

use std::cell::RefCell;
use std::io;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use eddyline::channel::{Budget, Limits};
use eddyline::event_loop::{LoopOptions, PerLoop};
use eddyline::group::{Group, GroupOptions};
use eddyline::net::{Endpoint, Pipelines, Protocol, ServerHandle, Shape, SocketOptions};
use eddyline::signal::Signal;
use eddyline::{Pipeline, mailbox};
use eddyline_tls::Acceptor;

use self::executor::{Executor, Mail};
use self::handler::CommandHandler;
use self::io_loop::IoLoop;
use self::listeners::Listeners;
use crate::storage::SystemDisk;
use crate::{Config, Disk, Monitor};

/// The cache server. It keeps nothing on disk unless its [`Config`] asks for that.
///
/// ```no_run
/// use eddyline_kv::{Config, Server};
///
/// Server::new(Config::from_args(["--port", "6380", "--maxmemory", "1gb"])?).run()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "a server does nothing until it is run"]
pub struct Server {
    config: Config,
    listeners: Listeners,
    loop_options: LoopOptions,
    drain_delay: Duration,
    monitor: Monitor,
    disk: Arc<dyn Disk>,
    on_listening: Box<dyn FnOnce() + Send>,
}

impl std::fmt::Debug for Server {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut server = formatter.debug_struct("Server");
        server.field("config", &self.config).field("listeners", &self.listeners).finish_non_exhaustive()
    }
}

/// What every loop of one server shares.
struct Shared {
    config: Config,
    monitor: Monitor,
    disk: Arc<dyn Disk>,
}

/// The executor, on the server's own loop. It is set before any connection is served.
type ExecutorKey = PerLoop<RefCell<Weak<RefCell<Executor>>>>;

/// What one listener speaks.
#[derive(Clone)]
struct Service {
    io_loop: PerLoop<IoLoop>,
    tls: Option<Acceptor>,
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
            disk: Arc::new(SystemDisk),
            on_listening: Box::new(|| ()),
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

    /// Keeps the files of data on `disk`, and not on the machine's file system. This is for tests of crashes and
    /// failures.
    pub fn disk(mut self, disk: impl Disk + 'static) -> Self {
        self.disk = Arc::new(disk);
        self
    }

    /// Calls `callback` once every address is bound and the data is loaded, and before any connection is served.
    pub fn on_listening(mut self, callback: impl FnOnce() + Send + 'static) -> Self {
        self.on_listening = Box::new(callback);
        self
    }

    /// A way to read the server's figures once it runs.
    pub fn monitor(&self) -> Monitor {
        self.monitor.for_reader()
    }

    /// Serves on this thread until `SHUTDOWN`, SIGTERM or SIGINT. See [`eddyline::Server::run`].
    pub fn run(self) -> io::Result<()> {
        let (server, service) = self.build(true)?;
        server.run(service)
    }

    /// Serves on a thread of its own. Returns once every address is bound and the data is loaded. After a
    /// [`shutdown`](ServerHandle::shutdown), the server counts as stopped only once it has saved.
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
        let Self { mut config, mut listeners, loop_options, drain_delay, monitor, disk, on_listening } = self;
        listeners.complete(&config)?;
        fit_descriptor_limit(&mut config)?;
        let keep_alive = Some(Duration::from_secs(config.tcp_keepalive_seconds.into())).filter(|time| !time.is_zero());
        // The engine enforces limits that depend on the client. One may also write for long before it reads.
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
        let (sender, mail) = (config.io_threads > 1).then(|| mailbox::bounded(usize::MAX)).unzip();
        let input_bytes = config.total_input_bytes();
        let (shared, executor) = (Arc::new(Shared { config, monitor, disk }), ExecutorKey::default());
        let (announced, signalled) = (shared.clone(), executor.clone());
        let plain = Service { io_loop: io_loops(executor.clone(), sender), tls: None };
        let secure = Service { tls: listeners.acceptor, ..plain.clone() };
        let plain_endpoints = listeners.plain.into_iter().map(|endpoint| (endpoint, plain.clone()));
        let mut endpoints =
            plain_endpoints.chain(listeners.secure.into_iter().map(|endpoint| (endpoint, secure.clone())));
        let (first, service) = endpoints.next().expect("there is somewhere to listen");
        let server = endpoints
            .try_fold(eddyline::Server::bind(first)?, |server, (endpoint, service)| {
                server.also_serve(endpoint, service)
            })?
            .input_budget(Budget::new(input_bytes))
            .shape(shape)
            .loop_options(loop_options)
            .limits(limits)
            .socket_options(SocketOptions { keep_alive, only_v6: true, ..SocketOptions::default() })
            .drain_delay(drain_delay)
            .shutdown_deadline(Duration::from_secs(10))
            .on_bound(move |server| {
                listeners::set_unix_mode(&shared.config);
                let started = Executor::start(&shared, server)?;
                executor.get().replace(Rc::downgrade(&started));
                mail.into_iter().for_each(|mail| Executor::serve_mail(started.clone(), server, mail));
                Ok(())
            })
            .on_listening(move |_| {
                announce(&announced.config);
                on_listening();
            })
            .on_stop_signal(move |signal| {
                if let Some(executor) = signalled.get().borrow().upgrade() {
                    executor.borrow_mut().engine.shut_down_for_signal(signal == Signal::INTERRUPT);
                }
            });
        Ok((server, service))
    }
}

/// Each loop's way to the executor: through its mailbox if it has one, or else directly, on the same loop.
fn io_loops(local: ExecutorKey, executor: Option<mailbox::Sender<Vec<Mail>>>) -> PerLoop<IoLoop> {
    let count = AtomicUsize::new(0);
    PerLoop::new(move || match &executor {
        Some(executor) => IoLoop::apart(count.fetch_add(1, Ordering::Relaxed), executor.clone()),
        None => IoLoop::beside(local.get().borrow().upgrade().expect("the executor starts first")),
    })
}

/// Lowers `maxclients` to what the limit on open files allows, so that one client too many can still be told so.
fn fit_descriptor_limit(config: &mut Config) -> io::Result<()> {
    let limit = usize::try_from(eddyline::process::raise_descriptor_limit()?).unwrap_or(usize::MAX);
    // For listeners, loops, logs, and clients that are being refused.
    let reserved = 32 + 4 * config.io_threads;
    config.client_descriptors = limit.saturating_sub(reserved).max(1);
    if config.max_clients > config.client_descriptors {
        config.max_clients = config.client_descriptors;
        tracing::warn!(
            "maxclients is lowered to {}, since only {limit} files may be open; see `ulimit -n`",
            config.max_clients
        );
    }
    Ok(())
}

fn announce(config: &Config) {
    let ignored: Vec<_> = config.ignored().collect();
    if !ignored.is_empty() {
        tracing::warn!("these settings have no effect on this server: {}", ignored.join(", "));
    }
    if config.persistence.keeps_data() {
        tracing::info!("Ready to accept connections. The data is kept in {}.", config.directory().display());
    } else {
        tracing::info!("Ready to accept connections. Nothing is saved: `save` and `appendonly` are off.");
    }
}

impl Protocol for Service {
    fn on_loop(self: Arc<Self>) -> Pipelines {
        let io_loop = self.io_loop.get();
        Box::new(move || {
            let handler = CommandHandler::new(io_loop.clone());
            match &self.tls {
                Some(acceptor) => Pipeline::new().then(acceptor.handler()).finish(handler),
                None => Pipeline::new().finish(handler),
            }
        })
    }
}
