//! How many responses each loop has sent. A loop writes only its own counters, so it needs no locked instruction.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread::{self, Thread};

use http::StatusCode;

/// The responses that one loop has sent, the server's own refusals included.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ResponseCounts {
    /// The loop's thread.
    pub thread: Thread,
    /// How many had a status of 1xx, 2xx, 3xx, 4xx and 5xx.
    pub by_class: [u64; 5],
}

/// The counts of every living thread that has served HTTP.
pub fn response_counts() -> Vec<ResponseCounts> {
    let read = |counters: Arc<Counters>| ResponseCounts {
        thread: counters.thread.clone(),
        by_class: counters.by_class.each_ref().map(|count| count.load(Ordering::Relaxed)),
    };
    registry().iter().filter_map(Weak::upgrade).map(read).collect()
}

#[repr(align(128))]
struct Counters {
    thread: Thread,
    by_class: [AtomicU64; 5],
}

thread_local! {
    static COUNTERS: Arc<Counters> = {
        let counters = Arc::new(Counters { thread: thread::current(), by_class: Default::default() });
        let mut registry = registry();
        registry.retain(|counters| counters.strong_count() > 0);
        registry.push(Arc::downgrade(&counters));
        counters
    };
}

#[inline]
pub(super) fn count(status: StatusCode) {
    COUNTERS.with(|counters| {
        let count = &counters.by_class[usize::from(status.as_u16() / 100).clamp(1, 5) - 1];
        count.store(count.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
    });
}

fn registry() -> MutexGuard<'static, Vec<Weak<Counters>>> {
    static REGISTRY: Mutex<Vec<Weak<Counters>>> = Mutex::new(Vec::new());
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}
