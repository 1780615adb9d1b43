//! Defragmentation: when to move data out of sparse pages, and the walk that does it in slices.
//!
//! The *excess* is resident memory beyond what the data takes. When it is large, and data has been freed, a pass
//! surveys the data's addresses and, if enough of their pages is unused, moves the data together. The excess may have
//! other causes, such as clients' buffers, so after each pass that gains little the wait before the next is doubled.

use super::{DATABASES, Keyspace};
use crate::value::{Dict, Relocator};

/// In ticks. At ten a second, this is about a quarter of an hour.
const MAX_BACKOFF: u32 = 8192;

#[derive(Debug, Default)]
pub(super) struct Defragmenter {
    pass: Option<Pass>,
    /// The bytes freed or reallocated since the last pass began. Nothing else leaves gaps.
    churn: usize,
    /// The lowest excess since the last pass began.
    lowest_excess: usize,
    /// The ticks to wait after a pass, and those that have passed.
    backoff: u32,
    waited: u32,
}

#[derive(Debug)]
struct Pass {
    relocator: Relocator,
    /// The excess that is not worth a pass.
    tolerance: usize,
    /// What the survey found unused, once it has ended.
    surveyed_unused: Option<usize>,
    db: usize,
    /// The place in the database's table, and in the value that is there.
    cursor: usize,
    value_cursor: usize,
}

impl Keyspace {
    /// Starts a pass if one is due. Call it once a tick, with a way to learn the process's resident memory.
    pub(crate) fn check_fragmentation(&mut self, resident_bytes: impl FnOnce() -> Option<u64>) {
        let (used, settings, defrag) = (self.used_memory(), &self.settings, &mut self.defrag);
        defrag.churn = self.dicts.iter_mut().map(Dict::take_churn).fold(defrag.churn, usize::saturating_add);
        defrag.waited = defrag.waited.saturating_add(1);
        if !settings.defragments {
            defrag.pass = None;
        }
        let share = (used / 100).saturating_mul(settings.defrag_threshold_percent);
        let tolerance = settings.defrag_ignore_bytes.max(share);
        if !settings.defragments || defrag.pass.is_some() || defrag.churn <= tolerance / 2 {
            return;
        }
        let Some(resident) = resident_bytes().and_then(|bytes| usize::try_from(bytes).ok()) else { return };
        let excess = resident.saturating_sub(used);
        defrag.lowest_excess = defrag.lowest_excess.min(excess);
        if excess <= tolerance {
            return;
        }
        if excess - defrag.lowest_excess > tolerance / 2 {
            defrag.backoff = 0;
        }
        if defrag.waited > defrag.backoff {
            let relocator = Relocator::new(resident);
            defrag.pass = Some(Pass { relocator, tolerance, surveyed_unused: None, db: 0, cursor: 0, value_cursor: 0 });
            (defrag.lowest_excess, defrag.churn) = (excess, 0);
        }
    }

    #[inline]
    pub(crate) fn is_defragmenting(&self) -> bool {
        self.defrag.pass.is_some()
    }

    /// Does a fraction of a millisecond of the pass that is under way, if any.
    pub(crate) fn defragment_slice(&mut self) {
        let Some(pass) = &mut self.defrag.pass else { return };
        while pass.db < DATABASES && !pass.relocator.is_slice_over() {
            let value_cursor = &mut pass.value_cursor;
            let unfinished = self.dicts[pass.db].relocate(pass.cursor, &mut pass.relocator, |entry, relocator| {
                if *value_cursor == 0 {
                    relocator.entry(entry);
                }
                let unfinished = entry.object_mut().and_then(|value| value.relocate(*value_cursor, relocator));
                *value_cursor = unfinished.unwrap_or(0);
                unfinished.is_none()
            });
            (pass.db, pass.cursor) = unfinished.map_or((pass.db + 1, 0), |cursor| (pass.db, cursor));
        }
        self.stats.relocated += pass.relocator.end_slice();
        if pass.db == DATABASES {
            self.defrag.end_walk();
        }
    }
}

impl Defragmenter {
    /// Goes on from the survey to moving, if that is worth it, or else ends the pass.
    fn end_walk(&mut self) {
        let Some(pass) = &mut self.pass else { return };
        let unused = pass.relocator.unused_bytes();
        if pass.surveyed_unused.is_none() && unused > pass.tolerance / 2 {
            (pass.surveyed_unused, pass.db) = (Some(unused), 0);
            return pass.relocator.start_moving();
        }
        let gain = pass.surveyed_unused.unwrap_or(0).saturating_sub(unused);
        self.backoff = if gain > pass.tolerance / 4 { 0 } else { (self.backoff * 2).clamp(1, MAX_BACKOFF) };
        (self.pass, self.waited) = (None, 0);
    }
}
