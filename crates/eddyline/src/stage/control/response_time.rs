//! SEDA's response time controller: a token bucket whose rate follows the 90th percentile of response times.
//!
//! The rate falls by a factor while the percentile is over its target and rises while it is well under. The original
//! rises by a few jobs a second, which would take minutes to reopen a fast stage, so this one adds a share as well.

use std::time::{Duration, Instant};

use crate::stage::Refusal;

const WINDOW_RESPONSES: usize = 100;
const WINDOW_TIME: Duration = Duration::from_secs(1);
const SMOOTHING: f64 = 0.7;
const CUT: f64 = 1.2;
/// In jobs a second. Only admitted jobs are timed, so a rate of none could never recover.
const MIN_RATE: f64 = 1.0;

#[derive(Debug)]
pub(in crate::stage) struct ResponseTime {
    target: f64,
    estimate: f64,
    /// Jobs a second; `None` until the target is first missed.
    rate: Option<f64>,
    tokens: f64,
    filled: Instant,
    window: Vec<Duration>,
    window_start: Instant,
}

impl ResponseTime {
    pub(in crate::stage) fn new(target: Duration, now: Instant) -> Self {
        let target = target.as_secs_f64();
        Self { target, estimate: 0.0, rate: None, tokens: 0.0, filled: now, window: Vec::new(), window_start: now }
    }

    pub(in crate::stage) fn admit(&mut self, now: Instant) -> Result<(), Refusal> {
        let Some(rate) = self.rate else { return Ok(()) };
        let burst = (rate * self.target / 2.0).max(2.0);
        self.tokens = burst.min(self.tokens + rate * now.saturating_duration_since(self.filled).as_secs_f64());
        self.filled = self.filled.max(now);
        if self.tokens < 1.0 {
            return Err(Refusal::Overloaded { retry_after: Duration::from_secs_f64((1.0 - self.tokens) / rate) });
        }
        self.tokens -= 1.0;
        Ok(())
    }

    pub(in crate::stage) fn observe(&mut self, jobs: usize, response: Duration, now: Instant) {
        self.window.extend(std::iter::repeat_n(response, jobs));
        let (count, elapsed) = (self.window.len(), now.saturating_duration_since(self.window_start));
        if count == 0 || elapsed.is_zero() || (count < WINDOW_RESPONSES && elapsed < WINDOW_TIME) {
            return;
        }
        let percentile = self.window.select_nth_unstable(count * 9 / 10).1.as_secs_f64();
        self.window.clear();
        self.window_start = now;
        self.steer(percentile, count as f64 / elapsed.as_secs_f64());
    }

    fn steer(&mut self, percentile: f64, throughput: f64) {
        self.estimate = SMOOTHING * self.estimate + (1.0 - SMOOTHING) * percentile;
        // Response times already lag behind the queue, so a cut uses the raw percentile, not the smoothed estimate.
        if percentile > self.target {
            // While a backlog drains, every window is late whatever the rate. Cutting from the throughput, not from
            // the last rate, keeps those windows from shutting the stage.
            self.rate = Some((throughput / CUT).max(MIN_RATE));
        } else if let Some(rate) = &mut self.rate
            && self.estimate.max(percentile) < self.target / 2.0
            && *rate < throughput * 4.0
        {
            *rate += 2.0 + *rate / 100.0;
        }
    }
}
