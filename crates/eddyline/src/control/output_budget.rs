//! A total for the output that waits in memory for slow peers.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Waker;
use std::time::{Duration, Instant};

use slab::Slab;

use super::Control;
use crate::event_loop::PerLoop;
use crate::{Error, time};

/// A backlog up to this size is not counted, which spares short replies a shared counter.
const UNCOUNTED_BYTES: u64 = 16 << 10;
/// Output lies in buffers of this size, and each is kept until all of it has been sent.
const BUFFER_BYTES: u64 = 128 << 10;
const WARNING_PERIOD: Duration = Duration::from_secs(10);

/// The total of the output that may wait in memory for peers to take it. Clones are the same budget, and any loop can
/// use one.
///
/// Each channel's backlog is small, but thousands of peers that read nothing would together fill the memory. Output that
/// exists cannot be refused, so when the total passes the limit, the budget drops the slowest peers: those with the
/// largest product of bytes held and time since they last took any. A peer that keeps reading is the last to go.
///
/// [`Control::set_output_budget`] counts a channel's backlog. Output that waits elsewhere is counted in a [`Claim`].
///
/// ```
/// use eddyline::{Pipeline, channel::OutputBudget};
///
/// let budget = OutputBudget::new(256 << 20);
/// let echo = Pipeline::new().handle(move |input, channel| {
///     channel.set_output_budget(&budget);
///     channel.write(input.take_all());
/// });
/// ```
#[derive(Clone, Debug)]
pub struct OutputBudget(Arc<Totals>);

#[derive(Debug)]
struct Totals {
    limit: usize,
    used: AtomicUsize,
    /// Each ledger has a clone.
    loops: Arc<()>,
    ledgers: PerLoop<Ledger>,
}

/// One loop's claims.
struct Ledger {
    entries: RefCell<Slab<Entry>>,
    bytes: Cell<usize>,
    warned_at: Cell<Option<Instant>>,
    _counted: Arc<()>,
}

struct Entry {
    bytes: usize,
    /// `None` once the claim has been revoked.
    holder: Option<Holder>,
}

enum Holder {
    Channel(Control),
    Task { waker: Waker, last_progress: Instant },
}

/// The share of an [`OutputBudget`] that one slow peer's output has. Dropping it gives the share back.
pub struct Claim {
    budget: OutputBudget,
    ledger: Rc<Ledger>,
    key: usize,
}

crate::opaque_debug!(Claim);

impl OutputBudget {
    /// A budget of `bytes`.
    pub fn new(bytes: usize) -> Self {
        let loops = Arc::new(());
        let counter = Arc::downgrade(&loops);
        let ledgers = PerLoop::new(move || {
            let (entries, bytes, warned_at) = Default::default();
            Ledger { entries, bytes, warned_at, _counted: counter.upgrade().unwrap_or_default() }
        });
        Self(Arc::new(Totals { limit: bytes, used: AtomicUsize::new(0), loops, ledgers }))
    }

    /// Its size in bytes.
    pub fn limit(&self) -> usize {
        self.0.limit
    }

    /// How many bytes are claimed.
    pub fn used(&self) -> usize {
        self.0.used.load(Ordering::Relaxed)
    }

    /// An empty claim. If it is [revoked](Claim::is_revoked), `waker` is woken.
    ///
    /// # Panics
    /// If no loop is running on this thread.
    pub fn claim(&self, waker: &Waker) -> Claim {
        self.claim_for(Holder::Task { waker: waker.clone(), last_progress: time::recent() })
    }

    fn claim_for(&self, holder: Holder) -> Claim {
        let ledger = self.0.ledgers.get();
        let key = ledger.entries.borrow_mut().insert(Entry { bytes: 0, holder: Some(holder) });
        Claim { budget: self.clone(), ledger, key }
    }

    /// Whether the total is above so many eighths of the limit, and `ledger` has as much of its even share. A loop can
    /// drop only its own peers, and they must not pay for those of another.
    fn is_above(&self, eighths: usize, ledger: &Ledger) -> bool {
        let level = self.0.limit / 8 * eighths;
        self.used() > level && ledger.bytes.get() > level / (Arc::strong_count(&self.0.loops) - 1).max(1)
    }

    fn resize(&self, entry: &mut Entry, bytes: usize, ledger: &Ledger) {
        let change = bytes.wrapping_sub(std::mem::replace(&mut entry.bytes, bytes));
        if change != 0 {
            ledger.bytes.update(|total| total.wrapping_add(change));
            self.0.used.fetch_add(change, Ordering::Relaxed);
        }
    }

