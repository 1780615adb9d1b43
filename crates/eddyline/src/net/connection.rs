//! A pipeline as an async connection.
//!
//! The connection is an application like any other. It keeps its channel paused, and lifts the pause for one message
//! at a time, so an edit made between two reads governs the very next byte.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::ops::Deref;
use std::panic::AssertUnwindSafe;
use std::rc::{Rc, Weak};
use std::sync::Once;
use std::task::{Context, Poll, Waker};

use futures_lite::FutureExt;

use crate::channel::{Backpressure, Channel, Control, Handle};
use crate::error::panic_message;
use crate::event_loop::current;
use crate::pipeline::{Builder, Link, OwnedLink};
use crate::transport::Transport;
use crate::{Application, Error, Event, Pipeline, task};

/// The most events that wait for a task. A task that never asks for them must not be failed, so the oldest are dropped.
const MAX_WAITING_EVENTS: usize = 1024;

/// What [`Connection::next`] gives.
#[derive(Debug)]
pub enum Incoming<M> {
    /// A message from the peer.
    Message(M),
    /// An event from a handler or the server.
    Event(Event),
}

/// Reads and writes a pipeline's messages from a task. It derefs to [`Control`].
///
/// The loop owns the buffers, so a `read` can be dropped at any point and loses nothing. Dropping the connection
/// closes it in good order.
pub struct Connection<L: OwnedLink> {
    handle: Handle<L>,
    received: Rc<Received<L>>,
    transport: Weak<Transport>,
}

crate::opaque_debug!(Connection<L: OwnedLink>);

impl<L: OwnedLink> Connection<L> {
    /// The next message, or `None` once the peer has ended its input or the server is shutting down. Events are
    /// skipped; [`next`](Self::next) gives those too.
    #[inline]
    pub fn read(&mut self) -> impl Future<Output = Result<Option<L::Owned>, Error>> {
        poll_fn(|context| self.poll_read(context))
    }

    /// [`read`](Self::read), for code that polls.
    #[inline]
    pub fn poll_read(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<L::Owned>, Error>> {
        self.decode_next();
        while let Some(event) = self.received.pop_event() {
            note_skipped(&event);
            self.decode_next();
        }
        match self.received.pop_message() {
            Some(message) => Poll::Ready(Ok(Some(message))),
            None => self.poll_end(context).map_ok(|()| None),
        }
    }

    /// Like [`read`](Self::read), but also gives the events [`Idle`](Event::Idle), [`Shutdown`](Event::Shutdown) and
    /// [`User`](Event::User), in their order among the messages. Of those that the task has not asked for yet, the
    /// latest 1,024 are kept.
    ///
    /// ```
    /// use std::time::Duration;
    /// use eddyline::{Event, Pipeline, codec::Lines, handler::IdleEvents, net::Incoming, pipeline::Idle};
    ///
    /// let idle = IdleEvents::new().after(Idle::Reader, Duration::from_secs(30));
    /// let pipeline = Pipeline::new().then(Lines::new()).then(idle).spawn(async |mut connection| {
    ///     while let Some(incoming) = connection.next().await? {
    ///         match incoming {
    ///             Incoming::Message(line) => connection.write(line).await?,
    ///             Incoming::Event(Event::Idle(_)) => connection.write("are you there?").await?,
    ///             Incoming::Event(_) => {}
    ///         }
    ///     }
    ///     Ok(())
    /// });
    /// ```
    #[inline]
    #[expect(clippy::should_implement_trait, reason = "it is async, like the `next` of a stream")]
    pub fn next(&mut self) -> impl Future<Output = Result<Option<Incoming<L::Owned>>, Error>> {
        poll_fn(|context| self.poll_next(context))
    }

    /// [`next`](Self::next), for code that polls.
    #[inline]
    pub fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Incoming<L::Owned>>, Error>> {
        self.decode_next();
        let event = self.received.pop_event().map(Incoming::Event);
        match event.or_else(|| self.received.pop_message().map(Incoming::Message)) {
            Some(incoming) => Poll::Ready(Ok(Some(incoming))),
            None => self.poll_end(context).map_ok(|()| None),
        }
    }

    /// Lifts the pause for one message, unless something already waits for the task.
    #[inline(always)]
    fn decode_next(&self) {
        let received = &*self.received;
        if !received.has_news() && received.holds_pause.replace(false) {
            self.handle.remove_pause_quietly();
            if let Some(transport) = self.transport.upgrade() {
                transport.pull(|| received.has_news());
            }
        }
    }

    /// For a task that has taken all that has arrived.
    fn poll_end(&self, context: &Context<'_>) -> Poll<Result<(), Error>> {
        if let Some(end) = &*self.received.end.borrow() {
            return Poll::Ready(end.clone());
        }
        self.received.reader.set(Some(context.waker().clone()));
        Poll::Pending
    }

    /// Queues a message at once. The future waits while the backlog is above the water marks, so dropping it loses
    /// nothing. Use [`flushed`](Control::flushed) to learn when the kernel has the message.
    #[inline]
    pub fn write<M: Into<L::Write<'static>>>(
        &self,
        message: M,
    ) -> impl Future<Output = Result<(), Error>> + use<'_, L, M> {
        let queued = self.handle.write(message);
        async move {
            match queued {
                Ok(()) if self.is_writable() => Ok(()),
                Ok(()) => Box::pin(self.writable()).await,
                Err(error) => Err(self.error().unwrap_or_else(|| error.into())),
            }
        }
    }

    /// A way to write from other tasks while this one reads.
    pub fn handle(&self) -> Handle<L> {
        self.handle.clone()
    }
}

