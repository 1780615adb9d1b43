//! Links between stages, and the back-pressure along them.

use std::fmt;

use super::shared::WhenFull;
use super::{Reply, Stage, call, worker};

/// A handler's way into a further stage, made by [`Builder::link`](super::Builder::link).
///
/// A link never loses a job. While the next stage is full or overloaded the handler waits, so its own queue fills and
/// the first stage of the chain is the one that refuses.
pub struct Outlet<J, R = ()>(pub(super) Stage<J, R>);

impl<J: Send + 'static, R: Send + 'static> Outlet<J, R> {
    /// Passes on a job whose reply nobody needs.
    pub fn send(&self, job: J) {
        self.forward(job, Reply::detached());
    }

    /// Passes on a job, and leaves it to the next stage to answer the caller.
    pub fn forward(&self, job: J, reply: Reply<R>) {
        let mut accepted = None;
        // Only a pool's thread may block. An inline stage leaves the job among the waiters and stops running inline.
        let mut notify = || {
            let (notice, call) = call::pair();
            accepted = Some(call);
            notice
        };
        let when_full = WhenFull::AlwaysWait(worker::is_current().then_some(&mut notify));
        let waits = self.0.shared.offer(job, reply, when_full);
        debug_assert!(waits.is_ok(), "a job that may wait is never refused");
        if let Some(accepted) = accepted {
            worker::wait_for_next_stage(|| _ = accepted.wait());
        }
    }
}

impl<J, R> fmt::Debug for Outlet<J, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Outlet").field(&self.0).finish()
    }
}
