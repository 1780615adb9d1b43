//! A server at run time.
//!
//! Every shape is the same two kinds of task, put on different loops: listeners accept connections and send them to
//! workers, which open the channels. Shutdown flows the same way. Listeners stop, which closes the workers' queues;
//! workers drain; and the server has stopped when the last task has dropped its [`Duty`].

use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use async_channel::Sender;
use async_lock::OnceCell;

use super::listener::{self, Listener};
use super::server::Settings;
use super::worker::{self, Incoming};
use super::{Address, Inlet, Pipelines, Protocol, Server, Shape, SocketOptions, WhenTaken};
use crate::event_loop::LoopHandle;
use crate::group::Group;
use crate::registry::Registry;
use crate::{event_loop, task, time};

/// Watches and stops a running server, from any thread. Dropping it leaves the server running.
#[derive(Clone, Debug)]
pub struct ServerHandle(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    addresses: Vec<Address>,
    settings: Settings,
    connections: Arc<AtomicUsize>,
    /// The drain delay has begun.
    is_leaving: AtomicBool,
    stopping: OnceCell<()>,
    stopped: OnceCell<()>,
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
    /// The address of the first listener, with the port that it got.
    pub fn address(&self) -> &Address {
        &self.0.addresses[0]
    }

    /// The addresses of all listeners, in the order that they were given.
    pub fn addresses(&self) -> &[Address] {
        &self.0.addresses
    }

    /// How many connections are open.
    pub fn connections(&self) -> usize {
        self.0.connections.load(Ordering::Acquire)
    }

    /// Begins a graceful shutdown: the server stops accepting, sends [`Event::Shutdown`](crate::Event::Shutdown) up
    /// every pipeline, and resets the connections that remain at its deadline.
    pub fn shutdown(&self) {
        _ = self.0.stopping.set_blocking(());
    }

    /// Whether a load balancer should send connections here: neither the drain delay nor a shutdown has begun.
    pub fn is_ready(&self) -> bool {
        !self.0.is_leaving.load(Ordering::Relaxed) && !self.is_stopping()
    }

    /// Stops being ready, and serves on for the drain delay.
    pub(crate) async fn give_notice(&self) {
        let delay = self.0.settings.drain_delay;
        self.0.is_leaving.store(true, Ordering::Relaxed);
        if !delay.is_zero() && !self.is_stopping() {
            tracing::info!("no longer ready; serving for another {delay:?}");
            _ = time::timeout(delay, self.stopping()).await;
        }
    }

    /// Whether a shutdown has begun.
    pub fn is_stopping(&self) -> bool {
        self.0.stopping.is_initialized()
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

/// Held by every task of a server, which has stopped when the last one is dropped.
#[derive(Debug)]
pub(crate) struct Duty {
    pub(crate) server: ServerHandle,
}

impl Duty {
    fn new(addresses: Vec<Address>, settings: Settings) -> Self {
        let (connections, is_leaving, stopping, stopped) = Default::default();
        Self {
            server: ServerHandle(Arc::new(Shared { addresses, settings, connections, is_leaving, stopping, stopped })),
        }
    }

    /// Stands for `server` among this process's [`servers`], while other processes do the serving.
    pub(crate) fn standing_for(server: Server, addresses: Vec<Address>) -> Self {
        let duty = Self::new(addresses, server.settings);
        SERVERS.add(&duty.server.0);
        duty
    }

    pub(super) fn settings(&self) -> &Settings {
        &self.server.0.settings
    }

    pub(super) fn connections(&self) -> &Arc<AtomicUsize> {
        &self.server.0.connections
    }
}

impl Drop for Duty {
    fn drop(&mut self) {
        self.server.shutdown();
        _ = self.server.0.stopped.set_blocking(());
    }
}

pub(super) enum Serving {
    Shared(Shape, Arc<dyn Protocol>),
    Local(Pipelines),
}

/// For each listener, its own protocol, or `None` for the server's.
type Protocols = Arc<[Option<Arc<dyn Protocol>>]>;

/// Where a listener sends its connections.
#[derive(Clone)]
pub(super) enum Route {
    To(Sender<Incoming>),
    Among(Arc<Dealer>),
}

impl Route {
    pub(super) fn send(&self, mut incoming: Incoming) -> io::Result<()> {
        let worker = match self {
            Self::To(worker) => worker,
            Self::Among(dealer) => {
                let index = dealer.group.choose_index();
                incoming.in_transit = Some(dealer.group.expect_connection(index));
                dealer.worker(index)?
            }
        };
        worker.try_send(incoming).map_err(|_| io::Error::other("its loop has stopped"))
    }
}

/// Starts a worker on each of a group's loops when it is first chosen.
pub(super) struct Dealer {
    group: Group,
    workers: Box<[OnceLock<Sender<Incoming>>]>,
    crew: Crew,
}

impl Dealer {
    fn worker(&self, index: usize) -> io::Result<&Sender<Incoming>> {
        if let Some(worker) = self.workers[index].get() {
            return Ok(worker);
        }
        let worker = self.crew.start_worker(&self.group.get(index)?)?;
        Ok(self.workers[index].get_or_init(|| worker))
    }
}

/// What it takes to start a worker on another loop.
struct Crew {
    duty: Arc<Duty>,
    main: Arc<dyn Protocol>,
    others: Protocols,
}

impl Crew {
    fn start_worker(&self, place: &LoopHandle) -> io::Result<Sender<Incoming>> {
        // The connection cap bounds this queue.
        let (sender, queue) = async_channel::unbounded();
        let (duty, main, others) = (self.duty.clone(), self.main.clone(), self.others.clone());
        place.post(move || drop(task::spawn(worker::run(queue, main.on_loop(), on_loop(&others), duty))))?;
        Ok(sender)
    }
}

fn on_loop(protocols: &Protocols) -> Vec<Option<Pipelines>> {
    protocols.iter().map(|protocol| protocol.clone().map(Protocol::on_loop)).collect()
}

/// Binds every address, then starts the tasks.
pub(super) async fn launch(mut server: Server, serving: Serving) -> io::Result<ServerHandle> {
    server.settings.socket.reuse_port |= matches!(serving, Serving::Shared(Shape::ReusePort(_), _));
    let listeners = bind_all(&server).await?;
    let addresses = listeners.iter().map(|listener| listener.address.clone()).collect();
    Ok(start(server, serving, addresses, listeners).await?.server().clone())
}

pub(super) async fn bind_all(server: &Server) -> io::Result<Vec<Listener>> {
    let (settings, mut listeners) = (&server.settings, Vec::new());
    for (index, plan) in server.listeners.iter().enumerate() {
        listeners.push(listener::bind(index, &plan.address, &settings.socket, settings.when_taken).await?);
    }
    Ok(listeners)
}

/// Starts the tasks. There are no `listeners` where another process holds the `addresses`.
pub(super) async fn start(
    server: Server,
    serving: Serving,
    addresses: Vec<Address>,
    listeners: Vec<Listener>,
) -> io::Result<Inlet> {
    let Server { listeners: plans, settings, on_listening, .. } = server;
    let duty = Arc::new(Duty::new(addresses, settings));
    let server = duty.server.clone();
    let others = plans.into_iter().map(|plan| plan.protocol).collect();
    let (inlet, groups) = start_tasks(listeners, serving, others, duty).await.inspect_err(|_| server.shutdown())?;

    if !event_loop::is_simulated() {
        SERVERS.add(&server.0);
    }
    let running = server.clone();
    task::spawn(async move {
        running.stopped().await;
        drop(groups);
    });
    for address in server.addresses() {
        tracing::info!(driver = event_loop::handle().driver_name(), "listening on {address}");
    }
    if let Some(callback) = on_listening {
        callback(&server);
    }
    Ok(inlet)
}

/// Returns a way in, and the groups that must outlive the tasks.
async fn start_tasks(
    listeners: Vec<Listener>,
    serving: Serving,
    others: Protocols,
    duty: Arc<Duty>,
) -> io::Result<(Inlet, Vec<Group>)> {
    let accept_on = |place: &LoopHandle, listener: Listener, route: &Route| {
        let inlet = Inlet::new(route.clone(), duty.clone());
        place.post(move || drop(task::spawn(listener.run(inlet))))
    };
    let here = event_loop::handle();
    let crew = |main| Crew { duty: duty.clone(), main, others: others.clone() };
    let serve_here = |main: Pipelines| {
        let (sender, queue) = async_channel::unbounded();
        task::spawn(worker::run(queue, main, on_loop(&others), duty.clone()));
        Route::To(sender)
    };

    let (route, acceptors, workers) = match serving {
        Serving::Local(main) => (serve_here(main), None, None),
        Serving::Shared(Shape::OneLoop, main) => (serve_here(main.on_loop()), None, None),
        Serving::Shared(Shape::Dealt { acceptors, workers }, main) => {
            let slots = (0..workers.size()).map(|_| OnceLock::new()).collect();
            let dealer = Dealer { group: workers.clone(), workers: slots, crew: crew(main) };
            (Route::Among(Arc::new(dealer)), acceptors, Some(workers))
        }
        Serving::Shared(Shape::ReusePort(group), main) => {
            let (crew, mut listeners) = (crew(main), listeners);
            for index in 1..group.size() {
                let (next, place) = (twins(&listeners, &duty.settings().socket).await?, group.get(index - 1)?);
                let route = Route::To(crew.start_worker(&place)?);
                for listener in std::mem::replace(&mut listeners, next) {
                    accept_on(&place, listener, &route)?;
                }
            }
            let last = group.get(group.size() - 1)?;
            let route = Route::To(crew.start_worker(&last)?);
            listeners.into_iter().try_for_each(|listener| accept_on(&last, listener, &route))?;
            return Ok((Inlet::new(route, duty), vec![group]));
        }
    };
    for listener in listeners {
        let place = acceptors.as_ref().map_or(Ok(here.clone()), |group| group.get(listener.index))?;
        accept_on(&place, listener, &route)?;
    }
    Ok((Inlet::new(route, duty), acceptors.into_iter().chain(workers).collect()))
}

/// Another listener on the same port as each of these. A Unix socket cannot be shared so, and stays on one loop.
async fn twins(listeners: &[Listener], options: &SocketOptions) -> io::Result<Vec<Listener>> {
    let mut twins = Vec::new();
    for listener in listeners.iter().filter(|listener| listener.address.as_ip().is_some()) {
        twins.push(listener::bind(listener.index, &listener.address, options, WhenTaken::Fail).await?);
    }
    Ok(twins)
}
