//! Writing to a channel from elsewhere on its loop.

use std::cell::{OnceCell, RefCell};
use std::collections::VecDeque;
use std::ops::Deref;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use bytes::Bytes;

use super::feed::Feeds;
use super::remote::RemoteMailbox;
use super::state::stop;
use super::{Control, Held, RemoteHandle, Transport};
use crate::Error;
use crate::pipeline::{Link, Sink, Size, Stream, to_shared};

/// A queue with room for more than this many messages is freed when it empties, so that a burst leaves nothing behind.
const MAX_IDLE_CAPACITY: usize = 64;

/// Writes to a channel from timers, tasks and other channels on the same loop. It derefs to [`Control`].
///
/// Messages wait in a queue, in order with the application's own writes, so a handle never re-enters a pipeline.
pub struct Handle<L: Link> {
    control: Control,
    mailbox: Weak<Mailbox<L>>,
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
        let mailbox = self.mailbox.upgrade().ok_or(WriteError::Closed)?;
        if let Some(feeds) = mailbox.feeds.get() {
            mailbox.queue_feeds(feeds, &self.control);
        }
        if !self.control.is_open() {
            return Err(WriteError::Closed);
        }
        if !self.control.admits_write() {
            return Err(WriteError::Full(self.control.limits().max_backlog_bytes));
        }
        let message = message.into();
        let mut queue = mailbox.queue.borrow_mut();
        queue.held.add(queued_size::<L>(&message));
        queue.messages.push_back(Mail::Message(message));
        Ok(())
    }

    /// A handle for other threads.
    pub fn remote(&self) -> RemoteHandle<L> {
        let shared = match self.mailbox.upgrade().filter(|_| self.control.is_open()) {
            Some(mailbox) => mailbox.remote.get_or_init(|| RemoteMailbox::new(&self.control, true)).clone(),
            None => RemoteMailbox::new(&self.control, false),
        };
        RemoteHandle::new(shared)
    }

    /// The channel's controls.
    pub fn control(&self) -> &Control {
        &self.control
    }

    /// The application's feeds, while it can still write.
    pub(super) fn feeds(&self) -> Option<Feeds> {
        let mailbox = self.mailbox.upgrade().filter(|_| self.control.is_open())?;
        Some(mailbox.feeds.get_or_init(Feeds::default).clone())
    }
}

impl Handle<Stream> {
    /// Like [`write`](Self::write), but where the channel is not in a call of its own, the bytes go down its pipeline
    /// at once. That saves a copy.
    #[inline]
    pub(crate) fn write_through(&self, bytes: &[u8]) {
        let transport = Transport::of(&self.control).filter(|_| self.is_open() && self.mailbox.strong_count() > 0);
        if !transport.is_some_and(|transport| transport.try_write(bytes)) {
            _ = self.write(to_shared(bytes));
        }
    }
}

impl<L: Link> Clone for Handle<L> {
    fn clone(&self) -> Self {
        Self { control: self.control.clone(), mailbox: self.mailbox.clone() }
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

struct Mailbox<L: Link> {
    queue: RefCell<Queue<L>>,
    remote: OnceCell<Arc<RemoteMailbox<L>>>,
    feeds: OnceCell<Feeds>,
}

struct Queue<L: Link> {
    messages: VecDeque<Mail<L>>,
    held: Held,
}

enum Mail<L: Link> {
    Message(L::Write<'static>),
    Encoded(Bytes),
}

impl<L: Link> Mailbox<L> {
    #[inline]
    fn pop(&self) -> Option<Mail<L>> {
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
    fn deliver(&self, below: &mut dyn Sink<L>, is_urgent: bool) {
        while let Some(mail) = self.pop() {
            match mail {
                Mail::Message(message) => below.write(message),
                Mail::Encoded(bytes) => below.write_encoded(bytes.into()),
            }
        }
        if let Some(remote) = self.remote.get() {
            remote.deliver(below);
        }
        match self.feeds.get() {
            Some(feeds) if below.control().admits_write() => {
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
                queue.messages.push_back(Mail::Encoded(bytes));
            });
        }
    }
}

impl<L: Link> Drop for Mailbox<L> {
    fn drop(&mut self) {
        if let Some(remote) = self.remote.get() {
            remote.seal();
        }
    }
}

/// An application's mailbox, made when it first asks for a handle.
pub(crate) struct MailboxSlot<L: Link>(Option<Rc<Mailbox<L>>>);

impl<L: Link> Default for MailboxSlot<L> {
    fn default() -> Self {
        Self(None)
    }
}

impl<L: Link> MailboxSlot<L> {
    pub(super) fn handle(&mut self, control: &Control) -> Handle<L> {
        let mailbox = self.0.get_or_insert_with(|| {
            let queue = RefCell::new(Queue { messages: VecDeque::new(), held: control.hold() });
            Rc::new(Mailbox { queue, remote: OnceCell::new(), feeds: OnceCell::new() })
        });
        Handle { control: control.clone(), mailbox: Rc::downgrade(mailbox) }
    }

    #[inline]
    pub(crate) fn deliver(&self, below: &mut dyn Sink<L>) {
        if let Some(mailbox) = &self.0 {
            mailbox.deliver(below, true);
        }
    }

    /// Delivers for a flush. Unless a close or an edit follows, feeds may keep what they have for a later one.
    #[inline]
    pub(crate) fn flush(&self, below: &mut dyn Sink<L>, control: &Control) {
        if let Some(mailbox) = &self.0 {
            mailbox.deliver(below, !control.is_open() || control.0.stops.any(stop::EDIT));
        }
    }

    /// Refuses further writes from other threads, so that one more delivery gets all that were accepted.
    pub(crate) fn seal(&self) {
        if let Some(remote) = self.0.as_ref().and_then(|mailbox| mailbox.remote.get()) {
            remote.seal();
        }
    }
}
