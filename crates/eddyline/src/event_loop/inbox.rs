//! The loop's own mailbox, through which other threads post tasks and wake futures and channels.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Wake, Waker};

use async_task::Runnable;

use super::PostError;
use super::doorbell::Doorbell;
use super::sources::SourceWaker;
use crate::mailbox::{self, Receipt, Receiver, SendError, Sender};

pub(crate) enum Message {
    Post(Box<dyn FnOnce() + Send>),
    Task(Runnable),
    Wake(Arc<SourceWaker>),
}

/// Makes the two ends for a loop whose driver is woken by `driver`.
pub(super) fn open(driver: Waker, max_posted: usize) -> (InboxSender, Inbox) {
    let (sender, receiver) = mailbox::bounded(max_posted);
    let waker = Arc::new(LoopWaker { doorbell: Doorbell::default(), driver });
    receiver.set_waker(&waker.clone().into());
    let (taken, receipt, unreleased) = Default::default();
    (InboxSender { sender, waker, max_posted }, Inbox { receiver, taken, receipt, unreleased })
}

/// The end that any thread can use.
pub(crate) struct InboxSender {
    sender: Sender<VecDeque<Message>>,
    waker: Arc<LoopWaker>,
    max_posted: usize,
}

impl InboxSender {
    pub(super) fn post(&self, task: Box<dyn FnOnce() + Send>) -> Result<(), PostError> {
        self.sender.send_with(1, |batch| batch.push_back(Message::Post(task))).map_err(|error| match error {
            SendError::Full => PostError::Full(self.max_posted),
            SendError::Closed => PostError::Stopped,
        })
    }

    /// Sends a message that a full inbox may not refuse. Each task or channel has at most a few of these waiting.
    pub(crate) fn force(&self, message: Message) {
        // It fails only when the loop has gone, and with it all that the message could concern.
        _ = self.sender.force_with(1, |batch| batch.push_back(message));
    }

    pub(super) fn wake_loop(&self) {
        self.waker.wake_by_ref();
    }

    pub(super) fn doorbell(&self) -> &Doorbell {
        &self.waker.doorbell
    }

    pub(super) fn len(&self) -> usize {
        self.sender.load()
    }

    pub(super) fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }
}

/// The loop's end.
pub(super) struct Inbox {
    receiver: Receiver<VecDeque<Message>>,
    /// What is left of the last batch. A turn's time may run out in the middle of one.
    taken: RefCell<VecDeque<Message>>,
    receipt: RefCell<Option<Receipt>>,
    /// How many messages have been popped and still count against the limit.
    unreleased: Cell<usize>,
}

impl Inbox {
    #[inline]
    pub(super) fn pop(&self) -> Option<Message> {
        let mut taken = self.taken.borrow_mut();
        if taken.is_empty() {
            self.receipt.replace(Some(self.receiver.try_receive(&mut taken)?));
            self.unreleased.set(0);
        }
        self.unreleased.update(|count| count + 1);
        taken.pop_front()
    }

    /// Makes room for as many posts as have been popped.
    pub(super) fn release(&self) {
        if let Some(receipt) = &mut *self.receipt.borrow_mut() {
            receipt.release(self.unreleased.take());
        }
        let mut taken = self.taken.borrow_mut();
        if taken.is_empty() {
            mailbox::Batch::clear(&mut *taken);
        }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.taken.borrow().is_empty() && !self.receiver.has_mail()
    }

    /// Refuses further posts.
    pub(super) fn close(&self) {
        self.receiver.close();
    }
}

/// Interrupts the driver's wait, but only if the loop has said that it sleeps.
struct LoopWaker {
    doorbell: Doorbell,
    driver: Waker,
}

impl Wake for LoopWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.doorbell.ring(|| self.driver.wake_by_ref());
    }
}
