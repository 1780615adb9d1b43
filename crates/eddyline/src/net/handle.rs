//! The state that a running server's tasks share, and the handle through which others watch and stop it.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use async_lock::OnceCell;
use futures_lite::FutureExt;

use super::server::Settings;
use super::{Address, Server};
use crate::channel::Budget;
use crate::registry::Registry;
use crate::{Error, event_loop, time};

/// Watches and stops a running server, from any thread. Dropping it leaves the server running.
#[derive(Clone, Debug)]
pub struct ServerHandle(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    /// Those for streams, and those for UDP. They are set before anything outside sees the handle.
    addresses: OnceLock<(Vec<Address>, Vec<Address>)>,
    settings: Settings,
    connections: Arc<AtomicUsize>,
    failure: OnceLock<Error>,
    drain_delay_begun: OnceCell<()>,
    stopping: OnceCell<()>,
    stopped: OnceCell<()>,
    guard: Weak<StopGuard>,
    /// For a set of listeners, the server of each.
    members: Registry<Shared>,
}

static SERVERS: Registry<Shared> = Registry::new();

/// Every server in the process that has not stopped and is not simulated, oldest first.
pub fn servers() -> Vec<ServerHandle> {
    SERVERS.alive().into_iter().filter(|server| !server.stopped.is_initialized()).map(ServerHandle).collect()
}

impl PartialEq for ServerHandle {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl ServerHandle {
    /// The address of the first listener, with the port that it got. UDP listeners come after the others.
    pub fn address(&self) -> &Address {
        self.addresses().first().unwrap_or_else(|| &self.udp_addresses()[0])
    }

    /// The addresses of the stream listeners, in the order that they were given. Where one name stands for several
    /// inherited sockets, the first has the name's place and the others come last.
    pub fn addresses(&self) -> &[Address] {
        self.0.addresses.get().map_or(&[], |(streams, _)| streams)
    }

    /// The addresses of the UDP listeners, in the order that they were given.
    pub fn udp_addresses(&self) -> &[Address] {
        self.0.addresses.get().map_or(&[], |(_, udp)| udp)
    }

    /// Where it listens now: the stream listeners' addresses, and then those for UDP. Unlike [`addresses`](Self::addresses),
    /// this follows the listeners of a [set](super::ListenerSet) as they come and go. It is empty after a shutdown.
    pub fn current_addresses(&self) -> Vec<Address> {
        let members = self.0.members.alive().into_iter().map(Self);
        let mut open = if self.0.members.is_unused() { vec![self.clone()] } else { members.collect() };
        open.retain(|server| !server.is_stopping());
        open.iter().flat_map(Self::addresses).chain(open.iter().flat_map(Self::udp_addresses)).cloned().collect()
    }

    /// How many connections are open. The listeners of a [set](super::ListenerSet) share one count.
    pub fn connections(&self) -> usize {
        self.0.connections.load(Ordering::Acquire)
    }

    /// Its total for buffered input, which tells how much is in use.
    pub fn input_budget(&self) -> &Budget {
        &self.0.settings.input_budget
    }

    /// Begins a graceful shutdown: the server stops accepting, sends [`Event::Shutdown`](crate::Event::Shutdown) up
    /// every pipeline, and resets the connections that remain at its deadline.
    pub fn shutdown(&self) {
        _ = self.0.stopping.set_blocking(());
    }

    /// Whether a load balancer should send connections here: neither the drain delay nor a shutdown has begun.
    pub fn is_ready(&self) -> bool {
        !self.0.drain_delay_begun.is_initialized() && !self.is_stopping()
    }

    /// Whether a shutdown has begun.
    pub fn is_stopping(&self) -> bool {
        self.0.stopping.is_initialized()
    }

    /// Why the server shut itself down, if it did: one of its loops failed, panicked or was stopped.
    pub fn failure(&self) -> Option<Error> {
        self.0.failure.get().cloned()
    }

    /// Keeps the server from counting as [`stopped`](Self::stopped) while the result exists, for work that must follow
    /// its last connection, such as saving its state. Gives `None` if it has stopped already.
    pub fn delay_stop(&self) -> Option<StopDelay> {
        self.0.guard.upgrade().map(StopDelay)
    }

