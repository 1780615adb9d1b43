//! Telling a reply that waits only for this server's own quick work from one that may wait for ever.
//!
//! A client that ends its input may have left, or may be `printf .. | nc`. The server takes it to have left if the reply
//! is waiting, unless that is for something like a file's lookup. Middleware wraps replies in futures of its own, so the
//! innermost one says what it waits for while it is being polled.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

thread_local! {
    /// Set during a poll, and cleared before the next.
    static IS_EXEMPT: Cell<bool> = const { Cell::new(false) };
}

/// While a reply waits for `work`, it is not dropped for a client that has ended its input.
pub(crate) async fn despite_half_close<T>(work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    poll_fn(|context| {
        let polled = work.as_mut().poll(context);
        IS_EXEMPT.set(polled.is_pending());
        polled
    })
    .await
}

/// Polls a reply, and also says whether it is waiting inside [`despite_half_close`].
pub(super) fn poll<F: Future + Unpin>(reply: &mut F, context: &mut Context<'_>) -> (Poll<F::Output>, bool) {
    IS_EXEMPT.set(false);
    let polled = Pin::new(reply).poll(context);
    let is_exempt = polled.is_pending() && IS_EXEMPT.get();
    (polled, is_exempt)
}
