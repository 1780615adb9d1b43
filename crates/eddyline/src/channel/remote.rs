//! Writing to a channel from another thread.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;

use super::handle::queued_size;
use super::{ChannelId, Control, Limits, WriteError};
use crate::Error;
use crate::pipeline::{Link, Sink};

/// Writes to a channel from any thread. Messages from one thread keep their order.
pub struct RemoteHandle<L: Link>(Arc<RemoteMailbox<L>>);

crate::opaque_debug!(RemoteHandle<L: Link>);

impl<L: Link> Clone for RemoteHandle<L> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<L: Link> RemoteHandle<L> {
    pub(super) fn new(mailbox: Arc<RemoteMailbox<L>>) -> Self {
        Self(mailbox)
    }

    /// Queues a message and wakes the channel's loop.
    pub fn write(&self, message: impl Into<L::Write<'static>>) -> Result<(), WriteError> {
        let message = message.into();
        let mut queue = self.0.lock();
        if !queue.is_open {
            return Err(WriteError::Closed);
        }
        let limit = queue.limits.max_backlog_bytes;
        if queue.bytes + queue.channel_memory > limit {
            self.end(queue, Ending::Overflow(limit));
            return Err(WriteError::Full(limit));
        }
        queue.bytes += queued_size::<L>(&message).memory;
        queue.messages.push(message);
        let is_first = queue.messages.len() == 1;
        drop(queue);
        if is_first {
            self.0.waker.wake_by_ref();
        }
        Ok(())
    }

    /// Closes the channel in good order, after the messages that are queued.
    pub fn close(&self) {
        self.end(self.0.lock(), Ending::Close);
    }

    /// Whether the channel took output when its loop last looked.
    pub fn is_open(&self) -> bool {
        self.0.lock().is_open
    }

    /// Like [`Control::is_writable`], counting the messages that are still on their way to the loop.
    pub fn is_writable(&self) -> bool {
        self.0.lock().is_writable()
    }

    /// Waits until [`is_writable`](Self::is_writable), or fails if the channel closes first. Any executor can poll it.
    pub async fn writable(&self) -> Result<(), WriteError> {
        loop {
            let changed = self.0.changed.listen();
            match &*self.0.lock() {
                queue if !queue.is_open => return Err(WriteError::Closed),
                queue if queue.is_writable() => return Ok(()),
                _ => {}
            }
            changed.await;
        }
    }

    /// The channel's identity.
    pub fn id(&self) -> ChannelId {
        self.0.id
    }

    fn end(&self, mut queue: MutexGuard<'_, Queue<L>>, ending: Ending) {
        if std::mem::take(&mut queue.is_open) {
            queue.ending = Some(ending);
            drop(queue);
            self.0.waker.wake_by_ref();
        }
    }
}

pub(super) struct RemoteMailbox<L: Link> {
    queue: Mutex<Queue<L>>,
    changed: event_listener::Event,
    waker: Waker,
    id: ChannelId,
}

struct Queue<L: Link> {
    messages: Vec<L::Write<'static>>,
    bytes: u64,
    is_open: bool,
    ending: Option<Ending>,
    /// These three are the channel's own, as of its last flush.
    channel_memory: u64,
    channel_is_writable: bool,
    limits: Limits,
}

enum Ending {
    Close,
    Overflow(u64),
}

impl<L: Link> Queue<L> {
    fn is_writable(&self) -> bool {
        self.is_open && self.channel_is_writable && self.bytes <= self.limits.high_water_bytes
    }

    fn observe(&mut self, control: &Control) {
        self.channel_memory = control.0.backlog_in_memory();
        self.channel_is_writable = control.is_writable();
        self.limits = control.limits();
    }
}

impl<L: Link> RemoteMailbox<L> {
    pub(super) fn new(control: &Control, is_open: bool) -> Arc<Self> {
        let (messages, limits) = (Vec::new(), control.limits());
        let mut queue =
            Queue { messages, bytes: 0, is_open, ending: None, channel_memory: 0, channel_is_writable: true, limits };
        queue.observe(control);
        let (changed, waker) = (event_listener::Event::new(), control.waker().clone());
        Arc::new(Self { queue: Mutex::new(queue), changed, waker, id: control.id() })
    }

    pub(super) fn deliver(&self, below: &mut dyn Sink<L>) {
        let mut queue = self.lock();
        let (messages, bytes, ending) = (std::mem::take(&mut queue.messages), queue.bytes, queue.ending.take());
        drop(queue);
        messages.into_iter().for_each(|message| below.write(message));

        let control = below.control();
        match ending {
            Some(Ending::Close) => control.close(),
            Some(Ending::Overflow(limit)) => control.abort(Error::OutputOverflow(limit)),
            None => {}
        }
        // The bytes stay counted until the channel's backlog shows them.
        let mut queue = self.lock();
        queue.bytes -= bytes;
        queue.observe(control);
        drop(queue);
        self.changed.notify(usize::MAX);
    }

    pub(super) fn seal(&self) {
        self.lock().is_open = false;
        self.changed.notify(usize::MAX);
    }

    fn lock(&self) -> MutexGuard<'_, Queue<L>> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
