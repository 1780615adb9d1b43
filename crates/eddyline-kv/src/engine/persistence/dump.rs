//! One snapshot on its way to a file: a save, or a new base for the append-only file.

use std::io::{self, Read};
use std::sync::{Arc, Mutex};

use eddyline::sync::lock;

use super::jobs::{Lane, Pending, Workers};
use super::log::Log;
use crate::effects::Feed;
use crate::engine::node::held::HeldReply;
use crate::rdb;
use crate::storage::{Draft, Folder, LogState};

pub(super) enum Purpose {
    /// `changes` is the store's count at the snapshot's moment.
    Save {
        changes: u64,
        clients: Vec<HeldReply>,
    },
    Rewrite,
}

pub(super) struct Dump {
    pub(super) purpose: Purpose,
    /// `None` once all its chunks have been taken, which lets another snapshot start.
    snapshot: Option<rdb::Feed>,
    /// Created by the first job.
    draft: Arc<Mutex<Option<Draft>>>,
    /// The files that a rewrite has removed, to be closed where that holds up no write.
    removed: Arc<Mutex<Vec<Box<dyn Read + Send>>>>,
    job: Option<Pending<Option<LogState>>>,
    is_last_job: bool,
}

impl Dump {
    /// A rewrite waits for `cut` before it writes anything.
    pub(super) fn new(purpose: Purpose, snapshot: rdb::Feed, cut: Option<Pending<Option<LogState>>>) -> Self {
        let (draft, removed) = Default::default();
        Self { purpose, snapshot: Some(snapshot), draft, removed, job: cut, is_last_job: false }
    }

    pub(super) fn is_rewrite(&self) -> bool {
        matches!(self.purpose, Purpose::Rewrite)
    }

    /// Takes the result of a job that has ended. Gives the outcome if that was the last, or failed.
    pub(super) fn collect(&mut self, log: Option<&mut Log>) -> Option<io::Result<()>> {
        let state = match Pending::take_ended(&mut self.job)? {
            Ok(state) => state,
            Err(error) => return Some(Err(error)),
        };
        if let Some((log, state)) = log.zip(state) {
            log.note(state);
        }
        self.is_last_job.then_some(Ok(()))
    }

    /// Starts the next job, unless one is under way or no chunk is ready. Returns whether it did.
    pub(super) fn advance(
        &mut self,
        folder: &Arc<Folder>,
        log: Option<&mut Log>,
        feed: &mut Feed,
        workers: &Workers,
    ) -> bool {
        if self.job.is_some() {
            return false;
        }
        let Some(snapshot) = &mut self.snapshot else {
            let log = log.expect("a rewrite ends with its log");
            (self.job, self.is_last_job) =
                (Some(log.install(feed, self.draft.clone(), self.removed.clone(), workers)), true);
            return true;
        };
        let chunks: Vec<_> = std::iter::from_fn(|| snapshot.take()).collect();
        let is_whole = self.snapshot.take_if(|snapshot| snapshot.is_finished()).is_some();
        if chunks.is_empty() && !is_whole {
            return false;
        }
        let (folder, draft, is_rewrite) = (folder.clone(), self.draft.clone(), self.is_rewrite());
        let write = move || {
            let mut draft = lock(&draft);
            let draft = match &mut *draft {
                Some(draft) => draft,
                none => none.insert(if is_rewrite { folder.draft_base()? } else { folder.draft_snapshot()? }),
            };
            chunks.into_iter().try_for_each(|chunk| draft.append(&chunk))?;
            if is_whole {
                draft.sync()?;
            }
            if is_whole && !is_rewrite {
                draft.publish(&folder.snapshot_path())?;
            }
            Ok(None)
        };
        (self.job, self.is_last_job) = (Some(workers.run(Lane::Snapshot, write)), is_whole && !is_rewrite);
        true
    }

    /// Cancels the snapshot if it is still being taken, and removes its file unless that has been published.
    pub(super) fn end(self, workers: &Workers) -> Purpose {
        let Self { purpose, draft, removed, .. } = self;
        workers.run(Lane::Snapshot, move || {
            lock(&draft).take().into_iter().for_each(Draft::discard);
            lock(&removed).clear();
            Ok(())
        });
        purpose
    }
}
