//! Why RDB could not be read.

use crate::keyspace::DATABASES;

/// Why loading has stopped, and where.
#[derive(Debug, thiserror::Error)]
#[error("{cause}, at offset {offset}{}", key.as_ref().map_or_else(String::new, |key| format!(", in the key \"{key}\"")))]
pub(crate) struct LoadError {
    pub(super) cause: Cause,
    /// Where the record or the member starts that could not be read.
    pub(super) offset: u64,
    /// The start of the key that was being read, escaped.
    pub(super) key: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub(in crate::rdb) enum Cause {
    #[error("the data does not begin as an RDB file does")]
    NotRdb,
    #[error("RDB version {0} is newer than this server can read")]
    Version(u16),
    #[error("the data is cut short")]
    CutShort,
    #[error("the data is damaged: its checksum is wrong")]
    Checksum,
    #[error("the data is damaged: {0}")]
    Damaged(&'static str),
    #[error("the data holds {0}, which this server lacks")]
    Unsupported(String),
    #[error("the data is damaged, or holds a type that this server lacks (number {0})")]
    UnknownType(u8),
    #[error("the data has keys in database {0}, and this server has only {DATABASES} databases")]
    Database(u64),
    #[error("the data is damaged, or has a string of {0} bytes, which is longer than this server can hold")]
    LongString(u64),
}

/// Why a step did not end.
#[derive(Debug)]
pub(in crate::rdb) enum Stop {
    /// It needs at least this many more bytes.
    Short(usize),
    Failed(Box<Cause>),
}

pub(in crate::rdb) type Result<T = (), E = Stop> = std::result::Result<T, E>;

impl From<Cause> for Stop {
    #[cold]
    fn from(cause: Cause) -> Self {
        Self::Failed(Box::new(cause))
    }
}

impl From<&'static str> for Stop {
    #[cold]
    fn from(damage: &'static str) -> Self {
        Cause::Damaged(damage).into()
    }
}

/// Fails with `damage` unless the condition holds.
#[inline]
pub(super) fn ensure(condition: bool, damage: &'static str) -> Result {
    if condition { Ok(()) } else { Err(damage.into()) }
}
