//! Stages: slow work behind a bounded queue, on threads that come and go with the load.
//!
//! A [`request`] stage refuses a job that would wait too long. A [`service`] stage makes its callers wait instead.
//! Either way, a job runs unless its caller is told that it was refused, and a panic fails that job alone.
//!
//! ```
//! use eddyline::stage;
//!
//! let squares = stage::request("squares").handle(|n: u64| n * n);
//! assert_eq!(squares.call(12).wait(), Ok(144)); // On a loop: `squares.call(12).await`.
//! ```

mod batch;
mod blocking;
mod builder;
mod call;
mod control;
mod error;
mod inline;
mod monitor;
mod offload;
mod outlet;
mod queue;
mod shared;
mod spin;
mod stats;
mod worker;

use std::fmt;
use std::sync::Arc;

pub use batch::Batch;
pub use blocking::{Closure, Closures, spawn_blocking};
pub use builder::{Admission, Builder, request, service};
pub use call::{Call, Reply};
pub use error::{Error, Refusal, Refused};
pub use offload::Offload;
pub use outlet::Outlet;
pub use stats::{Stats, all, drain};

use shared::{AnyStage, Shared, WhenFull};

/// Turns jobs of type `J` into replies of type `R`. Clones are the same stage and work from any thread.
///
/// When the last clone has gone, the threads finish what was accepted and end.
pub struct Stage<J, R = ()> {
    shared: Arc<Shared<J, R>>,
    open: Arc<CloseOnDrop>,
}

impl<J: Send + 'static, R: Send + 'static> Stage<J, R> {
    /// Submits a job and returns its future reply.
    ///
    /// A request stage answers [`Error::Refused`] at once if it is overloaded, or later if the jobs ahead turn out
    /// slower than it predicted. A full service stage takes its callers in turn, up to
    /// [`max_waiters`](Builder::max_waiters); dropping the call before its turn withdraws the job.
    pub fn call(&self, job: J) -> Call<R> {
        let (reply, call) = call::pair();
        self.enter(job, reply, call)
    }

    /// Submits a job if the stage accepts it now. The job then runs however long it has to wait, and even if the
    /// [`Call`] is dropped.
    ///
    /// # Errors
    ///
    /// Hands the job back if the stage is full or overloaded.
    pub fn submit(&self, job: J) -> Result<Call<R>, Refused<J>> {
        let (reply, call) = call::pair();
        self.shared.offer(job, reply, WhenFull::Refuse(None)).map(|_| call)
    }

    /// What the stage is doing now, and has done so far.
    pub fn stats(&self) -> Stats {
        self.shared.stats()
    }

    /// Offers a job on behalf of whoever holds `call`.
    fn enter<T: Send + 'static>(&self, job: J, reply: Reply<R>, call: Call<T>) -> Call<T> {
        let when_full =
            if self.shared.settings.admission.is_some() { WhenFull::Refuse(call.caller()) } else { WhenFull::Wait };
        match self.shared.offer(job, reply, when_full) {
            Ok(None) => call,
            Ok(Some(id)) => call.waiting(self.shared.clone(), id),
            Err(refused) => Call::refused(refused.reason),
        }
    }
}

impl<J, R> Clone for Stage<J, R> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), open: self.open.clone() }
    }
}

impl<J, R> fmt::Debug for Stage<J, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Stage").field(&self.shared.settings.name).finish()
    }
}

/// Shared by a stage's clones, and closes the stage when the last of them has gone.
struct CloseOnDrop(Arc<dyn AnyStage>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.close();
    }
}
