//! The memory that one connection's requests may take while their bodies are gathered whole.
//!
//! Several bodies could fill the quota with none of them complete, so one at a time may overdraw it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

pub(super) struct GatherQuota {
    max_bytes: usize,
    held_bytes: Cell<usize>,
    has_overdrawer: Cell<bool>,
    /// In the order in which they began to wait.
    waiters: RefCell<Vec<Waker>>,
}

/// What one request holds of a quota, until this is dropped.
pub(super) struct Share {
    quota: Rc<GatherQuota>,
    bytes: usize,
    may_overdraw: bool,
}

impl GatherQuota {
    pub(super) fn new(max_bytes: usize) -> Self {
        Self { max_bytes, held_bytes: Cell::new(0), has_overdrawer: Cell::new(false), waiters: RefCell::default() }
    }

    pub(super) fn share(self: &Rc<Self>) -> Share {
        Share { quota: self.clone(), bytes: 0, may_overdraw: false }
    }
}

impl Share {
    /// Notes that the body has grown to `bytes`, and is ready if it may grow further.
    pub(super) fn poll_room(&mut self, bytes: usize, context: &mut Context<'_>) -> Poll<()> {
        let GatherQuota { max_bytes, held_bytes, has_overdrawer, waiters } = &*self.quota;
        held_bytes.set(held_bytes.get() - std::mem::replace(&mut self.bytes, bytes) + bytes);
        if held_bytes.get() <= *max_bytes || self.may_overdraw {
            return Poll::Ready(());
        }
        if !has_overdrawer.replace(true) {
            self.may_overdraw = true;
            return Poll::Ready(());
        }
        let waiters = &mut waiters.borrow_mut();
        if !waiters.iter().any(|waiter| waiter.will_wake(context.waker())) {
            waiters.push(context.waker().clone());
        }
        Poll::Pending
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.quota.held_bytes.update(|held| held - self.bytes);
        if self.may_overdraw {
            self.quota.has_overdrawer.set(false);
        }
        self.quota.waiters.take().into_iter().for_each(Waker::wake);
    }
}
