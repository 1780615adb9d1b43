//! The ways to start a server.

use std::cell::OnceCell;
use std::io;
use std::rc::Rc;
use std::sync::{Arc, mpsc};

use super::{Server, Shape};
use crate::group::{self, Group, GroupOptions};
use crate::net::running::{self, Serving};
use crate::net::supervision::LoopLost;
use crate::net::udp::listener::UdpPlan;
use crate::net::{Protocol, ServerHandle, UdpProtocol, run_until_signalled};
use crate::{Error, EventLoop, Pipeline, event_loop};

impl Server {
    /// Serves on this thread, until SIGTERM, SIGINT or [`ServerHandle::shutdown`], and then drains. A second signal
    /// ends the process at once. Jobs that stages have accepted get what is left of the deadline.
    ///
    /// It first raises the soft limit on descriptors to the hard one. A service manager that has set `NOTIFY_SOCKET` is
    /// told when the server is ready and when it is stopping, and its watchdog is fed while no loop is stuck.
    ///
    /// # Errors
    ///
    /// If an address cannot be bound, or after a [`failure`](ServerHandle::failure).
    pub fn run(self, protocol: impl Protocol) -> io::Result<()> {
        let deadline = self.drain_deadline();
        self.main_loop()?.block_on(run_until_signalled(self.listen(protocol), deadline))?
    }

    /// Serves on a thread of its own. Returns once every address is bound.
    pub fn start(self, protocol: impl Protocol) -> io::Result<ServerHandle> {
        let (report, outcome) = mpsc::channel();
        std::thread::Builder::new().name("eddyline-server".to_owned()).spawn(move || {
            if let Err(error) = self.serve_in_background(protocol, report.clone()) {
                _ = report.send(Err(error));
            }
        })?;
        outcome.recv().map_err(io::Error::other)?
    }

    /// Serves with the current loop as the server's own. A simulated loop serves every connection itself.
    pub async fn listen(mut self, protocol: impl Protocol) -> io::Result<ServerHandle> {
        let shape = self.choose_shape()?;
        running::launch(self, Serving::Shared(shape, Arc::new(protocol))).await
    }

    /// Serves on the current loop alone, so that pipelines can share state that is not `Send`.
    pub async fn listen_local(self, pipelines: impl FnMut() -> Pipeline + 'static) -> io::Result<ServerHandle> {
        running::launch(self, Serving::Local(Box::new(pipelines))).await
    }

    /// Like [`run`](Self::run), with UDP in place of streams on the addresses that have no protocol of their own.
    pub fn run_udp(self, protocol: impl UdpProtocol) -> io::Result<()> {
        self.with_udp_as_main(protocol).run(no_streams)
    }

    /// Like [`start`](Self::start), with UDP as for [`run_udp`](Self::run_udp).
    pub fn start_udp(self, protocol: impl UdpProtocol) -> io::Result<ServerHandle> {
        self.with_udp_as_main(protocol).start(no_streams)
    }

    /// Like [`listen`](Self::listen), with UDP as for [`run_udp`](Self::run_udp).
    pub async fn listen_udp(self, protocol: impl UdpProtocol) -> io::Result<ServerHandle> {
        self.with_udp_as_main(protocol).listen(no_streams).await
    }

    fn with_udp_as_main(mut self, protocol: impl UdpProtocol) -> Self {
        let protocol: Arc<dyn UdpProtocol> = Arc::new(protocol);
        let main = self.listeners.extract_if(.., |listen| listen.protocol.is_none());
        self.udp_listeners
            .splice(..0, main.map(|listen| UdpPlan { address: listen.address, protocol: protocol.clone() }));
        self
    }

    /// Sends the handle to `started`. An error is returned only before that; a later one is the server's failure.
    fn serve_in_background(
        self,
        protocol: impl Protocol,
        started: mpsc::Sender<io::Result<ServerHandle>>,
    ) -> io::Result<()> {
        let (event_loop, running) = (EventLoop::with_options(&self.loop_options)?, Rc::new(OnceCell::new()));
        let handle = running.clone();
        let serve = async move {
            let server = self.listen(protocol).await?;
            _ = started.send(Ok(handle.get_or_init(|| server.clone()).clone()));
            server.stopped().await;
            Ok(())
        };
        let Err(cause) = group::catch_failure(|| event_loop.block_on(serve)?) else { return Ok(()) };
        let Some(server) = running.get() else { return Err(cause.into()) };
        let error = Error::other(LoopLost { name: event_loop.handle().name().to_owned(), cause: Some(cause) });
        tracing::error!(%error, "the server has stopped");
        server.fail(error);
        Ok(())
    }

    pub(in crate::net) fn has_listeners(&self) -> bool {
        !self.listeners.is_empty() || !self.udp_listeners.is_empty()
    }

    pub(in crate::net) fn choose_shape(&mut self) -> io::Result<Shape> {
        if event_loop::is_simulated() {
            return Ok(Shape::OneLoop);
        }
        if let Some(shape) = self.shape.take() {
            return Ok(shape);
        }
        match self.loops.map_or_else(group::default_size, Ok)? {
            0 => Err(io::Error::new(io::ErrorKind::InvalidInput, "a server needs at least one loop")),
            1 => Ok(Shape::OneLoop),
            size => {
                let options = GroupOptions { loops: self.loop_options.clone(), ..GroupOptions::default() };
                Ok(Shape::Dealt { acceptors: None, workers: Group::with_options(size, options) })
            }
        }
    }
}

/// The main protocol of a server whose stream listeners, if it has any, all have their own.
pub(in crate::net) fn no_streams() -> Pipeline {
    unreachable!("no listener is for the main protocol")
}
