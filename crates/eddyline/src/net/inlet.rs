//! The way into a running server, for its own listeners and for connections that another process accepted.

use std::cell::Cell;
use std::io;
use std::sync::Arc;

use eddyline_driver::Socket;

use super::running::{Duty, Route};
use super::worker::Incoming;
use super::{Address, ServerHandle};
use crate::group::Counted;

/// A server drains when its last inlet has gone.
#[derive(Clone)]
pub(crate) struct Inlet {
    route: Route,
    pub(super) duty: Arc<Duty>,
    /// Whether the last connection was refused, so that a run of refusals is logged once.
    refusing: Cell<bool>,
}

impl Inlet {
    pub(super) fn new(route: Route, duty: Arc<Duty>) -> Self {
        Self { route, duty, refusing: Cell::new(false) }
    }

    pub(crate) fn server(&self) -> &ServerHandle {
        &self.duty.server
    }

    /// Serves a connection that came to the listener with this index, or closes it if there is no room.
    pub(crate) fn admit(&self, listener: usize, socket: Socket, peer: Address) {
        let (place, others) = Counted::new(self.duty.connections());
        let max = self.duty.settings().max_connections;
        let outcome = if others < max {
            self.route.send(Incoming { socket, peer, listener, place, in_transit: None })
        } else {
            Err(io::Error::other(format!("{max} are open; raise `max_connections` to serve more")))
        };
        if let (false, Err(error)) = (self.refusing.replace(outcome.is_err()), outcome) {
            tracing::warn!(%error, "refusing connections");
        }
    }
}
