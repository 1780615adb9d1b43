//! Keeps the data on disk: gives the disk's threads their jobs, and takes their results.
//!
//! Twice in each turn the [`Keeper`] gets a look: before commands that waited are run, to collect what the disk's
//! threads have done, and after, to give them more. Commands see none of this but `node.persistence`.
//!
//! | Module | Job |
//! |---|---|
//! | `start`, `shutdown` | Load the files, and leave them whole |
//! | `schedule` | Decides when a save or a rewrite is due |
//! | `saving`, `dump` | Start and end one, and move its bytes |
//! | `log`, `log_failure` | Feed the append-only file, and refuse writes while that fails |
//! | `withholding` | Keeps replies back until the append-only file has their writes |

mod dump;
mod jobs;
mod log;
mod log_failure;
mod saving;
mod schedule;
mod shutdown;
mod start;
mod withholding;

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use self::dump::Dump;
use self::jobs::Pending;
pub(crate) use self::jobs::{Job, Lane, Workers};
use self::log::Log;
pub(super) use self::withholding::Withholding;
use super::context::Index;
use super::node::Node;
use super::node::persistence::RETRY_DELAY;
use super::store::Store;
use super::{Engine, events};
use crate::config::SyncPolicy;
use crate::storage::Folder;

/// Writes wait while this much of the effect log has not reached the append-only file.
const MAX_UNWRITTEN_BYTES: u64 = 64 << 20;

/// The work on files that is under way.
pub(super) struct Keeper {
    folder: Arc<Folder>,
    workers: Workers,
    /// There is one while `appendonly` is on, but for the wait before its first rewrite, and during any rewrite.
    log: Option<Log>,
    dump: Option<Dump>,
    /// The last job of each lane, at a shutdown.
    closing: Vec<Option<Pending<()>>>,
    /// Why the last save failed, whoever asked for it.
    pub(super) save_failure: Option<String>,
    /// Why the server has stopped without its data on disk.
    stop_failure: Option<String>,
}

/// What the keeper works on.
struct Turn<'a> {
    keeper: &'a mut Keeper,
    store: &'a mut Store,
    node: &'a mut Node,
    commands: &'static Index,
    /// Something has been done that the engine must follow up before the loop sleeps.
    has_news: bool,
}

impl Engine {
    /// Takes what the disk's threads have done.
    #[inline]
    pub(crate) fn collect_disk_work(&mut self) {
        if let Some(mut turn) = self.turn_if_busy() {
            turn.collect();
        }
    }

    /// Gives the disk's threads what is due. Returns how long the loop may sleep before the next call.
    #[inline]
    pub(crate) fn start_disk_work(&mut self) -> Option<Duration> {
        self.turn_if_busy()?.advance()
    }

    /// Asks for the saves and rewrites that have come due, and notices a disk that has stalled. It is called each tick.
    pub(super) fn plan_disk_work(&mut self) {
        if self.node.persistence.shutdown.is_none() {
            schedule::plan_save(&self.store, &mut self.node);
            schedule::plan_rewrite(&self.store, &mut self.node);
        }
        if let Some(mut turn) = self.turn_if_busy()
            && let Some(fault) = turn.keeper.log.as_mut().filter(|log| log.is_installed).and_then(Log::count_tick)
        {
            turn.fail_log(fault);
        }
    }

    #[inline]
    fn turn_if_busy(&mut self) -> Option<Turn<'_>> {
        let (keeper, persistence) = (self.keeper.as_ref()?, &self.node.persistence);
        let is_busy = keeper.log.is_some()
            | keeper.dump.is_some()
            | persistence.save.is_wanted
            | persistence.rewrite.is_wanted
            | persistence.shutdown.is_some()
            | persistence.holds_writes
            | persistence.log_failure.is_some()
            | self.node.config.persistence.is_append_only;
        if is_busy { self.turn() } else { None }
    }

    fn turn(&mut self) -> Option<Turn<'_>> {
        let Self { keeper, store, node, commands, .. } = self;
        Some(Turn { keeper: keeper.as_mut()?, store, node, commands, has_news: false })
    }
}

