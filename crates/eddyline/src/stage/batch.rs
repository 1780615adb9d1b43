//! Hands jobs to a handler, and confines its panics to the jobs that it had taken.

use std::collections::VecDeque;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::{Error, Reply};

/// Jobs for one call of a batch handler, oldest first, each with the place for its reply.
///
/// Jobs that the handler does not take, because it returns early or panics, are offered to it again.
pub struct Batch<J, R> {
    jobs: VecDeque<(J, Reply<R>)>,
    pub(super) skipped: usize,
}

impl<J, R> Iterator for Batch<J, R> {
    type Item = (J, Reply<R>);

    fn next(&mut self) -> Option<Self::Item> {
        self.skip_unwanted();
        self.jobs.pop_front()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (0, Some(self.jobs.len()))
    }
}

impl<J, R> Batch<J, R> {
    fn skip_unwanted(&mut self) {
        while self.jobs.pop_front_if(|(_, reply)| reply.is_unwanted()).is_some() {
            self.skipped += 1;
        }
    }
}

impl<J, R> fmt::Debug for Batch<J, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("jobs", &self.jobs.len()).finish_non_exhaustive()
    }
}

/// A handler together with one thread's state.
pub(super) type Handler<J, R> = Box<dyn FnMut(&mut Batch<J, R>)>;
pub(super) type NewHandler<J, R> = Box<dyn Fn() -> Handler<J, R> + Send + Sync>;

/// What became of one batch.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct BatchReport {
    pub(super) ran: usize,
    pub(super) skipped: usize,
    pub(super) panics: usize,
    /// The time taken includes making the thread's state, so it says little about the jobs.
    pub(super) made_state: bool,
}

/// One thread's instance of a stage's handler, and the batch that it is working on.
pub(super) struct Runner<J, R> {
    handler: Option<Handler<J, R>>,
    batch: Batch<J, R>,
}

impl<J, R> Runner<J, R> {
    pub(super) fn new() -> Self {
        Self { handler: None, batch: Batch { jobs: VecDeque::new(), skipped: 0 } }
    }

    pub(super) fn push(&mut self, job: J, reply: Reply<R>) {
        self.batch.jobs.push_back((job, reply));
    }

    /// Settles every job that was pushed.
    pub(super) fn run(&mut self, stage: &str, new_handler: &NewHandler<J, R>) -> BatchReport {
        let (jobs, mut report) = (self.batch.jobs.len(), BatchReport::default());
        while !self.batch.jobs.is_empty() {
            let before = self.batch.jobs.len();
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                self.batch.skip_unwanted();
                if self.batch.jobs.is_empty() {
                    return;
                }
                report.made_state |= self.handler.is_none();
                // A panic may leave the state half changed, so it unwinds with the handler and is made anew.
                let mut handler = self.handler.take().unwrap_or_else(new_handler);
                handler(&mut self.batch);
                self.handler = Some(handler);
            }));
            if outcome.is_err() {
                report.panics += 1;
                tracing::error!(stage, "a handler panicked");
            }
            // If the handler took no job, the first one fails; otherwise this loop would never end.
            if self.batch.jobs.len() == before
                && let Some((_, mut reply)) = self.batch.jobs.pop_front()
            {
                reply.settle(Err(if outcome.is_err() { Error::Panicked } else { Error::Unanswered }));
            }
        }
        report.skipped = std::mem::take(&mut self.batch.skipped);
        report.ran = jobs - report.skipped;
        report
    }
}
