//! Keeps the data on disk: decides when to save and to rewrite, feeds the append-only file, and copes with failures.
//!
//! Twice in each turn the [`Keeper`] gets a look: before commands that waited are run, to collect what the disk's
//! threads have done, and after, to give them more. Commands see none of this but `node.persistence`.

mod dump;
mod jobs;
mod log;
mod shutdown;
mod start;

use std::sync::Arc;
use std::time::Duration;
use std::{io, mem};

use self::dump::{Dump, Purpose};
use self::jobs::Pending;
pub(crate) use self::jobs::{Job, Lane, Workers};
use self::log::{Fault, Log};
use super::context::Index;
use super::node::Node;
use super::node::persistence::{Activity, LogFailure, RETRY_DELAY, UnsyncedKeys};
use super::session::ClientId;
use super::store::Store;
use super::{Engine, dataset, events, replication};
use crate::config::SyncPolicy;
use crate::resp::Writer;
use crate::storage::{self, Folder, LogWriter};

/// Writes wait while this much of the effect log has not reached the append-only file.
const MAX_UNWRITTEN_BYTES: u64 = 64 << 20;
/// Each failure of an automatic rewrite doubles the wait before the next, this many times at most.
const MAX_DOUBLINGS: u32 = 7;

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

/// Which output may leave, under `appendfsync always`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Durability {
    /// Output need not wait for the disk.
    Unchecked,
    /// Output may leave if it was made when the effect log was at this position, or before.
    SyncedTo(u64),
    /// The same, but the rest will not be synced for now, so the output that waits for it must never leave.
    FailedAfter(u64),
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

    /// Asks for the saves and rewrites that have come due.
    pub(super) fn plan_disk_work(&mut self) {
        if self.node.persistence.shutdown.is_none() {
            plan_save(&self.store, &mut self.node);
            plan_rewrite(&self.store, &mut self.node);
        }
    }

    /// Whether output that is made now must wait until the effect log has been synced to [`Self::log_position`].
    #[inline]
    pub(crate) fn holds_output(&self) -> bool {
        matches!(self.durability(), Durability::SyncedTo(_))
    }

    #[inline]
    pub(crate) fn log_position(&self) -> u64 {
        self.store.effects.file.position()
    }

    #[inline]
    pub(crate) fn durability(&self) -> Durability {
        let settings = &self.node.config.persistence;
        match (&self.node.persistence.log_failure, self.store.effects.synced) {
            _ if settings.sync_policy != SyncPolicy::Always || !settings.is_append_only => Durability::Unchecked,
            (Some(failure), _) => Durability::FailedAfter(failure.synced),
            (None, Some(synced)) => Durability::SyncedTo(synced),
            (None, None) => Durability::Unchecked,
        }
    }

    /// Closes a client whose output has been dropped, since it showed writes that could not be synced.
    pub(crate) fn dismiss_unsynced(&mut self, client: ClientId) {
        if let Some(failure) = &self.node.persistence.log_failure
            && self.node.clients.get(client).is_some_and(|client| !client.is_disconnected)
        {
            let error = format!("{}. Commands that were not answered may still take effect", failure.reply());
            self.node.clients[client].output = Writer::default();
            self.node.clients.dismiss(client, &error);
            self.scheduler().settle();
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

fn plan_save(store: &Store, node: &mut Node) {
    let (state, settings) = (&mut node.persistence, &node.config.persistence);
    let (changes, elapsed) = (store.changes() - state.saved_changes, node.now.abs_diff(state.saved_at).as_secs());
    let is_due = match state.save.failure {
        // Writes may be refused until a save succeeds.
        Some(_) => node.now.abs_diff(state.save.ended_at) >= RETRY_DELAY,
        None if state.is_snapshot_obsolete => true,
        None => settings.save_points.iter().any(|point| changes >= point.changes && elapsed > point.seconds),
    };
    state.save.is_wanted |= is_due && settings.saves() && !state.save.is_running();
}

fn plan_rewrite(store: &Store, node: &mut Node) {
    let (state, settings) = (&mut node.persistence, &node.config.persistence);
    let (size, base) = (state.log_sizes.current, state.log_sizes.after_rewrite.max(1));
    let has_grown = settings.rewrite_growth_percent > 0
        && size > settings.rewrite_min_bytes
        && size.saturating_sub(base).saturating_mul(100) / base >= settings.rewrite_growth_percent;
    // Each attempt leaves one more increment.
    let delay = match state.rewrite.failures_in_a_row {
        0 => Duration::ZERO,
        failures => RETRY_DELAY * (1 << (failures - 1).min(MAX_DOUBLINGS)),
    };
    let is_sound = store.effects.synced.is_some() && state.log_failure.is_none();
    state.rewrite.is_wanted |=
        has_grown && is_sound && !state.rewrite.is_running() && node.now.abs_diff(state.rewrite.ended_at) >= delay;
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

    /// A first rewrite goes before a save, and that before other rewrites.
    fn start_dump(&mut self) {
        let (state, is_on) = (&self.node.persistence, self.node.config.persistence.is_append_only);
        let is_rewrite = match (state.save.is_wanted, state.rewrite.is_wanted) {
            (false, false) => return,
            (true, true) => is_on && self.keeper.log.is_none(),
            (_, is_rewrite) => is_rewrite,
        };
        // After a base come commands, so its place in the replicas' stream would be of no use.
        let history = if is_rewrite { Vec::new() } else { replication::snapshot_fields(self.store, self.node) };
        let history = history.iter().map(|(name, value)| (*name, value.as_str()));
        let aux: Vec<_> = history.chain([("aof-base", if is_rewrite { "1" } else { "0" })]).collect();
        let Some(snapshot) = dataset::start_snapshot(self.store, self.node, &aux) else { return };
        let (Keeper { folder, workers, log, dump, .. }, state) = (&mut *self.keeper, &mut self.node.persistence);
        let activity = if is_rewrite { &mut state.rewrite } else { &mut state.save };
        (activity.is_wanted, activity.started_at, activity.count) = (false, Some(self.node.now), activity.count + 1);
        *dump = Some(if is_rewrite {
            let feed = &mut self.store.effects.file;
            let log = log.get_or_insert_with(|| Log::new(LogWriter::new(folder.clone(), feed.position()), false));
            if is_on {
                feed.turn_on();
            }
            Dump::new(Purpose::Rewrite, snapshot, Some(log.cut(feed, workers)))
        } else {
            (state.is_snapshot_obsolete, state.is_for_savers) = (false, !state.savers.is_empty());
            Dump::new(
                Purpose::Save { changes: self.store.changes(), clients: mem::take(&mut state.savers) },
                snapshot,
                None,
            )
        });
        events::update_journal(self.store, self.node);
        self.has_news = true;
    }

    /// Ends the save or the rewrite that is under way, if any. No `outcome` means that it is cancelled.
    fn end_dump(&mut self, outcome: Option<io::Result<()>>) {
        let Some(dump) = self.keeper.dump.take() else { return };
        events::read_clock(self.store, self.node);
        let (outcome, now) = (outcome.map(|outcome| outcome.map_err(|error| error.to_string())), self.node.now);
        let is_awaited = self.node.persistence.is_for_savers || self.is_stopping();
        let state = &mut self.node.persistence;
        self.has_news = true;
        match dump.end(&self.keeper.workers) {
            Purpose::Save { changes, clients } => {
                let earlier_failure = state.save.failure.clone();
                end_activity(&mut state.save, "the snapshot", outcome.as_ref(), now);
                let Some(outcome) = outcome else {
                    // Its clients get the next one.
                    state.save.is_wanted |= !clients.is_empty();
                    return state.savers.extend(clients);
                };
                match outcome {
                    Ok(()) => (state.saved_at, state.saved_changes, state.has_saved) = (now, changes, true),
                    // As in Redis, writes are refused only after a failure that nobody is told of.
                    Err(_) if is_awaited => state.save.failure = earlier_failure,
                    Err(_) => {}
                }
                self.keeper.save_failure = outcome.clone().err();
                for held in clients {
                    self.node.clients.answer(held, now, |reply| match &outcome {
                        Ok(()) => reply.ok(),
                        Err(cause) => reply.error(format!("ERR {cause}")),
                    });
                }
            }
            Purpose::Rewrite => {
                end_activity(&mut state.rewrite, "the append-only file's new base", outcome.as_ref(), now);
                match &mut self.keeper.log {
                    Some(log) if log.is_installed => {}
                    // With `appendonly` off, a rewrite leaves a file that nothing is added to.
                    Some(log) if outcome == Some(Ok(())) && self.store.effects.file.is_on() => {
                        log.is_installed = true;
                        self.clear_log_failure();
                    }
                    _ => self.close_log(),
                }
            }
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

    fn fail_log(&mut self, fault: Fault) {
        let (Fault::Write(error) | Fault::Sync(error)) = &fault;
        let Some(log) = self.keeper.log.as_mut().filter(|log| log.is_installed) else {
            return self.end_dump(Some(Err(io::Error::other(error.to_string()))));
        };
        let (state, cause) = (&mut self.node.persistence, error.to_string());
        let failure = state.log_failure.get_or_insert_with(|| {
            tracing::error!(%error, "writes are refused until the append-only file can be written");
            let mut unsynced = UnsyncedKeys::default();
            if self.node.config.persistence.sync_policy == SyncPolicy::Always {
                let batches = log.unsettled(&self.store.effects.file);
                batches.for_each(|units| add_keys(&mut unsynced, units, self.commands));
            }
            LogFailure { cause: String::new(), synced: log.synced(), unsynced }
        });
        failure.cause = cause;
        state.log_faults += 1;
        // Writes that waited for the disk are now refused.
        self.release_writers();
        if matches!(fault, Fault::Sync(_)) {
            self.close_log();
        }
    }

    fn clear_log_failure(&mut self) {
        if self.node.persistence.log_failure.take().is_some() {
            tracing::warn!("the append-only file can be written again");
        }
    }
}

fn end_activity(activity: &mut Activity, what: &str, outcome: Option<&Result<(), String>>, now: Duration) {
    let duration = activity.started_at.take().map(|start| now.saturating_sub(start));
    let Some(outcome) = outcome else { return };
    match outcome {
        Ok(()) => tracing::info!("{what} is on disk, after {:.1?}", duration.unwrap_or_default()),
        Err(cause) => tracing::error!("{what} was not written: {cause}"),
    }
    activity.failures_in_a_row = if outcome.is_ok() { 0 } else { activity.failures_in_a_row + 1 };
    (activity.failure, activity.ended_at, activity.last_duration) = (outcome.clone().err(), now, duration);
}

/// Adds the keys that these units of the effect log write to.
fn add_keys(unsynced: &mut UnsyncedKeys, units: &[u8], commands: &Index) {
    let add = |words: &[&[u8]]| {
        let command = &commands.find(words).ok_or("an unknown command")?.command;
        let keys = command.keys.find(words).unwrap_or_default();
        unsynced.has_all |= keys.is_empty() && command.name != "select";
        unsynced.names.extend(keys.into_iter().map(Box::from));
        Ok(())
    };
    let is_read = storage::read_commands(units, 0, |_| true, add).is_ok();
    unsynced.has_all |= !is_read;
}
