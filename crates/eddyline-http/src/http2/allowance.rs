//! A limit on frames that cost work and bring no request or response any nearer to its end.

use std::time::{Duration, Instant};

use super::{Code, Violation};

/// An allowance grows by one in this time.
const REFILL_PERIOD: Duration = Duration::from_millis(10);

/// A token bucket that useful work refills as well as time. So a busy peer never runs out, and a flood soon does.
pub(crate) struct Allowance {
    left: u32,
    capacity: u32,
    refilled_at: Instant,
}

impl Allowance {
    pub(crate) fn new(capacity: u32, now: Instant) -> Self {
        Self { left: capacity, capacity, refilled_at: now }
    }

    #[inline]
    pub(crate) fn earn(&mut self, count: u32) {
        self.left = self.left.saturating_add(count).min(self.capacity);
    }

    /// Fails with `complaint` if nothing is left.
    pub(crate) fn spend(&mut self, now: Instant, complaint: &'static str) -> Result<(), Violation> {
        let periods = (now - self.refilled_at).as_millis() / REFILL_PERIOD.as_millis();
        if periods > 0 {
            self.earn(periods.try_into().unwrap_or(u32::MAX));
            self.refilled_at = now;
        }
        self.left = self.left.checked_sub(1).ok_or_else(|| Violation::new(Code::ENHANCE_YOUR_CALM, complaint))?;
        Ok(())
    }
}
