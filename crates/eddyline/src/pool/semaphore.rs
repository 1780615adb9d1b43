//! A fair semaphore for one loop: its permits are given out in the order in which they were asked for.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, Waker};

#[derive(Debug, Default)]
pub(super) struct Semaphore {
    taken: Cell<usize>,
    next_ticket: Cell<u64>,
    /// Taking a ticket out of the queue hands its holder a permit.
    queue: RefCell<BTreeMap<u64, Waker>>,
}

/// A permit, or a ticket in the queue for one. Dropping it gives up either.
#[derive(Debug)]
pub(super) struct Permit {
    semaphore: Rc<Semaphore>,
    ticket: u64,
}

impl Semaphore {
    /// Takes one of `count` permits, or else joins the queue.
    pub(super) fn acquire(self: &Rc<Self>, count: usize) -> Permit {
        let ticket = self.next_ticket.replace(self.next_ticket.get() + 1);
        if self.taken.get() < count {
            self.taken.set(self.taken.get() + 1);
        } else {
            self.queue.borrow_mut().insert(ticket, Waker::noop().clone());
        }
        Permit { semaphore: self.clone(), ticket }
    }

    pub(super) fn taken(&self) -> usize {
        self.taken.get()
    }

    pub(super) fn waiting(&self) -> usize {
        self.queue.borrow().len()
    }
}

impl Permit {
    pub(super) fn is_queued(&self) -> bool {
        self.semaphore.queue.borrow().contains_key(&self.ticket)
    }

    pub(super) async fn granted(&self) {
        poll_fn(|context| match self.semaphore.queue.borrow_mut().get_mut(&self.ticket) {
            Some(waker) => {
                waker.clone_from(context.waker());
                Poll::Pending
            }
            None => Poll::Ready(()),
        })
        .await;
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut queue = self.semaphore.queue.borrow_mut();
        if queue.remove(&self.ticket).is_some() {
            return;
        }
        let next = queue.pop_first();
        drop(queue);
        match next {
            Some((_, waker)) => waker.wake(),
            None => self.semaphore.taken.set(self.semaphore.taken.get() - 1),
        }
    }
}
