//! What a loop owns, and which loop is current on a thread.

use std::cell::{Cell, RefCell, RefMut};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::{Rc, Weak};
use std::time::Instant;

use eddyline_driver::{Clock, Completion, Driver};

use super::hooks::Hooks;
use super::inbox::{self, Inbox};
use super::per_loop::Locals;
use super::sources::Sources;
use super::tasks::Tasks;
use super::timers::Timers;
use super::trim::Trimmer;
use super::{LoopHandle, LoopOptions, Message};
use crate::error::panic_message;

thread_local! {
    static CURRENT: RefCell<Option<Rc<Core>>> = const { RefCell::new(None) };
}

/// The loop that is running on this thread.
#[inline]
#[track_caller]
pub(crate) fn current() -> Rc<Core> {
    try_current().expect("no loop is running on this thread; call this from a callback, a task or `EventLoop::enter`")
}

#[inline]
pub(crate) fn try_current() -> Option<Rc<Core>> {
    CURRENT.try_with(|current| current.borrow().clone()).ok().flatten()
}

/// A loop's state. No borrow of any part is held while user code runs or is dropped.
pub(crate) struct Core {
    pub(crate) handle: LoopHandle,
    pub(crate) sources: Sources,
    pub(crate) timers: Timers,
    pub(crate) tasks: Tasks,
    pub(crate) is_simulated: bool,
    /// The clock as it was last read, at the start of a phase.
    pub(crate) phase_start: Cell<Instant>,
    /// How many closing channels and file writes still have output that `block_on` must wait for.
    pub(crate) unfinished_output: Cell<usize>,
    pub(super) inbox: Inbox,
    pub(super) locals: Locals,
    pub(super) hooks: Hooks,
    pub(super) options: LoopOptions,
    pub(super) completions: Cell<Vec<Completion>>,
    pub(super) last_event: Cell<Instant>,
    pub(super) last_timers_phase: Cell<Instant>,
    pub(super) empty_wakeups: Cell<u32>,
    pub(super) trimmer: Trimmer,
    guards: Cell<usize>,
    clock: Clock,
    /// Taken when the loop is dropped, since users' handles may keep the rest of this for longer.
    driver: RefCell<Option<Box<dyn Driver>>>,
}

impl Core {
    pub(super) fn new(driver: Box<dyn Driver>, options: LoopOptions) -> Self {
        let clock = driver.clock();
        let now = clock();
        let (sender, inbox) = inbox::open(driver.waker(), options.max_posted_tasks);
        Self {
            handle: LoopHandle::new(&*driver, sender),
            inbox,
            locals: Locals::default(),
            sources: Sources::default(),
            timers: Timers::new(now),
            tasks: Tasks::default(),
            is_simulated: driver.is_simulated(),
            phase_start: Cell::new(now),
            unfinished_output: Cell::new(0),
            hooks: Hooks::default(),
            options,
            completions: Cell::default(),
            last_event: Cell::new(now),
            last_timers_phase: Cell::new(now),
            empty_wakeups: Cell::new(0),
            trimmer: Trimmer::default(),
            guards: Cell::new(0),
            clock,
            driver: RefCell::new(Some(driver)),
        }
    }

    #[inline]
    pub(crate) fn driver(&self) -> RefMut<'_, dyn Driver + 'static> {
        RefMut::map(self.driver.borrow_mut(), |driver| driver.as_deref_mut().expect("the loop has been dropped"))
    }

    /// Drops the segments that the driver has finished with, whose destructors may be user code.
    /// Returns whether there were any.
    #[inline]
    pub(super) fn drop_spent(&self) -> bool {
        let pop = || self.driver().pop_spent();
        std::iter::from_fn(pop).map(|segment| self.call(|| drop(segment))).count() > 0
    }

    /// Reads the clock afresh.
    #[inline]
    pub(crate) fn now(&self) -> Instant {
        let now = (self.clock)();
        self.phase_start.set(now);
        self.timers.anchor(now);
        now
    }

    /// Runs one callback, then the ticks that it queued. A panic ends that callback alone.
    #[inline]
    pub(crate) fn call(&self, callback: impl FnOnce()) {
        self.contain(callback);
        self.run_ticks();
    }

    #[inline]
    pub(crate) fn contain(&self, callback: impl FnOnce()) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(callback)) {
            self.note_panic(&panic_message(&*panic));
        }
    }

    #[cold]
    pub(crate) fn note_panic(&self, message: &str) {
        self.handle.counters().panics.add(1);
        tracing::error!(panic = message, "a callback panicked; the loop carries on");
    }

    pub(super) fn is_alive(&self) -> bool {
        self.guards.get() > 0
            || self.sources.keep_alive()
            || self.tasks.keep_alive()
            || self.timers.keep_alive()
            || self.hooks.keep_alive()
            || !self.inbox.is_empty()
    }

    pub(super) fn enter(self: &Rc<Self>) -> impl Drop {
        struct Entered(Option<Rc<Core>>);
        impl Drop for Entered {
            fn drop(&mut self) {
                CURRENT.set(self.0.take());
            }
        }
        Entered(CURRENT.replace(Some(self.clone())))
    }

    /// Ends everything that the loop holds. Destructors and close callbacks may start more, hence the rounds.
    pub(super) fn tear_down(&self) {
        self.inbox.close();
        loop {
            while let Some(message) = self.inbox.pop() {
                match message {
                    Message::Post(task) => self.call(task),
                    message => self.contain(|| drop(message)),
                }
            }
            self.inbox.release();
            self.run_immediates();
            let tasks_remain = self.tasks.cancel_all(self);
            self.send_last_output();
            let tokens = self.sources.tokens();
            for &token in &tokens {
                self.with_source(token, |source| source.abandon());
                self.close_source(token);
            }
            self.run_close_callbacks();
            let timers_remain = self.timers.clear(self);
            if !(self.hooks.clear(self) || timers_remain || tasks_remain) && tokens.is_empty() {
                self.driver().close_all();
                // Loop-local values go last, since any of the other destructors may use them.
                if !self.drop_spent() && self.inbox.is_empty() && !self.locals.close(self) {
                    break;
                }
            }
            // Another thread may be half way through waking a task.
            std::thread::yield_now();
        }
        drop(self.driver.take());
    }
}

/// Keeps a loop running while it exists, for work that the loop cannot see.
#[must_use = "the loop is kept alive only while the guard exists"]
pub struct KeepAlive(Weak<Core>);

crate::opaque_debug!(KeepAlive);

impl KeepAlive {
    pub(crate) fn new(core: &Rc<Core>) -> Self {
        core.guards.set(core.guards.get() + 1);
        Self(Rc::downgrade(core))
    }
}

impl Drop for KeepAlive {
    fn drop(&mut self) {
        if let Some(core) = self.0.upgrade() {
            core.guards.set(core.guards.get() - 1);
        }
    }
}
