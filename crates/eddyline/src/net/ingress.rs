//! The way into a running server: the cap on connections, and the choice of the worker that serves each one.

use std::cell::Cell;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use eddyline_driver::Socket;

use super::handle::StopGuard;
use super::supervision::ServerLoop;
use super::worker::{self, Accepted, Protocols, Queue};
use super::{Address, EndReason, Protocol, ServerHandle};
use crate::group::{Counted, Group};

/// Admits connections, from the server's own listeners or from a process that accepts for it. The workers drain when
/// the last ingress has been dropped, since that closes their queues.
#[derive(Clone)]
pub(crate) struct Ingress {
    route: Route,
    server: ServerHandle,
    /// Whether the last connection was refused, so that a run of refusals is logged once.
    is_refusing: Cell<bool>,
}

impl Ingress {
    pub(super) fn new(route: Route, server: &ServerHandle) -> Self {
        Self { route, server: server.clone(), is_refusing: Cell::new(false) }
    }

    pub(crate) fn server(&self) -> &ServerHandle {
        &self.server
    }

    /// Serves a connection that came to the listener with this index, or closes it if there is no room.
    pub(crate) fn admit(&self, listener: usize, socket: Socket, peer: Address) {
        let (under_cap, others) = Counted::new(self.server.connection_count());
        let settings = self.server.settings();
        let reason = if others >= settings.max_connections {
            drop((socket, under_cap));
            EndReason::Refused
        } else {
            match self.route.send(Accepted { socket, peer: peer.clone(), listener, under_cap, in_transit: None }) {
                Ok(()) => return self.is_refusing.set(false),
                Err(error) => EndReason::Failed(error.into()),
            }
        };
        if !self.is_refusing.replace(true) {
            tracing::warn!(%reason, open = others, "refusing connections");
        }
        settings.on_connection_end.tell_of_unopened(peer, reason);
    }
}

/// Where an ingress sends its connections.
#[derive(Clone)]
pub(super) enum Route {
    To(Queue),
    Among(Arc<Dispatcher>),
}

impl Route {
    fn send(&self, mut accepted: Accepted) -> io::Result<()> {
        let worker = match self {
            Self::To(worker) => worker,
            Self::Among(dispatcher) => {
                let index = dispatcher.group.choose_index();
                accepted.in_transit = Some(dispatcher.group.expect_connection(index));
                dispatcher.worker(index).or_else(|error| dispatcher.substitute(&error))?
            }
        };
        worker.send(accepted).map_err(io::Error::other)
    }
}

/// Spreads connections over a group's loops, and starts a worker on each when it is first chosen.
pub(super) struct Dispatcher {
    group: Group,
    workers: Box<[OnceLock<Queue>]>,
    /// A worker on an accepting loop, started only if none of the group's loops can be.
    last_resort: OnceLock<Queue>,
    has_warned: AtomicBool,
    main: Arc<dyn Protocol>,
    others: Protocols,
    guard: Arc<StopGuard>,
}

impl Dispatcher {
    pub(super) fn new(group: Group, main: Arc<dyn Protocol>, others: Protocols, guard: Arc<StopGuard>) -> Self {
        let (workers, (last_resort, has_warned)) =
            ((0..group.size()).map(|_| OnceLock::new()).collect(), Default::default());
        Self { workers, last_resort, has_warned, group, main, others, guard }
    }

    fn worker(&self, index: usize) -> io::Result<&Queue> {
        if let Some(worker) = self.workers[index].get() {
            return Ok(worker);
        }
        let worker = worker::start(&ServerLoop::in_group(&self.group, index, &self.guard)?, &self.main, &self.others)?;
        Ok(self.workers[index].get_or_init(|| worker))
    }

    /// A running worker, for a connection whose own could not be started, as when the descriptors have run out.
    fn substitute(&self, error: &io::Error) -> io::Result<&Queue> {
        if !self.has_warned.swap(true, Ordering::Relaxed) {
            tracing::warn!(%error, "cannot start a loop; running loops take its connections until it can be started");
        }
        if let Some(worker) = self.workers.iter().chain([&self.last_resort]).find_map(OnceLock::get) {
            return Ok(worker);
        }
        let worker = worker::start(&ServerLoop::own(&self.guard), &self.main, &self.others)?;
        Ok(self.last_resort.get_or_init(|| worker))
    }
}
