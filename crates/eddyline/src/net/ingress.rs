//! The way into a running server: the cap on connections, and the choice of the worker that serves each one.

use std::cell::Cell;
use std::io;
use std::sync::{Arc, OnceLock};

use async_channel::Sender;
use eddyline_driver::Socket;

use super::handle::StopGuard;
use super::supervision::ServerLoop;
use super::worker::{self, Incoming, Protocols};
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
            match self.route.send(Incoming { socket, peer: peer.clone(), listener, under_cap, in_transit: None }) {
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
    To(Sender<Incoming>),
    Among(Arc<Dispatcher>),
}

impl Route {
    fn send(&self, mut incoming: Incoming) -> io::Result<()> {
        let worker = match self {
            Self::To(worker) => worker,
            Self::Among(dispatcher) => {
                let index = dispatcher.group.choose_index();
                incoming.in_transit = Some(dispatcher.group.expect_connection(index));
                dispatcher.worker(index)?
            }
        };
        worker.try_send(incoming).map_err(|_| io::Error::other("the worker's loop has stopped"))
    }
}

/// Spreads connections over a group's loops, and starts a worker on each when it is first chosen.
pub(super) struct Dispatcher {
    group: Group,
    workers: Box<[OnceLock<Sender<Incoming>>]>,
    main: Arc<dyn Protocol>,
    others: Protocols,
    guard: Arc<StopGuard>,
}

impl Dispatcher {
    pub(super) fn new(group: Group, main: Arc<dyn Protocol>, others: Protocols, guard: Arc<StopGuard>) -> Self {
        Self { workers: (0..group.size()).map(|_| OnceLock::new()).collect(), group, main, others, guard }
    }

    fn worker(&self, index: usize) -> io::Result<&Sender<Incoming>> {
        if let Some(worker) = self.workers[index].get() {
            return Ok(worker);
        }
        let worker = worker::start(&ServerLoop::in_group(&self.group, index, &self.guard)?, &self.main, &self.others)?;
        Ok(self.workers[index].get_or_init(|| worker))
    }
}
