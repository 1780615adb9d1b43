//! The keys and their values.

/// Every database.
#[derive(Debug, Default)]
pub(crate) struct Keyspace;

/// The type of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    List,
}
