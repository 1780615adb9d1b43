//! The settings that say what is kept on disk, and when.

use std::path::Path;

use super::values::{Choice, Text};
use crate::storage::Names;

#[derive(Clone, Debug)]
pub(crate) struct Persistence {
    pub(crate) save_points: Vec<SavePoint>,
    pub(crate) stops_writes_on_save_error: bool,
    pub(crate) is_append_only: bool,
    pub(crate) sync_policy: SyncPolicy,
    pub(crate) loads_torn_log: bool,
    /// Zero switches automatic rewrites off.
    pub(crate) rewrite_growth_percent: u64,
    pub(crate) rewrite_min_bytes: u64,
    pub(crate) on_sigint: ShutdownOptions,
    pub(crate) on_sigterm: ShutdownOptions,
    /// How long a shutdown waits for replicas to catch up.
    pub(crate) shutdown_timeout_seconds: u64,
    pub(crate) names: Names,
    /// Whether the server may touch `dir` at all. Inside another program it may only if its first settings say so.
    pub(crate) uses_files: bool,
}

impl Default for Persistence {
    fn default() -> Self {
        Self {
            save_points: Vec::new(),
            stops_writes_on_save_error: true,
            is_append_only: false,
            sync_policy: SyncPolicy::EverySecond,
            loads_torn_log: true,
            rewrite_growth_percent: 100,
            rewrite_min_bytes: 64 << 20,
            on_sigint: ShutdownOptions::default(),
            on_sigterm: ShutdownOptions::default(),
            shutdown_timeout_seconds: 10,
            names: Names {
                snapshot: "dump.rdb".into(),
                log_folder: "appendonlydir".into(),
                log: "appendonly.aof".into(),
            },
            uses_files: false,
        }
    }
}

impl Persistence {
    /// What redis-server does when it is told nothing.
    pub(super) fn of_redis() -> Self {
        let points = [(3600, 1), (300, 100), (60, 10_000)].map(|(seconds, changes)| SavePoint { seconds, changes });
        Self { save_points: points.to_vec(), uses_files: true, ..Self::default() }
    }

    /// Whether the server takes snapshots by itself.
    pub(crate) fn saves(&self) -> bool {
        !self.save_points.is_empty()
    }

    /// Whether the server writes files by itself.
    pub(crate) fn keeps_data(&self) -> bool {
        self.saves() || self.is_append_only
    }
}

/// A snapshot is due once this long has passed since the last, and this many changes have been made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SavePoint {
    pub(crate) seconds: u64,
    pub(crate) changes: u64,
}

impl Text for Vec<SavePoint> {
    fn read(&mut self, text: &str) -> Result<(), String> {
        let invalid = "Invalid save parameters: give pairs of seconds and changes, or \"\" for none";
        let numbers = text.split_whitespace().map(str::parse).collect::<Result<Vec<u64>, _>>().map_err(|_| invalid)?;
        *self = match numbers.as_chunks() {
            (pairs, []) if pairs.iter().all(|[seconds, _]| *seconds > 0) => {
                pairs.iter().map(|&[seconds, changes]| SavePoint { seconds, changes }).collect()
            }
            _ => return Err(invalid.into()),
        };
        Ok(())
    }

    fn show(&self) -> String {
        self.iter().map(|point| format!("{} {}", point.seconds, point.changes)).collect::<Vec<_>>().join(" ")
    }
}

/// `appendfsync`: when the append-only file is synced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SyncPolicy {
    /// Before any client can see a write's effect.
    Always,
    EverySecond,
    /// When the kernel chooses.
    Never,
}

impl Choice for SyncPolicy {
    fn choices() -> impl Iterator<Item = (&'static str, Self)> {
        [("everysec", Self::EverySecond), ("always", Self::Always), ("no", Self::Never)].into_iter()
    }
}

bitflags::bitflags! {
    /// The words of `SHUTDOWN`, `shutdown-on-sigint` and `shutdown-on-sigterm`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(crate) struct ShutdownOptions: u8 {
        /// Take a snapshot even without save points.
        const SAVE = 1;
        const NOSAVE = 1 << 1;
        /// Do not wait for replicas.
        const NOW = 1 << 2;
        /// Stop even if the data cannot be written.
        const FORCE = 1 << 3;
    }
}

impl ShutdownOptions {
    /// `None` if a word is unknown, or contradicts another.
    pub(crate) fn parse<'a>(words: impl IntoIterator<Item = &'a [u8]>) -> Option<Self> {
        let option = |word: &[u8]| Self::from_name(str::from_utf8(&word.to_ascii_uppercase()).ok()?);
        words.into_iter().map(option).collect::<Option<Self>>().filter(|all| !all.contains(Self::SAVE | Self::NOSAVE))
    }
}

impl Text for ShutdownOptions {
    fn read(&mut self, text: &str) -> Result<(), String> {
        let words = text.split_whitespace().filter(|word| !word.eq_ignore_ascii_case("default"));
        *self = Self::parse(words.map(str::as_bytes))
            .ok_or("argument(s) must be one of the following: default, save or nosave, now, force")?;
        Ok(())
    }

    fn show(&self) -> String {
        let words: Vec<_> = self.iter_names().map(|(name, _)| name.to_ascii_lowercase()).collect();
        if words.is_empty() { "default".to_owned() } else { words.join(" ") }
    }
}

/// A name within `dir`. The second argument is the setting's name.
pub(super) fn file_name(text: &str, setting: &str) -> Result<String, String> {
    let is_bare = Path::new(text).file_name().is_some_and(|name| name == text);
    if is_bare { Ok(text.to_owned()) } else { Err(format!("{setting} can't be a path, just a filename; see `dir`")) }
}
