//! A loop as other threads see it.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use eddyline_driver::{Driver, Label};

use super::activity::named;
use super::inbox::InboxSender;
use super::stats::Counters;
use super::{LoopStats, immediate, try_current};
use crate::registry::Registry;

/// Reaches a loop from any thread. It does not keep the loop alive.
#[derive(Clone)]
pub struct LoopHandle(Arc<Shared>);

struct Shared {
    inbox: InboxSender,
    counters: Counters,
    stop: AtomicBool,
    driver_name: &'static str,
    id: u64,
    name: String,
    label: Label,
    is_running: AtomicBool,
}

static LOOPS: Registry<Shared> = Registry::new();

/// Every loop in the process that is not simulated, oldest first.
pub fn all() -> Vec<LoopHandle> {
    LOOPS.alive().into_iter().map(LoopHandle).filter(|handle| !handle.is_stopped()).collect()
}

/// Why a loop did not take a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PostError {
    /// As many tasks wait as [`max_posted_tasks`](super::LoopOptions::max_posted_tasks) allows.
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
    pub(super) fn new(driver: &dyn Driver, inbox: InboxSender) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let shared = Arc::new(Shared {
            inbox,
            counters: Counters::default(),
            stop: AtomicBool::new(false),
            driver_name: driver.name(),
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            name: std::thread::current().name().unwrap_or("unnamed").to_owned(),
            label: Label::of_this_thread(),
            is_running: AtomicBool::new(false),
        });
        if !driver.is_simulated() {
            LOOPS.add(&shared);
        }
        Self(shared)
    }

    /// Tells loops apart, even those whose threads have one name.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// The name of the loop's thread.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The type of the handler, future or closure that the loop is running at this moment.
    pub fn running(&self) -> Option<&'static str> {
        self.0.label.get().map(|name| name())
    }

    /// The number of the turn that the loop is working on, unless it is asleep or not being run.
    pub fn busy_turn(&self) -> Option<u64> {
        (self.0.is_running.load(Ordering::Relaxed) && !self.0.inbox.doorbell().is_asleep()).then(|| self.stats().turns)
    }

    /// Returns what it was before.
    pub(super) fn set_running(&self, is_running: bool) -> bool {
        self.0.is_running.swap(is_running, Ordering::Relaxed)
    }

    /// Runs `task` on the loop, after the tasks that this thread posted before. An accepted task always runs.
    pub fn post(&self, task: impl FnOnce() + Send + 'static) -> Result<(), PostError> {
        self.0.inbox.post(Box::new(named(task)))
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
        self.0.inbox.wake_loop();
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

    pub(crate) fn inbox(&self) -> &InboxSender {
        &self.0.inbox
    }

    pub(super) fn downgrade(&self) -> WeakLoopHandle {
        WeakLoopHandle(Arc::downgrade(&self.0))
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

/// A handle that does not keep the loop's shared state, and the descriptor that wakes it, in existence.
pub(super) struct WeakLoopHandle(Weak<Shared>);

impl WeakLoopHandle {
    /// The handle, unless the loop has been dropped.
    pub(super) fn upgrade(&self) -> Option<LoopHandle> {
        self.0.upgrade().map(LoopHandle).filter(|handle| !handle.is_stopped())
    }
}
