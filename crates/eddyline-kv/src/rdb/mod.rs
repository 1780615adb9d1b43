//! RDB, the format in which Redis keeps its data in a file, sends it to a replica, and answers `DUMP`.
//!
//! ```text
//! file     "REDIS" version:4 record... END checksum:8
//! record   an opcode with its operands, or: type key value
//! ```
//!
//! Nothing here does I/O. A [`Snapshot`] turns the keyspace of one moment into chunks of bytes, a [`Loader`] is fed
//! bytes and builds a keyspace, and [`payload`] does the same for single values.

mod format;
pub(crate) mod payload;
mod read;
#[cfg(test)]
pub(crate) mod tests;
mod write;

pub(crate) use self::read::{Loaded, Loader};
pub(crate) use self::write::{Feed, Snapshot};
