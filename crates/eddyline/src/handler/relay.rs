//! Joining two connections, as a TCP proxy does.

use std::cell::{Cell, OnceCell};
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_lite::FutureExt;

use crate::channel::{Backpressure, Control, InputState, Limits, Pause};
use crate::net::{Endpoint, Pipelines, Protocol};
use crate::pipeline::{Input, Stream};
use crate::{Application, Channel, Client, Connection, Error, Event, Handle, Pipeline, event_loop, task};

/// The indices of a relay's two sides.
const ACCEPTED: usize = 0;
const UPSTREAM: usize = 1;

type Handlers = dyn Fn(&Control, Pipeline) -> io::Result<Pipeline> + Send + Sync;
type OnConnect = dyn Fn(&Handle<Stream>, Result<&Control, &io::Error>) + Send + Sync;

/// A [`Protocol`] that joins each connection to a new one to an upstream server. For channels that you open yourself,
/// there are [`pair`](Self::pair) and [`join`](Self::join).
///
/// A side that reads slowly pauses the other for as long as it takes, as on a direct connection. The end of one direction
/// is passed on while the other goes on. A failure is passed on as a reset, once the kernel has what came before it, so it
/// cannot be taken for a clean end. A relay knows no message boundaries, so at a shutdown it runs on until its peers finish
/// or the server's deadline passes.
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
    on_connect: Option<Arc<OnConnect>>,
    stall_timeout: Duration,
}

crate::opaque_debug!(Relay);

impl Relay {
    /// Relays to `upstream`. A name is looked up for each connection.
    pub fn to(upstream: impl Into<Endpoint>) -> Self {
        let handlers = Arc::new(|_: &Control, pipeline| Ok(pipeline));
        Self {
            upstream: upstream.into(),
            client: Client::new(),
            handlers,
            on_connect: None,
            stall_timeout: Duration::MAX,
        }
    }

    /// Connects with `client`, and so with its timeout, limits and socket options.
    pub fn client(mut self, client: Client) -> Self {
        self.client = client;
        self
    }

    /// Resets both connections if one peer takes none of its output for this long. It replaces the channels' own
    /// [`Limits::stall_timeout`]. By default there is no limit, because a paused relay holds little memory and only its
    /// peers know how long a wait is normal.
    pub fn stall_timeout(mut self, timeout: Duration) -> Self {
        self.stall_timeout = timeout;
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

    /// Calls `report` with the accepted channel, and with the upstream one or the reason why there is none. What it
    /// writes goes ahead of all relayed bytes. After a failure the accepted channel is then closed in good order, where
    /// without `report` it is reset and the failure is logged.
    pub fn on_connect(
        mut self,
        report: impl Fn(&Handle<Stream>, Result<&Control, &io::Error>) + Send + Sync + 'static,
    ) -> Self {
        self.on_connect = Some(Arc::new(report));
        self
    }

    /// A pipeline for one accepted channel, to put handlers under or to [switch](Control::switch) to.
    pub fn pipeline(&self) -> Pipeline {
        End::pipeline(&Rc::default(), ACCEPTED, Some(Box::new(self.clone())))
    }

    /// Two pipelines that relay to each other, for two channels of one loop: give one to [`Client::connect`], say, and
    /// [switch](Control::switch) to the other. Neither reads until both are open, so what was written to a channel
    /// before its switch goes first. If one is dropped unused, the other's channel is reset.
    pub fn pair() -> (Pipeline, Pipeline) {
        let joint = Rc::default();
        (End::pipeline(&joint, ACCEPTED, None), End::pipeline(&joint, UPSTREAM, None))
    }

    /// Relays between two open channels of this loop, in place of their applications, which must be on the [`Stream`]
    /// link. Input that those have not taken is relayed too. To replace a codec as well, use [`pair`](Self::pair), and
    /// for two async connections [`Connection::relay`].
    pub fn join(one: &Control, other: &Control) {
        let (first, second) = Self::pair();
        one.switch_application(first);
        other.switch_application(second);
    }

    async fn connect(self, accepted: Handle<Stream>, joint: Rc<Joint>) {
        let connect = async {
            let upstream = End::pipeline(&joint, UPSTREAM, Some(Box::new(self.clone())));
            self.client.connect(self.upstream.clone(), (self.handlers)(&accepted, upstream)?).await.map(drop)
        };
        let abandoned = async {
            _ = accepted.closed().await;
            Ok(())
        };
        let Err(error) = connect.or(abandoned).await else { return };
        if let Some(report) = &self.on_connect {
            event_loop::contain_panic(|| report(&accepted, Err(&error)));
            accepted.fail(error.into());
        } else {
            tracing::warn!(channel = %accepted.id(), %error, "cannot relay");
            accepted.abort(error.into());
        }
    }
}

impl Connection<Stream> {
    /// Hands this connection and `other` to a [`Relay`], with all the input that their tasks have not read.
    pub fn relay(mut self, mut other: Self) {
        self.forward_decoded(&other.handle());
        other.forward_decoded(&self.handle());
        Relay::join(&self, &other);
    }

