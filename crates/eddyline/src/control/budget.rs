//! A total for the input that a server's connections buffer.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// A buffer up to this size is not counted. That spares small messages a shared counter, and the limit on connections
/// bounds their sum.
const UNCOUNTED_BYTES: usize = 1 << 10;
/// A buffer above this size is large.
const LARGE_BYTES: usize = 64 << 10;

/// The total of the input that a server's connections may buffer: unfinished frames, bodies and messages. Clones are
/// the same budget, and any thread can use one.
///
/// Nobody waits for memory, so nothing can deadlock: a buffer that cannot grow is refused, which frees what it held.
/// Newcomers are refused first, and small messages last:
///
/// | A buffer | May grow until the total in use is |
/// |---|---|
/// | That is about to pass 64 KiB | Three quarters of the budget |
/// | That is already above 64 KiB | Seven eighths |
/// | Of up to 64 KiB | The whole |
/// | Of up to 1 KiB | Any amount; it is not counted |
///
/// A channel counts the buffer of the bytes that its decoders have not taken yet. A handler that keeps input of its own
/// counts it in a [`Reservation`], from [`Control::input_budget`](super::Control::input_budget).
#[derive(Clone, Debug)]
pub struct Budget(Option<Arc<Totals>>);

#[derive(Debug)]
struct Totals {
    limit: usize,
    used: AtomicUsize,
}

/// A [`Budget`] has no room for a buffer to grow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the server is near its total of {limit} bytes for buffered input; try again later")]
pub struct OverBudget {
    /// The budget's size in bytes.
    pub limit: usize,
}

impl From<OverBudget> for crate::Error {
    fn from(error: OverBudget) -> Self {
        Self::OverBudget(error.limit)
    }
}

impl Budget {
    /// A budget of `bytes`.
    pub fn new(bytes: usize) -> Self {
        Self(Some(Arc::new(Totals { limit: bytes, used: AtomicUsize::new(0) })))
    }

    /// A budget that counts nothing and refuses nothing, as a client's channels have.
    pub const fn unlimited() -> Self {
        Self(None)
    }

    /// Its size in bytes, unless it is unlimited.
    pub fn limit(&self) -> Option<usize> {
        self.0.as_ref().map(|totals| totals.limit)
    }

    /// How many bytes are reserved.
    pub fn used(&self) -> usize {
        self.0.as_ref().map_or(0, |totals| totals.used.load(Ordering::Relaxed))
    }

    /// Whether newcomers are being refused. Whoever can leave input in the socket for now should do so.
    #[inline]
    pub fn is_tight(&self) -> bool {
        self.0.as_ref().is_some_and(|totals| totals.used.load(Ordering::Relaxed) > totals.eighths(6))
    }

    /// An empty reservation, for one buffer.
    #[inline]
    pub fn reserve(&self) -> Reservation {
        Reservation { budget: self.clone(), bytes: 0 }
    }
}

impl Totals {
    #[inline]
    fn eighths(&self, count: usize) -> usize {
        self.limit - self.limit / 8 * (8 - count)
    }

    /// The most that may be in use once a buffer has grown from `from` to `to` bytes.
    fn ceiling(&self, from: usize, to: usize) -> usize {
        match (from > LARGE_BYTES, to > LARGE_BYTES) {
            (false, true) => self.eighths(6),
            (true, _) => self.eighths(7),
            (false, false) => self.limit,
        }
    }
}

/// One buffer's share of a [`Budget`]. Dropping it gives the share back.
#[derive(Debug)]
pub struct Reservation {
    budget: Budget,
    bytes: usize,
}

impl Reservation {
    /// How many bytes it stands for.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Says that the buffer is about to hold `additional` more bytes. A refusal changes nothing.
    #[inline]
    pub fn grow(&mut self, additional: usize) -> Result<(), OverBudget> {
        self.resize(self.bytes.saturating_add(additional))
    }

    /// Says that the buffer is about to hold `bytes` in all. A refusal changes nothing, and shrinking is never refused.
    #[inline]
    pub fn resize(&mut self, bytes: usize) -> Result<(), OverBudget> {
        let former = self.bytes;
        self.resize_within(bytes, |totals| totals.ceiling(former, bytes))
    }

    /// Makes it stand for `buffer`, which has just grown.
    ///
    /// A vector from the [pool](crate::memory::pool) may be far larger than its contents, and the peer holds on to all
    /// of it. So at least half of its capacity counts. Once a quarter of the budget is in use, such a vector is shrunk
    /// instead, which leaves the rest for real input.
    pub fn cover(&mut self, buffer: &mut Vec<u8>) -> Result<(), OverBudget> {
        if buffer.capacity() / 2 > buffer.len() {
            if self.resize_within(buffer.capacity() / 2, |totals| totals.eighths(2)).is_ok() {
                return Ok(());
            }
            // Some room is left, or each further byte would move the contents to another large vector.
            buffer.shrink_to(2 * buffer.len());
        }
        self.resize(buffer.len())
    }

    #[inline]
    fn resize_within(&mut self, bytes: usize, ceiling: impl FnOnce(&Totals) -> usize) -> Result<(), OverBudget> {
        match (&self.budget.0, counted(bytes).checked_sub(counted(self.bytes))) {
            (Some(totals), Some(growth @ 1..)) => {
                let ceiling = ceiling(totals);
                let grow = |used: usize| used.checked_add(growth).filter(|&used| used <= ceiling);
                let grown = totals.used.try_update(Ordering::Relaxed, Ordering::Relaxed, grow);
                grown.map_err(|_| OverBudget { limit: totals.limit })?;
                self.bytes = bytes;
            }
            _ => self.force_resize(bytes),
        }
        Ok(())
    }

    /// Like [`resize`](Self::resize), but never refused. It is for a bounded amount that has already arrived, such as
    /// what a paused channel reads ahead.
    #[inline]
    pub fn force_resize(&mut self, bytes: usize) {
        let change = counted(bytes).wrapping_sub(counted(std::mem::replace(&mut self.bytes, bytes)));
        if let Some(totals) = self.budget.0.as_ref().filter(|_| change != 0) {
            totals.used.fetch_add(change, Ordering::Relaxed);
        }
    }
}

impl Drop for Reservation {
    #[inline]
    fn drop(&mut self) {
        self.force_resize(0);
    }
}

#[inline]
fn counted(bytes: usize) -> usize {
    if bytes > UNCOUNTED_BYTES { bytes } else { 0 }
}
