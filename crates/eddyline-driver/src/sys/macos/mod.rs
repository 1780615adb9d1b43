//! What macOS has in place of the calls that only Linux has.

mod append;
pub(crate) mod child;
pub(crate) mod datagram;
pub(crate) mod disk;
pub(crate) mod memory;
pub(crate) mod notify;
mod partial;
pub(super) mod passing;
pub(crate) mod stream;
pub(crate) mod thread;

/// The most descriptors that a process may have open where its hard limit is "none".
pub(crate) const MAX_DESCRIPTORS: u64 = 10_240;
/// What the readiness driver waits with.
pub(crate) const POLLER: &str = "kqueue";