#[cold]
fn note_skipped(event: &Event) {
    static WARNED: Once = Once::new();
    if matches!(event, Event::Idle(_)) {
        WARNED.call_once(|| {
            tracing::warn!("`Connection::read` skips the events of `IdleEvents`; call `next`, or use `IdleTimeout`");
        });
    }
}

impl<L: OwnedLink> Deref for Connection<L> {
    type Target = Control;

    fn deref(&self) -> &Control {
        &self.handle
    }
}

impl<L: OwnedLink> Drop for Connection<L> {
    fn drop(&mut self) {
        if self.has_waiting_edit() {
            // The edit may hand the channel on to another application, so it is made first.
            self.received.is_abandoned.set(true);
            self.wake();
        } else if !self.received.was_replaced.get() {
            self.close();
        }
    }
}

impl<Top: OwnedLink, Bottom: Link> Builder<Top, Bottom> {
    /// Ends the pipeline with a task, spawned when the channel opens. When it returns the channel closes, with its
    /// error if it has one. An error that did not come from the channel itself is logged as a warning.
    pub fn spawn<F>(self, serve: impl FnOnce(Connection<Top>) -> F + 'static) -> Pipeline<Bottom>
    where
        F: Future<Output = Result<(), Error>> + 'static,
    {
        self.finish(TaskAdapter::new(|connection: Connection<Top>| {
            let control = Control::clone(&connection);
            task::spawn(async move {
                match AssertUnwindSafe(serve(connection)).catch_unwind().await {
                    Ok(Ok(())) => {}
                    Ok(Err(error)) => {
                        // What the peer did to the channel is routine. An error of the task's own is worth a look.
                        if control.error().is_none() && !matches!(error, Error::Closed) {
                            // The message may quote the peer, so its control characters are escaped.
                            let error = error.to_string();
                            tracing::warn!(channel = %control.id(), ?error, "a connection's task failed");
                        }
                        control.close_with(error);
                    }
                    Err(panic) => {
                        let message = panic_message(&*panic);
                        current().note_panic(&message);
                        control.fail(Error::Panicked(message));
                    }
                }
            });
        }))
    }

    /// Ends the pipeline with a [`Connection`], which the future gives once the channel has opened.
    pub fn into_connection(self) -> (Pipeline<Bottom>, impl Future<Output = Result<Connection<Top>, Error>>) {
        let (sender, opened) = async_channel::bounded(1);
        let pipeline = self.finish(TaskAdapter::new(move |connection| _ = sender.try_send(connection)));
        (pipeline, async move { opened.recv().await.map_err(|_| Error::Closed) })
    }
}

/// What the application and its connection share.
struct Received<L: OwnedLink> {
    /// One message, unless a handler passes up several in one call.
    messages: RefCell<VecDeque<L::Owned>>,
    /// Each event, with the number of messages that had arrived before it.
    events: RefCell<VecDeque<(u64, Event)>>,
    messages_taken: Cell<u64>,
    end: RefCell<Option<Result<(), Error>>>,
    reader: Cell<Option<Waker>>,
    holds_pause: Cell<bool>,
    is_abandoned: Cell<bool>,
    was_replaced: Cell<bool>,
}

impl<L: OwnedLink> Received<L> {
    #[inline]
    fn has_news(&self) -> bool {
        !self.messages.borrow().is_empty() || !self.events.borrow().is_empty() || self.end.borrow().is_some()
    }

