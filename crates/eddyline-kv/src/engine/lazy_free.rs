//! Large values on their way to the thread that frees them, counted for `INFO`.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::keyspace::Garbage;

/// How many removed values have not been freed yet.
#[derive(Debug, Default)]
pub(super) struct PendingFrees(Arc<AtomicUsize>);

impl PendingFrees {
    pub(super) fn add(&self, garbage: Garbage) -> LazyFree {
        self.0.fetch_add(garbage.objects(), Ordering::Relaxed);
        LazyFree { garbage, pending: self.0.clone() }
    }

    pub(super) fn count(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}

/// Frees its values when dropped, on whichever thread that is.
#[derive(Debug)]
pub(crate) struct LazyFree {
    garbage: Garbage,
    pending: Arc<AtomicUsize>,
}

impl Drop for LazyFree {
    fn drop(&mut self) {
        let objects = std::mem::take(&mut self.garbage).objects();
        self.pending.fetch_sub(objects, Ordering::Relaxed);
    }
}