impl Turn<'_> {
    fn collect(&mut self) {
        self.follow_settings();
        let policy = self.sync_policy();
        match self.keeper.log.as_mut().and_then(|log| log.collect(policy)) {
            Some(Err(fault)) => self.fail_log(fault),
            Some(Ok(())) if self.is_log_installed() => self.clear_log_failure(),
            Some(Ok(())) | None => {}
        }
        if let Some(outcome) = self.keeper.dump.as_mut().and_then(|dump| dump.collect(self.keeper.log.as_mut())) {
            self.end_dump(Some(outcome));
        }
        self.publish_state();
    }

    fn advance(&mut self) -> Option<Duration> {
        events::read_clock(self.store, self.node);
        self.follow_settings();
        self.advance_shutdown();
        if self.keeper.dump.is_none() && !self.node.scripts.is_busy() && !self.store.is_snapshotting() {
            self.start_dump();
        }
        let policy = self.sync_policy();
        let (Keeper { folder, workers, log, dump, .. }, feed) = (&mut *self.keeper, &mut self.store.effects.file);
        // The snapshot may have stopped until its chunks were taken.
        self.has_news |= dump.as_mut().is_some_and(|dump| dump.advance(folder, log.as_mut(), feed, workers));
        let sleep = log.as_mut().and_then(|log| log.advance(feed, policy, self.node.now, workers));
        self.publish_state();
        if self.has_news { Some(Duration::ZERO) } else { sleep }
    }

    /// No reply waits for a log that is not installed. A shutdown waits for a sync, whatever the settings say.
    fn sync_policy(&self) -> SyncPolicy {
        match self.node.config.persistence.sync_policy {
            _ if !self.is_log_installed() => SyncPolicy::EverySecond,
            _ if self.is_syncing_for_shutdown() => SyncPolicy::Always,
            policy => policy,
        }
    }

    fn is_log_installed(&self) -> bool {
        self.keeper.log.as_ref().is_some_and(|log| log.is_installed)
    }

    /// Closes the append-only file if it is switched off or obsolete, and asks for a first rewrite if one is needed.
    fn follow_settings(&mut self) {
        let is_on = self.node.config.persistence.is_append_only;
        if mem::take(&mut self.node.persistence.is_log_obsolete) || (!is_on && self.store.effects.file.is_on()) {
            self.close_log();
        }
        let is_stopping = self.is_stopping();
        let state = &mut self.node.persistence;
        if !is_on {
            state.log_failure = None;
        } else if self.keeper.log.is_none() && !is_stopping {
            let has_just_failed =
                state.rewrite.failure.is_some() && self.node.now.abs_diff(state.rewrite.ended_at) < RETRY_DELAY;
            state.rewrite.is_wanted |= !has_just_failed;
        }
    }

    /// Shows commands the state of the append-only file, and holds writes or lets them go on.
    fn publish_state(&mut self) {
        let (log, effects) = (self.keeper.log.as_ref(), &mut self.store.effects);
        let synced = log.filter(|log| log.is_installed).map(Log::synced);
        self.has_news |= mem::replace(&mut effects.synced, synced) != synced;
        let sizes = log.map(|log| log.sizes(&effects.file)).unwrap_or_default();
        let is_behind = sizes.unwritten > MAX_UNWRITTEN_BYTES;
        let holds_writes = is_behind || self.shutdown_holds_writes();
        let state = &mut self.node.persistence;
        (state.log_sizes, state.holds_writes) = (sizes, holds_writes);
        if !holds_writes {
            self.release_writers();
        }
    }

    fn release_writers(&mut self) {
        for held in self.node.persistence.held_writers.drain(..) {
            self.node.clients.answer(held, self.node.now, |_| ());
            self.has_news = true;
        }
    }

    fn close_log(&mut self) {
        let Some(log) = self.keeper.log.take() else { return };
        log.close(&mut self.store.effects.file, &self.keeper.workers);
        events::update_journal(self.store, self.node);
        if self.keeper.dump.as_ref().is_some_and(Dump::is_rewrite) {
            self.end_dump(None);
        }
    }
}
