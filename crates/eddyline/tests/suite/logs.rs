//! Capturing what the crate logs.

use std::fs;

/// What `work` logs on this thread at the level INFO and above.
pub(crate) fn logged_by(work: impl FnOnce()) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    let logger = tracing_subscriber::fmt().without_time().with_level(false).with_target(false);
    tracing::subscriber::with_default(logger.with_writer(file.reopen().unwrap()).finish(), work);
    fs::read_to_string(file).unwrap()
}
