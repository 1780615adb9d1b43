//! Capturing what the crate logs.

use std::fs;
use std::sync::OnceLock;

use tracing::Dispatch;
use tracing::level_filters::LevelFilter;

/// What `work` logs on this thread at the level INFO and above.
pub(crate) fn logged_by(work: impl FnOnce()) -> String {
    // While there is only one dispatcher, tracing asks the first thread to reach a log statement whether it is wanted,
    // and keeps the answer. That may be another test's thread, which wants nothing. With several, it asks all of them.
    static SILENT: OnceLock<[Dispatch; 2]> = OnceLock::new();
    SILENT.get_or_init(|| [(); 2].map(|()| tracing_subscriber::fmt().with_max_level(LevelFilter::OFF).into()));
    let file = tempfile::NamedTempFile::new().unwrap();
    let logger = tracing_subscriber::fmt().without_time().with_level(false).with_target(false);
    tracing::subscriber::with_default(logger.with_writer(file.reopen().unwrap()).finish(), work);
    fs::read_to_string(file).unwrap()
}