    /// Waits until a shutdown has begun. Any executor can poll it.
    pub async fn stopping(&self) {
        self.0.stopping.wait().await;
    }

    /// Waits until the last listener and connection have closed. Any executor can poll it.
    pub async fn stopped(&self) {
        self.0.stopped.wait().await;
    }

    /// Blocks until the server has [`stopped`](Self::stopped). It must not be called on one of the server's loops.
    pub fn wait(&self) {
        self.0.stopped.wait_blocking();
    }
}

/// Keeps a server from counting as stopped. See [`ServerHandle::delay_stop`].
#[derive(Debug)]
#[must_use = "the server's stop is delayed only while this exists"]
pub struct StopDelay(Arc<StopGuard>);

impl StopDelay {
    /// Shuts the server down, with `error` as its [`failure`](ServerHandle::failure) unless it has one.
    pub fn fail(self, error: Error) {
        _ = self.0.server.0.failure.set(error);
        self.0.server.shutdown();
    }
}

/// For the server's own tasks.
impl ServerHandle {
    pub(super) fn settings(&self) -> &Settings {
        &self.0.settings
    }

    pub(super) fn connection_count(&self) -> &Arc<AtomicUsize> {
        &self.0.connections
    }

    pub(super) fn set_addresses(&self, streams: Vec<Address>, udp: Vec<Address>) {
        self.0.addresses.get_or_init(|| (streams, udp));
    }

    /// Lists the server in [`servers`].
    pub(super) fn register(&self) {
        if !event_loop::is_simulated() {
            SERVERS.add(&self.0);
        }
    }

    /// Shuts down because of `error`. Returns `false`, and records nothing, if a shutdown had begun already.
    pub(super) fn fail(&self, error: Error) -> bool {
        let is_the_cause = !self.is_stopping() && self.0.failure.set(error).is_ok();
        self.shutdown();
        is_the_cause
    }

    /// Stops being ready, and serves on for the drain delay.
    pub(crate) async fn wait_out_drain_delay(&self) {
        let delay = self.0.settings.drain_delay;
        _ = self.0.drain_delay_begun.set(()).await;
        if !delay.is_zero() && !self.is_stopping() {
            tracing::info!("no longer ready; serving for another {delay:?}");
            _ = time::timeout(delay, self.stopping()).await;
        }
    }

    /// Waits until [`is_ready`](Self::is_ready) is false.
    pub(super) async fn no_longer_ready(&self) {
        self.0.drain_delay_begun.wait().or(self.0.stopping.wait()).await;
    }
}

/// Marks its server as stopped when it is dropped. The server's tasks share one, so the last of them to end does that.
#[derive(Debug)]
pub(crate) struct StopGuard {
    pub(crate) server: ServerHandle,
}

impl StopGuard {
    /// A server that is a part of a `whole` counts its connections together with that one's.
    pub(super) fn new(settings: Settings, whole: Option<&ServerHandle>) -> Arc<Self> {
        let connections = whole.map(|whole| whole.0.connections.clone()).unwrap_or_default();
        let (addresses, failure, drain_delay_begun, stopping, stopped) = Default::default();
        Arc::new_cyclic(|guard| {
            let (guard, members) = (guard.clone(), Registry::new());
            let shared = Shared {
                addresses,
                settings,
                connections,
                failure,
                drain_delay_begun,
                stopping,
                stopped,
                guard,
                members,
            };
            let shared = Arc::new(shared);
            whole.inspect(|whole| whole.0.members.add(&shared));
            Self { server: ServerHandle(shared) }
        })
    }

    /// Lists `server` among this process's [`servers`], though other processes do the serving.
    pub(crate) fn served_elsewhere(server: Server, addresses: Vec<Address>) -> Arc<Self> {
        let guard = Self::new(server.settings, None);
        guard.server.set_addresses(addresses, Vec::new());
        guard.server.register();
        guard
    }
}

impl Drop for StopGuard {
    fn drop(&mut self) {
        self.server.shutdown();
        _ = self.server.0.stopped.set_blocking(());
    }
}
