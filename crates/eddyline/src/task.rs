//! Futures on the current loop. They never change threads, so they need not be `Send`; their wakers are.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use async_task::{FallibleTask, Runnable};
pub use futures_lite::future::yield_now;
use slab::Slab;

use crate::error::panic_message;
use crate::event_loop::{Core, Message, current, try_current};

/// Runs `future` on the current loop, which stays alive until it has finished.
#[inline]
pub fn spawn<F: Future + 'static>(future: F) -> JoinHandle<F::Output> {
    start(future, true)
}

/// Like [`spawn`], but the task does not keep the loop alive.
pub fn spawn_background<F: Future + 'static>(future: F) -> JoinHandle<F::Output> {
    start(future, false)
}

/// Like [`spawn`], for output that must not be lost: `block_on` waits for it as it does for a closing channel.
pub(crate) fn spawn_finishing<F: Future + 'static>(future: F) -> JoinHandle<F::Output> {
    struct Finishing(Rc<Core>);
    impl Drop for Finishing {
        fn drop(&mut self) {
            self.0.closing_channels.update(|count| count - 1);
        }
    }

    let finishing = Finishing(current());
    finishing.0.closing_channels.update(|count| count + 1);
    spawn(async move {
        let _finishing = finishing;
        future.await
    })
}

#[inline]
fn start<F: Future + 'static>(future: F, keeps_alive: bool) -> JoinHandle<F::Output> {
    let core = current();
    let (tasks, home) = (&core.tasks, core.handle.clone());
    let schedule = move |task| match try_current() {
        Some(core) if core.handle == home => core.tasks.ready.borrow_mut().push_back(task),
        _ => home.inbox().push(Message::Task(task)),
    };
    let mut waiting = tasks.waiting.borrow_mut();
    let entry = waiting.vacant_entry();
    let registration = Registration { core: core.clone(), key: entry.key(), keeps_alive, has_waker: false };
    entry.insert(None);
    drop(waiting);
    tasks.keeping_alive.set(tasks.keeping_alive.get() + usize::from(keeps_alive));

    let (runnable, task) = async_task::spawn_local(Supervised { future, registration }, schedule);
    tasks.ready.borrow_mut().push_back(runnable);
    JoinHandle(Some(task.fallible()))
}

/// Awaits a task's result. Dropping it lets the task run on.
#[derive(Debug)]
pub struct JoinHandle<T>(Option<FallibleTask<Result<T, JoinError>>>);

impl<T> JoinHandle<T> {
    /// Drops the task's future instead of polling it again.
    pub fn abort(mut self) {
        self.0 = None;
    }

    /// Whether the task has ended.
    pub fn is_finished(&self) -> bool {
        self.0.as_ref().is_none_or(FallibleTask::is_finished)
    }
}

impl<T> Future for JoinHandle<T> {
    type Output = Result<T, JoinError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let task = self.0.as_mut().expect("only abort and drop take the task");
        Pin::new(task).poll(context).map(|output| output.unwrap_or(Err(JoinError::Cancelled)))
    }
}

impl<T> Drop for JoinHandle<T> {
    fn drop(&mut self) {
        if let Some(task) = self.0.take() {
            task.detach();
        }
    }
}

/// Why a task gave no result.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum JoinError {
    /// It panicked, with this message.
    #[error("the task panicked: {0}")]
    Panicked(Arc<str>),
    /// Its loop was dropped first.
    #[error("the task's loop stopped before it finished")]
    Cancelled,
}

impl JoinError {
    /// Carries the panic on in the caller. It has been reported once already.
    pub(crate) fn resume(self) -> ! {
        std::panic::resume_unwind(Box::new(self.to_string()))
    }
}

/// A loop's tasks.
#[derive(Default)]
pub(crate) struct Tasks {
    ready: RefCell<VecDeque<Runnable>>,
    /// An entry for each live task, with its waker once it has had to wait. The loop needs them to drop every future
    /// on its own thread when it ends.
    waiting: RefCell<Slab<Option<Waker>>>,
    keeping_alive: Cell<usize>,
}

impl Tasks {
    #[inline]
    pub(crate) fn ready(&self) -> usize {
        self.ready.borrow().len()
    }

    #[inline]
    pub(crate) fn pop(&self) -> Option<Runnable> {
        self.ready.borrow_mut().pop_front()
    }

    pub(crate) fn count(&self) -> usize {
        self.waiting.borrow().len()
    }

    pub(crate) fn keep_alive(&self) -> bool {
        self.keeping_alive.get() > 0
    }

    /// Drops the future of every task that it can reach. Returns whether there were any tasks.
    pub(crate) fn cancel_all(&self, core: &Core) -> bool {
        let any = !self.waiting.borrow().is_empty();
        let wakers: Vec<_> = self.waiting.borrow_mut().iter_mut().filter_map(|(_, waker)| waker.take()).collect();
        wakers.into_iter().for_each(Waker::wake);
        while let Some(task) = self.pop() {
            core.call(|| drop(task));
        }
        any
    }
}

/// A task's entry among its loop's [`Tasks`].
struct Registration {
    core: Rc<Core>,
    key: usize,
    keeps_alive: bool,
    has_waker: bool,
}

impl Drop for Registration {
    #[inline]
    fn drop(&mut self) {
        let tasks = &self.core.tasks;
        tasks.keeping_alive.set(tasks.keeping_alive.get() - usize::from(self.keeps_alive));
        let _waker = tasks.waiting.borrow_mut().remove(self.key);
    }
}

pin_project_lite::pin_project! {
    /// A future whose panic becomes its result.
    struct Supervised<F> {
        #[pin]
        future: F,
        registration: Registration,
    }
}

impl<F: Future> Future for Supervised<F> {
    type Output = Result<F::Output, JoinError>;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let Registration { core, key, has_waker, .. } = this.registration;
        match catch_unwind(AssertUnwindSafe(|| crate::watchdog::running::<F, _>(|| this.future.poll(context)))) {
            Ok(Poll::Ready(output)) => Poll::Ready(Ok(output)),
            Ok(Poll::Pending) => {
                if !std::mem::replace(has_waker, true) {
                    core.tasks.waiting.borrow_mut()[*key] = Some(context.waker().clone());
                }
                Poll::Pending
            }
            Err(panic) => {
                let message = panic_message(&*panic);
                core.note_panic(&message);
                Poll::Ready(Err(JoinError::Panicked(message)))
            }
        }
    }
}
