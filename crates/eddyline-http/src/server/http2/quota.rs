//! The memory that one connection's requests may take while their bodies are gathered whole.
//!
//! Several bodies could fill the quota with none of them complete, so one at a time may overdraw it.

use std::cell::{Cell, RefCell};
use std::task::{Context, Poll, Waker};

pub(super) struct GatherQuota {
    max_bytes: usize,
    held_bytes: Cell<usize>,
    has_overdrawer: Cell<bool>,
    /// In the order in which they began to wait.
    waiters: RefCell<Vec<Waker>>,
}

/// What one request holds of a quota, until this is dropped.
pub(super) struct Share<'b> {
    quota: &'b GatherQuota,
    bytes: Cell<usize>,
    may_overdraw: Cell<bool>,
}

impl GatherQuota {
    pub(super) fn new(max_bytes: usize) -> Self {
        Self { max_bytes, held_bytes: Cell::new(0), has_overdrawer: Cell::new(false), waiters: RefCell::default() }
    }

    pub(super) fn share(&self) -> Share<'_> {
        Share { quota: self, bytes: Cell::new(0), may_overdraw: Cell::new(false) }
    }
}

impl Share<'_> {
    /// Notes that the body has grown to `bytes`, and is ready if it may grow further.
    pub(super) fn poll_room(&self, bytes: usize, context: &mut Context<'_>) -> Poll<()> {
        let GatherQuota { max_bytes, held_bytes, has_overdrawer, waiters } = self.quota;
        held_bytes.set(held_bytes.get() - self.bytes.replace(bytes) + bytes);
        if held_bytes.get() <= *max_bytes || self.may_overdraw.get() {
            return Poll::Ready(());
        }
        if !has_overdrawer.replace(true) {
            self.may_overdraw.set(true);
            return Poll::Ready(());
        }
        let waiters = &mut waiters.borrow_mut();
        if !waiters.iter().any(|waiter| waiter.will_wake(context.waker())) {
            waiters.push(context.waker().clone());
        }
        Poll::Pending
    }

    pub(super) fn release(&self) {
        let bytes = self.bytes.take();
        if bytes > 0 {
            self.quota.held_bytes.update(|held| held - bytes);
            if self.may_overdraw.take() {
                self.quota.has_overdrawer.set(false);
            }
            self.quota.waiters.take().into_iter().for_each(Waker::wake);
        }
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        self.release();
    }
}
