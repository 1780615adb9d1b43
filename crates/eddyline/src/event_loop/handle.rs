//! A loop as other threads see it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use eddyline_driver::Driver;

use super::inbox::Inbox;
use super::stats::Counters;
use super::{LoopOptions, LoopStats, immediate, try_current};

/// Reaches a loop from any thread. It does not keep the loop alive.
#[derive(Clone)]
pub struct LoopHandle(Arc<Shared>);

struct Shared {
    inbox: Inbox,
    counters: Counters,
    stop: AtomicBool,
    driver_name: &'static str,
}

/// Why a loop did not take a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PostError {
    /// As many tasks wait as [`LoopOptions::max_posted_tasks`] allows.
    #[error("{0} tasks already wait for the loop; post fewer, or raise `max_posted_tasks`")]
    Full(usize),
    /// The loop has been dropped.
    #[error("the loop has stopped")]
    Stopped,
}

impl From<PostError> for std::io::Error {
    fn from(error: PostError) -> Self {
        Self::other(error)
    }
}

crate::opaque_debug!(LoopHandle);

impl LoopHandle {
    pub(super) fn new(driver: &dyn Driver, options: &LoopOptions) -> Self {
        Self(Arc::new(Shared {
            inbox: Inbox::new(driver.waker(), options.max_posted_tasks),
            counters: Counters::default(),
            stop: AtomicBool::new(false),
            driver_name: driver.name(),
        }))
    }

    /// Runs `task` on the loop, after the tasks that this thread posted before. An accepted task always runs.
    pub fn post(&self, task: impl FnOnce() + Send + 'static) -> Result<(), PostError> {
        self.0.inbox.post(Box::new(task))
    }

    /// Runs `task` on the loop, after the other tasks of its turn.
    pub fn post_tail(&self, task: impl FnOnce() + Send + 'static) -> Result<(), PostError> {
        self.post(|| drop(immediate(task)))
    }

    /// Whether the caller is running on this loop.
    pub fn in_loop(&self) -> bool {
        try_current().is_some_and(|core| core.handle == *self)
    }

    /// Makes [`EventLoop::run`](super::EventLoop::run) return after the current turn.
    pub fn stop(&self) {
        self.0.stop.store(true, Ordering::Release);
        self.0.inbox.ring();
    }

    /// Whether the loop has been dropped.
    pub fn is_stopped(&self) -> bool {
        self.0.inbox.is_closed()
    }

    /// The name of the loop's driver, such as `uring` or `epoll`.
    pub fn driver_name(&self) -> &'static str {
        self.0.driver_name
    }

    /// The loop's counters.
    pub fn stats(&self) -> LoopStats {
        self.0.counters.read()
    }

    /// How many tasks and wake-ups from other threads wait for the loop.
    pub fn queue_depth(&self) -> usize {
        self.0.inbox.len()
    }

    pub(crate) fn inbox(&self) -> &Inbox {
        &self.0.inbox
    }

    pub(crate) fn counters(&self) -> &Counters {
        &self.0.counters
    }

    pub(super) fn wants_stop(&self) -> bool {
        self.0.stop.load(Ordering::Acquire)
    }

    pub(super) fn take_stop(&self) -> bool {
        self.wants_stop() && self.0.stop.swap(false, Ordering::AcqRel)
    }
}

impl PartialEq for LoopHandle {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for LoopHandle {}
