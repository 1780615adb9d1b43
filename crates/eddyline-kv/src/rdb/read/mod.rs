//! Reading RDB, in every encoding that Redis 5 to 8 and Valkey write.
//!
//! The input is read in *steps*, each a record or one member of a collection. A step first reads all its fields and only
//! then changes anything, so one that finds its input cut short is simply run again when more has come.
//!
//! No length in the input decides an allocation by itself: memory is taken only for bytes that have arrived.

mod collection;
mod error;
mod input;
mod loader;
mod lzf;
mod packed;
mod stream;
mod value;

#[cfg(test)]
pub(super) use self::error::LoadError;
pub(super) use self::input::Input;
pub(crate) use self::loader::{Loaded, Loader};
pub(super) use self::value::{Begun, begin_value};
