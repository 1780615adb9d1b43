//! A shutdown's steps: hold writes, let replicas catch up, sync the append-only file, take a snapshot, and give up the
//! files.

use std::time::Duration;

use super::Turn;
use super::jobs::{Lane, Pending};
use crate::config::ShutdownOptions;
use crate::engine::node::clients::Close;
use crate::engine::node::persistence::RETRY_DELAY;
use crate::engine::node::replication::Phase;
use crate::engine::node::shutdown::{Insistence, Shutdown, ShutdownStep};
use crate::engine::{Engine, replication};

impl Engine {
    /// Starts a shutdown for SIGINT, or else for SIGTERM. If the data cannot be saved, the server serves on and tries
    /// again.
    pub(crate) fn shut_down_for_signal(&mut self, is_interrupt: bool) {
        let settings = &self.node.config.persistence;
        let options = if is_interrupt { settings.on_sigint } else { settings.on_sigterm };
        self.shut_down(options, Insistence::Retry);
    }

    /// Starts a shutdown because the connections are being closed, unless that is for one which has ended.
    pub(crate) fn shut_down_finally(&mut self) {
        let options = self.node.persistence.shutdown.as_ref().map(|shutdown| shutdown.options);
        self.shut_down(options.unwrap_or_default(), Insistence::Stop);
    }

    /// How a shutdown went, once it has put on disk all that it will.
    #[inline]
    pub(crate) fn shutdown_outcome(&self) -> Option<Result<(), &str>> {
        self.node.persistence.shutdown.as_ref().filter(|shutdown| shutdown.step == ShutdownStep::Done)?;
        Some(self.keeper.as_ref()?.stop_failure.as_deref().map_or(Ok(()), Err))
    }

    fn shut_down(&mut self, options: ShutdownOptions, insistence: Insistence) {
        if !self.node.persistence.is_poisoned {
            self.node.persistence.shut_down(options, insistence);
        }
    }
}

