//! How many responses each loop has sent, and how long they took. A loop writes only its own counters.
//!
//! Every response is timed, but the clock is not read for each. A request begins at the loop's last reading. Its
//! response leaves when the loop flushes its output, so one reading before that flush serves all responses of a turn.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, Weak};
use std::thread::{self, Thread};
use std::time::Instant;

use eddyline::channel::Control;
use eddyline::event_loop::{self, PerLoop, Phase};
use eddyline::latency::{Histogram, SharedHistogram, Timing};
use eddyline::sync::lock;
use eddyline::time;
use http::{StatusCode, Version};

/// The responses that one loop has sent, the server's own refusals included.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ResponseCounts {
    /// The loop's thread.
    pub thread: Thread,
    /// How many had a status of 1xx, 2xx, 3xx, 4xx and 5xx.
    pub by_class: [u64; 5],
    /// For HTTP/1, HTTP/2 and HTTP/3, the times from the arrival of a request's head until its response's head was
    /// ready to leave. It has the requests that began while a [`Timing`] existed.
    pub latency_by_version: [Histogram; 3],
}

/// The counts of every living loop that has served HTTP.
pub fn response_counts() -> Vec<ResponseCounts> {
    let read = |shared: Arc<Shared>| ResponseCounts {
        thread: shared.thread.clone(),
        by_class: shared.by_class.each_ref().map(|count| count.load(Ordering::Relaxed)),
        latency_by_version: shared.latency_by_version.each_ref().map(SharedHistogram::read),
    };
    all_loops().iter().filter_map(Weak::upgrade).map(read).collect()
}

/// When a request that arrives now begins, if requests are being timed.
#[inline(always)]
pub(super) fn start_timing(channel: &Control) -> Option<Instant> {
    Timing::is_on().then(|| channel.recent_time())
}

/// One loop's counters, as that loop holds them.
pub(super) struct Counters {
    shared: Arc<Shared>,
    /// The timed responses since the last flush.
    unflushed: RefCell<Vec<Batch>>,
    has_hook: Cell<bool>,
}

#[repr(align(128))]
struct Shared {
    thread: Thread,
    by_class: [AtomicU64; 5],
    latency_by_version: [SharedHistogram; 3],
}

/// Responses whose requests began together.
struct Batch {
    began: Instant,
    version: Version,
    count: u64,
}

impl Counters {
    #[inline]
    pub(super) fn of_this_loop() -> Rc<Self> {
        static COUNTERS: LazyLock<PerLoop<Counters>> = LazyLock::new(|| PerLoop::new(Counters::new));
        COUNTERS.get()
    }

    fn new() -> Self {
        let (by_class, latency_by_version, unflushed, has_hook) = Default::default();
        let (shared, mut all) =
            (Arc::new(Shared { thread: thread::current(), by_class, latency_by_version }), all_loops());
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&shared));
        Self { shared, unflushed, has_hook }
    }

    /// `began` comes from [`start_timing`].
    #[inline]
    pub(super) fn count(self: &Rc<Self>, status: StatusCode, version: Version, began: Option<Instant>) {
        let count = &self.shared.by_class[usize::from(status.as_u16() / 100).clamp(1, 5) - 1];
        count.store(count.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
        if let Some(began) = began {
            match self.unflushed.borrow_mut().last_mut() {
                Some(batch) if batch.began == began && batch.version == version => return batch.count += 1,
                _ => {}
            }
            self.begin_batch(began, version);
        }
    }

    #[inline(never)]
    fn begin_batch(self: &Rc<Self>, began: Instant, version: Version) {
        self.unflushed.borrow_mut().push(Batch { began, version, count: 1 });
        if !self.has_hook.replace(true) {
            let counters = self.clone();
            let hook = event_loop::hook(Phase::Prepare, move |hook| {
                counters.record_unflushed();
                if !Timing::is_on() {
                    counters.has_hook.set(false);
                    hook.cancel();
                }
            });
            hook.keep_loop_alive(false);
        }
    }

    fn record_unflushed(&self) {
        let mut now = None;
        for Batch { began, version, count } in self.unflushed.borrow_mut().drain(..) {
            let index = usize::from(version >= Version::HTTP_2) + usize::from(version >= Version::HTTP_3);
            self.shared.latency_by_version[index].record(*now.get_or_insert_with(time::now) - began, count);
        }
    }
}

fn all_loops() -> MutexGuard<'static, Vec<Weak<Shared>>> {
    static ALL: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());
    lock(&ALL)
}
