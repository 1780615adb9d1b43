//! A replica's connection to its primary. It is on the executor's loop, and only carries bytes for the engine.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::{Rc, Weak};
use std::time::Duration;

use eddyline::channel::{Backpressure, Limits, Pause};
use eddyline::net::{Address, ServerHandle};
use eddyline::pipeline::{Input, Stream};
use eddyline::task::JoinHandle;
use eddyline::{Application, Channel, Client, Error, Handle, Pipeline, stage};
use eddyline_tls::{Connector, Identity, Roots};

use super::executor::Executor;
use super::handler::peer_of;
use crate::Config;
use crate::engine::{Engine, LinkOrder};

/// Carries out the engine's orders for the link.
pub(super) struct PrimaryLink {
    executor: Weak<RefCell<Executor>>,
    server: ServerHandle,
    /// The latest attempt, and its task that connects.
    current: Option<(Rc<Attempt>, JoinHandle<()>)>,
}

/// One attempt to connect, and the connection that comes of it.
struct Attempt {
    executor: Weak<RefCell<Executor>>,
    number: u64,
    /// The port that this server listens on.
    own_port: u16,
    handle: RefCell<Option<Handle<Stream>>>,
    pause: Cell<Option<Pause>>,
}

impl PrimaryLink {
    pub(super) fn new(executor: Weak<RefCell<Executor>>, server: ServerHandle) -> Self {
        Self { executor, server, current: None }
    }

    /// Does what the engine has asked for in this turn.
    #[inline]
    pub(super) fn serve(&mut self, engine: &mut Engine) {
        while let Some(order) = engine.next_link_order() {
            match order {
                LinkOrder::Open { attempt, config } => self.open(attempt, config),
                LinkOrder::Send(bytes) => self.send(bytes),
                LinkOrder::Close => self.close(),
                LinkOrder::Discard(loader) => drop(stage::spawn_blocking(|| drop(loader))),
            }
        }
        if let Some((attempt, _)) = &self.current
            && !engine.pauses_link()
        {
            attempt.pause.set(None);
        }
    }

    fn open(&mut self, number: u64, config: Box<Config>) {
        // The listeners with TLS come last.
        let addresses = self.server.addresses();
        let mut ports = addresses.iter().filter_map(Address::as_ip).map(|address| address.port());
        let own_port = if config.replication.uses_tls { ports.next_back() } else { ports.next() }.unwrap_or(0);
        let (executor, handle, pause) = (self.executor.clone(), RefCell::new(None), Cell::new(None));
        let attempt = Rc::new(Attempt { executor, number, own_port, handle, pause });
        let own = attempt.clone();
        let connecting = eddyline::spawn(async move {
            if let Err(error) = connect(&config, LinkHandler(own.clone())).await {
                own.report_closed(&error.to_string());
            }
        });
        self.current = Some((attempt, connecting));
    }

    fn send(&self, bytes: Vec<u8>) {
        if let Some((attempt, _)) = &self.current
            && let Some(handle) = &*attempt.handle.borrow()
        {
            // If the channel has closed, the engine is about to hear of it.
            _ = handle.write(bytes);
        }
    }

    fn close(&mut self) {
        if let Some((attempt, connecting)) = self.current.take() {
            connecting.abort();
            attempt.handle.take().inspect(|handle| handle.abort(Error::Closed));
            attempt.pause.set(None);
        }
    }
}

impl Drop for PrimaryLink {
    fn drop(&mut self) {
        self.close();
    }
}

impl Attempt {
    fn with_engine<T>(&self, work: impl FnOnce(&mut Engine) -> T) -> Option<T> {
        self.executor.upgrade().map(|executor| work(&mut executor.borrow_mut().engine))
    }

    fn report_closed(&self, problem: &str) {
        self.with_engine(|engine| engine.link_closed(self.number, problem));
    }
}

async fn connect(config: &Config, handler: LinkHandler) -> io::Result<()> {
    let primary = config.replication.primary.as_ref().expect("only a replica opens a link");
    let pipeline = if config.replication.uses_tls {
        Pipeline::new().then(connector(config)?.handler(&primary.host)?).finish(handler)
    } else {
        Pipeline::new().finish(handler)
    };
    // A command stays unread until all of it has arrived.
    let limits = Limits { max_unread_bytes: usize::MAX, ..Limits::default() };
    let client = Client::new().limits(limits).connect_timeout(Duration::from_secs(config.replication.timeout_seconds));
    client.connect(primary.to_string(), pipeline).await.map(drop)
}

/// The files are read for each connection, so that renewed certificates need no restart.
fn connector(config: &Config) -> io::Result<Connector> {
    let roots = match config.tls_ca_cert_file.as_str() {
        "" => Roots::system()?,
        path => Roots::from_file(path)?,
    };
    let identities = [
        (&config.replication.tls_cert_file, &config.replication.tls_key_file),
        (&config.tls_cert_file, &config.tls_key_file),
    ];
    Ok(match identities.into_iter().find(|(cert_file, _)| !cert_file.is_empty()) {
        Some((cert_file, key_file)) => Connector::with_identity(roots, Identity::from_files(cert_file, key_file)?),
        None => Connector::trusting(roots),
    })
}

struct LinkHandler(Rc<Attempt>);

impl Application<Stream> for LinkHandler {
    const DETECTS_TRUNCATION: bool = true;

    fn opened(&mut self, channel: &mut Channel<'_, Stream>) {
        let Some(peer) = peer_of(channel) else { return channel.close() };
        channel.set_backpressure(Backpressure::KeepReading);
        self.0.handle.replace(Some(channel.handle()));
        self.0.with_engine(|engine| engine.link_opened(self.0.number, peer, self.0.own_port));
    }

    fn read(&mut self, input: Input<'_>, channel: &mut Channel<'_, Stream>) {
        let receive = |engine: &mut Engine| {
            (!engine.pauses_link()).then(|| engine.receive_from_primary(self.0.number, input.bytes()))
        };
        match self.0.with_engine(receive).flatten() {
            Some(len @ 1..) => _ = input.take(len),
            _ if input.is_last() => _ = input.take_all(),
            Some(0) => {}
            None => self.0.pause.set(Some(channel.pause())),
        }
    }

    fn closed(&mut self, channel: &mut Channel<'_, Stream>) {
        self.0.handle.take();
        let problem = channel.error().map(|error| error.to_string());
        self.0.report_closed(problem.as_deref().unwrap_or("the primary closed the connection"));
    }
}
