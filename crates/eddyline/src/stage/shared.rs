//! What a stage's callers, its threads and the monitor share, and the way in for every job.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use eddyline_driver::sys;

use super::batch::NewHandler;
use super::builder::Settings;
use super::monitor::Watch;
use super::queue::{Entry, Queue, Turn};
use super::worker::Crew;
use super::{Refused, Reply, Stats, inline, lock};
use crate::event_loop;

pub(super) struct Shared<J, R> {
    id: u64,
    pub(super) settings: Settings,
    pub(super) new_handler: NewHandler<J, R>,
    weigh: fn(&J) -> usize,
    links: Vec<Arc<dyn AnyStage>>,
    closed: AtomicBool,
    state: Mutex<State<J, R>>,
}

pub(super) struct State<J, R> {
    pub(super) queue: Queue<(J, Reply<R>)>,
    pub(super) crew: Crew,
}

/// What to do with a job for which there is no room.
pub(super) enum WhenFull<'a> {
    Refuse,
    /// Put it in the line, unless that is full too.
    Wait,
    /// Put it in the line however long that is, with a notice to send when it gets in. The stage before is held back.
    Insist(Option<&'a mut dyn FnMut() -> Reply<()>>),
}

/// A stage of any type.
pub(super) trait AnyStage: Send + Sync {
    fn id(&self) -> u64;
    fn stats(&self) -> Stats;
    /// Whether a job sent now would have to wait.
    fn is_backed_up(&self) -> bool;
    /// Takes a job out of the line, if it is still there.
    fn withdraw(&self, turn: Turn);
    /// The monitor's visit.
    fn inspect(self: Arc<Self>) -> Watch;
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
        let state = Mutex::new(State { queue, crew: Crew::default() });
        Self { id: NEXT_ID.fetch_add(1, Relaxed), settings, new_handler, weigh, links, closed: false.into(), state }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State<J, R>> {
        lock(&self.state)
    }

    /// Runs, queues or refuses a job. Returns its turn if it has to wait in the line.
    pub(super) fn offer(
        self: &Arc<Self>,
        job: J,
        reply: Reply<R>,
        when_full: WhenFull<'_>,
    ) -> Result<Option<Turn>, Refused<J>> {
        let now = Instant::now();
        if event_loop::is_simulated() || self.may_run_inline() {
            let tally = inline::run(self, job, reply);
            self.state().queue.ran_inline(tally, now.elapsed());
            return Ok(None);
        }
        let entry = Entry { bytes: (self.weigh)(&job), item: (job, reply), arrived: now };
        let mut state = self.state();
        let admitted = match when_full {
            WhenFull::Refuse => state.queue.admit(entry.bytes, now),
            _ if state.queue.room_for(entry.bytes, now).is_ok() => Ok(()),
            WhenFull::Wait if state.queue.is_line_full() => state.queue.admit(entry.bytes, now),
            WhenFull::Insist(Some(notify)) => return Ok(Some(state.queue.join_line(entry, notify()))),
            _ => return Ok(Some(state.queue.join_line(entry, Reply::nowhere()))),
        };
        if let Err(reason) = admitted {
            drop(state);
            return Err(Refused { job: entry.item.0, reason });
        }
        state.queue.push(entry);
        self.dispatch(state);
        Ok(None)
    }

    /// An inline job must neither overtake those that fell back on the pool nor add to a line further on.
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
        Stats { id: self.id, links, threads: state.crew.threads(), ..state.queue.stats(Instant::now()) }
    }

    fn is_backed_up(&self) -> bool {
        self.state().queue.has_line() || (self.settings.inline && self.links.iter().any(|next| next.is_backed_up()))
    }

    fn withdraw(&self, turn: Turn) {
        let job = self.state().queue.leave_line(turn);
        drop(job); // Outside the lock.
    }

    fn inspect(self: Arc<Self>) -> Watch {
        self.resize()
    }

    fn close(&self) {
        self.closed.store(true, Relaxed);
        self.state().crew.wake_all();
        inline::forget_ended_stages();
    }

    fn is_closed(&self) -> bool {
        self.closed.load(Relaxed)
    }
}
