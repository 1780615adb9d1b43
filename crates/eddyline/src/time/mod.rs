//! The current loop's clock and timers.
//!
//! Timers have a resolution of one millisecond and never fire early. Those with the same deadline fire in the order
//! that they were set. A delay of a second or more counts from the end of the phase in which it was set.
//!
//! On a simulated loop the clock is virtual, so take the time from here and not from [`Instant`].

mod back_off;
mod sleep;

use std::rc::{Rc, Weak};
use std::time::{Duration, Instant, SystemTime};

pub(crate) use self::back_off::BackOff;
pub use self::sleep::{Elapsed, Sleep, Timeout, sleep, sleep_until, timeout};
pub use crate::event_loop::timers::later;
use crate::event_loop::{Action, Core, TimerKey, current, named, running};

/// The time, read afresh.
pub fn now() -> Instant {
    current().now()
}

/// The time as the loop last read it, which it does once a phase. It costs no clock reading.
#[inline]
pub fn recent() -> Instant {
    current().phase_start.get()
}

/// The wall clock. A simulated loop's starts at a fixed date.
pub fn system_now() -> SystemTime {
    const SIMULATION_BEGINS: Duration = Duration::from_secs(1_700_000_000);
    let core = current();
    if core.is_simulated {
        SystemTime::UNIX_EPOCH + SIMULATION_BEGINS + (core.now() - core.timers.origin)
    } else {
        SystemTime::now()
    }
}

/// Runs `callback` once, after `delay`.
#[inline]
pub fn after(delay: Duration, callback: impl FnOnce() + 'static) -> Timer {
    Timer::set_after(&current(), delay, Action::Once(Box::new(named(callback))))
}

/// Runs `callback` once, at `deadline`.
#[inline]
pub fn at(deadline: Instant, callback: impl FnOnce() + 'static) -> Timer {
    Timer::set(&current(), deadline, Action::Once(Box::new(named(callback))))
}

/// Runs `callback` at a fixed rate, until it is cancelled or panics. Late runs are made up, one a turn.
pub fn every(period: Duration, callback: impl FnMut(&Timer) + 'static) -> Timer {
    repeat(period, callback, |_, was_due| was_due)
}

/// Runs `callback` again and again, with `delay` between the end of one run and the start of the next, until it is
/// cancelled or panics.
pub fn with_fixed_delay(delay: Duration, callback: impl FnMut(&Timer) + 'static) -> Timer {
    repeat(delay, callback, |core, _| core.now())
}

fn repeat<F: FnMut(&Timer) + 'static>(
    period: Duration,
    mut callback: F,
    counts_from: fn(&Core, Instant) -> Instant,
) -> Timer {
    let core = current();
    let (weak, mut due) = (Rc::downgrade(&core), later(core.now(), period));
    let first = due;
    let run = move |core: &Core, key| {
        running::<F, _>(|| callback(&Timer { core: weak.clone(), key }));
        due = later(counts_from(core, due), period);
        due
    };
    Timer::set(&core, first, Action::Repeat(Some(Box::new(run))))
}

/// A timer that has been set. Dropping this does not cancel it.
#[derive(Clone, Debug)]
pub struct Timer {
    core: Weak<Core>,
    key: TimerKey,
}

impl Timer {
    #[inline]
    pub(crate) fn set(core: &Rc<Core>, deadline: Instant, action: Action) -> Self {
        Self { core: Rc::downgrade(core), key: core.timers.insert(deadline, action) }
    }

    /// Reading the clock costs more than the rest of this, and most timers are long timeouts that will be cancelled.
    /// Beside such a delay the rest of the current phase is nothing, so they share the loop's next reading.
    #[inline]
    fn set_after(core: &Rc<Core>, delay: Duration, action: Action) -> Self {
        if delay < Duration::from_secs(1) {
            return Self::set(core, later(core.now(), delay), action);
        }
        Self { core: Rc::downgrade(core), key: core.timers.insert_unanchored(delay, action) }
    }

    /// Keeps the timer from firing, even if it is already due. Returns whether it was still set.
    #[inline]
    pub fn cancel(&self) -> bool {
        self.core.upgrade().is_some_and(|core| core.timers.remove(self.key).is_some())
    }

    /// Says whether the timer keeps the loop running, as it does at first.
    pub fn keep_loop_alive(&self, keep: bool) {
        if let Some(core) = self.core.upgrade() {
            core.timers.keep_loop_alive(self.key, keep);
        }
    }
}

/// A timer that is cancelled when dropped.
#[derive(Debug)]
pub(crate) struct OwnedTimer(Timer);

impl OwnedTimer {
    pub(crate) fn set(core: &Rc<Core>, deadline: Instant, action: Action) -> Self {
        Self(Timer::set(core, deadline, action))
    }

    pub(crate) fn key(&self) -> TimerKey {
        self.0.key
    }
}

impl From<Timer> for OwnedTimer {
    fn from(timer: Timer) -> Self {
        Self(timer)
    }
}

impl Drop for OwnedTimer {
    #[inline]
    fn drop(&mut self) {
        self.0.cancel();
    }
}
