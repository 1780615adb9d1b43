//! The bounds on one channel.

use std::time::Duration;

/// The bounds on one channel. Change some and take the rest with `..Limits::default()`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// A backlog above this makes the channel unwritable. 128 KiB by default.
    pub high_water_bytes: u64,
    /// A backlog of this or less makes it writable again. 32 KiB by default.
    pub low_water_bytes: u64,
    /// A write to a channel whose backlog is already above this closes it. File regions do not count, and one message
    /// of any size fits. 64 MiB by default.
    pub max_backlog_bytes: u64,
    /// More input on top of this many undecoded bytes closes the channel. 64 MiB by default.
    pub max_unread_bytes: usize,
    /// A channel whose output waits this long, with none of it taken by the peer, is reset. 60 s by default.
    pub stall_timeout: Duration,
    /// How long a closing channel that has sent everything discards input, waiting for the peer to close as well.
    /// Closing over unread input would reset the connection, which can destroy the last reply. It waits longer
    /// while the peer is still taking that reply from the kernel. 2 s by default.
    pub linger: Duration,
    /// A lingering channel that has discarded more than this closes at once. 64 MiB by default.
    pub max_linger_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            high_water_bytes: 128 << 10,
            low_water_bytes: 32 << 10,
            max_backlog_bytes: 64 << 20,
            max_unread_bytes: 64 << 20,
            stall_timeout: Duration::from_secs(60),
            linger: Duration::from_secs(2),
            max_linger_bytes: 64 << 20,
        }
    }
}
