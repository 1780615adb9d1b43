//! The log, which goes to standard error.

use tracing::level_filters::LevelFilter;

pub(crate) fn start(level: LevelFilter) {
    tracing_subscriber::fmt().with_max_level(level).with_target(false).with_writer(std::io::stderr).init();
}
