//! How one connection may use a stage.

use std::fmt;

use super::{Call, Stage};

/// A stage, and how one connection may use it. A plain `&Stage` converts to one with the default settings.
pub struct Offload<J, R> {
    stage: Stage<J, R>,
    concurrency: usize,
    reply_only: bool,
}

impl<J, R> Offload<J, R> {
    /// Runs each of a connection's jobs on `stage` when the one before it has finished.
    pub fn to(stage: &Stage<J, R>) -> Self {
        Self { stage: stage.clone(), concurrency: 1, reply_only: false }
    }

    /// Lets up to this many of a connection's jobs be under way, so they may run in any order. Replies keep theirs.
    ///
    /// A connection gets more than one job only while the stage is under half full, which leaves room for others.
    pub fn concurrency(mut self, jobs: usize) -> Self {
        self.concurrency = jobs;
        self
    }

    /// Skips the jobs that have not started when their connection closes.
    pub fn reply_only(mut self) -> Self {
        self.reply_only = true;
        self
    }
}

impl<J: Send + 'static, R: Send + 'static> Offload<J, R> {
    pub(crate) fn call(&self, job: J) -> Call<R> {
        let call = self.stage.call(job);
        if self.reply_only { call.reply_only() } else { call }
    }

    /// Whether a connection that has `under_way` jobs may submit another.
    pub(crate) fn has_room(&self, under_way: usize) -> bool {
        under_way == 0 || (under_way < self.concurrency && self.stage.shared.state().queue.is_under_half_full())
    }
}

impl<J, R> From<&Stage<J, R>> for Offload<J, R> {
    fn from(stage: &Stage<J, R>) -> Self {
        Self::to(stage)
    }
}

impl<J, R> fmt::Debug for Offload<J, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Offload")
            .field("stage", &self.stage)
            .field("concurrency", &self.concurrency)
            .finish_non_exhaustive()
    }
}