    /// Frees an eighth of the budget, so that the claims are not sorted again for each newcomer.
    #[cold]
    fn drop_slowest(&self, ledger: &Ledger) {
        let (now, mut entries) = (time::recent(), ledger.entries.borrow_mut());
        let mut slowest = Vec::from_iter(entries.iter_mut().map(|(_, entry)| entry).filter(|entry| entry.bytes > 0));
        slowest.sort_by_cached_key(|entry| Reverse(entry.burden(now)));
        let mut revoked = Vec::new();
        for entry in slowest.into_iter().take_while(|_| self.is_above(7, ledger)) {
            self.resize(entry, 0, ledger);
            revoked.extend(entry.holder.take());
        }
        // A waker may run any code.
        drop(entries);
        if ledger.warned_at.get().is_none_or(|then| now - then >= WARNING_PERIOD) {
            ledger.warned_at.set(Some(now));
            tracing::warn!(limit = self.0.limit, "too much output waits for slow peers, so the slowest are dropped");
        }
        for holder in revoked {
            match holder {
                Holder::Channel(control) => {
                    control.abort(Error::OverOutputBudget(self.0.limit));
                    control.0.core.sources.mark_evicted(control.0.token);
                }
                Holder::Task { waker, .. } => waker.wake(),
            }
        }
    }
}

impl Entry {
    fn burden(&self, now: Instant) -> u128 {
        let last_progress = match &self.holder {
            Some(Holder::Channel(control)) => control.last_sent(),
            Some(Holder::Task { last_progress, .. }) => *last_progress,
            None => now,
        };
        self.bytes as u128 * (now.saturating_duration_since(last_progress).as_micros() + 1)
    }
}

impl Claim {
    /// Says that it stands for `bytes`, which may revoke this claim or others. No claim counts for more than a quarter
    /// of the budget, so that one message of any size fits.
    pub fn resize(&self, bytes: usize) {
        let Self { budget, ledger, key } = self;
        if !self.is_revoked() {
            budget.resize(&mut ledger.entries.borrow_mut()[*key], bytes.min(budget.0.limit / 4), ledger);
            if budget.is_above(8, ledger) {
                budget.drop_slowest(ledger);
            }
        }
    }

    /// Says that the peer has just taken some of the output.
    pub fn note_progress(&self) {
        if let Some(Holder::Task { last_progress, .. }) = &mut self.ledger.entries.borrow_mut()[self.key].holder {
            *last_progress = time::recent();
        }
    }

    /// Whether the budget has taken the share back. Its holder must then drop the output.
    pub fn is_revoked(&self) -> bool {
        self.ledger.entries.borrow()[self.key].holder.is_none()
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut entry = self.ledger.entries.borrow_mut().remove(self.key);
        self.budget.resize(&mut entry, 0, &self.ledger);
    }
}

/// The total for output.
impl Control {
    /// Counts the backlog against `budget`, which resets the channel if that is full and the peer is among the slowest.
    /// Channels that are later opened inside this one count too. A channel keeps the first budget that it is given.
    pub fn set_output_budget(&self, budget: &OutputBudget) {
        self.0.output_budget.get_or_init(|| budget.clone());
    }

    pub(crate) fn output_budget(&self) -> Option<&OutputBudget> {
        self.0.output_budget.get()
    }

    /// Tells the loop what a call of the handlers has added to a backlog in memory of `backlog_before`.
    #[inline]
    pub(crate) fn note_output_since(&self, backlog_before: u64) {
        let bytes = self.0.backlog_in_memory().saturating_sub(backlog_before);
        if bytes > UNCOUNTED_BYTES && self.output_budget().is_some() {
            self.0.core.sources.note_budgeted_output(self.0.token, bytes);
        }
    }

    /// Makes `claim` stand for the backlog as it is now.
    #[inline]
    pub(crate) fn claim_backlog(&self, claim: &mut Option<Box<Claim>>) {
        if self.0.backlog_in_memory() > UNCOUNTED_BYTES || claim.is_some() {
            self.update_claim(claim);
        }
    }

    #[inline(never)]
    fn update_claim(&self, claim: &mut Option<Box<Claim>>) {
        let bytes = self.0.backlog_in_memory();
        match self.output_budget().filter(|_| bytes > UNCOUNTED_BYTES && !self.0.output().is_over()) {
            Some(budget) => claim
                .get_or_insert_with(|| Box::new(budget.claim_for(Holder::Channel(self.clone()))))
                .resize(usize::try_from(bytes.next_multiple_of(BUFFER_BYTES)).unwrap_or(usize::MAX)),
            None => *claim = None,
        }
    }
}
