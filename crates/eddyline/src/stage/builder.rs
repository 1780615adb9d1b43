//! A stage's settings, and the shapes that its handler can take.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use eddyline_driver::sys;

use super::batch::{Batch, Handler};
use super::shared::{AnyStage, Shared};
use super::{CloseOnDrop, Outlet, Stage, stats};

/// Starts a stage that sheds load: it refuses a job that would wait too long.
pub fn request<J>(name: impl Into<String>) -> Builder<J> {
    service(name).admission(Admission::PredictedWait(Duration::from_millis(100)))
}

/// Starts a stage that does not shed: when it is full, its callers wait, up to [`max_waiters`](Builder::max_waiters).
pub fn service<J>(name: impl Into<String>) -> Builder<J> {
    let settings = Settings {
        name: name.into(),
        admission: None,
        threads: 1..=sys::thread::cpus().max(64),
        max_jobs: 65_536,
        max_bytes: 64 << 20,
        max_waiters: 1 << 20,
        max_batch: 64,
        inline: false,
    };
    Builder { settings, weigh: |_| size_of::<J>(), links: Vec::new() }
}

/// Which jobs a request stage refuses before its queue is full.
///
/// Under both rules that name a time, the stage's budget is that time, or five typical jobs if that is longer. A job
/// that is already queued is refused if its remaining wait comes to exceed the budget, or its whole wait twice the
/// budget. This applies only to a job from [`Stage::call`] whose caller still waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    /// Those that would wait longer than this, or than five typical jobs if that is longer. The default, at 100 ms.
    PredictedWait(Duration),
    /// Those beyond a rate that is steered to answer nine jobs in ten within this time: SEDA's controller.
    ResponseTime(Duration),
    /// None.
    UntilFull,
}

/// The settings of a stage for jobs of type `J`. One of the `handle` methods finishes it.
#[must_use]
pub struct Builder<J> {
    settings: Settings,
    weigh: fn(&J) -> usize,
    links: Vec<Arc<dyn AnyStage>>,
}

#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub(super) name: String,
    /// `None` for a service stage.
    pub(super) admission: Option<Admission>,
    pub(super) threads: RangeInclusive<usize>,
    pub(super) max_jobs: usize,
    pub(super) max_bytes: usize,
    pub(super) max_waiters: usize,
    pub(super) max_batch: usize,
    pub(super) inline: bool,
}

impl<J> Builder<J> {
    /// The bounds of the pool: 1 to 64 by default, or to the CPU count if that is more. Threads start on demand, and
    /// only jobs that block take the pool past both the lower bound and the CPU count. With `1..=1`, jobs run in order.
    ///
    /// # Panics
    ///
    /// If the range allows no thread.
    pub fn threads(mut self, threads: RangeInclusive<usize>) -> Self {
        assert!(!threads.is_empty() && *threads.end() > 0, "the range {threads:?} allows the stage no thread");
        self.settings.threads = threads;
        self
    }

    /// How many jobs may be queued: 65,536 by default. An empty queue always takes one.
    pub fn max_jobs(mut self, jobs: usize) -> Self {
        self.settings.max_jobs = jobs;
        self
    }

    /// How many bytes may be queued, as [`weigh`](Self::weigh) counts them: 64 MiB by default. An empty queue takes a
    /// job of any size.
    pub fn max_bytes(mut self, bytes: usize) -> Self {
        self.settings.max_bytes = bytes;
        self
    }

    /// How many calls may wait at a full service stage; one more is refused. 1,048,576 by default, which leaves room for
    /// one from each connection of a large server, and stops only a caller that never awaits its calls.
    pub fn max_waiters(mut self, calls: usize) -> Self {
        self.settings.max_waiters = calls;
        self
    }

    /// How to tell the bytes that a job holds. By default it is the size of the job's type.
    pub fn weigh(mut self, weigh: fn(&J) -> usize) -> Self {
        self.weigh = weigh;
        self
    }

    /// The most jobs in one call of a [batch handler](Self::handle_batches): 64 by default.
    pub fn max_batch(mut self, jobs: usize) -> Self {
        self.settings.max_batch = jobs.max(1);
        self
    }

    /// Makes this a request stage that sheds by the given rule.
    pub fn admission(mut self, admission: Admission) -> Self {
        self.settings.admission = Some(admission);
        self
    }

    /// Whether jobs run at once on the thread that submits them. On a simulated loop they always do.
    ///
    /// While a stage that it [links](Self::link) to is full, an inline stage uses its own queue and pool, so that
    /// back-pressure never blocks a loop.
    pub fn inline(mut self, inline: bool) -> Self {
        self.settings.inline = inline;
        self
    }

    /// Links this stage to `next`. The handler passes jobs on through the outlet.
    pub fn link<K: Send + 'static, R: Send + 'static>(&mut self, next: &Stage<K, R>) -> Outlet<K, R> {
        self.links.push(next.shared.clone());
        Outlet(next.clone())
    }
}

impl<J: Send + 'static> Builder<J> {
    /// Answers each job with `handler`.
    pub fn handle<R: Send + 'static>(self, handler: impl Fn(J) -> R + Send + Sync + 'static) -> Stage<J, R> {
        self.handle_with(|| (), move |(), job| handler(job))
    }

    /// Answers each job with the help of a state, such as a database connection, that each thread makes for itself
    /// before its first job and again after a panic.
    pub fn handle_with<S: 'static, R: Send + 'static>(
        self,
        new_state: impl Fn() -> S + Send + Sync + 'static,
        handler: impl Fn(&mut S, J) -> R + Send + Sync + 'static,
    ) -> Stage<J, R> {
        // One at a time, so that no job is held up behind a slow one while a thread is free.
        self.max_batch(1).handle_batches(new_state, move |state, batch| {
            batch.for_each(|(job, reply)| reply.send(handler(state, job)));
        })
    }

    /// Turns each job into a job for `next`, whose reply goes to the original caller.
    pub fn handle_then<K: Send + 'static, R: Send + 'static>(
        mut self,
        next: &Stage<K, R>,
        handler: impl Fn(J) -> K + Send + Sync + 'static,
    ) -> Stage<J, R> {
        let next = self.link(next);
        self.max_batch(1)
            .handle_batches(|| (), move |(), batch| batch.for_each(|(job, reply)| next.forward(handler(job), reply)))
    }

    /// Hands over the jobs that are waiting together, for work that is cheaper in bulk. No job waits for a batch to
    /// fill, and batches shrink to the smallest size that keeps the throughput.
    pub fn handle_batches<S: 'static, R: Send + 'static>(
        self,
        new_state: impl Fn() -> S + Send + Sync + 'static,
        handler: impl Fn(&mut S, &mut Batch<J, R>) + Send + Sync + 'static,
    ) -> Stage<J, R> {
        let handler = Arc::new(handler);
        let new_handler = Box::new(move || -> Handler<J, R> {
            let (handler, mut state) = (handler.clone(), new_state());
            Box::new(move |batch| handler(&mut state, batch))
        });
        let shared = Arc::new(Shared::new(self.settings, self.weigh, self.links, new_handler));
        let open = Arc::new(CloseOnDrop(shared.clone()));
        stats::STAGES.add(&open.0);
        Stage { shared, open }
    }
}

impl<J> fmt::Debug for Builder<J> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.settings.fmt(f)
    }
}
