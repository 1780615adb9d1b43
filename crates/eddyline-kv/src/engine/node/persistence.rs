//! What commands know of the server's files, and what they have asked for. `engine::persistence` does the work.

use std::collections::BTreeSet;
use std::time::Duration;

use super::held::HeldReply;
use super::shutdown::Shutdown;
use crate::config::{Config, SyncPolicy};
use crate::effects::EffectLog;
use crate::error::Error;

/// The wait after a save or a rewrite has failed, before the server tries again by itself.
pub(in crate::engine) const RETRY_DELAY: Duration = Duration::from_secs(5);

const SAVE_FAILED: &str = "MISCONF Redis is configured to save RDB snapshots, but it's currently unable to persist to \
    disk. Commands that may modify the data set are disabled, because this instance is configured to report errors \
    during writes if RDB snapshotting fails (stop-writes-on-bgsave-error option).";

#[derive(Debug, Default)]
pub(in crate::engine) struct Persistence {
    pub(in crate::engine) save: Activity,
    pub(in crate::engine) rewrite: Activity,
    /// Clients in `SAVE` whose snapshot has not started.
    pub(in crate::engine) savers: Vec<HeldReply>,
    /// The save that is running was asked for with `SAVE`.
    pub(in crate::engine) is_for_savers: bool,
    /// The moment of the last successful save, or else of the start, and the store's count of changes in its data.
    pub(in crate::engine) saved_at: Duration,
    pub(in crate::engine) saved_changes: u64,
    /// A save has succeeded since the start.
    pub(in crate::engine) has_saved: bool,
    /// A snapshot is due whatever the save points say, since the data was emptied or replaced.
    pub(in crate::engine) is_snapshot_obsolete: bool,
    /// The append-only file is not what the effect log continues any more.
    pub(in crate::engine) is_log_obsolete: bool,
    pub(in crate::engine) log_failure: Option<LogFailure>,
    /// How many attempts to write or sync it have failed.
    pub(in crate::engine) log_faults: u64,
    pub(in crate::engine) log_sizes: LogSizes,
    /// Writes must wait: the disk is far behind, or a shutdown is putting the last of the data on it.
    pub(in crate::engine) holds_writes: bool,
    /// Clients whose next command waits for that to end.
    pub(in crate::engine) held_writers: Vec<HeldReply>,
    pub(in crate::engine) shutdown: Option<Shutdown>,
    /// A command has panicked in the middle of a write, so the data in memory is of no more use.
    pub(in crate::engine) is_poisoned: bool,
    /// The client command that is running has begun to write.
    pub(in crate::engine) is_writing: bool,
    /// The append-only file that was loaded lacks writes, by a script's choice.
    pub(in crate::engine) has_loaded_gap: bool,
    /// How many keys the files gave at the start, and how many more that had expired.
    pub(in crate::engine) loaded_keys: usize,
    pub(in crate::engine) expired_at_load: u64,
}

/// The state of saves, or of rewrites.
#[derive(Debug, Default)]
pub(in crate::engine) struct Activity {
    /// It is to start as soon as no other snapshot is being taken.
    pub(in crate::engine) is_wanted: bool,
    pub(in crate::engine) started_at: Option<Duration>,
    pub(in crate::engine) ended_at: Duration,
    pub(in crate::engine) last_duration: Option<Duration>,
    /// Why the last one failed.
    pub(in crate::engine) failure: Option<String>,
    pub(in crate::engine) failures_in_a_row: u32,
    /// How many have been started.
    pub(in crate::engine) count: u64,
}

/// Why the append-only file is not being written.
#[derive(Debug)]
pub(in crate::engine) struct LogFailure {
    pub(in crate::engine) cause: String,
    /// The position in the effect log up to which it had been written, or under `always` synced.
    pub(in crate::engine) reached: u64,
    /// The keys that writes have changed in memory alone, while `appendfsync` was `always`.
    pub(in crate::engine) unsynced: UnsyncedKeys,
}

#[derive(Debug, Default)]
pub(in crate::engine) struct UnsyncedKeys {
    pub(in crate::engine) names: BTreeSet<Box<[u8]>>,
    /// One of the writes was to no key in particular, as `FLUSHALL` is.
    pub(in crate::engine) has_all: bool,
}

/// The append-only file's sizes, in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::engine) struct LogSizes {
    pub(in crate::engine) current: u64,
    pub(in crate::engine) after_rewrite: u64,
    pub(in crate::engine) unwritten: u64,
    pub(in crate::engine) is_syncing: bool,
}

impl Activity {
    pub(in crate::engine) fn is_running(&self) -> bool {
        self.started_at.is_some()
    }

    pub(in crate::engine) fn is_pending(&self) -> bool {
        self.is_wanted || self.is_running()
    }
}

impl Persistence {
    /// Whether [`Self::write_refusal`] may have something to say.
    #[inline]
    pub(in crate::engine) fn has_failure(&self) -> bool {
        self.log_failure.is_some() | self.save.failure.is_some()
    }

    /// The error for a write, while the data cannot be put on disk.
    #[cold]
    pub(in crate::engine) fn write_refusal(&self, config: &Config) -> Option<Error> {
        let settings = &config.persistence;
        match (&self.log_failure, &self.save.failure) {
            (Some(failure), _) if settings.is_append_only => Some(failure.reply().into()),
            (_, Some(cause)) if settings.saves() && settings.stops_writes_on_save_error => {
                Some(format!("{SAVE_FAILED} The cause: {cause}").into())
            }
            _ => None,
        }
    }

    /// The error for a read that could show a write which should have been synced first. No `keys` means any key.
    #[cold]
    pub(in crate::engine) fn read_refusal(&self, config: &Config, keys: &[&[u8]]) -> Option<Error> {
        let is_strict = config.persistence.is_append_only && config.persistence.sync_policy == SyncPolicy::Always;
        let failure = self.log_failure.as_ref().filter(|_| is_strict)?;
        let UnsyncedKeys { names, has_all } = &failure.unsynced;
        let may_show =
            *has_all || (keys.is_empty() && !names.is_empty()) || keys.iter().any(|key| names.contains(*key));
        may_show.then(|| failure.reply().into())
    }

    /// Notes that the keyspace has been given other data, with no effect logged. The files must start afresh.
    pub(in crate::engine) fn data_was_replaced(&mut self, effects: &mut EffectLog) {
        effects.file.turn_off();
        effects.synced = None;
        (self.is_snapshot_obsolete, self.is_log_obsolete) = (true, true);
    }
}

impl LogFailure {
    pub(in crate::engine) fn reply(&self) -> String {
        format!("MISCONF Errors writing to the AOF file: {}", self.cause)
    }
}
