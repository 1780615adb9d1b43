//! A pipeline whose application runs on a stage: the shape of one reactor and a worker pool.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll};

use crate::channel::{Channel, Pause};
use crate::pipeline::{Builder, Link};
use crate::stage::{Call, Error, Offload};
use crate::{Application, Event, Pipeline};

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
        self.calls.push_back(self.offload.call((self.to_job)(message)));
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
        if self.offload.has_room(self.calls.len()) {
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
