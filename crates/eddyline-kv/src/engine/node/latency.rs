//! How long things take: the delays that passed `latency-monitor-threshold`, and each command's spread of times.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::Node;

/// As in Redis.
const MAX_SAMPLES: usize = 160;

/// The delays of each kind of event.
pub(in crate::engine) type Delays = BTreeMap<&'static str, History>;

#[derive(Debug, Default)]
pub(in crate::engine) struct History {
    /// The oldest is first. There is one for each second that had a delay.
    pub(in crate::engine) samples: VecDeque<Sample>,
    /// The longest ever, which may be among the samples no more.
    pub(in crate::engine) longest_ms: u64,
}

#[derive(Clone, Copy, Debug)]
pub(in crate::engine) struct Sample {
    pub(in crate::engine) unix_seconds: u64,
    pub(in crate::engine) ms: u64,
}

impl Node {
    /// Notes that `event` held the server up, if that was for long enough.
    #[inline]
    pub(in crate::engine) fn record_delay(&mut self, event: &'static str, elapsed: Duration) {
        let threshold = self.config.latency_threshold_ms;
        if threshold == 0 || elapsed < Duration::from_millis(threshold) {
            return;
        }
        let (history, ms) = (self.delays.entry(event).or_default(), elapsed.as_millis() as u64);
        let unix_seconds = (self.clock)().as_secs();
        let earlier = history.samples.pop_back_if(|last| last.unix_seconds == unix_seconds);
        history.samples.push_back(Sample { unix_seconds, ms: earlier.map_or(ms, |earlier| earlier.ms.max(ms)) });
        history.samples.drain(..history.samples.len().saturating_sub(MAX_SAMPLES));
        history.longest_ms = history.longest_ms.max(ms);
    }
}

/// Counts times in buckets, of which there are eight to each doubling.
#[derive(Clone, Debug, Default)]
pub(in crate::engine) struct Histogram {
    /// It is only as long as the longest time needs.
    counts: Vec<u64>,
}

impl Histogram {
    const STEP_BITS: u32 = 3;
    /// The width of the first buckets. Eight make a microsecond, so every doubling of that is a bucket's end.
    const UNIT_NS: u64 = 125;

    pub(in crate::engine) fn record(&mut self, elapsed: Duration) {
        let units = (elapsed.as_nanos() as u64).saturating_sub(1) / Self::UNIT_NS;
        let doublings = (units | 1 << Self::STEP_BITS).ilog2() - Self::STEP_BITS;
        let bucket = ((u64::from(doublings) << Self::STEP_BITS) + (units >> doublings)) as usize;
        self.counts.resize(self.counts.len().max(bucket + 1), 0);
        self.counts[bucket] += 1;
    }

    pub(in crate::engine) fn total(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// The longest time of each bucket that has any, in microseconds, and how many times were at most that.
    pub(in crate::engine) fn cumulative(&self) -> impl Iterator<Item = (f64, u64)> {
        let buckets = self.counts.iter().zip(0u64..).filter(|(count, _)| **count > 0);
        buckets.scan(0, |sum, (count, bucket)| {
            let doublings = (bucket >> Self::STEP_BITS).saturating_sub(1);
            let units = (bucket - (doublings << Self::STEP_BITS) + 1) << doublings;
            *sum += count;
            Some(((units * Self::UNIT_NS) as f64 / 1000.0, *sum))
        })
    }

    /// The microseconds that `percent` of the times did not exceed.
    pub(in crate::engine) fn percentile(&self, percent: f64) -> f64 {
        let wanted = self.total() as f64 * percent / 100.0;
        self.cumulative().find(|(_, count)| *count as f64 >= wanted).map_or(0.0, |(micros, _)| micros)
    }
}
