//! Work for the disk, which the server runs on other threads so that the engine never waits for it.

use std::io;
use std::sync::mpsc::{self, TryRecvError};

/// A thread for the disk. The jobs of one lane run in order, and none waits for a job of another lane.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Lane {
    /// Writes the append-only file.
    Log,
    /// Syncs it once a second, so that writing goes on meanwhile.
    Sync,
    /// Writes snapshots.
    Snapshot,
}

impl Lane {
    pub(crate) const ALL: [Self; 3] = [Self::Log, Self::Sync, Self::Snapshot];
}

pub(crate) type Job = Box<dyn FnOnce() + Send>;

/// Runs jobs, and wakes the engine's loop after each.
pub(crate) struct Workers(pub(crate) Box<dyn Fn(Lane, Job)>);

/// The result of a job, once it has run. Dropping this does not cancel the job.
pub(super) struct Pending<T>(mpsc::Receiver<io::Result<T>>);

impl Workers {
    /// Runs each job at once, on the caller's thread.
    pub(super) fn inline() -> Self {
        Self(Box::new(|_, job| job()))
    }

    pub(super) fn run<T: Send + 'static>(
        &self,
        lane: Lane,
        job: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> Pending<T> {
        let (sender, receiver) = mpsc::sync_channel(1);
        (self.0)(lane, Box::new(move || _ = sender.send(job())));
        Pending(receiver)
    }
}

impl<T> Pending<T> {
    /// Empties `place` and gives the result, if it holds a job that has ended.
    pub(super) fn take_ended(place: &mut Option<Self>) -> Option<io::Result<T>> {
        let result = match place.as_ref()?.0.try_recv() {
            Ok(result) => result,
            Err(TryRecvError::Empty) => return None,
            Err(TryRecvError::Disconnected) => Err(io::Error::other("a job for the disk has panicked")),
        };
        *place = None;
        Some(result)
    }
}
