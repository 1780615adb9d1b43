//! What a server does as a process's main job, alone or as one of a cluster's processes.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use eddyline_driver::Socket;
use eddyline_driver::sys::memory_limit::memory_limit;

use super::{Server, Shape, default_input_budget};
use crate::EventLoop;
use crate::net::listener::{self, Listener};
use crate::net::running::{self, Serving};
use crate::net::{Address, Ingress, Protocol};

impl Server {
    /// The loop for a process that exists to run this server.
    pub(crate) fn main_loop(&self) -> io::Result<EventLoop> {
        if let Err(error) = eddyline_driver::sys::limits::raise_descriptor_limit() {
            tracing::warn!(%error, "cannot raise the limit on open descriptors");
        }
        EventLoop::with_options(&self.loop_options)
    }

    /// Says that this many processes run the server, so that their default budgets together fit the memory.
    pub(crate) fn share_memory_among(&mut self, processes: usize) {
        if self.has_default_budget {
            self.settings.input_budget = default_input_budget(memory_limit(), processes);
        }
    }

    pub(crate) fn drain_deadline(&self) -> Duration {
        self.settings.shutdown_deadline
    }

    /// Opens the listeners, for other processes to serve. Each comes with the index of the endpoint that it is for.
    pub(crate) async fn bind_for_others(&self) -> io::Result<Vec<(usize, Address, OwnedFd)>> {
        let open = |listener: Listener| match listener.socket {
            Socket::Os(socket) => Ok((listener.index, listener.address, socket)),
            Socket::Virtual(_) => Err(io::Error::other("a simulated listener cannot be shared with a process")),
        };
        listener::bind_all(self).await?.into_iter().map(open).collect()
    }

    /// How many endpoints it was given to listen on.
    pub(crate) fn endpoint_count(&self) -> usize {
        self.listeners.len()
    }

    /// Serves the connections that the caller admits, in place of listening on `addresses`.
    pub(crate) async fn serve_admitted(
        mut self,
        addresses: Vec<Address>,
        protocol: impl Protocol,
    ) -> io::Result<Ingress> {
        self.loops.get_or_insert(1);
        // Each process of a cluster binds the UDP ports for itself.
        self.settings.socket.reuse_port = true;
        let shape = match self.choose_shape()? {
            Shape::ReusePort(workers) => Shape::Dealt { acceptors: None, workers },
            shape => shape,
        };
        running::start(self, Serving::Shared(shape, Arc::new(protocol)), addresses, Vec::new()).await
    }
}
