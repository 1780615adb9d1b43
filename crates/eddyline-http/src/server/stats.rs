//! How many responses each loop has sent. A loop writes only its own counters, so it needs no locked instruction.

use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, Weak};
use std::thread::{self, Thread};

use eddyline::event_loop::PerLoop;
use eddyline::sync::lock;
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

/// The counts of every living loop that has served HTTP.
pub fn response_counts() -> Vec<ResponseCounts> {
    let read = |shared: Arc<Shared>| ResponseCounts {
        thread: shared.thread.clone(),
        by_class: shared.by_class.each_ref().map(|count| count.load(Ordering::Relaxed)),
    };
    all_loops().iter().filter_map(Weak::upgrade).map(read).collect()
}

/// One loop's counters, as that loop holds them.
pub(super) struct Counters(Arc<Shared>);

#[repr(align(128))]
struct Shared {
    thread: Thread,
    by_class: [AtomicU64; 5],
}

impl Counters {
    #[inline]
    pub(super) fn of_this_loop() -> Rc<Self> {
        static COUNTERS: LazyLock<PerLoop<Counters>> = LazyLock::new(|| PerLoop::new(Counters::new));
        COUNTERS.get()
    }

    fn new() -> Self {
        let (shared, mut all) =
            (Arc::new(Shared { thread: thread::current(), by_class: Default::default() }), all_loops());
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&shared));
        Self(shared)
    }

    #[inline]
    pub(super) fn count(&self, status: StatusCode) {
        let count = &self.0.by_class[usize::from(status.as_u16() / 100).clamp(1, 5) - 1];
        count.store(count.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
    }
}

fn all_loops() -> MutexGuard<'static, Vec<Weak<Shared>>> {
    static ALL: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());
    lock(&ALL)
}
