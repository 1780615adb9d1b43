//! Starts a save or a rewrite, and tells everyone concerned how it has ended.

use std::time::Duration;
use std::{io, mem};

use super::dump::{Dump, Purpose};
use super::log::Log;
use super::{Keeper, Turn};
use crate::engine::node::persistence::Activity;
use crate::engine::{dataset, events, replication};
use crate::storage::LogWriter;

impl Turn<'_> {
    /// A first rewrite goes before a save, and that before other rewrites.
    pub(super) fn start_dump(&mut self) {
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
    pub(super) fn end_dump(&mut self, outcome: Option<io::Result<()>>) {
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
