//! Capturing what the crate logs.

use std::fs;

/// What `work` logs on this thread at the level INFO and above.
pub(crate) fn logged_by(work: impl FnOnce()) -> String {
    // While there is only one dispatcher, tracing asks the first thread to reach a log statement whether it is wanted,
    // and keeps the answer. That may be another test's thread, which wants nothing.
    let _second_dispatcher = tracing::Dispatch::new(tracing_subscriber::registry());
    let file = tempfile::NamedTempFile::new().unwrap();
    let logger = tracing_subscriber::fmt().without_time().with_level(false).with_target(false);
    tracing::subscriber::with_default(logger.with_writer(file.reopen().unwrap()).finish(), work);
    fs::read_to_string(file).unwrap()
}
