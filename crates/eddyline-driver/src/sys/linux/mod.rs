//! The calls that only Linux has.

pub(crate) mod child;
mod control;
pub(crate) mod datagram;
pub(crate) mod disk;
pub(crate) mod memory;
pub(crate) mod notify;
pub(super) mod passing;
pub(crate) mod stream;
pub(crate) mod thread;

/// The most descriptors that a process may have open where its hard limit is "none".
pub(crate) const MAX_DESCRIPTORS: u64 = 1 << 20;
/// What the readiness driver waits with.
pub(crate) const POLLER: &str = "epoll";
