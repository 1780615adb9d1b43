//! What the admin listener knows of the rest of the process.
//!
//! Lag and CPU time are measured by posting a small task to each loop that has been active, so the loops themselves do
//! nothing for them and an idle one is left asleep.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use eddyline::event_loop::{self, LoopHandle};
use eddyline::net::{self, ServerHandle};
use eddyline::sync::lock;
use eddyline::time;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use rustix::time::{ClockId, clock_gettime};

const PERIOD: Duration = Duration::from_millis(100);
/// After a probe, a loop begins one more turn in which it goes back to sleep.
const TURNS_PER_PROBE: u64 = 1;

#[derive(Debug)]
pub(crate) struct Process {
    /// The lag from which a loop counts as blocked.
    blocked_after: Duration,
    /// The admin listener's own server, which is left out of everything.
    own: OnceLock<ServerHandle>,
    loops: Mutex<BTreeMap<u64, Loop>>,
    /// The servers that were running at the last probe, and those that have failed and not been replaced.
    known_servers: Mutex<Vec<ServerHandle>>,
}

#[derive(Clone, Debug)]
pub(crate) struct Loop {
    pub(crate) handle: LoopHandle,
    /// How long the last probe waited, or has waited so far.
    pub(crate) lag: Duration,
    pub(crate) lags: Histogram,
    /// The thread's CPU time.
    pub(crate) busy: Duration,
    /// What `busy` was at the first probe. The thread may have used that time long before, and outside the loop.
    pub(crate) first_busy: Duration,
    pub(crate) last_stall: Option<Stall>,
    probe_sent: Option<Instant>,
    turns_at_probe: Option<u64>,
}

/// A time during which a loop was blocked.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stall {
    pub(crate) began: Instant,
    pub(crate) ended: Option<Instant>,
    /// The type of what the loop was running.
    pub(crate) culprit: Option<&'static str>,
}

impl Process {
    pub(crate) fn new(blocked_after: Duration) -> Self {
        let (own, loops, known_servers) = Default::default();
        Self { blocked_after, own, loops, known_servers }
    }

    /// Runs on the admin listener's loop. A cluster's worker has that loop, but no server of its `own`.
    pub(crate) fn begin_probing(self: Arc<Self>, own: Option<&ServerHandle>) {
        own.inspect(|&own| _ = self.own.set(own.clone()));
        self.probe();
        time::with_fixed_delay(PERIOD, move |_| self.probe());
    }

    pub(crate) fn loops(&self) -> Vec<Loop> {
        self.lock().values().cloned().collect()
    }

    pub(crate) fn servers(&self) -> Vec<ServerHandle> {
        net::servers().into_iter().filter(|server| self.own.get() != Some(server)).collect()
    }

    pub(crate) fn is_ready(&self) -> bool {
        let servers = self.servers();
        !servers.is_empty() && servers.iter().all(ServerHandle::is_ready)
    }

    /// What is wrong, if a server has failed or a loop has been blocked for `max_lag`.
    pub(crate) fn ill_health(&self, max_lag: Duration) -> Option<String> {
        let blocked = || self.loops().into_iter().find(|each| each.lag >= max_lag);
        let failure = self.failure().map(|error| error.to_string());
        failure.or_else(|| blocked().map(|stuck| format!("the loop {:?} is blocked", stuck.handle.name())))
    }

    /// Why a server has failed, unless another has since started on its address.
    pub(crate) fn failure(&self) -> Option<eddyline::Error> {
        self.update_known_servers().iter().find_map(ServerHandle::failure)
    }

    fn update_known_servers(&self) -> MutexGuard<'_, Vec<ServerHandle>> {
        let (mut known, running) = (lock(&self.known_servers), self.servers());
        known.retain(|server| {
            server.failure().is_some() && running.iter().all(|other| other.address() != server.address())
        });
        known.extend(running);
        known
    }

    fn probe(self: &Arc<Self>) {
        drop(self.update_known_servers());
        let mut loops = self.lock();
        loops.retain(|_, known| !known.handle.is_stopped());
        for handle in event_loop::all().into_iter().filter(|handle| !handle.in_loop()) {
            let id = handle.id();
            let known = loops.entry(id).or_insert_with(|| Loop::new(handle));
            if let Some(sent) = known.probe_sent {
                known.lag = sent.elapsed();
                if known.lag >= self.blocked_after {
                    known.last_stall = Some(Stall { began: sent, ended: None, culprit: known.handle.running() });
                }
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
        lock(&self.loops)
    }
}

impl Loop {
    fn new(handle: LoopHandle) -> Self {
        let lags = Histogram::new(exponential_buckets(0.000_25, 4.0, 8));
        let (lag, busy, first_busy, last_stall, probe_sent, turns_at_probe) = Default::default();
        Self { handle, lag, lags, busy, first_busy, last_stall, probe_sent, turns_at_probe }
    }

    fn is_idle(&self) -> bool {
        let turns = self.handle.stats().turns;
        self.handle.busy_turn().is_none() && self.turns_at_probe.is_some_and(|then| turns <= then + TURNS_PER_PROBE)
    }

    /// Runs on the loop that was probed.
    fn answer(&mut self) {
        self.lag = self.probe_sent.take().map(|sent| sent.elapsed()).unwrap_or_default();
        self.last_stall.iter_mut().for_each(|stall| _ = stall.ended.get_or_insert_with(Instant::now));
        self.lags.observe(self.lag.as_secs_f64());
        self.busy = clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default();
        if self.turns_at_probe.is_none() {
            self.first_busy = self.busy;
        }
        self.turns_at_probe = Some(self.handle.stats().turns);
    }
}