impl Turn<'_> {
    /// Takes as many steps as it can without waiting.
    pub(super) fn advance_shutdown(&mut self) {
        while let Some(&Shutdown { options, step, .. }) = self.node.persistence.shutdown.as_ref()
            && let Some(next) = self.next_step(options, step)
        {
            self.has_news = true;
            match (next, &mut self.node.persistence.shutdown) {
                (Ok(next), Some(shutdown)) => shutdown.step = next,
                (Ok(_), None) => {}
                (Err(cause), _) => self.fail_shutdown(cause),
            }
        }
        if self.is_stopping() && (self.node.persistence.save.is_wanted || self.node.persistence.rewrite.is_wanted) {
            self.drop_syncing_replicas();
        }
    }

    /// Whether a shutdown is making an attempt, or has ended.
    pub(super) fn is_stopping(&self) -> bool {
        let shutdown = self.node.persistence.shutdown.as_ref();
        shutdown.is_some_and(|shutdown| !matches!(shutdown.step, ShutdownStep::AwaitingRetry(_)))
    }

    pub(super) fn is_syncing_for_shutdown(&self) -> bool {
        matches!(self.node.persistence.shutdown, Some(Shutdown { step: ShutdownStep::Syncing { .. }, .. }))
    }

    /// A write that came after the last sync or snapshot would be acknowledged and lost, and so would one that replicas
    /// miss.
    pub(super) fn shutdown_holds_writes(&self) -> bool {
        let writes = self.node.persistence.shutdown.as_ref().is_some_and(|it| self.node.shutdown_writes(it.options));
        self.node.persistence.is_poisoned
            || ((writes || !self.node.replication.replicas.is_empty()) && self.is_stopping())
    }

    /// `None` while `step` is unfinished.
    fn next_step(&mut self, options: ShutdownOptions, step: ShutdownStep) -> Option<Result<ShutdownStep, String>> {
        match step {
            ShutdownStep::AwaitingRetry(failed_at) => {
                (self.node.now.abs_diff(failed_at) >= RETRY_DELAY).then_some(Ok(ShutdownStep::Asked))
            }
            ShutdownStep::Asked => Some(Ok(self.begin_awaiting_replicas(options))),
            ShutdownStep::AwaitingReplicas { offset, since } => {
                let timeout = Duration::from_secs(self.node.config.persistence.shutdown_timeout_seconds);
                let mut replicas = self.node.replication.replicas.values().filter(|replica| replica.is_online());
                let lags =
                    replicas.any(|replica| !replica.offer.predates_offsets && replica.applied.unwrap_or(0) < offset);
                if lags && self.node.now.abs_diff(since) < timeout {
                    return None;
                }
                let next = self.begin_syncing(options)?;
                if lags {
                    tracing::warn!("stopping, though a replica has not confirmed the latest writes");
                }
                Some(Ok(next))
            }
            ShutdownStep::Syncing { position, faults } => {
                Some(self.sync_outcome(position, faults)?.map(|()| self.begin_saving(options)))
            }
            ShutdownStep::Saving => {
                let failure = (!self.node.persistence.save.is_pending()).then(|| self.keeper.save_failure.clone())?;
                Some(failure.map_or_else(|| Ok(self.begin_closing()), Err))
            }
            ShutdownStep::Closing => {
                self.keeper.closing.retain_mut(|last_job| Pending::take_ended(last_job).is_none());
                self.keeper.closing.is_empty().then(|| {
                    self.keeper.folder.unlock();
                    Ok(ShutdownStep::Done)
                })
            }
            ShutdownStep::Done => {
                let state = &mut self.node.persistence;
                let asked = state.shutdown.iter_mut().flat_map(|shutdown| shutdown.clients.drain(..));
                let waiting = asked.chain(state.held_writers.drain(..)).chain(state.savers.drain(..));
                waiting.for_each(|held| self.node.clients.close_held(held));
                None
            }
        }
    }

    fn begin_awaiting_replicas(&mut self, options: ShutdownOptions) -> ShutdownStep {
        replication::send_effects(self.store, self.node);
        let are_links_closing =
            self.node.persistence.shutdown.as_ref().is_some_and(|it| it.insistence == Insistence::Stop);
        let waits = !options.contains(ShutdownOptions::NOW) && !are_links_closing;
        let replication = &mut self.node.replication;
        replication.wants_acknowledgements |= waits;
        ShutdownStep::AwaitingReplicas {
            offset: if waits { replication.history.offset } else { 0 },
            since: self.node.now,
        }
    }

    /// A full sync could keep the snapshot that a shutdown needs from starting for as long as it likes.
    fn drop_syncing_replicas(&mut self) {
        for (&client, replica) in &self.node.replication.replicas {
            let takes_snapshot = !matches!(replica.phase, Phase::Loading | Phase::Online);
            if takes_snapshot && self.node.clients[client].closing().is_none() {
                self.node.clients.close(client, Close::Abort);
                self.has_news = true;
            }
        }
    }

    fn begin_syncing(&mut self, options: ShutdownOptions) -> Option<ShutdownStep> {
        let is_on = self.node.config.persistence.is_append_only;
        let is_busy = self.node.scripts.is_busy();
        if is_busy && self.node.shutdown_writes(options) && !options.contains(ShutdownOptions::NOSAVE) {
            return None;
        }
        // Until its first rewrite has ended, the append-only file does not hold the data.
        let needs_rewrite = is_on && !self.is_log_installed() && !is_busy && !self.node.persistence.is_poisoned;
        if !(needs_rewrite && self.store.effects.file.is_on()) {
            self.end_dump(None);
        }
        let state = &mut self.node.persistence;
        (state.save.is_wanted, state.rewrite.is_wanted) = (false, needs_rewrite && !state.rewrite.is_running());
        let step = ShutdownStep::Syncing { position: self.store.effects.file.position(), faults: state.log_faults };
        Some(if needs_rewrite || self.is_log_installed() { step } else { self.begin_saving(options) })
    }

    /// `faults` is how many there had been when the step began.
    fn sync_outcome(&self, position: u64, faults: u64) -> Option<Result<(), String>> {
        let state = &self.node.persistence;
        match (&self.keeper.log, &state.log_failure) {
            _ if !self.node.config.persistence.is_append_only => Some(Ok(())),
            (Some(log), _) if log.is_installed && log.synced() >= position => Some(Ok(())),
            (_, Some(failure)) if state.log_faults > faults => Some(Err(failure.cause.clone())),
            (None, _) if !state.rewrite.is_pending() => {
                Some(Err(state.rewrite.failure.clone().unwrap_or_else(|| "the data was replaced meanwhile".into())))
            }
            _ => None,
        }
    }

    fn begin_saving(&mut self, options: ShutdownOptions) -> ShutdownStep {
        if !self.node.shutdown_saves(options) {
            return self.begin_closing();
        }
        self.node.persistence.save.is_wanted = true;
        ShutdownStep::Saving
    }

    fn begin_closing(&mut self) -> ShutdownStep {
        self.end_dump(None);
        self.close_log();
        let state = &mut self.node.persistence;
        (state.save.is_wanted, state.rewrite.is_wanted) = (false, false);
        if state.is_poisoned {
            self.keeper.stop_failure = Some("a command panicked in the middle of a write".into());
        }
        if state.save.count + state.rewrite.count > 0 || self.node.config.persistence.is_append_only {
            self.keeper.closing = Lane::ALL.map(|lane| Some(self.keeper.workers.run(lane, || Ok(())))).into();
        }
        ShutdownStep::Closing
    }

    fn fail_shutdown(&mut self, cause: String) {
        let Some(&Shutdown { options, insistence, step, .. }) = self.node.persistence.shutdown.as_ref() else { return };
        let is_forced = options.intersects(ShutdownOptions::FORCE | ShutdownOptions::NOSAVE);
        let next = if is_forced || insistence == Insistence::Stop {
            tracing::error!("stopping, though the latest data is not on disk: {cause}");
            if !is_forced {
                self.keeper.stop_failure = Some(format!("the latest data is not on disk: {cause}"));
            }
            Some(if step == ShutdownStep::Saving { self.begin_closing() } else { self.begin_saving(options) })
        } else {
            let retries = insistence == Insistence::Retry;
            let advice = if retries { "It tries again in 5 s; a second signal" } else { "SHUTDOWN NOSAVE" };
            tracing::error!(
                "the server serves on, since its data is not on disk: {cause}. {advice} ends it regardless."
            );
            self.node.refuse_shutdown();
            retries.then_some(ShutdownStep::AwaitingRetry(self.node.now))
        };
        let shutdown = &mut self.node.persistence.shutdown;
        *shutdown = shutdown.take().zip(next).map(|(shutdown, step)| Shutdown { step, ..shutdown });
    }
}
