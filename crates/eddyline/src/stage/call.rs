//! The two ends of one job's reply. They meet through an ordinary [`Waker`], so any executor can await a stage.

use std::pin::Pin;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::{fmt, mem};

use super::queue::WaiterId;
use super::shared::AnyStage;
use super::{Error, Refusal};

use crate::sync::lock;

/// The future reply to one job. The job is under way whether or not this is polled.
pub struct Call<R> {
    slot: Result<Arc<Slot<R>>, Refusal>,
    /// The job's entry among the waiters of a full stage, if it ever had one.
    waiter: Option<(Arc<dyn AnyStage>, WaiterId)>,
    reply_only: bool,
}

impl<R> Call<R> {
    /// Marks the job as doing nothing but compute its reply: it is skipped if this call is dropped before it starts.
    #[must_use = "dropping the call now skips the job"]
    pub fn reply_only(mut self) -> Self {
        self.reply_only = true;
        self
    }

    /// Blocks this thread until the reply comes. On a loop, await the call instead.
    ///
    /// # Errors
    ///
    /// If the job was refused, or its handler gave no reply.
    pub fn wait(mut self) -> Result<R, Error> {
        let waker = thread_waker();
        loop {
            match Pin::new(&mut self).poll(&mut Context::from_waker(&waker)) {
                Poll::Ready(outcome) => return outcome,
                Poll::Pending => thread::park(),
            }
        }
    }

    pub(super) fn refused(reason: Refusal) -> Self {
        Self { slot: Err(reason), waiter: None, reply_only: false }
    }

    pub(super) fn waiting(mut self, stage: Arc<dyn AnyStage>, id: WaiterId) -> Self {
        self.waiter = Some((stage, id));
        self
    }

    /// Leaves the job among the waiters even if this call is dropped, in which case only the log can tell of a refusal.
    pub(super) fn never_withdrawn(mut self) -> Self {
        if let Err(reason) = &self.slot {
            tracing::error!(%reason, "a job that nobody may be waiting for was refused");
        }
        self.waiter = None;
        self
    }
}

impl<R: Send + 'static> Call<R> {
    /// The queue's way to this call, for refusing its job later.
    pub(super) fn caller(&self) -> Option<Arc<dyn Caller>> {
        Some(self.slot.clone().ok()?)
    }
}

impl<R> Future for Call<R> {
    type Output = Result<R, Error>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let mut state = lock(&self.slot.as_ref().map_err(|reason| *reason)?.state);
        match mem::replace(&mut *state, State::Awaited(None)) {
            State::Answered(outcome) => return Poll::Ready(outcome),
            State::Awaited(Some(waker)) if waker.will_wake(context.waker()) => *state = State::Awaited(Some(waker)),
            State::Awaited(_) => *state = State::Awaited(Some(context.waker().clone())),
        }
        Poll::Pending
    }
}

impl<R> Drop for Call<R> {
    fn drop(&mut self) {
        if let Ok(slot) = &self.slot {
            slot.demand.store(if self.reply_only { Demand::Nothing } else { Demand::EffectsOnly } as u8, Relaxed);
        }
        if let Some((stage, id)) = &self.waiter {
            stage.withdraw(*id);
        }
    }
}

impl<R> fmt::Debug for Call<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("reply_only", &self.reply_only).finish_non_exhaustive()
    }
}

/// Where one job's reply goes. Dropping it fails the job, so no caller waits for ever.
pub struct Reply<R>(Option<Arc<Slot<R>>>);

impl<R> Reply<R> {
    /// Answers the job.
    pub fn send(mut self, reply: R) {
        self.settle(Ok(reply));
    }

    /// The reply to a job that has no caller.
    pub(super) fn detached() -> Self {
        Self(None)
    }

    /// Whether the job only computes a reply, and its caller has gone.
    pub(super) fn is_unwanted(&self) -> bool {
        self.0.as_ref().is_some_and(|slot| slot.demand() == Demand::Nothing)
    }

    pub(super) fn settle(&mut self, outcome: Result<R, Error>) {
        let Some(slot) = self.0.take() else { return };
        let waker = slot.answer(outcome);
        // Dropping this reference before the wake-up leaves the slot to be freed by the thread that allocated it.
        drop(slot);
        waker.into_iter().for_each(Waker::wake);
    }
}

impl<R> Drop for Reply<R> {
    fn drop(&mut self) {
        if self.0.is_some() {
            self.settle(Err(if thread::panicking() { Error::Panicked } else { Error::Unanswered }));
        }
    }
}

impl<R> fmt::Debug for Reply<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply").finish_non_exhaustive()
    }
}

/// What is still wanted of a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Demand {
    /// Its [`Call`] is alive, and so would learn of a refusal.
    Reply,
    /// Its call was dropped, in the expectation that the job runs.
    EffectsOnly,
    /// Its call was reply-only, and was dropped.
    Nothing,
}

/// A job's caller, whatever the type of its reply.
pub(super) trait Caller: Send + Sync {
    fn demand(&self) -> Demand;
    fn refuse(&self, reason: Refusal);
}

struct Slot<R> {
    state: Mutex<State<R>>,
    /// A [`Demand`].
    demand: AtomicU8,
}

impl<R> Slot<R> {
    fn demand(&self) -> Demand {
        [Demand::Reply, Demand::EffectsOnly, Demand::Nothing][usize::from(self.demand.load(Relaxed))]
    }

    /// Returns whom to wake. The first answer stands, since a job that was shed still drops its [`Reply`].
    fn answer(&self, outcome: Result<R, Error>) -> Option<Waker> {
        let mut state = lock(&self.state);
        let State::Awaited(waker) = &mut *state else { return None };
        let waker = waker.take();
        *state = State::Answered(outcome);
        waker
    }
}

impl<R: Send> Caller for Slot<R> {
    fn demand(&self) -> Demand {
        Slot::demand(self)
    }

    fn refuse(&self, reason: Refusal) {
        self.answer(Err(reason.into())).into_iter().for_each(Waker::wake);
    }
}

enum State<R> {
    Awaited(Option<Waker>),
    Answered(Result<R, Error>),
}

pub(super) fn pair<R>() -> (Reply<R>, Call<R>) {
    let slot = Arc::new(Slot { state: Mutex::new(State::Awaited(None)), demand: AtomicU8::new(Demand::Reply as u8) });
    (Reply(Some(slot.clone())), Call { slot: Ok(slot), waiter: None, reply_only: false })
}

fn thread_waker() -> Waker {
    struct Unpark(Thread);

    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    Arc::new(Unpark(thread::current())).into()
}
