//! One thread's loop: it waits for I/O, and runs timers, tasks and hooks.
//!
//! The free functions here, in [`time`](crate::time) and in [`task`](crate::task) act on the loop that is running on
//! the calling thread, and panic if there is none. Other threads reach a loop through its [`LoopHandle`].

pub(crate) mod activity;
mod doorbell;
mod handle;
mod hooks;
mod inbox;
mod options;
mod per_loop;
mod sources;
mod state;
mod stats;
mod tasks;
pub(crate) mod timers;
mod trim;
mod turn;
mod wheel;

use std::any::Any;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::atomic;

use eddyline_driver::Driver;
pub use eddyline_driver::{Backend, UringOptions};

pub(crate) use self::activity::{named, now_running, running};
pub use self::handle::{LoopHandle, PostError, all};
pub use self::hooks::{Hook, Immediate, Phase, at_close, hook, immediate, next_tick};
pub(crate) use self::inbox::Message;
pub use self::options::{Blocking, DriverFactory, LoopOptions, Outlook, SelectStrategy, Spinning};
pub use self::per_loop::PerLoop;
pub(crate) use self::sources::Source;
pub use self::state::KeepAlive;
pub(crate) use self::state::{Core, current, try_current};
pub use self::stats::LoopStats;
pub(crate) use self::tasks::Registration;
pub(crate) use self::timers::Action;
use self::turn::Wait;
pub(crate) use self::wheel::Key as TimerKey;
use crate::error::panic_message;

/// A loop, owned by the thread that runs it.
///
/// Dropping it cancels its tasks and timers, and closes its channels.
pub struct EventLoop {
    core: Rc<Core>,
}

crate::opaque_debug!(EventLoop);

impl EventLoop {
    /// A loop with the default options.
    pub fn new() -> io::Result<Self> {
        Self::with_options(&LoopOptions::default())
    }

    /// A loop on the driver that `options` asks for.
    pub fn with_options(options: &LoopOptions) -> io::Result<Self> {
        Self::with_driver(options.open_driver()?, options)
    }

    /// A loop on the given driver: a simulated one, or your own.
    pub fn with_driver(driver: Box<dyn Driver>, options: &LoopOptions) -> io::Result<Self> {
        options.check()?;
        Ok(Self { core: Rc::new(Core::new(driver, options.clone())) })
    }

    /// A way for other threads to reach this loop.
    pub fn handle(&self) -> LoopHandle {
        self.core.handle.clone()
    }

    /// Calls `setup` with this loop as the current one, so that it can set timers and spawn tasks.
    pub fn enter<T>(&self, setup: impl FnOnce() -> T) -> T {
        let _entered = self.core.enter();
        setup()
    }

    /// Runs until nothing keeps the loop alive, or until [`LoopHandle::stop`].
    ///
    /// Channels, listeners, timers, hooks, tasks and [`KeepAlive`] guards keep it alive.
    pub fn run(&self) -> io::Result<()> {
        self.drive(|core| {
            while core.is_alive() && !core.handle.take_stop() {
                core.turn(Wait::WhileAlive)?;
            }
            Ok(())
        })
    }

    /// Runs one turn, which may wait for something to happen. Returns whether the loop is still alive.
    pub fn run_once(&self) -> io::Result<bool> {
        self.drive(|core| {
            core.turn(Wait::WhileAlive)?;
            // The wait may have been for a timer, and the caller expects to see it fired.
            core.timers_phase()?;
            Ok(core.is_alive())
        })
    }

    /// Runs one turn without waiting. Returns whether the loop is still alive.
    pub fn run_nowait(&self) -> io::Result<bool> {
        self.drive(|core| core.turn(Wait::Never).map(|()| core.is_alive()))
    }

    /// Runs until `is_done` and the output that must not be lost has left. Returns `false` if it was stopped first.
    pub(crate) fn run_until(&self, is_done: impl Fn() -> bool) -> io::Result<bool> {
        self.drive(|core| {
            while !is_done() || core.unfinished_output.get() > 0 {
                if core.handle.take_stop() {
                    return Ok(false);
                }
                core.turn(if is_done() { Wait::WhileClosing } else { Wait::WhileAlive })?;
            }
            Ok(true)
        })
    }

    pub(crate) fn has_work(&self) -> bool {
        self.core.has_work()
    }

    fn drive<T>(&self, body: impl FnOnce(&Core) -> T) -> T {
        struct Running<'a>(&'a LoopHandle);
        impl Drop for Running<'_> {
            fn drop(&mut self) {
                self.0.set_running(false);
            }
        }

        assert!(!self.core.handle.set_running(true), "a loop cannot be run from inside one of its own callbacks");
        let _running = Running(&self.core.handle);
        self.enter(|| {
            self.core.run_ticks();
            body(&self.core)
        })
    }
}

impl Drop for EventLoop {
    fn drop(&mut self) {
        self.enter(|| self.core.tear_down());
    }
}

/// The handle of the current loop.
pub fn handle() -> LoopHandle {
    current().handle.clone()
}

/// Keeps the current loop running until the guard is dropped.
pub fn keep_alive() -> KeepAlive {
    KeepAlive::new(&current())
}

/// Runs `call` and gives `None` if it panics, for a protocol that answers a panic and goes on. The panic is logged and
/// counted in [`LoopStats::panics`], like those that the loop contains itself.
#[inline(always)]
pub fn contain_panic<T>(call: impl FnOnce() -> T) -> Option<T> {
    #[cold]
    fn note(panic: Box<dyn Any + Send>) {
        if let Some(core) = try_current() {
            core.note_panic(&panic_message(&*panic));
        }
    }
    catch_unwind(AssertUnwindSafe(call)).map_err(note).ok()
}

/// Whether the calling thread is running a simulated loop, which no work may leave.
pub fn is_simulated() -> bool {
    try_current().is_some_and(|core| core.is_simulated)
}

/// A fresh seed for a hash or a generator. It is random on a real loop, and replays on a simulated one.
pub fn seed() -> u64 {
    current().driver().seed()
}
