//! Telling a reply or a body that waits only for this server's own quick work from one that may wait for ever.
//!
//! A client that ends its input may have left, or may be `printf .. | nc`. The server takes it to have left if the reply
//! is waiting, unless that is for something like a file's lookup. Middleware wraps replies and bodies in its own, so the
//! innermost one says what it waits for while it is being polled.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;

thread_local! {
    /// Set during a poll, and cleared before the next.
    static IS_EXEMPT: Cell<bool> = const { Cell::new(false) };
}

/// Awaits `work` in a handler or in middleware, even for a client that has ended its input.
///
/// Such a client is otherwise taken to have left, and its handler is dropped. Use this for short work of the server's
/// own, such as hashing a password, and never for a wait that may be long.
pub async fn despite_half_close<T>(work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    poll_fn(|context| {
        let polled = work.as_mut().poll(context);
        IS_EXEMPT.set(polled.is_pending());
        polled
    })
    .await
}

/// Says that the poll in progress is pending for nothing but the disk or this server's own quick work.
pub(crate) fn exempt() {
    IS_EXEMPT.set(true);
}

/// Runs `poll`, and also says whether what it waits for, if anything, is exempt.
#[inline]
pub(crate) fn watch<T>(poll: impl FnOnce() -> T) -> (T, bool) {
    IS_EXEMPT.set(false);
    (poll(), IS_EXEMPT.get())
}
