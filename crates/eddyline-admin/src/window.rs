//! The last few readings of some counters, from which come their rates.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use eddyline::latency::Histogram;

/// Over a shorter window, a steady request in each period would read as none and then as two.
pub(crate) const WINDOW_PERIODS: u32 = 10;

pub(crate) struct Window<T>(VecDeque<(Instant, T)>);

/// The two ends of a window.
pub(crate) struct Span<'a, T> {
    pub(crate) old: &'a T,
    pub(crate) new: &'a T,
    pub(crate) length: Length,
}

/// The time between two readings.
#[derive(Clone, Copy)]
pub(crate) struct Length(pub(crate) Duration);

impl<T> Window<T> {
    pub(crate) fn new() -> Self {
        Self(VecDeque::new())
    }

    /// Adds a reading, as happens once in each `period`.
    pub(crate) fn advance(&mut self, reading: T, period: Duration) -> Span<'_, T> {
        let now = Instant::now();
        self.0.push_back((now, reading));
        // The second test lets go of a long pause, such as the process makes when it is stopped.
        let is_too_long = |readings: &VecDeque<(Instant, T)>| {
            readings.len() > WINDOW_PERIODS as usize + 1 || now - readings[0].0 > 2 * WINDOW_PERIODS * period
        };
        while self.0.len() > 2 && is_too_long(&self.0) {
            self.0.pop_front();
        }
        let ((began, old), (_, new)) = (&self.0[0], &self.0[self.0.len() - 1]);
        Span { old, new, length: Length((now - *began).max(period)) }
    }
}

impl Length {
    /// The growth of a counter in a second.
    pub(crate) fn rate(self, old: u64, new: u64) -> f64 {
        increase(old, new) as f64 / self.0.as_secs_f64()
    }
}

/// How much a counter has grown. One that has fallen has started again from zero, as a back end's does in a reload.
pub(crate) fn increase(old: u64, new: u64) -> u64 {
    new.checked_sub(old).unwrap_or(new)
}

/// The same for a histogram.
pub(crate) fn times_between(old: &Histogram, new: &Histogram) -> Histogram {
    new.since(old).unwrap_or_else(|| new.clone())
}
