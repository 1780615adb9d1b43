//! Writing to a channel from another thread.

use std::cell::RefCell;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::handle::{MAX_IDLE_CAPACITY, queued_size};
use super::{Control, RemoteControl, Sink, WriteError};
use crate::Error;
use crate::link::Link;
use crate::mailbox::{self, Receiver, SendError, Sender};

/// Writes to a channel from any thread. Messages from one thread keep their order.
///
/// It derefs to [`RemoteControl`], whose `close` and `fail` take effect after the messages that are queued.
pub struct RemoteHandle<L: Link> {
    sender: Sender<Vec<L::Write<'static>>>,
    flow: Arc<Flow>,
    control: RemoteControl,
}

crate::opaque_debug!(RemoteHandle<L: Link>);

/// What other threads know of the channel's backlog, as of its last flush.
#[derive(Default)]
struct Flow {
    /// The channel is writable while the queued messages weigh less than this.
    writable_below: AtomicU64,
    max_backlog_bytes: AtomicU64,
    changed: event_listener::Event,
}

impl<L: Link> RemoteHandle<L> {
    /// Queues a message and wakes the channel's loop.
    pub fn write(&self, message: impl Into<L::Write<'static>>) -> Result<(), WriteError> {
        if self.control.is_ending() {
            return Err(WriteError::Closed);
        }
        let message = message.into();
        match self.sender.send_with(queued_size::<L>(&message).memory as usize, |batch| batch.push(message)) {
            Ok(()) => Ok(()),
            Err(SendError::Closed) => Err(WriteError::Closed),
            Err(SendError::Full) => {
                let limit = self.flow.max_backlog_bytes.load(Ordering::Relaxed);
                self.control.abort(Error::OutputOverflow(limit));
                Err(WriteError::Full(limit))
            }
        }
    }

    /// Whether the channel took output when its loop last looked, and no thread has asked for its end since.
    pub fn is_open(&self) -> bool {
        !self.sender.is_closed() && !self.control.is_ending()
    }

    /// Like [`Control::is_writable`], counting the messages that are still on their way to the loop.
    pub fn is_writable(&self) -> bool {
        self.is_open() && (self.sender.load() as u64) < self.flow.writable_below.load(Ordering::Acquire)
    }

    /// Waits until [`is_writable`](Self::is_writable), or fails if the channel closes first. Any executor can poll it.
    pub async fn writable(&self) -> Result<(), WriteError> {
        loop {
            let changed = self.flow.changed.listen();
            if self.is_writable() {
                return Ok(());
            }
            if !self.is_open() {
                return Err(WriteError::Closed);
            }
            changed.await;
        }
    }
}

impl<L: Link> Clone for RemoteHandle<L> {
    fn clone(&self) -> Self {
        Self { sender: self.sender.clone(), flow: self.flow.clone(), control: self.control.clone() }
    }
}

impl<L: Link> Deref for RemoteHandle<L> {
    type Target = RemoteControl;

    fn deref(&self) -> &RemoteControl {
        &self.control
    }
}

/// The channel's end of its remote handles. Dropping it closes them.
pub(super) struct RemoteWrites<L: Link> {
    receiver: Receiver<Vec<L::Write<'static>>>,
    batch: RefCell<Vec<L::Write<'static>>>,
    handle: RemoteHandle<L>,
}

impl<L: Link> RemoteWrites<L> {
    pub(super) fn new(control: &Control) -> Self {
        let (sender, receiver) = mailbox::bounded(0);
        receiver.set_waker(control.waker());
        let handle = RemoteHandle { sender, flow: Arc::default(), control: control.remote_control() };
        let writes = Self { receiver, batch: RefCell::default(), handle };
        writes.publish_flow(control);
        writes
    }

    pub(super) fn handle(&self) -> RemoteHandle<L> {
        self.handle.clone()
    }

    pub(super) fn deliver(&self, below: &mut dyn Sink<L>, control: &Control) {
        let mut batch = self.batch.take();
        let receipt = self.receiver.try_receive(&mut batch);
        batch.drain(..).take_while(|_| control.takes_application_writes()).for_each(|message| below.write(message));
        batch.shrink_to(MAX_IDLE_CAPACITY);
        self.batch.replace(batch);
        // The messages stay in the mailbox's load until the published backlog includes them.
        self.publish_flow(control);
        drop(receipt);
        self.handle.flow.changed.notify(usize::MAX);
    }

    /// Refuses further writes, so that one more delivery gets all that were accepted.
    pub(super) fn seal(&self) {
        self.receiver.close();
        self.handle.flow.changed.notify(usize::MAX);
    }

    fn publish_flow(&self, control: &Control) {
        let (flow, limits) = (&self.handle.flow, control.limits());
        let writable_below = if control.is_writable() { limits.high_water_bytes.saturating_add(1) } else { 0 };
        flow.writable_below.store(writable_below, Ordering::Release);
        flow.max_backlog_bytes.store(limits.max_backlog_bytes, Ordering::Relaxed);
        let room = limits.max_backlog_bytes.saturating_add(1).saturating_sub(control.0.backlog_in_memory());
        self.receiver.set_capacity(usize::try_from(room).unwrap_or(usize::MAX));
    }
}

impl<L: Link> Drop for RemoteWrites<L> {
    fn drop(&mut self) {
        self.seal();
    }
}
