//! What follows when the append-only file cannot be written or synced: writes are refused until it can.

use std::io;

use super::Turn;
use super::log::Fault;
use crate::config::SyncPolicy;
use crate::engine::context::Index;
use crate::engine::node::persistence::{LogFailure, UnsyncedKeys};
use crate::storage;

impl Turn<'_> {
    pub(super) fn fail_log(&mut self, fault: Fault) {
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
            LogFailure {
                cause: String::new(),
                reached: log.reached(self.node.config.persistence.sync_policy),
                unsynced,
            }
        });
        failure.cause = cause;
        state.log_faults += 1;
        // Writes that waited for the disk are now refused.
        self.release_writers();
        if matches!(fault, Fault::Sync(_)) {
            self.close_log();
        }
    }

    pub(super) fn clear_log_failure(&mut self) {
        if self.node.persistence.log_failure.take().is_some() {
            tracing::warn!("the append-only file can be written again");
        }
    }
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
