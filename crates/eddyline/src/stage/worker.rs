//! The elastic pool: waking, starting and retiring a stage's threads, and what each of them does.

use std::cell::OnceCell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, MutexGuard};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use eddyline_driver::sys::{self, thread::ThreadProbe};

use super::batch::Runner;
use super::control::Sample;
use super::monitor::{self, NextCheck};
use super::shared::{AnyStage, Shared, State};
use super::spin::Spinner;

/// A thread above the pool's minimum ends after this long without a job.
const RETIRE_AFTER: Duration = Duration::from_secs(5);
/// Jobs shorter than this are done sooner by a thread that is awake than by waking another.
const WAKING_COST: Duration = Duration::from_micros(5);

thread_local! {
    static CURRENT: OnceCell<Arc<Worker>> = const { OnceCell::new() };
}

/// One stage's threads.
#[derive(Default)]
pub(super) struct Pool {
    /// Most recently used last, so that a light load keeps few threads warm and lets the rest retire.
    idle: Vec<Arc<Worker>>,
    started: Vec<Arc<Worker>>,
    /// Threads that have a batch or are on their way to the queue.
    awake: usize,
    watched: bool,
}

impl Pool {
    pub(super) fn threads(&self) -> usize {
        self.idle.len() + self.awake
    }

    pub(super) fn wake_all(&mut self) {
        self.awake += self.idle.len();
        self.idle.drain(..).for_each(|worker| worker.wake());
    }
}

struct Worker {
    thread: Thread,
    probe: ThreadProbe,
    /// Inside the handler, and not merely waiting for room in a further stage.
    working: AtomicBool,
    /// Ends the thread's spinning. It is only a hint: the list of idle threads says whether there is work.
    is_woken: AtomicBool,
}

impl Worker {
    /// Makes no system call if the thread is still spinning.
    fn wake(&self) {
        self.is_woken.store(true, Relaxed);
        self.thread.unpark();
    }

    fn is_blocked_in_job(&self) -> bool {
        self.working.load(Relaxed) && !self.probe.is_runnable() && self.working.load(Relaxed)
    }
}

/// Whether this thread belongs to a pool.
pub(super) fn is_current() -> bool {
    CURRENT.try_with(|current| current.get().is_some()).unwrap_or(false)
}

/// Waits for a further stage. More threads would not help, so the pool must not take this for a job that blocks.
pub(super) fn wait_for_next_stage(wait: impl FnOnce()) {
    let mark = |working| CURRENT.with(|current| current.get().map(|worker| worker.working.store(working, Relaxed)));
    mark(false);
    wait();
    mark(true);
}

impl<J: Send + 'static, R: Send + 'static> Shared<J, R> {
    /// Makes sure that a thread will take the queued jobs, and releases the lock.
    pub(super) fn dispatch(self: &Arc<Self>, mut state: MutexGuard<'_, State<J, R>>) {
        let State { queue, pool } = &mut *state;
        // A thread that is awake and has no batch yet will call this again once it has taken one.
        if queue.is_empty() || pool.awake > queue.busy_threads() {
            return;
        }
        let worth_waking = pool.awake == 0 || queue.typical_job().is_none_or(|job| job > WAKING_COST);
        if worth_waking && pool.awake < queue.pool_size.limit() {
            self.add_thread(state);
        } else {
            self.watch(state);
        }
    }

    fn add_thread(self: &Arc<Self>, mut state: MutexGuard<'_, State<J, R>>) {
        state.pool.awake += 1;
        let idle = state.pool.idle.pop();
        drop(state);
        if let Some(worker) = idle {
            return worker.wake();
        }
        let stage = self.clone();
        if let Err(error) = thread::Builder::new().name(self.settings.name.replace('\0', "")).spawn(|| stage.work()) {
            tracing::warn!(stage = self.settings.name, %error, "cannot start a thread; trying again shortly");
            let mut state = self.state();
            state.pool.awake -= 1;
            self.watch(state);
        }
    }

    fn watch(self: &Arc<Self>, mut state: MutexGuard<'_, State<J, R>>) {
        if !std::mem::replace(&mut state.pool.watched, true) {
            drop(state);
            monitor::watch(self.clone());
        }
    }

