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
use std::task::{Context, Poll, Waker};

use futures_lite::FutureExt;

use crate::channel::{Backpressure, Channel, Control, Handle, Transport};
use crate::error::panic_message;
use crate::event_loop::current;
use crate::pipeline::{Builder, Link, OwnedLink};
use crate::{Application, Error, Event, Pipeline, task};

/// Reads and writes a pipeline's messages from a task. It derefs to [`Control`].
///
/// The loop owns the buffers, so a `read` can be dropped at any point and loses nothing. Dropping the connection
/// closes it in good order.
pub struct Connection<L: OwnedLink> {
    handle: Handle<L>,
    inbox: Rc<Inbox<L>>,
    transport: Weak<Transport>,
}

crate::opaque_debug!(Connection<L: OwnedLink>);

impl<L: OwnedLink> Connection<L> {
    /// The next message, or `None` once the peer has ended its input or the server is shutting down.
    #[inline]
    pub fn read(&mut self) -> impl Future<Output = Result<Option<L::Owned>, Error>> {
        poll_fn(|context| self.poll_read(context))
    }

    /// [`read`](Self::read), for code that polls.
    #[inline]
    pub fn poll_read(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<L::Owned>, Error>> {
        let inbox = &*self.inbox;
        if !inbox.has_news() && inbox.holds_pause.replace(false) {
            self.handle.remove_pause_quietly();
            if let Some(transport) = self.transport.upgrade() {
                transport.pull(|| inbox.has_news());
            }
        }
        if let Some(message) = inbox.messages.borrow_mut().pop_front() {
            return Poll::Ready(Ok(Some(message)));
        }
        if let Some(end) = &*inbox.end.borrow() {
            return Poll::Ready(end.clone().map(|()| None));
        }
        inbox.reader.set(Some(context.waker().clone()));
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
            self.inbox.is_abandoned.set(true);
            self.wake();
        } else if !self.inbox.was_replaced.get() {
            self.close();
        }
    }
}

impl<Top: OwnedLink, Bottom: Link> Builder<Top, Bottom> {
    /// Ends the pipeline with a task, spawned when the channel opens. When it returns the channel closes, with its
    /// error if it has one.
    pub fn spawn<F>(self, serve: impl FnOnce(Connection<Top>) -> F + 'static) -> Pipeline<Bottom>
    where
        F: Future<Output = Result<(), Error>> + 'static,
    {
        self.finish(Postman::new(|connection: Connection<Top>| {
            let control = Control::clone(&connection);
            task::spawn(async move {
                match AssertUnwindSafe(serve(connection)).catch_unwind().await {
                    Ok(Ok(())) => {}
                    Ok(Err(error)) => control.close_with(error),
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
        let pipeline = self.finish(Postman::new(move |connection| _ = sender.try_send(connection)));
        (pipeline, async move { opened.recv().await.map_err(|_| Error::Closed) })
    }
}

/// What the application and its connection share.
struct Inbox<L: OwnedLink> {
    /// One message, unless a handler passes up several in one call.
    messages: RefCell<VecDeque<L::Owned>>,
    end: RefCell<Option<Result<(), Error>>>,
    reader: Cell<Option<Waker>>,
    holds_pause: Cell<bool>,
    is_abandoned: Cell<bool>,
    was_replaced: Cell<bool>,
}

impl<L: OwnedLink> Inbox<L> {
    #[inline]
    fn has_news(&self) -> bool {
        !self.messages.borrow().is_empty() || self.end.borrow().is_some()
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
struct Postman<L: OwnedLink, F> {
    inbox: Rc<Inbox<L>>,
    on_open: Option<F>,
    control: Option<Control>,
    /// The socket has failed, and what it had received is being decoded without a pause.
    is_salvaging: bool,
}

impl<L: OwnedLink, F> Postman<L, F> {
    fn new(on_open: F) -> Self {
        let inbox = Inbox {
            messages: RefCell::default(),
            end: RefCell::default(),
            reader: Cell::default(),
            holds_pause: Cell::new(false),
            is_abandoned: Cell::new(false),
            was_replaced: Cell::new(false),
        };
        Self { inbox: Rc::new(inbox), on_open: Some(on_open), control: None, is_salvaging: false }
    }

    #[inline]
    fn pause(&self, control: &Control) {
        if !self.is_salvaging && !self.inbox.holds_pause.replace(true) {
            control.add_pause();
        }
    }

    fn unpause(&self) {
        if let Some(control) = self.control.as_ref().filter(|_| self.inbox.holds_pause.replace(false)) {
            control.remove_pause();
        }
    }
}

impl<L: OwnedLink, F: FnOnce(Connection<L>) + 'static> Application<L> for Postman<L, F> {
    fn opened(&mut self, channel: &mut Channel<'_, L>) {
        self.control = Some(channel.control().clone());
        self.pause(channel);
        let transport = Transport::of(channel).as_ref().map(Rc::downgrade).unwrap_or_default();
        if let Some(on_open) = self.on_open.take() {
            on_open(Connection { handle: channel.handle(), inbox: self.inbox.clone(), transport });
        }
    }

    #[inline]
    fn read(&mut self, message: L::Read<'_>, channel: &mut Channel<'_, L>) {
        // Replies to earlier messages go first, which frees the memory that they share with those messages.
        channel.deliver_mail();
        self.inbox.messages.borrow_mut().push_back(L::own(message));
        self.pause(channel);
        self.inbox.wake_reader();
    }

    fn event(&mut self, event: Event, channel: &mut Channel<'_, L>) {
        match event {
            // The task decides when to close, so that it can still answer.
            Event::EndOfInput => self.inbox.finish(Ok(())),
            Event::Error(error) if matches!(error, Error::Io(_)) && channel.peer_has_ended() => {
                self.is_salvaging = true;
                self.unpause();
                channel.set_backpressure(Backpressure::KeepReading);
                self.inbox.finish(Err(error));
            }
            Event::Error(error) => {
                self.inbox.finish(Err(error.clone()));
                channel.close_with(error);
            }
            event => channel.pass(event),
        }
    }

    fn woken(&mut self, channel: &mut Channel<'_, L>) {
        if self.inbox.is_abandoned.get() {
            channel.close();
        }
    }

    fn closed(&mut self, channel: &mut Channel<'_, L>) {
        self.inbox.finish(channel.error().map_or(Ok(()), Err));
    }
}

impl<L: OwnedLink, F> Drop for Postman<L, F> {
    fn drop(&mut self) {
        self.inbox.was_replaced.set(true);
        self.inbox.finish(Ok(()));
        self.unpause();
    }
}
