//! Joining two connections, as a TCP proxy does.

use std::cell::{Cell, OnceCell};
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use futures_lite::FutureExt;

use crate::channel::{Backpressure, Control, Pause};
use crate::net::{Endpoint, Pipelines, Protocol};
use crate::pipeline::{Input, Stream};
use crate::{Application, Channel, Client, Error, Event, Handle, Pipeline, task};

type Handlers = dyn Fn(&Control, Pipeline) -> io::Result<Pipeline> + Send + Sync;

/// A [`Protocol`] that joins each connection to a new one to an upstream server.
///
/// A side that reads slowly pauses the other. The end of one direction is passed on while the other goes on. A failure
/// is passed on as a reset, once the kernel has what came before it, so it cannot be taken for a clean end. A relay knows
/// no message boundaries, so at a shutdown it runs on until its peers finish or the server's deadline passes.
///
/// ```no_run
/// use eddyline::{Server, handler::Relay};
///
/// Server::bind("127.0.0.1:6432")?.run(Relay::to("127.0.0.1:5432"))?;
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone)]
#[must_use = "give it to a server"]
pub struct Relay {
    upstream: Endpoint,
    client: Client,
    handlers: Arc<Handlers>,
}

crate::opaque_debug!(Relay);

impl Relay {
    /// Relays to `upstream`. A name is looked up for each connection.
    pub fn to(upstream: impl Into<Endpoint>) -> Self {
        Self { upstream: upstream.into(), client: Client::new(), handlers: Arc::new(|_, pipeline| Ok(pipeline)) }
    }

    /// Connects with `client`, and so with its timeout, limits and socket options.
    pub fn client(mut self, client: Client) -> Self {
        self.client = client;
        self
    }

    /// Lets `add` put handlers, such as TLS, [under](Pipeline::on) each upstream pipeline. It is also given the
    /// accepted channel.
    pub fn upstream_handlers(
        mut self,
        add: impl Fn(&Control, Pipeline) -> io::Result<Pipeline> + Send + Sync + 'static,
    ) -> Self {
        self.handlers = Arc::new(add);
        self
    }

    /// A pipeline for one accepted channel, to put handlers under or to [switch](Control::switch) to.
    pub fn pipeline(&self) -> Pipeline {
        let (near, far) = (Rc::<Side>::default(), Rc::default());
        Pipeline::new().finish(End { near, far, relay: Some(Box::new(self.clone())), has_read_this_turn: false })
    }

    async fn connect(self, accepted: Control, end: End) {
        let connect = async {
            let pipeline = (self.handlers)(&accepted, Pipeline::new().finish(end))?;
            self.client.connect(self.upstream, pipeline).await.map(drop)
        };
        let abandoned = async {
            _ = accepted.closed().await;
            Ok(())
        };
        if let Err(error) = connect.or(abandoned).await {
            tracing::warn!(channel = %accepted.id(), %error, "cannot relay");
            accepted.abort(error.into());
        }
    }
}

impl Protocol for Relay {
    fn on_loop(self: Arc<Self>) -> Pipelines {
        Box::new(move || self.pipeline())
    }
}

#[derive(Default)]
struct Side {
    handle: OnceCell<Handle<Stream>>,
    /// Keeps this side from reading until the other is open and writable.
    pause: Cell<Option<Pause>>,
}

/// The application on either channel.
struct End {
    near: Rc<Side>,
    far: Rc<Side>,
    /// On the accepted channel, until it starts to connect.
    relay: Option<Box<Relay>>,
    has_read_this_turn: bool,
}

impl Application<Stream> for End {
    fn opened(&mut self, channel: &mut Channel<'_, Stream>) {
        self.near.handle.get_or_init(|| channel.handle());
        // Each direction is held back by its own reader alone, or two peers that both write first would deadlock.
        channel.set_backpressure(Backpressure::KeepReading);
        if let Some(relay) = self.relay.take() {
            self.near.pause.set(Some(channel.pause()));
            let end = Self { near: self.far.clone(), far: self.near.clone(), relay: None, has_read_this_turn: false };
            task::spawn(relay.connect(channel.control().clone(), end));
        } else if self.far.handle.get().is_some_and(|accepted| accepted.is_open()) {
            self.far.pause.take();
        } else {
            channel.abort(Error::Closed);
        }
    }

    #[inline]
    fn read(&mut self, input: Input<'_>, channel: &mut Channel<'_, Stream>) {
        let Some(far) = self.far.handle.get() else { return };
        // Only what is left from earlier turns shows a slow reader. What one turn brings is bounded and in memory
        // already, and so is what a peer sent before it ended or failed, which a pause could lose.
        let is_first_of_turn = !std::mem::replace(&mut self.has_read_this_turn, true);
        if is_first_of_turn && far.is_open() && !far.is_writable() && !channel.peer_has_ended() {
            self.near.pause.set(Some(channel.pause()));
        }
        far.write_through(input.take_all());
    }

    fn flush(&mut self, _: &mut Channel<'_, Stream>) {
        self.has_read_this_turn = false;
    }

    fn event(&mut self, event: Event, channel: &mut Channel<'_, Stream>) {
        match (event, self.far.handle.get()) {
            (Event::Writability(true), _) => drop(self.far.pause.take()),
            (Event::EndOfInput, Some(far)) => far.close_output(),
            (Event::Error(Error::Io(_)), Some(_)) if channel.peer_has_ended() => drop(self.near.pause.take()),
            (Event::Error(error), _) => channel.abort(error),
            (Event::Shutdown, _) => {}
            (event, _) => channel.pass(event),
        }
    }

    fn closed(&mut self, channel: &mut Channel<'_, Stream>) {
        let Some(far) = self.far.handle.get().map(|far| far.control().clone()) else { return };
        self.far.pause.take();
        match channel.error() {
            None => far.close(),
            Some(error) => far.clone().on_flushed(move |_| far.abort(error)),
        }
    }
}
