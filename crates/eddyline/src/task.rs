//! Futures on the current loop. They never change threads, so they need not be `Send`; their wakers are.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};

use async_task::FallibleTask;
pub use futures_lite::future::yield_now;

use crate::error::panic_message;
use crate::event_loop::{Core, EventLoop, Message, Registration, current, running, try_current};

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
            self.0.unfinished_output.update(|count| count - 1);
        }
    }

    let finishing = Finishing(current());
    finishing.0.unfinished_output.update(|count| count + 1);
    spawn(async move {
        let _finishing = finishing;
        future.await
    })
}

#[inline]
fn start<F: Future + 'static>(future: F, keeps_alive: bool) -> JoinHandle<F::Output> {
    let core = current();
    let home = core.handle.clone();
    let schedule = move |task| match try_current() {
        Some(core) if core.handle == home => core.tasks.push(task),
        _ => home.inbox().force(Message::Task(task)),
    };
    let registration = Registration::new(core.clone(), keeps_alive);
    let (runnable, task) = async_task::spawn_local(Supervised { future, registration }, schedule);
    core.tasks.push(runnable);
    JoinHandle(Some(task.fallible()))
}

impl EventLoop {
    /// Runs until `future` has finished and the channels that are closing have sent their last bytes.
    /// A panic in `future` goes on to the caller.
    pub fn block_on<T: 'static>(&self, future: impl Future<Output = T> + 'static) -> io::Result<T> {
        let main = self.enter(|| spawn(future));
        if !self.run_until(|| main.is_finished())? {
            self.enter(|| main.abort());
            return Err(io::Error::new(io::ErrorKind::Interrupted, "the loop was stopped"));
        }
        Ok(futures_lite::future::block_on(main).unwrap_or_else(|error| error.resume()))
    }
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
        match catch_unwind(AssertUnwindSafe(|| running::<F, _>(|| this.future.poll(context)))) {
            Ok(Poll::Ready(output)) => Poll::Ready(Ok(output)),
            Ok(Poll::Pending) => {
                this.registration.note_waiting(context.waker());
                Poll::Pending
            }
            Err(panic) => {
                let message = panic_message(&*panic);
                this.registration.core.note_panic(&message);
                Poll::Ready(Err(JoinError::Panicked(message)))
            }
        }
    }
}
