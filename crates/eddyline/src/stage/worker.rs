//! The elastic pool: waking, starting and retiring a stage's threads, and what each of them does.

use std::cell::OnceCell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, MutexGuard};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use eddyline_driver::sys::{self, thread::ThreadProbe};

use super::batch::Runner;
use super::control::Sample;
use super::monitor::{self, Watch};
use super::shared::{AnyStage, Shared, State};

/// A thread above the pool's minimum ends after this long without a job.
const RETIRE_AFTER: Duration = Duration::from_secs(5);
/// Jobs shorter than this are done sooner by a thread that is awake than by waking another.
const WAKING_COST: Duration = Duration::from_micros(5);

thread_local! {
    static CURRENT: OnceCell<Arc<Worker>> = const { OnceCell::new() };
}

/// One stage's threads.
#[derive(Default)]
pub(super) struct Crew {
    /// Most recently used last, so that a light load keeps few threads warm and lets the rest retire.
    idle: Vec<Arc<Worker>>,
    started: Vec<Arc<Worker>>,
    /// Threads that have a batch or are on their way to the queue.
    awake: usize,
    watched: bool,
}

impl Crew {
    pub(super) fn threads(&self) -> usize {
        self.idle.len() + self.awake
    }

    pub(super) fn wake_all(&mut self) {
        self.awake += self.idle.len();
        self.idle.drain(..).for_each(|worker| worker.thread.unpark());
    }
}

struct Worker {
    thread: Thread,
    probe: ThreadProbe,
    /// Inside the handler, and not merely waiting for room in a further stage.
    working: AtomicBool,
}

impl Worker {
    fn is_blocked_in_job(&self) -> bool {
        self.working.load(Relaxed) && !self.probe.is_runnable() && self.working.load(Relaxed)
    }
}

/// Whether this thread belongs to a pool.
pub(super) fn is_current() -> bool {
    CURRENT.try_with(|current| current.get().is_some()).unwrap_or(false)
}

/// Waits for a further stage. More threads would not help, so the pool must not take this for a job that blocks.
pub(super) fn held_back(wait: impl FnOnce()) {
    let mark = |working| CURRENT.with(|current| current.get().map(|worker| worker.working.store(working, Relaxed)));
    mark(false);
    wait();
    mark(true);
}

impl<J: Send + 'static, R: Send + 'static> Shared<J, R> {
    /// Sees to it that queued jobs will be taken, and releases the lock.
    pub(super) fn dispatch(self: &Arc<Self>, mut state: MutexGuard<'_, State<J, R>>) {
        let State { queue, crew } = &mut *state;
        // A thread on its way to the queue comes through here once it has taken its share.
        if queue.is_empty() || crew.awake > queue.busy_threads() {
            return;
        }
        let worth_waking = crew.awake == 0 || queue.typical_job().is_none_or(|job| job > WAKING_COST);
        if worth_waking && crew.awake < queue.pool_size.limit() {
            self.add_thread(state);
        } else {
            self.watch(state);
        }
    }

    fn add_thread(self: &Arc<Self>, mut state: MutexGuard<'_, State<J, R>>) {
        state.crew.awake += 1;
        let idle = state.crew.idle.pop();
        drop(state);
        if let Some(worker) = idle {
            return worker.thread.unpark();
        }
        let stage = self.clone();
        if let Err(error) = thread::Builder::new().name(self.settings.name.replace('\0', "")).spawn(|| stage.work()) {
            tracing::warn!(stage = self.settings.name, %error, "cannot start a thread; trying again shortly");
            let mut state = self.state();
            state.crew.awake -= 1;
            self.watch(state);
        }
    }

    fn watch(self: &Arc<Self>, mut state: MutexGuard<'_, State<J, R>>) {
        if !std::mem::replace(&mut state.crew.watched, true) {
            drop(state);
            monitor::watch(self.clone());
        }
    }

    /// Looks at what the threads are doing and lets the controller set the pool's size.
    pub(super) fn resize(self: &Arc<Self>) -> Watch {
        let workers = {
            let State { queue, crew } = &mut *self.state();
            if queue.is_empty() && queue.busy_threads() <= queue.pool_size.floor() {
                crew.watched = false;
                queue.pool_size.rest();
                return Watch::Done;
            }
            crew.started.clone()
        };
        let blocked = workers.iter().filter(|worker| worker.is_blocked_in_job()).count();
        let mut state = self.state();
        let State { queue, crew } = &mut *state;
        let sample = Sample { awake: crew.awake, blocked, backlog: !queue.is_empty() };
        let unsettled = queue.pool_size.observe(sample);
        if sample.backlog && crew.awake < queue.pool_size.limit() {
            self.add_thread(state);
        }
        if unsettled { Watch::Closely } else { Watch::Loosely }
    }

    /// The life of one thread.
    fn work(self: Arc<Self>) {
        sys::thread::use_all_cpus();
        let worker =
            Arc::new(Worker { thread: thread::current(), probe: ThreadProbe::current(), working: false.into() });
        CURRENT.with(|current| _ = current.set(worker.clone()));
        let mut runner = Runner::new();
        let mut now = Instant::now();
        let mut state = self.state();
        state.crew.started.push(worker.clone());
        loop {
            let within_limit = state.crew.awake <= state.queue.pool_size.limit();
            if within_limit && let Some(taken) = state.queue.take(now, |(job, reply)| runner.push(job, reply)) {
                if state.queue.is_empty() && state.crew.awake > state.queue.pool_size.floor() {
                    self.watch(state); // The pool grew for jobs that block, and these may not.
                } else {
                    self.dispatch(state);
                }
                worker.working.store(true, Relaxed);
                let tally = runner.run(&self.settings.name, &self.new_handler);
                worker.working.store(false, Relaxed);
                now = Instant::now();
                state = self.state();
                state.queue.finish(taken, tally, now);
            } else if let Some(woken) = self.rest(&worker, state) {
                (state, now) = (woken, Instant::now());
            } else {
                return;
            }
        }
    }

    /// Sleeps until there is work. `None` means that the thread has left the crew.
    fn rest<'a>(
        self: &'a Arc<Self>,
        worker: &Arc<Worker>,
        mut state: MutexGuard<'a, State<J, R>>,
    ) -> Option<MutexGuard<'a, State<J, R>>> {
        state.crew.awake -= 1;
        if !self.is_closed() {
            state.crew.idle.push(worker.clone());
            let mut retire_at = Some(Instant::now() + RETIRE_AFTER);
            loop {
                if state.queue.is_empty() {
                    drop(state)
                } else {
                    self.watch(state)
                }
                match retire_at {
                    Some(time) => thread::park_timeout(time.saturating_duration_since(Instant::now())),
                    None => thread::park(),
                }
                state = self.state();
                let Some(place) = state.crew.idle.iter().rposition(|idle| Arc::ptr_eq(idle, worker)) else {
                    return Some(state);
                };
                if retire_at.take_if(|time| *time <= Instant::now()).is_some() {
                    state.queue.shrink();
                    if state.crew.threads() > *self.settings.threads.start() {
                        state.crew.idle.remove(place);
                        break;
                    }
                }
            }
        }
        state.crew.started.retain(|started| !Arc::ptr_eq(started, worker));
        self.dispatch(state);
        None
    }
}
