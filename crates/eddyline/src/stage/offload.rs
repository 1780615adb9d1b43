//! A pipeline whose application runs on a stage: the shape of one reactor and a worker pool.

use std::collections::VecDeque;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::{Call, Error, Stage};
use crate::channel::{Channel, Pause};
use crate::pipeline::{Builder, Link};
use crate::{Application, Event, Pipeline};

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

impl<Top: Link, Bottom: Link> Builder<Top, Bottom> {
    /// Ends the pipeline on a stage. `to_job` makes a job of each message. `answer` gets each outcome back on the
    /// loop, refusals included, in the order of the messages.
    pub fn offload<J: Send + 'static, R: Send + 'static>(
        self,
        stage: impl Into<Offload<J, R>>,
        to_job: impl FnMut(Top::Read<'_>) -> J + 'static,
        answer: impl FnMut(Result<R, Error>, &mut Channel<'_, Top>) + 'static,
    ) -> Pipeline<Bottom> {
        let (offload, calls) = (stage.into(), VecDeque::new());
        self.finish(Offloader { offload, to_job, answer, calls, pause: None, input_has_ended: false })
    }
}

struct Offloader<J, R, ToJob, Answer> {
    offload: Offload<J, R>,
    to_job: ToJob,
    answer: Answer,
    /// Oldest first. Only that one is polled, since the others cannot be answered before it.
    calls: VecDeque<Call<R>>,
    pause: Option<Pause>,
    input_has_ended: bool,
}

impl<L, J, R, ToJob, Answer> Application<L> for Offloader<J, R, ToJob, Answer>
where
    L: Link,
    J: Send + 'static,
    R: Send + 'static,
    ToJob: FnMut(L::Read<'_>) -> J + 'static,
    Answer: FnMut(Result<R, Error>, &mut Channel<'_, L>) + 'static,
{
    fn read(&mut self, message: L::Read<'_>, channel: &mut Channel<'_, L>) {
        let call = self.offload.stage.call((self.to_job)(message));
        self.calls.push_back(if self.offload.reply_only { call.reply_only() } else { call });
        self.woken(channel);
    }

    fn woken(&mut self, channel: &mut Channel<'_, L>) {
        let mut context = Context::from_waker(channel.control().waker());
        while let Some(oldest) = self.calls.front_mut()
            && let Poll::Ready(outcome) = Pin::new(oldest).poll(&mut context)
        {
            self.calls.pop_front();
            (self.answer)(outcome, channel);
        }
        let Offload { stage, concurrency, .. } = &self.offload;
        if self.calls.is_empty() || (self.calls.len() < *concurrency && stage.shared.state().queue.is_under_half_full())
        {
            self.pause = None;
        } else {
            self.pause.get_or_insert_with(|| channel.pause());
        }
        if self.input_has_ended && self.calls.is_empty() {
            channel.close();
        }
    }

    fn event(&mut self, event: Event, channel: &mut Channel<'_, L>) {
        match event {
            Event::EndOfInput if !self.calls.is_empty() => self.input_has_ended = true,
            event => channel.pass(event),
        }
    }

    /// Messages that came before a bad one still get their replies.
    fn close(&mut self, channel: &mut Channel<'_, L>) -> Poll<()> {
        self.woken(channel);
        if self.calls.is_empty() { Poll::Ready(()) } else { Poll::Pending }
    }
}
