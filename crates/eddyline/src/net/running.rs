//! Putting a server's tasks on its loops.
//!
//! Every shape is the same two kinds of task, put on different loops: listeners accept connections and send them to
//! workers, which open the channels. Shutdown flows the same way. Listeners stop, which closes the workers' queues;
//! workers drain; and the server has stopped when its last task has ended. UDP listeners are a third kind, with one task
//! on each loop that serves.

use std::io;
use std::sync::Arc;

use super::handle::StopGuard;
use super::ingress::{Dispatcher, Route};
use super::listener::{self, Listener};
use super::set::no_listeners;
use super::supervision::ServerLoop;
use super::udp::listener::BoundPort;
use super::worker::{self, Protocols};
use super::{Address, Ingress, Pipelines, Protocol, Server, ServerHandle, Shape, SocketOptions, WhenTaken};
use crate::group::Group;
use crate::{event_loop, task};

/// What a server speaks, and on which loops.
pub(super) enum Serving {
    Shared(Shape, Arc<dyn Protocol>),
    Local(Pipelines),
}

impl Serving {
    /// The group that serves, unless the server's own loop does.
    fn workers(&self) -> Option<&Group> {
        match self {
            Self::Local(_) | Self::Shared(Shape::OneLoop, _) => None,
            Self::Shared(Shape::Dealt { workers, .. } | Shape::ReusePort(workers), _) => Some(workers),
        }
    }

    fn groups(&self) -> Vec<Group> {
        match self {
            Self::Local(_) | Self::Shared(Shape::OneLoop, _) => Vec::new(),
            Self::Shared(Shape::Dealt { acceptors, workers }, _) => {
                acceptors.iter().chain([workers]).cloned().collect()
            }
            Self::Shared(Shape::ReusePort(group), _) => vec![group.clone()],
        }
    }
}

/// Binds every address, then starts the tasks.
pub(super) async fn launch(mut server: Server, serving: Serving) -> io::Result<ServerHandle> {
    if !server.has_listeners() {
        return Err(no_listeners());
    }
    server.settings.socket.reuse_port |= matches!(serving, Serving::Shared(Shape::ReusePort(_), _));
    let listeners = listener::bind_all(&server).await?;
    let addresses = listeners.iter().map(|listener| listener.address.clone()).collect();
    Ok(start(server, serving, addresses, listeners).await?.server().clone())
}

/// Starts the tasks. There are no `listeners` where another process holds the `addresses`.
pub(super) async fn start(
    server: Server,
    serving: Serving,
    addresses: Vec<Address>,
    listeners: Vec<Listener>,
) -> io::Result<Ingress> {
    let Server { listeners: plans, udp_listeners, settings, on_bound, on_listening, whole, .. } = server;
    let streams: Vec<_> = plans.iter().map(|plan| &plan.address).zip(&addresses).collect();
    let mut udp_ports = Vec::new();
    for plan in udp_listeners {
        udp_ports.push(plan.bind(&streams, &settings, serving.workers().map_or(1, Group::size)).await?);
    }
    let udp_addresses = udp_ports.iter().map(|port| port.address.into()).collect();
    let guard = StopGuard::new(settings, whole.as_ref());
    guard.server.set_addresses(addresses, udp_addresses);
    let (server, groups) = (guard.server.clone(), serving.groups());
    if let Some(callback) = on_bound {
        callback(&server)?;
    }
    let others = plans.into_iter().map(|plan| plan.protocol).collect();
    start_udp(udp_ports, serving.workers(), &guard).inspect_err(|_| server.shutdown())?;
    let ingress = start_tasks(listeners, serving, others, &guard).await.inspect_err(|_| server.shutdown())?;

    if whole.is_none() {
        server.register();
    }
    // Dropping a group stops its loops, so the groups are kept until the tasks on them have ended.
    let running = server.clone();
    task::spawn(async move {
        running.stopped().await;
        drop(groups);
    });
    for address in server.addresses() {
        tracing::info!(driver = event_loop::handle().driver_name(), "listening on {address}");
    }
    for address in server.udp_addresses() {
        tracing::info!(driver = event_loop::handle().driver_name(), "listening on {address} for UDP");
    }
    if let Some(callback) = on_listening {
        callback(&server);
    }
    Ok(ingress)
}

fn start_udp(ports: Vec<BoundPort>, workers: Option<&Group>, guard: &Arc<StopGuard>) -> io::Result<()> {
    ports.into_iter().try_for_each(|port| match workers {
        Some(group) => port.start(|index| ServerLoop::in_group(group, index, guard)),
        None => port.start(|_| Ok(ServerLoop::own(guard))),
    })
}

/// Returns a way in, for connections that another process accepts.
async fn start_tasks(
    listeners: Vec<Listener>,
    serving: Serving,
    others: Protocols,
    guard: &Arc<StopGuard>,
) -> io::Result<Ingress> {
    let own_loop = ServerLoop::own(guard);
    let (route, acceptors) = match serving {
        Serving::Local(main) => (Route::To(worker::start_local(&own_loop, main, &others)), None),
        Serving::Shared(Shape::OneLoop, main) => {
            (Route::To(worker::start_local(&own_loop, main.on_loop(), &others)), None)
        }
        Serving::Shared(Shape::Dealt { acceptors, workers }, main) => {
            (Route::Among(Arc::new(Dispatcher::new(workers, main, others, guard.clone()))), acceptors)
        }
        Serving::Shared(Shape::ReusePort(group), main) => {
            return start_on_every_loop(&group, listeners, &main, &others, guard).await;
        }
    };
    let ingress = Ingress::new(route, &guard.server);
    for (position, listener) in listeners.into_iter().enumerate() {
        match &acceptors {
            Some(group) => accept_on(&ServerLoop::in_group(group, position, guard)?, listener, &ingress)?,
            None => own_loop.spawn_local(|| listener.run(ingress.clone())),
        }
    }
    Ok(ingress)
}

/// Gives each of the group's loops a worker, and listeners of its own that feed only that worker. The first loop takes
/// the sockets that are bound already, and the others bind the same ports again.
async fn start_on_every_loop(
    group: &Group,
    listeners: Vec<Listener>,
    main: &Arc<dyn Protocol>,
    others: &Protocols,
    guard: &Arc<StopGuard>,
) -> io::Result<Ingress> {
    let start_on = |index: usize, listeners: Vec<Listener>| {
        let server_loop = ServerLoop::in_group(group, index, guard)?;
        let ingress = Ingress::new(Route::To(worker::start(&server_loop, main, others)?), &guard.server);
        listeners.into_iter().try_for_each(|listener| accept_on(&server_loop, listener, &ingress))?;
        Ok(ingress)
    };
    for index in 1..group.size() {
        start_on(index, bind_again(&listeners, &guard.server.settings().socket).await?)?;
    }
    start_on(0, listeners)
}

fn accept_on(server_loop: &ServerLoop, listener: Listener, ingress: &Ingress) -> io::Result<()> {
    let ingress = ingress.clone();
    server_loop.spawn(move || listener.run(ingress))
}

/// Another listener on the same port as each of these. A Unix socket cannot be shared so, and stays on one loop.
async fn bind_again(listeners: &[Listener], options: &SocketOptions) -> io::Result<Vec<Listener>> {
    let mut further = Vec::new();
    for listener in listeners.iter().filter(|listener| listener.address.as_ip().is_some()) {
        further.push(listener::bind(listener.index, &listener.address, options, WhenTaken::Fail).await?);
    }
    Ok(further)
}
