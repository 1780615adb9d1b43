//! The engine on its loop: the periodic job, the before-sleep hook and the lazy-free stage.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use eddyline::event_loop::{self, Phase};
use eddyline::stage::{self, Stage};
use eddyline::time::{self, Timer};

use super::Shared;
use crate::engine::{ClientId, Engine, TICK};
use crate::keyspace::Garbage;

pub(super) struct Executor {
    pub(super) engine: RefCell<Engine>,
    lazy_free: Stage<Garbage, ()>,
    /// When the loop has been asked to wake for the engine's next deadline.
    alarm: Cell<Option<Instant>>,
    tick: Timer,
}

impl Executor {
    /// Starts an engine on the current loop, where it lives until the executor is dropped.
    /// `deliver` runs before each sleep, and must take the engine's deliveries.
    pub(super) fn start(shared: &Arc<Shared>, mut deliver: impl FnMut(&mut Engine) + 'static) -> Rc<Self> {
        let clock = || time::system_now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let engine = RefCell::new(Engine::new(shared.config.clone(), Box::new(clock), event_loop::seed));
        let lazy_free = stage::service("lazy-free").threads(1..=1).handle(drop);
        let executor = Rc::<Self>::new_cyclic(|executor| {
            let (executor, monitor) = (executor.clone(), shared.monitor.clone());
            let tick = time::with_fixed_delay(TICK, move |_| {
                let Some(executor) = executor.upgrade() else { return };
                executor.engine.borrow_mut().tick();
                monitor.refresh(&executor.engine.borrow());
            });
            Self { engine, lazy_free, alarm: Cell::new(None), tick }
        });
        let (weak, server) = (Rc::downgrade(&executor), ShutdownGuard(shared.clone()));
        let before_sleep = event_loop::hook(Phase::Prepare, move |hook| {
            let Some(executor) = weak.upgrade() else { return hook.cancel() };
            let engine = &mut executor.engine.borrow_mut();
            executor.keep_house(engine);
            deliver(engine);
            if engine.wants_shutdown() {
                server.0.shut_down();
            }
        });
        before_sleep.keep_loop_alive(false);
        executor
    }

    #[inline]
    fn keep_house(&self, engine: &mut Engine) {
        match engine.before_sleep() {
            Some(Duration::ZERO) => _ = event_loop::immediate(|| ()),
            // The periodic job wakes the loop in time for later deadlines.
            Some(delay) if delay <= TICK * 2 => {
                let now = time::now();
                if self.alarm.get().is_none_or(|alarm| alarm <= now || alarm > now + delay + Duration::from_millis(1)) {
                    self.alarm.set(Some(now + delay));
                    time::after(delay, || ());
                }
            }
            _ => {}
        }
        self.free_garbage(engine);
    }

    #[inline]
    fn free_garbage(&self, engine: &mut Engine) {
        // If the stage is full, the refusal holds the garbage, and freeing it here slows whoever makes it.
        drop(engine.take_garbage().map(|garbage| self.lazy_free.submit(garbage)));
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        self.tick.cancel();
        // Freeing millions of keys takes seconds, which a process that is about to exit need not wait for.
        let engine = &mut self.engine.borrow_mut();
        engine.discard_keys();
        self.free_garbage(engine);
    }
}

/// Stops the server when dropped. A hook or task that it cannot work without holds one, in case of a panic.
pub(super) struct ShutdownGuard(pub(super) Arc<Shared>);

impl Drop for ShutdownGuard {
    fn drop(&mut self) {
        self.0.shut_down();
    }
}

/// Something for each client that has a connection.
pub(super) struct ByClient<T>(Vec<Option<T>>);

impl<T> Default for ByClient<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> ByClient<T> {
    pub(super) fn at(&mut self, client: ClientId) -> &mut Option<T> {
        self.0.resize_with(self.0.len().max(client + 1), || None);
        &mut self.0[client]
    }
}
