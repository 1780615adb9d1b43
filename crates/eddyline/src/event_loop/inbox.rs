//! The lock-free queue through which other threads reach a loop.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Waker;

use async_task::Runnable;
use crossbeam_queue::SegQueue;

use super::PostError;
use super::doorbell::Doorbell;
use super::sources::SourceWaker;

/// The bit of `posted` that says that the loop has gone. Sharing a word with the count means that a post is either
/// refused or counted, so the loop can run every accepted one before it ends.
const CLOSED: usize = 1 << (usize::BITS - 1);

/// Only posts are limited. Wake-ups are never refused, and each task or source has at most one in the queue.
pub(crate) enum Message {
    Post(Box<dyn FnOnce() + Send>),
    Task(Runnable),
    Wake(Arc<SourceWaker>),
}

pub(crate) struct Inbox {
    queue: SegQueue<Message>,
    posted: AtomicUsize,
    max_posted: usize,
    pub(super) doorbell: Doorbell,
    driver: Waker,
}

impl Inbox {
    pub(super) fn new(driver: Waker, max_posted: usize) -> Self {
        Self { queue: SegQueue::new(), posted: AtomicUsize::new(0), max_posted, doorbell: Doorbell::default(), driver }
    }

    pub(super) fn post(&self, task: Box<dyn FnOnce() + Send>) -> Result<(), PostError> {
        let before = self.posted.fetch_add(1, Ordering::AcqRel);
        if before >= self.max_posted.min(CLOSED) {
            self.settle_posts(1);
            return Err(if before & CLOSED == 0 { PostError::Full(self.max_posted) } else { PostError::Stopped });
        }
        self.push(Message::Post(task));
        Ok(())
    }

    pub(crate) fn push(&self, message: Message) {
        self.queue.push(message);
        self.ring();
    }

    pub(super) fn ring(&self) {
        self.doorbell.ring(|| self.driver.wake_by_ref());
    }

    pub(super) fn pop(&self) -> Option<Message> {
        self.queue.pop()
    }

    /// Makes room for `count` more posts.
    pub(super) fn settle_posts(&self, count: usize) {
        if count > 0 {
            self.posted.fetch_sub(count, Ordering::AcqRel);
        }
    }

    pub(super) fn len(&self) -> usize {
        self.queue.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Refuses further posts. Returns whether accepted ones remain to be run.
    pub(super) fn close(&self) -> bool {
        self.posted.fetch_or(CLOSED, Ordering::AcqRel) & !CLOSED > 0
    }

    pub(super) fn is_closed(&self) -> bool {
        self.posted.load(Ordering::Acquire) & CLOSED != 0
    }
}
