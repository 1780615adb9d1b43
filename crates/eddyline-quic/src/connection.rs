//! A connection whose streams have pipelines.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::task::Waker;
use std::time::Instant;
use std::{fmt, io};

use bytes::Bytes;
use eddyline::channel::{Backpressure, Control};
use eddyline::event_loop::contain_panic;
use eddyline::net::{ChildChannel, Pipelines};
use eddyline::{Error, Event, Pipeline, task};

use crate::raw::{Dir, Multiplexer, StreamEvent, StreamId, Streams};
use crate::{Session, carrier};

/// The code for a stream or a connection that ends with nothing wrong.
pub(crate) const NO_ERROR: u32 = 0;
/// The code for a stream whose channel has failed, or was never opened.
pub(crate) const FAILED: u32 = 1;

/// Makes the pipeline for a stream that the peer has opened.
pub(crate) type StreamPipelines = Rc<RefCell<Pipelines>>;

/// A QUIC connection. Clones share it. Dropping them does not close it: [`close`](Self::close) does, or the idle timeout.
#[derive(Clone)]
pub struct Connection(Rc<Shared>);

struct Shared {
    streams: Streams,
    carried: RefCell<BTreeMap<StreamId, Carried>>,
    /// No more streams are opened, and the connection closes after the last.
    is_draining: Cell<bool>,
    /// Tells those who wait for a datagram, or to open a stream.
    changed: event_listener::Event,
}

/// A stream that has a channel.
struct Carried {
    channel: Control,
    /// Of the task that moves its bytes.
    waker: Waker,
}

impl Connection {
    /// The connection that a stream's channel belongs to.
    pub fn of(channel: &Control) -> Option<Self> {
        channel.state::<Self>().as_deref().cloned()
    }

    /// The channel that stands for the whole connection. It has the addresses, and tells when and why the connection has
    /// closed.
    pub fn control(&self) -> &Control {
        self.0.streams.control()
    }

    /// Opens a two-way stream with `pipeline`, waiting while the peer allows no more. The peer hears of the stream when
    /// something is written to it.
    ///
    /// # Errors
    /// If the connection is closing.
    pub async fn open(&self, pipeline: Pipeline) -> Result<Control, Error> {
        let open = || if self.0.is_draining.get() { Some(None) } else { self.0.streams.open(Dir::Bi).map(Some) };
        let channel = self.carry(self.wait_for(open).await?.ok_or(Error::Closed)?, pipeline);
        channel.set_backpressure(Backpressure::KeepReading);
        Ok(channel)
    }

    /// Sends a datagram, which may be lost or overtaken. If too many wait, the oldest are dropped.
    ///
    /// # Errors
    /// `InvalidInput` if it is longer than [`max_datagram_bytes`](Self::max_datagram_bytes), and `Unsupported` if either
    /// side has no datagrams.
    pub fn send_datagram(&self, datagram: impl Into<Bytes>) -> io::Result<()> {
        self.0.streams.send_datagram(datagram.into())
    }

    /// Waits for the next datagram.
    ///
    /// # Errors
    /// Once the connection has ended.
    pub async fn receive_datagram(&self) -> Result<Bytes, Error> {
        self.wait_for(|| self.0.streams.take_datagram()).await
    }

    /// The longest datagram that can be sent now, unless the peer takes none. It is about 1,150 bytes or more.
    pub fn max_datagram_bytes(&self) -> Option<usize> {
        self.0.streams.max_datagram_bytes()
    }

    /// Closes in good order: no more streams are opened, and the connection ends once the open ones have closed and the
    /// peer has acknowledged their bytes.
    pub fn close(&self) {
        self.0.is_draining.set(true);
        self.0.changed.notify(usize::MAX);
        self.control().wake();
    }

    /// Closes at once, and tells the peer `code` and `reason`. Streams that are still open fail.
    pub fn abort(&self, code: u32, reason: &str) {
        self.0.streams.close(code, reason);
    }

