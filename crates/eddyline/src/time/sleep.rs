//! Timers as futures.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use super::{OwnedTimer, Timer};
use crate::event_loop::{Action, current};

/// Waits for `delay`, counted from this call.
#[inline]
pub fn sleep(delay: Duration) -> Sleep {
    Sleep(OwnedTimer(Timer::set_after(&current(), delay, Action::Wake(Waker::noop().clone()))))
}

/// Waits until `deadline`.
#[inline]
pub fn sleep_until(deadline: Instant) -> Sleep {
    Sleep(OwnedTimer::set(&current(), deadline, Action::Wake(Waker::noop().clone())))
}

/// Gives `future` until `limit` from this call to finish.
pub fn timeout<F: IntoFuture>(limit: Duration, future: F) -> Timeout<F::IntoFuture> {
    Timeout { future: future.into_future(), sleep: sleep(limit), limit }
}

/// The future of [`sleep`]. Dropping it cancels its timer.
#[derive(Debug)]
#[must_use = "a sleep does nothing unless it is awaited"]
pub struct Sleep(OwnedTimer);

impl Future for Sleep {
    type Output = ();

    // Even a deadline that has passed waits for the timers phase, so that a loop of sleeps cannot starve I/O.
    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let Timer { core, key } = &self.0.0;
        let is_waiting = core.upgrade().is_some_and(|core| core.timers.update_waker(*key, context.waker()));
        if is_waiting { Poll::Pending } else { Poll::Ready(()) }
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