    /// Looks at what the threads are doing and lets the controller set the pool's size.
    pub(super) fn resize(self: &Arc<Self>) -> NextCheck {
        let workers = {
            let State { queue, pool } = &mut *self.state();
            if queue.is_empty() && queue.busy_threads() <= queue.pool_size.floor() {
                pool.watched = false;
                queue.pool_size.forget_samples();
                return NextCheck::Never;
            }
            pool.started.clone()
        };
        let blocked = workers.iter().filter(|worker| worker.is_blocked_in_job()).count();
        let mut state = self.state();
        let State { queue, pool } = &mut *state;
        let sample = Sample { awake: pool.awake, blocked, backlog: !queue.is_empty() };
        let unsettled = queue.pool_size.observe(sample);
        if sample.backlog && pool.awake < queue.pool_size.limit() {
            self.add_thread(state);
        }
        if unsettled { NextCheck::Soon } else { NextCheck::Later }
    }

    /// A pool thread's main function.
    fn work(self: Arc<Self>) {
        sys::thread::use_all_cpus();
        let worker = Arc::new(Worker {
            thread: thread::current(),
            probe: ThreadProbe::current(),
            working: false.into(),
            is_woken: false.into(),
        });
        CURRENT.with(|current| _ = current.set(worker.clone()));
        let (mut runner, mut spinner) = (Runner::new(), Spinner::new(sys::thread::cpus()));
        let mut now = Instant::now();
        let mut state = self.state();
        state.pool.started.push(worker.clone());
        loop {
            let within_limit = state.pool.awake <= state.queue.pool_size.limit();
            if within_limit && let Some(batch) = state.queue.take(now, |(job, reply)| runner.push(job, reply)) {
                if state.queue.is_empty() && state.pool.awake > state.queue.pool_size.floor() {
                    // The pool grew for jobs that block. The monitor shrinks it again if these jobs compute.
                    self.watch(state);
                } else {
                    self.dispatch(state);
                }
                worker.working.store(true, Relaxed);
                spinner.note_batch();
                let report = runner.run(&self.settings.name, &self.new_handler);
                worker.working.store(false, Relaxed);
                now = Instant::now();
                state = self.state();
                state.queue.finish(batch, report, now);
            } else if let Some(woken) = self.wait_for_work(&worker, &mut spinner, state) {
                (state, now) = (woken, Instant::now());
            } else {
                return;
            }
        }
    }

    /// Sleeps until there is work. `None` means that the thread has left the pool.
    fn wait_for_work<'a>(
        self: &'a Arc<Self>,
        worker: &Arc<Worker>,
        spinner: &mut Spinner,
        mut state: MutexGuard<'a, State<J, R>>,
    ) -> Option<MutexGuard<'a, State<J, R>>> {
        state.pool.awake -= 1;
        if !self.is_closed() {
            state.pool.idle.push(worker.clone());
            worker.is_woken.store(false, Relaxed);
            let mut retire_at = Some(Instant::now() + RETIRE_AFTER);
            let mut spinner = state.queue.is_empty().then_some(spinner);
            loop {
                if state.queue.is_empty() {
                    drop(state)
                } else {
                    self.watch(state)
                }
                match retire_at {
                    _ if spinner.take().is_some_and(|spinner| spinner.wait_for(&worker.is_woken)) => {}
                    Some(time) => thread::park_timeout(time.saturating_duration_since(Instant::now())),
                    None => thread::park(),
                }
                state = self.state();
                let Some(place) = state.pool.idle.iter().rposition(|idle| Arc::ptr_eq(idle, worker)) else {
                    return Some(state);
                };
                if retire_at.take_if(|time| *time <= Instant::now()).is_some() {
                    state.queue.shrink();
                    if state.pool.threads() > *self.settings.threads.start() {
                        state.pool.idle.remove(place);
                        break;
                    }
                }
            }
        }
        state.pool.started.retain(|started| !Arc::ptr_eq(started, worker));
        self.dispatch(state);
        None
    }
}
