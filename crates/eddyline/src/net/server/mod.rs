//! A server's settings.

mod processes;
mod start;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use eddyline_driver::sys::inherited;
use eddyline_driver::sys::memory_limit::memory_limit;

pub(super) use self::start::no_streams;
use super::ending::EndHook;
use super::endpoint::ListenAddress;
use super::udp::listener::UdpPlan;
use super::{ConnectionEnd, Endpoint, Protocol, ServerHandle, SocketOptions, UdpProtocol, WhenTaken};
use crate::channel::{Budget, Limits};
use crate::event_loop::LoopOptions;
use crate::group::Group;
use crate::signal::Signal;

/// Listens on one or more addresses and gives each connection a pipeline.
///
/// | To serve | Call |
/// |---|---|
/// | As the program's main job, until SIGTERM or SIGINT | [`run`](Self::run) |
/// | In the background | [`start`](Self::start) |
/// | With listeners that come and go | [`run_set`](Self::run_set), [`listen_set`](Self::listen_set) |
/// | From a loop that is already running, such as a simulated one | [`listen`](Self::listen), [`listen_local`](Self::listen_local) |
#[must_use = "a server does nothing until it is run"]
pub struct Server {
    pub(super) listeners: Vec<Listen>,
    pub(super) udp_listeners: Vec<UdpPlan>,
    pub(super) settings: Settings,
    has_default_budget: bool,
    shape: Option<Shape>,
    loops: Option<usize>,
    loop_options: LoopOptions,
    pub(super) on_bound: Option<OnBound>,
    pub(super) on_listening: Option<OnListening>,
    /// For one listener of a [`ListenerSet`](super::ListenerSet), the server that it is a part of.
    pub(super) whole: Option<ServerHandle>,
}

crate::opaque_debug!(Server);

type OnBound = Box<dyn FnOnce(&ServerHandle) -> io::Result<()> + Send>;
type OnListening = Box<dyn FnOnce(&ServerHandle) + Send>;

#[derive(Clone)]
pub(super) struct OnStopSignal(pub(super) Arc<dyn Fn(Signal) + Send + Sync>);

crate::opaque_debug!(OnStopSignal);

pub(super) struct Listen {
    pub(super) address: ListenAddress,
    /// `None` is the protocol that the server is started with.
    pub(super) protocol: Option<Arc<dyn Protocol>>,
}

#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub(super) socket: SocketOptions,
    pub(super) limits: Limits,
    pub(super) input_budget: Budget,
    pub(super) when_taken: WhenTaken,
    pub(super) max_connections: usize,
    pub(super) drain_delay: Duration,
    pub(super) shutdown_deadline: Duration,
    pub(super) on_connection_end: EndHook,
    pub(super) on_stop_signal: Option<OnStopSignal>,
}

/// Which loops accept connections, and which serve them.
#[derive(Clone, Debug)]
pub enum Shape {
    /// The server's own loop does both.
    OneLoop,
    /// Acceptors deal connections to workers, as the workers' chooser says.
    Dealt {
        /// The loops that the listeners are spread over; `None` for the server's own loop.
        acceptors: Option<Group>,
        /// The loops that serve.
        workers: Group,
    },
    /// Each loop has its own listener with `SO_REUSEPORT`, and the kernel deals. Other processes of the same user can
    /// then share the port unnoticed.
    ReusePort(Group),
}

impl Server {
    /// A server for `endpoint`. A name is looked up now; the socket is opened when the server starts.
    pub fn bind(endpoint: impl Into<Endpoint>) -> io::Result<Self> {
        Self::unbound().also_bind(endpoint)
    }

    /// A server with no address yet, for [`run_set`](Self::run_set).
    pub fn unbound() -> Self {
        inherited::adopt();
        Self::with_settings(Settings {
            socket: SocketOptions::default(),
            limits: Limits::default(),
            input_budget: default_input_budget(memory_limit(), 1),
            when_taken: WhenTaken::Fail,
            max_connections: 1 << 20,
            drain_delay: Duration::ZERO,
            shutdown_deadline: Duration::from_secs(25),
            on_connection_end: EndHook::default(),
            on_stop_signal: None,
        })
    }

    pub(super) fn member_of(whole: &ServerHandle) -> Self {
        Self { whole: Some(whole.clone()), ..Self::with_settings(whole.settings().clone()) }
    }

    fn with_settings(settings: Settings) -> Self {
        Self {
            listeners: Vec::new(),
            udp_listeners: Vec::new(),
            settings,
            has_default_budget: true,
            shape: None,
            loops: None,
            loop_options: LoopOptions::default(),
            on_bound: None,
            on_listening: None,
            whole: None,
        }
    }

    /// Listens on another address as well.
    pub fn also_bind(mut self, endpoint: impl Into<Endpoint>) -> io::Result<Self> {
        self.listeners.push(Listen { address: endpoint.into().resolve_blocking()?, protocol: None });
        Ok(self)
    }

    /// Listens on another address as well, and speaks another protocol there.
    pub fn also_serve(mut self, endpoint: impl Into<Endpoint>, protocol: impl Protocol) -> io::Result<Self> {
        let address = endpoint.into().resolve_blocking()?;
        self.listeners.push(Listen { address, protocol: Some(Arc::new(protocol)) });
        Ok(self)
    }

