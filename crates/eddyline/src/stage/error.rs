//! Why a job got no reply.

use std::time::Duration;
use std::{fmt, io};

/// Why a [`Call`](super::Call) has no reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The stage did not accept the job, or shed it from its queue, so it did not run.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The handler panicked on this job.
    #[error("the stage's handler panicked on this job")]
    Panicked,
    /// A batch handler dropped this job's [`Reply`](super::Reply), or would not take the job.
    #[error("the stage's handler did not answer this job")]
    Unanswered,
}

/// Why a stage did not accept a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// The queue is at its limit of jobs or of bytes, and a service stage is at its limit of waiters too.
    #[error("the stage's queue is full; try again later, or raise `max_jobs` or `max_bytes`")]
    Full,
    /// The job would wait longer than the stage's [`Admission`](super::Admission) allows.
    #[error("the stage is overloaded; try again in {retry_after:.0?}")]
    Overloaded {
        /// How long the stage needs to catch up.
        retry_after: Duration,
    },
}

impl Refusal {
    /// How long a caller should stay away, for a `Retry-After` header or the like.
    pub fn retry_after(self) -> Duration {
        match self {
            Self::Full => Duration::from_secs(1),
            Self::Overloaded { retry_after } => retry_after,
        }
    }
}

/// A job that a stage did not accept.
#[derive(thiserror::Error)]
#[error("{reason}")]
pub struct Refused<J> {
    /// The job, untouched.
    pub job: J,
    /// Why it was refused.
    pub reason: Refusal,
}

impl<J> fmt::Debug for Refused<J> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Refused").field("reason", &self.reason).finish_non_exhaustive()
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused(_) => Self::new(io::ErrorKind::ResourceBusy, error),
            Error::Panicked | Error::Unanswered => Self::other(error),
        }
    }
}

impl From<Error> for crate::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}
