//! Starting a server's tasks on its loops, so that the loss of any one of them stops the whole server.
//!
//! A loop that ends drops its tasks. A server that ran on without one would lose a share of its connections for ever,
//! and look healthy meanwhile.

use std::sync::Arc;
use std::{io, thread};

use super::ServerHandle;
use super::handle::StopGuard;
use crate::event_loop::{self, LoopHandle, PostError};
use crate::group::{FailureSlot, Group};
use crate::{Error, task};

/// A loop that a server runs tasks on.
#[derive(Clone)]
pub(super) struct ServerLoop {
    handle: LoopHandle,
    /// `None` on the server's own loop, whose failure goes to whoever runs it.
    failure: Option<FailureSlot>,
    guard: Arc<StopGuard>,
}

impl ServerLoop {
    /// The current loop, as the server's own.
    pub(super) fn own(guard: &Arc<StopGuard>) -> Self {
        Self { handle: event_loop::handle(), failure: None, guard: guard.clone() }
    }

    /// The group's loop at `index`, which wraps around. Starts it if need be.
    pub(super) fn in_group(group: &Group, index: usize, guard: &Arc<StopGuard>) -> io::Result<Self> {
        Ok(Self { handle: group.get(index)?, failure: Some(group.failure_slot(index)), guard: guard.clone() })
    }

    pub(super) fn server(&self) -> &ServerHandle {
        &self.guard.server
    }

    /// Calls `make_task` on this loop, and runs the task there. The server has not stopped until the task has ended,
    /// and fails if the task is dropped unfinished.
    pub(super) fn spawn<F>(&self, make_task: impl FnOnce() -> F + Send + 'static) -> io::Result<()>
    where
        F: Future<Output = ()> + 'static,
    {
        let this = self.clone();
        let posted = self.handle.post(move || this.spawn_local(make_task));
        if posted == Err(PostError::Stopped) {
            self.fail_server();
        }
        Ok(posted?)
    }

    /// Like [`spawn`](Self::spawn), for a caller that is on this loop.
    pub(super) fn spawn_local<F: Future<Output = ()> + 'static>(&self, make_task: impl FnOnce() -> F) {
        let unfinished = FailOnDrop(Some(self.clone()));
        let task = make_task();
        task::spawn(async move {
            let mut unfinished = unfinished;
            task.await;
            unfinished.0.take();
        });
    }

    fn fail_server(&self) {
        let cause = self.failure.as_ref().and_then(|slot| slot.get().cloned());
        let error = Error::other(LoopLost {
            name: self.handle.name().to_owned(),
            cause: cause.or_else(|| thread::panicking().then(|| Error::other("a task of the server panicked"))),
        });
        // Dropping the server's own loop is how a program that used `listen` ordinarily ends.
        let is_unexpected = self.failure.is_some() || thread::panicking();
        if self.server().fail(error.clone()) && is_unexpected {
            tracing::error!(%error, "the server is shutting down");
        }
    }
}

struct FailOnDrop(Option<ServerLoop>);

impl Drop for FailOnDrop {
    fn drop(&mut self) {
        self.0.iter().for_each(ServerLoop::fail_server);
    }
}

/// One of a server's loops no longer serves.
#[derive(Debug, thiserror::Error)]
#[error("the server has lost its loop {name:?}: {}", cause.as_ref().map_or("it was stopped".into(), Error::to_string))]
pub(super) struct LoopLost {
    pub(super) name: String,
    #[source]
    pub(super) cause: Option<Error>,
}
