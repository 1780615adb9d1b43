//! What the admin listener knows of the rest of the process.
//!
//! Lag and CPU time are measured by posting a small task to each loop that has been active, so the loops themselves do
//! nothing for them and an idle one is left asleep.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use eddyline::event_loop::{self, LoopHandle};
use eddyline::net::{self, ServerHandle};
use eddyline::time;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use rustix::time::{ClockId, clock_gettime};

const PERIOD: Duration = Duration::from_millis(100);
/// After a probe, a loop begins one more turn in which it goes back to sleep.
const TURNS_PER_PROBE: u64 = 1;

#[derive(Debug, Default)]
pub(crate) struct Process {
    /// The admin listener's own server, which is left out of everything.
    own: OnceLock<ServerHandle>,
    loops: Mutex<BTreeMap<u64, Loop>>,
}

#[derive(Clone, Debug)]
pub(crate) struct Loop {
    pub(crate) handle: LoopHandle,
    /// How long the last probe waited, or has waited so far.
    pub(crate) lag: Duration,
    pub(crate) lags: Histogram,
    /// The thread's CPU time.
    pub(crate) busy: Duration,
    probe_sent: Option<Instant>,
    turns_at_probe: Option<u64>,
}

impl Process {
    /// Runs on the admin listener's loop.
    pub(crate) fn begin_probing(self: Arc<Self>, own: &ServerHandle) {
        self.own.get_or_init(|| own.clone());
        self.probe();
        time::with_fixed_delay(PERIOD, move |_| self.probe());
    }

    pub(crate) fn loops(&self) -> Vec<Loop> {
        self.lock().values().cloned().collect()
    }

    pub(crate) fn servers(&self) -> Vec<ServerHandle> {
        net::servers().into_iter().filter(|server| self.own.get() != Some(server)).collect()
    }

    /// The HTTP responses of each class that other threads than the caller's, the admin listener's own, have sent.
    pub(crate) fn responses(&self) -> [u64; 5] {
        let mut threads = eddyline_http::response_counts();
        threads.retain(|counts| counts.thread.id() != std::thread::current().id());
        std::array::from_fn(|class| threads.iter().map(|counts| counts.by_class[class]).sum())
    }

    pub(crate) fn is_ready(&self) -> bool {
        let servers = self.servers();
        !servers.is_empty() && servers.iter().all(ServerHandle::is_ready)
    }

    fn probe(self: &Arc<Self>) {
        let mut loops = self.lock();
        loops.retain(|_, known| !known.handle.is_stopped());
        for handle in event_loop::all().into_iter().filter(|handle| !handle.in_loop()) {
            let id = handle.id();
            let known = loops.entry(id).or_insert_with(|| Loop::new(handle));
            if let Some(sent) = known.probe_sent {
                known.lag = sent.elapsed();
            } else if known.is_idle() {
                known.lag = Duration::ZERO;
            } else {
                let process = self.clone();
                let posted = known.handle.post(move || process.lock().get_mut(&id).into_iter().for_each(Loop::answer));
                known.probe_sent = posted.is_ok().then(Instant::now);
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<u64, Loop>> {
        self.loops.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Loop {
    fn new(handle: LoopHandle) -> Self {
        let lags = Histogram::new(exponential_buckets(0.000_25, 4.0, 8));
        Self { handle, lag: Duration::ZERO, lags, busy: Duration::ZERO, probe_sent: None, turns_at_probe: None }
    }

    fn is_idle(&self) -> bool {
        let turns = self.handle.stats().turns;
        self.handle.busy_turn().is_none() && self.turns_at_probe.is_some_and(|then| turns <= then + TURNS_PER_PROBE)
    }

    /// Runs on the loop that was probed.
    fn answer(&mut self) {
        self.lag = self.probe_sent.take().map(|sent| sent.elapsed()).unwrap_or_default();
        self.lags.observe(self.lag.as_secs_f64());
        self.busy = clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default();
        self.turns_at_probe = Some(self.handle.stats().turns);
    }
}