    pub(crate) fn streams(&self) -> &Streams {
        &self.0.streams
    }

    /// Has `waker` woken by any news of a stream.
    pub(crate) fn watch(&self, id: StreamId, waker: &Waker) {
        if let Some(carried) = self.0.carried.borrow_mut().get_mut(&id) {
            carried.waker.clone_from(waker);
        }
    }

    async fn wait_for<T>(&self, mut outcome: impl FnMut() -> Option<T>) -> Result<T, Error> {
        loop {
            match (outcome(), self.0.streams.ending()) {
                (Some(outcome), _) => return Ok(outcome),
                (None, Some(ending)) => return Err(ending.into()),
                (None, None) => self.0.changed.listen().await,
            }
        }
    }

    fn carry(&self, id: StreamId, pipeline: Pipeline) -> Control {
        let (child, connection) = (ChildChannel::open(self.control(), pipeline), self.clone());
        let channel = child.control().clone();
        channel.set_state(self.clone());
        Session::of(self.control()).map(|session| channel.set_state(Session::clone(&session)));
        self.0.carried.borrow_mut().insert(id, Carried { channel: channel.clone(), waker: Waker::noop().clone() });
        task::spawn_background(async move {
            carrier::run(&connection, id, &child).await;
            connection.0.carried.borrow_mut().remove(&id);
            connection.control().wake();
        });
        channel
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Connection").field(self.control()).finish()
    }
}

/// The multiplexer that gives each stream a channel.
pub(crate) struct Channels {
    connection: Connection,
    pipelines: Option<StreamPipelines>,
}

impl Channels {
    pub(crate) fn new(streams: &Streams, pipelines: Option<StreamPipelines>) -> Self {
        let (carried, is_draining, changed) = Default::default();
        let connection = Connection(Rc::new(Shared { streams: streams.clone(), carried, is_draining, changed }));
        streams.control().set_state(connection.clone());
        Self { connection, pipelines }
    }

    pub(crate) fn connection(&self) -> &Connection {
        &self.connection
    }

    fn accept(&self, id: StreamId, streams: &Streams) {
        let pipelines = self.pipelines.as_ref().filter(|_| !self.connection.0.is_draining.get());
        if let Some(pipeline) = pipelines.and_then(|pipelines| contain_panic(|| pipelines.borrow_mut()())) {
            self.connection.carry(id, pipeline);
        } else {
            streams.stop(id, FAILED);
            streams.reset(id, FAILED);
        }
    }
}

impl Multiplexer for Channels {
    fn advance(&mut self, streams: &Streams) -> Option<Instant> {
        let shared = &*self.connection.0;
        while let Some(event) = streams.next_event() {
            match event {
                StreamEvent::Opened(id) => self.accept(id, streams),
                StreamEvent::Readable(id) | StreamEvent::Writable(id) | StreamEvent::Stopped(id, _) => {
                    shared.carried.borrow().get(&id).inspect(|carried| carried.waker.wake_by_ref());
                }
                StreamEvent::MayOpen | StreamEvent::Datagram => _ = shared.changed.notify(usize::MAX),
                StreamEvent::Delivered(_) => {}
            }
        }
        if shared.is_draining.get() && !self.is_busy(streams) {
            streams.close(NO_ERROR, "");
        }
        None
    }

    fn is_busy(&self, streams: &Streams) -> bool {
        streams.sending() > 0 || !self.connection.0.carried.borrow().is_empty()
    }

    fn shut_down(&mut self, _: &Streams) {
        self.connection.close();
        self.connection.0.carried.borrow().values().for_each(|carried| carried.channel.fire_event(Event::Shutdown));
    }
}

/// The connection has ended, and all who wait on it must look again.
impl Drop for Channels {
    fn drop(&mut self) {
        self.connection.0.changed.notify(usize::MAX);
        self.connection.0.carried.borrow().values().for_each(|carried| carried.waker.wake_by_ref());
    }
}
