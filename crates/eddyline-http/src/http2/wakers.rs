//! A waker for each stream, so that a connection polls only the streams that have news and needs no task for any.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Wake, Waker};

use eddyline::sync::lock;

use super::StreamId;

/// The streams of one connection that have been woken.
pub(crate) struct WokenStreams {
    ids: Mutex<Vec<StreamId>>,
    connection: Waker,
}

pub(crate) struct StreamWaker {
    target: Arc<Target>,
    waker: Waker,
}

struct Target {
    id: AtomicU32,
    is_listed: AtomicBool,
    woken: Arc<WokenStreams>,
}

impl WokenStreams {
    pub(crate) fn new(connection: Waker) -> Arc<Self> {
        Arc::new(Self { ids: Mutex::default(), connection })
    }

    /// The ids that have been woken since the last call. Some may be of streams that have closed.
    pub(crate) fn take(&self) -> Vec<StreamId> {
        std::mem::take(&mut self.lock())
    }

    fn lock(&self) -> MutexGuard<'_, Vec<StreamId>> {
        lock(&self.ids)
    }
}

impl StreamWaker {
    pub(crate) fn new(woken: &Arc<WokenStreams>) -> Self {
        let target =
            Arc::new(Target { id: AtomicU32::new(0), is_listed: AtomicBool::new(false), woken: woken.clone() });
        Self { waker: target.clone().into(), target }
    }

    /// The waker with which to poll the stream `id` now. One value can serve streams in turn, since a clone that an
    /// earlier stream left behind causes only a needless poll.
    #[inline]
    pub(crate) fn arm(&self, id: StreamId) -> &Waker {
        self.target.id.store(id, Ordering::Relaxed);
        // This swap and the one in `wake_by_ref` order each other, so the poll sees what the waker was used for.
        self.target.is_listed.swap(false, Ordering::AcqRel);
        &self.waker
    }

    pub(crate) fn wake(&self) {
        self.target.wake_by_ref();
    }
}

impl Wake for Target {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.is_listed.swap(true, Ordering::AcqRel) {
            self.woken.lock().push(self.id.load(Ordering::Relaxed));
            self.woken.connection.wake_by_ref();
        }
    }
}