    /// A `read` that was dropped may have left bytes in the connection, which an edit would not pass on.
    fn forward_decoded(&mut self, to: &Handle<Stream>) {
        let _pause = self.pause();
        while let Poll::Ready(Ok(Some(bytes))) = self.poll_read(&mut Context::from_waker(Waker::noop())) {
            _ = to.write(bytes);
        }
    }
}

impl Protocol for Relay {
    fn on_loop(self: Arc<Self>) -> Pipelines {
        Box::new(move || self.pipeline())
    }
}

/// What the applications of a relay's two channels share.
#[derive(Default)]
struct Joint {
    sides: [Side; 2],
    /// One side's pipeline was dropped without being opened.
    is_broken: Cell<bool>,
}

#[derive(Default)]
struct Side {
    handle: OnceCell<Handle<Stream>>,
    /// Keeps this side from reading until the other is open and writable.
    pause: Cell<Option<Pause>>,
}

impl Joint {
    fn start_if_ready(&self) {
        let [Some(one), Some(other)] = self.sides.each_ref().map(|side| side.handle.get()) else { return };
        self.sides.iter().for_each(|side| drop(side.pause.take()));
        for (from, to) in [(one, other), (other, one)] {
            if from.is_closed() {
                pass_on_close(from, to);
            } else if from.input_state() == InputState::Ended {
                // The application that the relay replaced has had the event.
                to.close_output();
            }
        }
    }
}

fn pass_on_close(from: &Control, to: &Control) {
    let to = to.clone();
    match from.error() {
        None => to.close(),
        Some(error) => to.clone().on_flushed(move |_| to.abort(error)),
    }
}

/// The application on either channel.
struct End {
    joint: Rc<Joint>,
    index: usize,
    /// Until this end is opened: the relay that makes the upstream connection, unless the user does.
    relay: Option<Box<Relay>>,
    has_read_this_turn: bool,
}

impl End {
    fn pipeline(joint: &Rc<Joint>, index: usize, relay: Option<Box<Relay>>) -> Pipeline {
        Pipeline::new().finish(Self { joint: joint.clone(), index, relay, has_read_this_turn: false })
    }

    #[inline]
    fn near(&self) -> &Side {
        &self.joint.sides[self.index]
    }

    #[inline]
    fn far(&self) -> &Side {
        &self.joint.sides[self.index ^ 1]
    }
}

impl Application<Stream> for End {
    fn opened(&mut self, channel: &mut Channel<'_, Stream>) {
        let handle = self.near().handle.get_or_init(|| channel.handle()).clone();
        // Each direction is held back by its own reader alone, or two peers that both write first would deadlock.
        channel.set_backpressure(Backpressure::KeepReading);
        let stall_timeout = self.relay.as_ref().map_or(Duration::MAX, |relay| relay.stall_timeout);
        channel.set_limits(Limits { stall_timeout, ..channel.limits() });
        self.near().pause.set(Some(channel.pause()));
        match (self.relay.take(), self.far().handle.get()) {
            (Some(relay), None) => _ = task::spawn(relay.connect(handle, self.joint.clone())),
            (Some(relay), Some(accepted)) => relay.on_connect.iter().for_each(|report| report(accepted, Ok(channel))),
            (None, _) if self.joint.is_broken.get() => channel.abort(Error::Closed),
            (None, _) => {}
        }
        self.joint.start_if_ready();
    }

    #[inline]
    fn read(&mut self, input: Input<'_>, channel: &mut Channel<'_, Stream>) {
        // Only what is left from earlier turns shows a slow reader. What one turn brings is bounded and in memory
        // already, and so is what a peer sent before it ended or failed, which a pause could lose.
        let is_first_of_turn = !std::mem::replace(&mut self.has_read_this_turn, true);
        let Some(far) = self.far().handle.get() else { return };
        if is_first_of_turn && far.is_open() && !far.is_writable() && !channel.peer_has_ended() {
            self.near().pause.set(Some(channel.pause()));
        }
        // If the far side refuses, it is closing, and its `closed` will end this side.
        _ = far.write_through(input.take_all());
    }

    fn flush(&mut self, _: &mut Channel<'_, Stream>) {
        self.has_read_this_turn = false;
    }

    fn event(&mut self, event: Event, channel: &mut Channel<'_, Stream>) {
        match (event, self.far().handle.get()) {
            (Event::Writability(true), Some(_)) => drop(self.far().pause.take()),
            (Event::EndOfInput, Some(far)) => far.close_output(),
            (Event::Disconnected(_), Some(_)) => drop(self.near().pause.take()),
            (Event::Error(error), Some(_)) => channel.abort(error),
            (Event::Shutdown, _) => {}
            (event, _) => channel.pass(event),
        }
    }

    fn closed(&mut self, channel: &mut Channel<'_, Stream>) {
        if let Some(far) = self.far().handle.get() {
            self.far().pause.take();
            pass_on_close(channel, far);
        }
    }
}

impl Drop for End {
    fn drop(&mut self) {
        // `Relay::connect` deals with the failure of its own attempt.
        if self.near().handle.get().is_none() && self.relay.is_none() {
            self.joint.is_broken.set(true);
            if let Some(far) = self.far().handle.get() {
                far.abort(Error::Closed);
            }
        }
    }
}
