//! Histograms of how long things take, and the switch that has servers keep them.
//!
//! The HTTP server, the proxy and the cache record times only while a [`Timing`] exists. The admin listener holds one.
//!
//! ```
//! use std::time::Duration;
//! use eddyline::latency::Histogram;
//!
//! let mut times = Histogram::default();
//! times.record(Duration::from_micros(950), 99);
//! times.record(Duration::from_secs(2), 1);
//! assert_eq!(times.quantile(0.99), Some(Duration::from_millis(1)));
//! ```

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

/// The ends of the buckets within one power of ten. Each is about a quarter more than the one before.
const STEPS: [u64; 10] = [100, 125, 160, 200, 250, 320, 400, 500, 640, 800];
/// The longest time of each bucket, from 100 ns to 100 s. One more bucket takes all that is longer.
static BOUNDS_NS: [u64; BUCKETS - 1] = {
    let (mut bounds, mut index) = ([0; BUCKETS - 1], 0);
    while index < bounds.len() {
        bounds[index] = STEPS[index % STEPS.len()] * 10u64.pow((index / STEPS.len()) as u32);
        index += 1;
    }
    bounds
};
const BUCKETS: usize = 9 * STEPS.len() + 2;

static TIMINGS: AtomicUsize = AtomicUsize::new(0);

/// Has the process's servers record their latency, for as long as it exists.
#[derive(Debug)]
#[must_use = "latency is recorded only while this exists"]
pub struct Timing(());

impl Timing {
    /// Turns recording on.
    pub fn start() -> Self {
        TIMINGS.fetch_add(1, Ordering::Relaxed);
        Self(())
    }

    /// Whether any exists.
    #[inline]
    pub fn is_on() -> bool {
        TIMINGS.load(Ordering::Relaxed) > 0
    }
}

impl Drop for Timing {
    fn drop(&mut self) {
        TIMINGS.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Counts times in buckets, of which there are ten to each power of ten from 100 ns to 100 s. Among the buckets' ends are
/// 1, 2.5 and 5 times each power.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Histogram {
    /// How many times each bucket has. Empty buckets at the end are left out.
    pub counts: Vec<u64>,
    /// The total of the times.
    pub sum: Duration,
}

impl Histogram {
    /// Notes that `count` things each took `time`.
    #[inline]
    pub fn record(&mut self, time: Duration, count: u64) {
        let (bucket, total) = place(time, count);
        if count > 0 {
            self.extend_to(bucket + 1);
            self.counts[bucket] += count;
            self.sum += total;
        }
    }

    /// Adds the times of `other`.
    pub fn add(&mut self, other: &Self) {
        self.extend_to(other.counts.len());
        self.counts.iter_mut().zip(&other.counts).for_each(|(count, more)| *count += more);
        self.sum += other.sum;
    }

    /// The times that were recorded after `earlier` was copied from this, or `None` if it cannot have been.
    pub fn since(&self, earlier: &Self) -> Option<Self> {
        let mut counts = self.counts.clone();
        for (bucket, former) in earlier.counts.iter().enumerate() {
            let count = counts.get_mut(bucket)?;
            *count = count.checked_sub(*former)?;
        }
        Some(Self::trimmed(counts, self.sum.checked_sub(earlier.sum)?))
    }

    /// How many times it has.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// How many of the times were at most `bound`. It is exact if a bucket ends there, and otherwise may be too low.
    pub fn count_up_to(&self, bound: Duration) -> u64 {
        let buckets = BOUNDS_NS.partition_point(|&end| u128::from(end) <= bound.as_nanos());
        self.counts.iter().take(buckets).sum()
    }

    /// The time that this `share` of the times did not exceed, such as 0.5 for the median, or `None` if there are none.
    /// It is an estimate within the right bucket, and at most 100 s.
    pub fn quantile(&self, share: f64) -> Option<Duration> {
        let end_of = |bucket: usize| BOUNDS_NS[bucket.min(BOUNDS_NS.len() - 1)] as f64;
        let (rank, mut below) = (share.clamp(0.0, 1.0) * self.count() as f64, 0.0);
        for (bucket, count) in self.counts.iter().map(|&count| count as f64).enumerate() {
            if count > 0.0 && below + count >= rank {
                let (start, end) = (bucket.checked_sub(1).map_or(0.0, end_of), end_of(bucket));
                return Some(Duration::from_nanos((start + (end - start) * (rank - below) / count).round() as u64));
            }
            below += count;
        }
        None
    }

    #[inline]
    fn extend_to(&mut self, buckets: usize) {
        if self.counts.len() < buckets {
            self.counts.resize(buckets, 0);
        }
    }

    fn trimmed(mut counts: Vec<u64>, sum: Duration) -> Self {
        counts.truncate(counts.iter().rposition(|&count| count > 0).map_or(0, |last| last + 1));
        Self { counts, sum }
    }
}

/// A [`Histogram`] that threads share.
#[derive(Debug)]
pub struct SharedHistogram {
    counts: [AtomicU64; BUCKETS],
    /// In nanoseconds it would overflow in three weeks, with 10,000 requests always in progress.
    sum_micros: AtomicU64,
}

impl Default for SharedHistogram {
    fn default() -> Self {
        Self { counts: [const { AtomicU64::new(0) }; BUCKETS], sum_micros: AtomicU64::new(0) }
    }
}

impl SharedHistogram {
    /// Notes that `count` things each took `time`. Their total is rounded to microseconds.
    pub fn record(&self, time: Duration, count: u64) {
        let (bucket, total) = place(time, count);
        self.counts[bucket].fetch_add(count, Ordering::Relaxed);
        self.sum_micros.fetch_add((total + Duration::from_nanos(500)).as_micros() as u64, Ordering::Relaxed);
    }

    /// A copy of what has been recorded.
    pub fn read(&self) -> Histogram {
        let counts = self.counts.iter().map(|count| count.load(Ordering::Relaxed)).collect();
        Histogram::trimmed(counts, Duration::from_micros(self.sum_micros.load(Ordering::Relaxed)))
    }
}

/// The bucket of `time`, and the total of `count` such times.
#[inline]
fn place(time: Duration, count: u64) -> (usize, Duration) {
    let nanos = u64::try_from(time.as_nanos()).unwrap_or(u64::MAX);
    (BOUNDS_NS.partition_point(|&end| end < nanos), Duration::from_nanos(nanos.saturating_mul(count)))
}
