//! The crate's behaviour, through its public API.

mod codec;
mod router;
