//! Writing to a channel from elsewhere on its loop.

use std::cell::{OnceCell, RefCell};
use std::collections::VecDeque;
use std::ops::Deref;
use std::rc::{Rc, Weak};

use bytes::Bytes;

use super::feed::Feeds;
use super::remote::RemoteWrites;
use super::{Control, Held, RemoteHandle, Sink, Stops};
use crate::Error;
use crate::link::{Link, Size};

/// A queue with room for more than this many messages is freed when it empties, so that a burst leaves nothing behind.
pub(super) const MAX_IDLE_CAPACITY: usize = 64;

/// Writes to a channel from timers, tasks and other channels on the same loop. It derefs to [`Control`].
///
/// Messages wait in a queue, in order with the application's own writes, so a handle never re-enters a pipeline.
pub struct Handle<L: Link> {
    control: Control,
    writes: Weak<Writes<L>>,
}

crate::opaque_debug!(Handle<L: Link>);

/// Why a handle did not take a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WriteError {
    /// The channel is closed or closing, or an edit has replaced its application.
    #[error("the channel is closed")]
    Closed,
    /// The backlog was already past this limit, [`Limits::max_backlog_bytes`](super::Limits::max_backlog_bytes).
    /// The channel is being closed, since its peer would otherwise miss a message without knowing.
    #[error("more than {0} bytes already wait for the peer")]
    Full(u64),
}

impl From<WriteError> for Error {
    fn from(error: WriteError) -> Self {
        match error {
            WriteError::Closed => Self::Closed,
            WriteError::Full(limit) => Self::OutputOverflow(limit),
        }
    }
}

impl<L: Link> Handle<L> {
    /// Queues a message, which leaves at the end of this turn.
    #[inline]
    pub fn write(&self, message: impl Into<L::Write<'static>>) -> Result<(), WriteError> {
        let writes = self.writes.upgrade().ok_or(WriteError::Closed)?;
        if let Some(feeds) = writes.feeds.get() {
            writes.queue_feeds(feeds, &self.control);
        }
        if !self.control.is_open() {
            return Err(WriteError::Closed);
        }
        if !self.control.admit_write() {
            return Err(WriteError::Full(self.control.limits().max_backlog_bytes));
        }
        let message = message.into();
        let mut queue = writes.queue.borrow_mut();
        queue.held.add(queued_size::<L>(&message));
        queue.messages.push_back(Queued::Message(message));
        Ok(())
    }

    /// A handle for other threads.
    pub fn remote(&self) -> RemoteHandle<L> {
        match self.writes.upgrade().filter(|_| self.control.is_open()) {
            Some(writes) => writes.remote.get_or_init(|| Box::new(RemoteWrites::new(&self.control))).handle(),
            // The receiving end is dropped at once, so this handle refuses every write.
            None => RemoteWrites::new(&self.control).handle(),
        }
    }

    /// Whether the application that gave out this handle is still in place, and the channel takes output.
    #[inline]
    pub(crate) fn reaches_application(&self) -> bool {
        self.control.is_open() && self.writes.strong_count() > 0
    }

    /// The channel's controls.
    pub fn control(&self) -> &Control {
        &self.control
    }

    /// The application's feeds, while it can still write.
    pub(crate) fn feeds(&self) -> Option<Feeds> {
        let writes = self.writes.upgrade().filter(|_| self.control.is_open())?;
        Some(writes.feeds.get_or_init(Feeds::default).clone())
    }
}

impl<L: Link> Clone for Handle<L> {
    fn clone(&self) -> Self {
        Self { control: self.control.clone(), writes: self.writes.clone() }
    }
}

impl<L: Link> Deref for Handle<L> {
    type Target = Control;

    fn deref(&self) -> &Control {
        &self.control
    }
}

/// A message counts for its place in the queue as well, so that empty ones cannot pile up without bound.
#[inline]
pub(super) fn queued_size<L: Link>(message: &L::Write<'static>) -> Size {
    let mut size = L::size(message);
    size += Size::memory(size_of_val(message).max(1));
    size
}

