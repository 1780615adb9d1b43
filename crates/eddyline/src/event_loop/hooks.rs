//! Callbacks tied to a point in the turn: ticks, immediates, close callbacks and hooks.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};

use super::{Core, current, named, running};

type Callback = Box<dyn FnOnce()>;
type HookCallback = Box<dyn FnMut(&Hook)>;

/// Runs `callback` as soon as the current callback returns, before anything else.
///
/// Ticks that keep queueing ticks starve the loop; use [`immediate`] to let I/O in between.
pub fn next_tick(callback: impl FnOnce() + 'static) {
    current().hooks.ticks.borrow_mut().push_back(Box::new(named(callback)));
}

/// Runs `callback` in the next check phase: after this turn's I/O and tasks. One that is queued during that phase
/// waits for the next turn.
pub fn immediate(callback: impl FnOnce() + 'static) -> Immediate {
    let core = current();
    let mut immediates = core.hooks.immediates.borrow_mut();
    let number = core.hooks.immediates_begun.get() + immediates.len() as u64;
    immediates.push_back(Some(Box::new(named(callback))));
    Immediate { core: Rc::downgrade(&core), number }
}

/// Runs `callback` in the next close phase, which is where channels report that they have closed.
pub fn at_close(callback: impl FnOnce() + 'static) {
    current().hooks.closes.borrow_mut().push(Box::new(named(callback)));
}

/// Runs `callback` in `phase` of every turn, until it is cancelled or panics.
pub fn hook<F: FnMut(&Hook) + 'static>(phase: Phase, mut callback: F) -> Hook {
    let callback = move |hook: &Hook| running::<F, _>(|| callback(hook));
    let state = Rc::new(HookState { cancelled: Cell::new(false), keeps_alive: Cell::new(true) });
    let entry = HookEntry { hook: Hook(state.clone()), callback: RefCell::new(Box::new(callback)) };
    current().hooks.by_phase[phase as usize].borrow_mut().push(Rc::new(entry));
    Hook(state)
}

/// The points in a turn where a [`hook`] can run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// After timers. While there is an idle hook, the loop does not sleep.
    Idle,
    /// Just before output is flushed and the loop waits.
    Prepare,
    /// After I/O, tasks and immediates.
    Check,
    /// After the close callbacks, at the end of the turn.
    Close,
}

/// A callback queued by [`immediate`]. Dropping this does not cancel it.
#[derive(Clone, Debug)]
pub struct Immediate {
    core: Weak<Core>,
    number: u64,
}

impl Immediate {
    /// Keeps the callback from running. Returns whether it was still waiting.
    pub fn cancel(&self) -> bool {
        let take = |core: Rc<Core>| {
            let index = self.number.checked_sub(core.hooks.immediates_begun.get())?;
            core.hooks.immediates.borrow_mut().get_mut(index as usize)?.take()
        };
        self.core.upgrade().and_then(take).is_some()
    }
}

/// A callback added by [`hook`]. Dropping this does not cancel it.
#[derive(Clone, Debug)]
pub struct Hook(Rc<HookState>);

#[derive(Debug)]
struct HookState {
    cancelled: Cell<bool>,
    keeps_alive: Cell<bool>,
}

impl Hook {
    /// Keeps the hook from running again.
    pub fn cancel(&self) {
        self.0.cancelled.set(true);
    }

    /// Says whether the hook keeps the loop running, as it does at first.
    pub fn keep_loop_alive(&self, keep: bool) {
        self.0.keeps_alive.set(keep);
    }
}

struct HookEntry {
    hook: Hook,
    callback: RefCell<HookCallback>,
}

impl HookEntry {
    fn is_active(&self) -> bool {
        !self.hook.0.cancelled.get()
    }
}

#[derive(Default)]
pub(super) struct Hooks {
    ticks: RefCell<VecDeque<Callback>>,
    immediates: RefCell<VecDeque<Option<Callback>>>,
    /// How many have left the queue, which turns an immediate's number into its place.
    immediates_begun: Cell<u64>,
    closes: RefCell<Vec<Callback>>,
    by_phase: [RefCell<Vec<Rc<HookEntry>>>; 4],
}

impl Hooks {
    pub(super) fn have_work(&self) -> bool {
        self.have_callbacks() || self.by_phase[Phase::Idle as usize].borrow().iter().any(|entry| entry.is_active())
    }

    pub(super) fn keep_alive(&self) -> bool {
        let keeps_alive = |entry: &Rc<HookEntry>| entry.is_active() && entry.hook.0.keeps_alive.get();
        self.have_callbacks() || self.by_phase.iter().any(|hooks| hooks.borrow().iter().any(keeps_alive))
    }

    fn have_callbacks(&self) -> bool {
        !(self.immediates.borrow().is_empty() && self.closes.borrow().is_empty())
    }

    /// Drops every hook and waiting callback. Returns whether there were any.
    pub(super) fn clear(&self, core: &Core) -> bool {
        let any = self.have_callbacks() || self.by_phase.iter().any(|hooks| !hooks.borrow().is_empty());
        core.call(|| drop((self.immediates.take(), self.closes.take(), self.by_phase.each_ref().map(RefCell::take))));
        any
    }
}

impl Core {
    #[inline]
    pub(super) fn run_ticks(&self) {
        if !self.hooks.ticks.borrow().is_empty() {
            self.drain_ticks();
        }
    }

    #[inline(never)]
    fn drain_ticks(&self) {
        while let Some(tick) = { self.hooks.ticks.borrow_mut().pop_front() } {
            self.contain(tick);
        }
    }

    pub(super) fn run_immediates(&self) {
        let waiting = self.hooks.immediates.borrow().len();
        for _ in 0..waiting {
            let callback = self.hooks.immediates.borrow_mut().pop_front().flatten();
            self.hooks.immediates_begun.set(self.hooks.immediates_begun.get() + 1);
            if let Some(callback) = callback {
                self.call(callback);
            }
        }
    }

    pub(super) fn run_close_callbacks(&self) {
        for callback in self.hooks.closes.take() {
            self.call(callback);
        }
    }

    #[inline]
    pub(super) fn run_hooks(&self, phase: Phase) {
        let hooks = &self.hooks.by_phase[phase as usize];
        let (count, mut any_cancelled) = (hooks.borrow().len(), false);
        for index in 0..count {
            let entry = hooks.borrow()[index].clone();
            if entry.is_active() {
                let mut returned = false;
                self.call(|| {
                    entry.callback.borrow_mut()(&entry.hook);
                    returned = true;
                });
                if !returned {
                    entry.hook.cancel();
                }
            }
            any_cancelled |= !entry.is_active();
        }
        if any_cancelled {
            let cancelled: Vec<_> = hooks.borrow_mut().extract_if(.., |entry| !entry.is_active()).collect();
            self.call(|| drop(cancelled));
        }
    }
}