    /// The next event, unless messages came before it.
    #[inline]
    fn pop_event(&self) -> Option<Event> {
        let taken = self.messages_taken.get();
        self.events.borrow_mut().pop_front_if(|(before, _)| *before <= taken).map(|(_, event)| event)
    }

    #[inline]
    fn pop_message(&self) -> Option<L::Owned> {
        let mut messages = self.messages.borrow_mut();
        self.messages_taken.update(|taken| taken + u64::from(!messages.is_empty()));
        messages.pop_front()
    }

    fn push_event(&self, event: Event) {
        let arrived = self.messages_taken.get() + self.messages.borrow().len() as u64;
        let mut events = self.events.borrow_mut();
        let oldest = if events.len() == MAX_WAITING_EVENTS { events.pop_front() } else { None };
        events.push_back((arrived, event));
        drop((events, oldest));
        self.wake_reader();
    }

    #[inline]
    fn wake_reader(&self) {
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }

    fn finish(&self, end: Result<(), Error>) {
        self.end.borrow_mut().get_or_insert(end);
        self.wake_reader();
    }
}

/// The application behind a connection.
struct TaskAdapter<L: OwnedLink, F> {
    received: Rc<Received<L>>,
    on_open: Option<F>,
    control: Option<Control>,
    /// The socket has failed, and what it had received is being decoded without a pause.
    is_salvaging: bool,
}

impl<L: OwnedLink, F> TaskAdapter<L, F> {
    fn new(on_open: F) -> Self {
        let received = Received {
            messages: RefCell::default(),
            events: RefCell::default(),
            messages_taken: Cell::new(0),
            end: RefCell::default(),
            reader: Cell::default(),
            holds_pause: Cell::new(false),
            is_abandoned: Cell::new(false),
            was_replaced: Cell::new(false),
        };
        Self { received: Rc::new(received), on_open: Some(on_open), control: None, is_salvaging: false }
    }

    #[inline]
    fn pause(&self, control: &Control) {
        if !self.is_salvaging && !self.received.holds_pause.replace(true) {
            control.add_pause();
        }
    }

    fn unpause(&self) {
        if let Some(control) = self.control.as_ref().filter(|_| self.received.holds_pause.replace(false)) {
            control.remove_pause();
        }
    }
}

impl<L: OwnedLink, F: FnOnce(Connection<L>) + 'static> Application<L> for TaskAdapter<L, F> {
    fn opened(&mut self, channel: &mut Channel<'_, L>) {
        self.control = Some(channel.control().clone());
        self.pause(channel);
        let transport = Transport::of(channel).as_ref().map(Rc::downgrade).unwrap_or_default();
        if let Some(on_open) = self.on_open.take() {
            on_open(Connection { handle: channel.handle(), received: self.received.clone(), transport });
        }
    }

    #[inline]
    fn read(&mut self, message: L::Read<'_>, channel: &mut Channel<'_, L>) {
        // Replies to earlier messages go first, which frees the memory that they share with those messages.
        channel.deliver_queued();
        self.received.messages.borrow_mut().push_back(L::own(message));
        self.pause(channel);
        self.received.wake_reader();
    }

    fn event(&mut self, event: Event, channel: &mut Channel<'_, L>) {
        match event {
            // The task decides when to close, so that it can still answer.
            Event::EndOfInput => self.received.finish(Ok(())),
            Event::Disconnected(error) => {
                self.is_salvaging = true;
                self.unpause();
                channel.set_backpressure(Backpressure::KeepReading);
                self.received.finish(Err(error));
            }
            Event::Error(error) => {
                self.received.finish(Err(error.clone()));
                channel.close_with(error);
            }
            Event::Shutdown => {
                self.received.push_event(Event::Shutdown);
                channel.pass(Event::Shutdown);
            }
            Event::Idle(_) | Event::User(_) => self.received.push_event(event),
            event => channel.pass(event),
        }
    }

    fn woken(&mut self, channel: &mut Channel<'_, L>) {
        if self.received.is_abandoned.get() {
            channel.close();
        }
    }

    fn closed(&mut self, channel: &mut Channel<'_, L>) {
        self.received.finish(channel.error().map_or(Ok(()), Err));
    }
}

impl<L: OwnedLink, F> Drop for TaskAdapter<L, F> {
    fn drop(&mut self) {
        self.received.was_replaced.set(true);
        self.received.finish(Ok(()));
        self.unpause();
    }
}
