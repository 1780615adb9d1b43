//! A loop's timers: the wheel, in milliseconds since the loop began, and what each entry does.

use std::cell::{Cell, RefCell};
use std::task::Waker;
use std::time::{Duration, Instant};

use eddyline_driver::Token;

use super::wheel::Wheel;
use super::{Core, TimerKey};

/// `start + delay`, where a delay too long to reckon with, such as [`Duration::MAX`], means never.
#[inline]
pub fn later(start: Instant, delay: Duration) -> Instant {
    const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
    start + delay.min(CENTURY)
}

/// Runs a repeating timer once and says when it is next due.
pub(crate) type Repeat = Box<dyn FnMut(&Core, TimerKey) -> Instant>;

pub(crate) enum Action {
    Once(Box<dyn FnOnce()>),
    /// Empty while it runs.
    Repeat(Option<Repeat>),
    Wake(Waker),
    Source(Token),
}

struct Entry {
    action: Action,
    keeps_alive: bool,
}

pub(crate) struct Timers {
    wheel: RefCell<Wheel<Entry>>,
    pub(crate) origin: Instant,
    keeping_alive: Cell<usize>,
}

impl Timers {
    pub(crate) fn new(origin: Instant) -> Self {
        Self { wheel: RefCell::new(Wheel::new()), origin, keeping_alive: Cell::new(0) }
    }

    #[inline]
    pub(crate) fn insert(&self, deadline: Instant, action: Action) -> TimerKey {
        self.wheel.borrow_mut().insert(self.first_tick_from(deadline), self.entry(action))
    }

    /// Sets a timer without reading the clock. Its delay counts from the loop's next reading, so it is never early.
    #[inline]
    pub(crate) fn insert_unanchored(&self, delay: Duration, action: Action) -> TimerKey {
        let nanos = u64::try_from(delay.as_nanos()).unwrap_or(u64::MAX);
        self.wheel.borrow_mut().insert_unanchored(nanos, self.entry(action))
    }

    /// Called with every reading of the clock.
    #[inline]
    pub(crate) fn anchor(&self, now: Instant) {
        self.wheel.borrow_mut().anchor(|nanos| self.first_tick_from(later(now, Duration::from_nanos(nanos))));
    }

    /// Callbacks keep the loop alive. For a waker or a source, that is up to its task or to the source.
    #[inline]
    fn entry(&self, action: Action) -> Entry {
        let keeps_alive = matches!(action, Action::Once(_) | Action::Repeat(_));
        self.keeping_alive.set(self.keeping_alive.get() + usize::from(keeps_alive));
        Entry { action, keeps_alive }
    }

    #[inline]
    pub(crate) fn remove(&self, key: TimerKey) -> Option<Action> {
        let entry = self.wheel.borrow_mut().remove(key)?;
        self.keeping_alive.set(self.keeping_alive.get() - usize::from(entry.keeps_alive));
        Some(entry.action)
    }

    /// Gives a waiting entry another waker. Returns `false` if it has fired.
    #[inline]
    pub(crate) fn update_waker(&self, key: TimerKey, waker: &Waker) -> bool {
        let _former = match self.wheel.borrow_mut().get_mut(key) {
            Some(Entry { action: Action::Wake(current), .. }) if current.will_wake(waker) => None,
            Some(Entry { action: Action::Wake(current), .. }) => Some(std::mem::replace(current, waker.clone())),
            _ => return false,
        };
        true
    }

    pub(crate) fn keep_loop_alive(&self, key: TimerKey, keep: bool) {
        if let Some(entry) = self.wheel.borrow_mut().get_mut(key) {
            let was = std::mem::replace(&mut entry.keeps_alive, keep);
            self.keeping_alive.set(self.keeping_alive.get() + usize::from(keep) - usize::from(was));
        }
    }

    pub(crate) fn keep_alive(&self) -> bool {
        self.keeping_alive.get() > 0
    }

    pub(crate) fn count(&self) -> usize {
        self.wheel.borrow().keys().count()
    }

    /// Drops every timer. Returns whether there were any.
    pub(crate) fn clear(&self, core: &Core) -> bool {
        let keys: Vec<_> = self.wheel.borrow().keys().collect();
        keys.iter().for_each(|&key| core.call(|| drop(self.remove(key))));
        !keys.is_empty()
    }

    /// Deadlines round up and the present rounds down, so that no timer fires early.
    #[inline]
    fn first_tick_from(&self, deadline: Instant) -> u64 {
        let since = deadline.saturating_duration_since(self.origin);
        since.as_secs().saturating_mul(1000).saturating_add(since.subsec_nanos().div_ceil(1_000_000).into())
    }

    fn fire(&self, core: &Core, key: TimerKey) {
        let repeat = match self.wheel.borrow_mut().get_mut(key) {
            Some(Entry { action: Action::Repeat(repeat), .. }) => repeat.take(),
            _ => None,
        };
        if let Some(repeat) = repeat {
            return self.repeat(core, key, repeat);
        }
        match self.remove(key) {
            Some(Action::Once(callback)) => core.call(callback),
            Some(Action::Wake(waker)) => core.call(|| waker.wake()),
            Some(Action::Source(token)) => core.with_source(token, |source| source.timer(key)),
            Some(Action::Repeat(_)) | None => {}
        }
    }

    fn repeat(&self, core: &Core, key: TimerKey, mut repeat: Repeat) {
        let mut returned = false;
        core.call(|| {
            let next = self.first_tick_from(repeat(core, key));
            returned = true;
            let mut wheel = self.wheel.borrow_mut();
            // The entry has gone if the callback cancelled its own timer.
            let Some(entry) = wheel.get_mut(key) else { return };
            entry.action = Action::Repeat(Some(repeat));
            wheel.reschedule(key, next);
        });
        if !returned {
            self.remove(key);
        }
    }
}

impl Core {
    /// When the timers phase next has something to do.
    pub(crate) fn next_timer(&self) -> Option<Instant> {
        if self.timers.wheel.borrow().has_unanchored() {
            self.now();
        }
        self.timers.origin.checked_add(Duration::from_millis(self.timers.wheel.borrow().next_deadline()?))
    }

    /// Runs only the timers that were due at the last reading of the clock, so timers cannot starve I/O.
    pub(super) fn run_timers(&self) {
        let timers = &self.timers;
        let now = (self.phase_start.get() - timers.origin).as_millis() as u64;
        timers.wheel.borrow_mut().advance(now);
        while let Some(key) = { timers.wheel.borrow_mut().pop_due() } {
            self.handle.counters().timers.add(1);
            timers.fire(self, key);
        }
    }
}