struct Writes<L: Link> {
    queue: RefCell<Queue<L>>,
    remote: OnceCell<Box<RemoteWrites<L>>>,
    feeds: OnceCell<Feeds>,
}

struct Queue<L: Link> {
    messages: VecDeque<Queued<L>>,
    held: Held,
}

enum Queued<L: Link> {
    Message(L::Write<'static>),
    Encoded(Bytes),
}

impl<L: Link> Writes<L> {
    #[inline]
    fn pop(&self) -> Option<Queued<L>> {
        let mut queue = self.queue.borrow_mut();
        let message = queue.messages.pop_front()?;
        // All of the queue is about to leave, so no message has to be measured a second time.
        let size = queue.held.size();
        if size.total() > 0 {
            queue.held.remove(size);
        }
        if queue.messages.is_empty() && queue.messages.capacity() > MAX_IDLE_CAPACITY {
            queue.messages = VecDeque::new();
        }
        Some(message)
    }

    #[inline(never)]
    fn deliver(&self, below: &mut dyn Sink<L>, control: &Control, is_urgent: bool) {
        while let Some(queued) = self.pop() {
            match queued {
                // An earlier message could not be encoded, and the peer must not see a gap.
                _ if !control.takes_application_writes() => {}
                Queued::Message(message) => below.write(message),
                Queued::Encoded(bytes) => below.write_encoded(bytes.into()),
            }
        }
        if let Some(remote) = self.remote.get() {
            remote.deliver(below, control);
        }
        match self.feeds.get() {
            Some(feeds) if control.admit_write() => {
                feeds.drain(is_urgent, &mut |bytes| below.write_encoded(bytes.into()))
            }
            Some(feeds) => feeds.clear(),
            None => {}
        }
    }

    /// Lines up what the feeds have ready, so that the next message goes after it.
    #[inline(never)]
    fn queue_feeds(&self, feeds: &Feeds, control: &Control) {
        if control.is_open() {
            feeds.drain(true, &mut |bytes| {
                let mut queue = self.queue.borrow_mut();
                queue.held.add(Size::memory(bytes.len()));
                queue.messages.push_back(Queued::Encoded(bytes));
            });
        }
    }
}

/// What an application's handles have written. The queue is made when it first asks for a handle.
pub(crate) struct QueuedWrites<L: Link>(Option<Rc<Writes<L>>>);

impl<L: Link> Default for QueuedWrites<L> {
    fn default() -> Self {
        Self(None)
    }
}

impl<L: Link> QueuedWrites<L> {
    pub(crate) fn handle(&mut self, control: &Control) -> Handle<L> {
        let writes = self.0.get_or_insert_with(|| {
            let queue = RefCell::new(Queue { messages: VecDeque::new(), held: control.hold() });
            Rc::new(Writes { queue, remote: OnceCell::new(), feeds: OnceCell::new() })
        });
        Handle { control: control.clone(), writes: Rc::downgrade(writes) }
    }

    /// Whether the application has never asked for a handle.
    #[inline]
    pub(crate) fn is_unused(&self) -> bool {
        self.0.is_none()
    }

    #[inline]
    pub(crate) fn deliver(&self, below: &mut dyn Sink<L>, control: &Control) {
        if let Some(writes) = &self.0 {
            writes.deliver(below, control, true);
        }
    }

    /// Delivers for a flush. Unless a close or an edit follows, feeds may keep what they have for a later one.
    #[inline]
    pub(crate) fn flush(&self, below: &mut dyn Sink<L>, control: &Control) {
        if let Some(writes) = &self.0 {
            writes.deliver(below, control, !control.is_open() || control.0.stops.any(Stops::EDIT));
        }
    }

    /// Refuses further writes from other threads, so that one more delivery gets all that were accepted.
    pub(crate) fn seal(&self) {
        if let Some(remote) = self.0.as_ref().and_then(|writes| writes.remote.get()) {
            remote.seal();
        }
    }
}