    /// Listens for UDP as well, with a socket on every loop that serves. If `endpoint` was also given for streams, both
    /// have the same port, even if that was left to the system.
    pub fn also_serve_udp(mut self, endpoint: impl Into<Endpoint>, protocol: impl UdpProtocol) -> io::Result<Self> {
        self.udp_listeners.push(UdpPlan { address: endpoint.into().resolve_blocking()?, protocol: Arc::new(protocol) });
        Ok(self)
    }

    /// How many loops serve connections: by default `EDDYLINE_LOOPS`, or else the CPUs available. One means
    /// [`Shape::OneLoop`]; with more, the server's own loop deals connections to them.
    pub fn loops(mut self, count: usize) -> Self {
        self.loops = Some(count);
        self
    }

    /// Arranges the loops in full, in place of [`loops`](Self::loops).
    pub fn shape(mut self, shape: Shape) -> Self {
        self.shape = Some(shape);
        self
    }

    /// The settings of the loops that the server makes itself.
    pub fn loop_options(mut self, options: LoopOptions) -> Self {
        self.loop_options = options;
        self
    }

    /// The options of the listeners and their connections.
    pub fn socket_options(mut self, options: SocketOptions) -> Self {
        self.settings.socket = options;
        self
    }

    /// The limits of each connection.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.settings.limits = limits;
        self
    }

    /// The total of the input that all its connections may buffer. Servers that are given clones of one [`Budget`] share
    /// it. By default each has 1 GiB, or a quarter of the machine's or its control group's memory if that is less.
    pub fn input_budget(mut self, budget: Budget) -> Self {
        (self.settings.input_budget, self.has_default_budget) = (budget, false);
        self
    }

    /// What to do if an address is in use. By default the server fails to start.
    pub fn when_taken(mut self, policy: WhenTaken) -> Self {
        self.settings.when_taken = policy;
        self
    }

    /// How many connections may be open; one more is closed at once. 1,048,576 by default.
    pub fn max_connections(mut self, count: usize) -> Self {
        self.settings.max_connections = count;
        self
    }

    /// How long [`run`](Self::run) serves on after SIGTERM or SIGINT, though no longer [ready](ServerHandle::is_ready),
    /// so that a load balancer has time to notice. None by default.
    pub fn drain_delay(mut self, delay: Duration) -> Self {
        self.settings.drain_delay = delay;
        self
    }

    /// How long a shutdown waits for connections to finish before it resets them. 25 s by default, which is within
    /// the 30 s that Kubernetes allows.
    pub fn shutdown_deadline(mut self, deadline: Duration) -> Self {
        self.settings.shutdown_deadline = deadline;
        self
    }

    /// Calls `callback` on the server's own loop, after every address is bound and before any connection is accepted.
    /// It is the place to load what the server serves: clients wait meanwhile, and an error fails the start.
    pub fn on_bound(mut self, callback: impl FnOnce(&ServerHandle) -> io::Result<()> + Send + 'static) -> Self {
        self.on_bound = Some(Box::new(callback));
        self
    }

    /// Has [`run`](Self::run) call `callback` on the server's own loop, where it would shut down for SIGTERM or SIGINT.
    /// The server serves on until its [`shutdown`](ServerHandle::shutdown) is called. A second signal still ends the process.
    pub fn on_stop_signal(mut self, callback: impl Fn(Signal) + Send + Sync + 'static) -> Self {
        self.settings.on_stop_signal = Some(OnStopSignal(Arc::new(callback)));
        self
    }

    /// Calls `callback` on the server's own loop, once it accepts connections on every address.
    pub fn on_listening(mut self, callback: impl FnOnce(&ServerHandle) + Send + 'static) -> Self {
        self.on_listening = Some(Box::new(callback));
        self
    }

    /// Calls `callback` once for each connection that ends or is refused, on the loop that had it.
    pub fn on_connection_end(mut self, callback: impl Fn(ConnectionEnd) + Send + Sync + 'static) -> Self {
        self.settings.on_connection_end = EndHook::new(callback);
        self
    }
}

/// The budget of each of the `processes` that share the memory.
fn default_input_budget(memory_bytes: u64, processes: usize) -> Budget {
    const MAX_BYTES: u64 = 1 << 30;
    Budget::new((memory_bytes / 4 / processes as u64).min(MAX_BYTES) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn default_budgets_take_a_quarter_of_the_memory_in_all_and_a_chosen_one_stays() {
        let limits = [(64 << 30, 1), (2 << 30, 1), (64 << 30, 8), (4 << 30, 8)]
            .map(|(memory_bytes, processes)| default_input_budget(memory_bytes, processes).limit().unwrap());
        assert_eq!(limits, [1 << 30, 512 << 20, 1 << 30, 128 << 20]);

        let among_many = |mut server: Server| {
            server.share_memory_among(1 << 20);
            server.settings.input_budget.limit().unwrap() as u64
        };
        let server = || Server::bind("127.0.0.1:0").unwrap();
        assert_eq!(among_many(server()), memory_limit() >> 22);
        assert_eq!(among_many(server().input_budget(Budget::new(1 << 30))), 1 << 30);
    }
}
