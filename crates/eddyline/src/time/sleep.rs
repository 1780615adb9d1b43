//! Timers as futures.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use super::{Action, OwnedTimer, later, now};
use crate::event_loop::current;

/// Waits for `delay`, counted from this call.
#[inline]
pub fn sleep(delay: Duration) -> Sleep {
    sleep_until(later(now(), delay))
}

/// Waits until `deadline`.
#[inline]
pub fn sleep_until(deadline: Instant) -> Sleep {
    Sleep { deadline, timer: None }
}

/// Gives `future` until `limit` from this call to finish.
pub fn timeout<F: IntoFuture>(limit: Duration, future: F) -> Timeout<F::IntoFuture> {
    Timeout { future: future.into_future(), sleep: sleep(limit), limit }
}

/// The future of [`sleep`]. Dropping it cancels its timer.
#[derive(Debug)]
#[must_use = "a sleep does nothing unless it is awaited"]
pub struct Sleep {
    deadline: Instant,
    timer: Option<OwnedTimer>,
}

impl Future for Sleep {
    type Output = ();

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let core = current();
        match &self.timer {
            Some(timer) if core.timers.update_waker(timer.key(), context.waker()) => {}
            Some(_) => return Poll::Ready(()),
            // Even a deadline that has passed goes through the wheel, so that a loop of sleeps cannot starve I/O.
            None => self.timer = Some(OwnedTimer::set(&core, self.deadline, Action::Wake(context.waker().clone()))),
        }
        Poll::Pending
    }
}

pin_project_lite::pin_project! {
    /// The future of [`timeout`].
    #[derive(Debug)]
    #[must_use = "a timeout does nothing unless it is awaited"]
    pub struct Timeout<F> {
        #[pin]
        future: F,
        sleep: Sleep,
        limit: Duration,
    }
}

impl<F: Future> Future for Timeout<F> {
    type Output = Result<F::Output, Elapsed>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        match this.future.poll(context) {
            Poll::Ready(output) => Poll::Ready(Ok(output)),
            Poll::Pending => Pin::new(this.sleep).poll(context).map(|()| Err(Elapsed(*this.limit))),
        }
    }
}

/// A [`timeout`] ran out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("timed out after {0:?}")]
pub struct Elapsed(Duration);

impl From<Elapsed> for io::Error {
    fn from(elapsed: Elapsed) -> Self {
        Self::new(io::ErrorKind::TimedOut, elapsed)
    }
}

impl From<Elapsed> for crate::Error {
    fn from(elapsed: Elapsed) -> Self {
        io::Error::from(elapsed).into()
    }
}
