//! What a stage's callers, its threads and the monitor share, and the way in for every job.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use eddyline_driver::sys;

use super::batch::{NewHandler, Runner};
use super::builder::Settings;
use super::call::Caller;
use super::monitor::NextCheck;
use super::queue::{Entry, Queue, WaiterId};
use super::worker::Pool;
use super::{Refused, Reply, Stats, inline};
use crate::event_loop::{self, PerLoop};
use crate::sync::lock;

pub(super) struct Shared<J, R> {
    id: u64,
    pub(super) settings: Settings,
    pub(super) new_handler: NewHandler<J, R>,
    /// For jobs that run inline on a loop.
    pub(super) loop_runner: PerLoop<Cell<Option<Runner<J, R>>>>,
    weigh: fn(&J) -> usize,
    links: Vec<Arc<dyn AnyStage>>,
    closed: AtomicBool,
    state: Mutex<State<J, R>>,
}

pub(super) struct State<J, R> {
    pub(super) queue: Queue<(J, Reply<R>)>,
    pub(super) pool: Pool,
}

/// What to do with a job for which there is no room.
pub(super) enum WhenFull<'a> {
    /// Refuse it. A job that has a caller to tell may also be refused later, while it is queued.
    Refuse(Option<Arc<dyn Caller>>),
    /// Add it to the waiters, unless there are too many of those too.
    Wait,
    /// Add it to the waiters however many there are. The function makes a notice that is sent once the job is queued.
    AlwaysWait(Option<&'a mut dyn FnMut() -> Reply<()>>),
}

/// A stage of any type.
pub(super) trait AnyStage: Send + Sync {
    fn id(&self) -> u64;
    fn stats(&self) -> Stats;
    /// Whether a job sent now would have to wait.
    fn is_backed_up(&self) -> bool;
    /// Drops a waiter's job, unless it has been queued since.
    fn withdraw(&self, id: WaiterId);
    /// The monitor's periodic check of a stage that has a backlog.
    fn inspect(self: Arc<Self>) -> NextCheck;
    /// No more jobs will come.
    fn close(&self);
    fn is_closed(&self) -> bool;
}

impl<J: Send + 'static, R: Send + 'static> Shared<J, R> {
    pub(super) fn new(
        settings: Settings,
        weigh: fn(&J) -> usize,
        links: Vec<Arc<dyn AnyStage>>,
        new_handler: NewHandler<J, R>,
    ) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let queue = Queue::new(&settings, sys::thread::cpus(), Instant::now());
        let state = Mutex::new(State { queue, pool: Pool::default() });
        Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            settings,
            new_handler,
            loop_runner: PerLoop::default(),
            weigh,
            links,
            closed: false.into(),
            state,
        }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State<J, R>> {
        lock(&self.state)
    }

    /// Runs, queues or refuses a job. Returns its id among the waiters if it has to wait for room.
    pub(super) fn offer(
        self: &Arc<Self>,
        job: J,
        reply: Reply<R>,
        when_full: WhenFull<'_>,
    ) -> Result<Option<WaiterId>, Refused<J>> {
        let now = Instant::now();
        if event_loop::is_simulated() || self.may_run_inline() {
            let report = inline::run(self, job, reply);
            self.state().queue.ran_inline(report, now.elapsed());
            return Ok(None);
        }
        let mut entry = Entry { bytes: (self.weigh)(&job), item: (job, reply), arrived: now, caller: None };
        let mut state = self.state();
        let admitted = match when_full {
            WhenFull::Refuse(caller) => {
                entry.caller = caller;
                state.queue.admit(entry.bytes, now)
            }
            _ if state.queue.room_for(entry.bytes, now).is_ok() => Ok(()),
            WhenFull::Wait if state.queue.has_max_waiters() => state.queue.admit(entry.bytes, now),
            WhenFull::AlwaysWait(Some(notify)) => return Ok(Some(state.queue.add_waiter(entry, notify()))),
            _ => return Ok(Some(state.queue.add_waiter(entry, Reply::detached()))),
        };
        if let Err(reason) = admitted {
            drop(state);
            return Err(Refused { job: entry.item.0, reason });
        }
        state.queue.push(entry);
        self.dispatch(state);
        Ok(None)
    }

    /// Refuses the queued jobs that can no longer start in time.
    fn shed_late_jobs(&self) {
        let shed = self.state().queue.shed(Instant::now());
        for (entry, reason) in shed {
            // Wakers and jobs' destructors are user code, and every stage depends on this thread.
            _ = catch_unwind(AssertUnwindSafe(move || {
                entry.caller.iter().for_each(|caller| caller.refuse(reason));
                drop(entry);
            }));
        }
    }

    /// An inline job must not overtake jobs that were left to the pool, nor add to the waiters of a linked stage.
    fn may_run_inline(&self) -> bool {
        let is_idle = |queue: &Queue<_>| queue.is_empty() && queue.busy_threads() == 0;
        self.settings.inline && !self.links.iter().any(|next| next.is_backed_up()) && is_idle(&self.state().queue)
    }
}

impl<J: Send + 'static, R: Send + 'static> AnyStage for Shared<J, R> {
    fn id(&self) -> u64 {
        self.id
    }

    fn stats(&self) -> Stats {
        let links = self.links.iter().map(|next| next.id()).collect();
        let state = self.state();
        Stats { id: self.id, links, threads: state.pool.threads(), ..state.queue.stats(Instant::now()) }
    }

    fn is_backed_up(&self) -> bool {
        self.state().queue.has_waiters() || (self.settings.inline && self.links.iter().any(|next| next.is_backed_up()))
    }

    fn withdraw(&self, id: WaiterId) {
        let job = self.state().queue.remove_waiter(id);
        drop(job); // Its destructor is user code, so it runs outside the lock.
    }

    fn inspect(self: Arc<Self>) -> NextCheck {
        self.shed_late_jobs();
        self.resize()
    }

    fn close(&self) {
        self.closed.store(true, Relaxed);
        self.state().pool.wake_all();
        inline::forget_ended_stages();
    }

    fn is_closed(&self) -> bool {
        self.closed.load(Relaxed)
    }
}
