//! Outgoing connections.

use std::cell::{Cell, RefCell};
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use async_channel::Sender;
use eddyline_driver::{Close, Outcome, Token};
use futures_lite::future::BoxedLocal;

use super::stagger::first_to_connect;
use super::{Address, Connection, Endpoint, SocketOptions, lookup};
use crate::channel::{Backpressure, Budget, Control, Limits};
use crate::error::while_doing;
use crate::event_loop::{Core, Source, current};
use crate::pipeline::{Builder, OwnedLink};
use crate::transport::{Setup, Transport};
use crate::{Pipeline, time};

/// Makes connections on the current loop.
#[derive(Clone)]
pub struct Client {
    socket: SocketOptions,
    limits: Limits,
    timeout: Duration,
    resolver: Arc<dyn Fn(String) -> BoxedLocal<io::Result<Vec<SocketAddr>>> + Send + Sync>,
}

crate::opaque_debug!(Client);

impl Default for Client {
    fn default() -> Self {
        Self {
            socket: SocketOptions::default(),
            limits: Limits::default(),
            timeout: Duration::from_secs(30),
            resolver: Arc::new(|name| Box::pin(lookup(name))),
        }
    }
}

impl Client {
    /// A client with the default settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// The options of its sockets.
    pub fn socket_options(mut self, options: SocketOptions) -> Self {
        self.socket = options;
        self
    }

    /// The limits of each connection.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    /// How long connecting may take, the lookup and all addresses together. 30 s by default.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Turns `host:port` into addresses with `resolver`, in place of the system's [`lookup`].
    pub fn resolver<F>(mut self, resolver: impl Fn(String) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = io::Result<Vec<SocketAddr>>> + 'static,
    {
        self.resolver = Arc::new(move |name| Box::pin(resolver(name)));
        self
    }

    /// Connects, and gives the channel `pipeline`. Dropping the future abandons the attempt.
    ///
    /// A name is looked up afresh. Its IPv6 and IPv4 addresses are tried in turn, 250 ms apart or as soon as one fails,
    /// and the first to answer wins.
    pub async fn connect(&self, endpoint: impl Into<Endpoint>, pipeline: Pipeline) -> io::Result<Control> {
        let endpoint = endpoint.into();
        let attempt = async {
            let pipeline = Rc::new(Cell::new(Some(pipeline)));
            match &endpoint {
                Endpoint::Address(address) => self.attempt(address.clone(), &pipeline).await,
                Endpoint::Name(name) => {
                    let addresses = (self.resolver)(name.clone()).await?;
                    first_to_connect(addresses, |address| self.attempt(address.into(), &pipeline)).await
                }
            }
        };
        let outcome = time::timeout(self.timeout, attempt).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
        outcome.map_err(|error| while_doing(format_args!("connect to {endpoint}"), error))
    }

    /// Connects, and gives an async [`Connection`] on top of `handlers`.
    pub async fn open<L: OwnedLink>(
        &self,
        endpoint: impl Into<Endpoint>,
        handlers: Builder<L>,
    ) -> io::Result<Connection<L>> {
        let (pipeline, connection) = handlers.into_connection();
        self.connect(endpoint, pipeline).await?;
        Ok(connection.await?)
    }

    /// Tries one address. Of several attempts that share a pipeline, the first to connect takes it.
    async fn attempt(&self, peer: Address, pipeline: &Rc<Cell<Option<Pipeline>>>) -> io::Result<Control> {
        let (core, (report, outcome)) = (current(), async_channel::bounded(1));
        let (pipeline, limits, state) = (pipeline.clone(), self.limits, RefCell::new(Progress::Connecting));
        let attempt = core.sources.insert(|token| Rc::new(Attempt { token, peer, pipeline, limits, report, state }));
        core.driver().connect(attempt.token, &attempt.peer, &self.socket);
        let guard = Abandon(attempt, core);
        let control = outcome.recv().await.map_err(io::Error::other)??;
        guard.0.state.replace(Progress::Over);
        Ok(control)
    }
}

struct Attempt {
    token: Token,
    peer: Address,
    pipeline: Rc<Cell<Option<Pipeline>>>,
    limits: Limits,
    report: Sender<io::Result<Control>>,
    state: RefCell<Progress>,
}

enum Progress {
    Connecting,
    /// The channel is open, but the caller has not heard of it yet.
    Connected(Control),
    Over,
}

impl Attempt {
    fn abandon(&self, core: &Core) {
        match self.state.replace(Progress::Over) {
            Progress::Connecting => core.driver().close(self.token, Close::Orderly),
            Progress::Connected(channel) => channel.close(),
            Progress::Over => {}
        }
    }
}

impl Source for Attempt {
    fn complete(&self, core: &Core, outcome: Outcome) {
        if !matches!(*self.state.borrow(), Progress::Connecting) {
            return;
        }
        match outcome {
            Outcome::Connected => {
                let Some(pipeline) = self.pipeline.take() else { return self.abandon(core) };
                let (peer, limits) = (self.peer.clone(), Rc::new(self.limits));
                let setup = Setup {
                    pipeline,
                    peer,
                    limits,
                    input_budget: Budget::unlimited(),
                    backpressure: Backpressure::KeepReading,
                };
                let transport = Transport::take_over(&current(), self.token, setup);
                self.state.replace(Progress::Connected(transport.control().clone()));
                _ = self.report.try_send(Ok(transport.control().clone()));
                transport.open();
            }
            Outcome::Failed(error) => {
                self.abandon(core);
                _ = self.report.try_send(Err(error));
            }
            _ => {}
        }
    }

    fn closed(&self) {
        self.state.replace(Progress::Over);
    }
}

/// Gives up an attempt whose future was dropped.
struct Abandon(Rc<Attempt>, Rc<Core>);

impl Drop for Abandon {
    fn drop(&mut self) {
        self.0.abandon(&self.1);
    }
}
