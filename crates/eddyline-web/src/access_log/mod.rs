//! The access log: a line for each response, written when that has ended.

mod entry;
mod file;

pub(crate) use self::entry::Entry;
pub(crate) use self::file::LogFile;
use crate::config::LogFormat;

#[derive(Clone)]
pub(crate) struct AccessLog {
    pub(crate) file: LogFile,
    pub(crate) format: LogFormat,
}
