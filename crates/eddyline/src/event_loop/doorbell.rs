//! The wake-up protocol: producers make the system call only if the loop has said that it sleeps.
//!
//! The loop announces its sleep and then looks at the queue; a producer pushes and then looks at the announcement.
//! The fences put both in one order, so at least one side sees the other. The atomics come from the parent module so
//! that the loom test can compile this very file against its own; and every write is a swap, because loom does not
//! order plain stores against other threads' swaps.

use super::atomic::{AtomicBool, Ordering, fence};

#[derive(Debug, Default)]
pub(super) struct Doorbell {
    sleeping: AtomicBool,
}

impl Doorbell {
    /// Called by the loop before it waits. It may block only if this returns `true`.
    pub(super) fn may_sleep(&self, has_work: impl FnOnce() -> bool) -> bool {
        self.sleeping.swap(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        !has_work()
    }

    /// Called by the loop when its wait is over.
    pub(super) fn awake(&self) {
        self.sleeping.swap(false, Ordering::Relaxed);
    }

    pub(super) fn is_asleep(&self) -> bool {
        self.sleeping.load(Ordering::Relaxed)
    }

    /// Called by a producer once its work is visible. Of several producers, one calls `wake`.
    pub(super) fn ring(&self, wake: impl FnOnce()) {
        fence(Ordering::SeqCst);
        if self.is_asleep() && self.sleeping.swap(false, Ordering::Relaxed) {
            wake();
        }
    }
}
