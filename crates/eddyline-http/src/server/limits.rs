//! The bounds on what one client may send, and on how long it may take.

use std::time::Duration;

use crate::request::DEFAULT_MAX_BODY_BYTES;

/// The bounds on one connection. Change some and take the rest with `..Limits::default()`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The longest request head; past it comes 414 or 431. 64 KiB by default.
    pub max_head_bytes: usize,
    /// The longest body that is gathered in memory; past it comes 413. Streamed bodies have no limit. 16 MiB by default.
    pub max_body_bytes: usize,
    /// How much the bodies that one HTTP/2 connection gathers may hold together, until their responses start. Past it
    /// one at a time goes on and the others wait; those of up to 64 KiB never do. 32 MiB by default.
    pub max_gathered_bytes: usize,
    /// How many requests an HTTP/2 connection may have open; more are refused. 200 by default.
    pub max_streams: u32,
    /// How long a head may take: from the accept for the first, else from its first byte. Then comes 408. 30 s by
    /// default.
    pub head_timeout: Duration,
    /// How long each KiB of a request body may take. Then comes 408. It does not apply while a response is streaming,
    /// nor to an HTTP/2 body of no declared length that is read as a stream. 60 s by default.
    pub body_timeout: Duration,
    /// How long a connection may wait between requests. 75 s by default, which outlasts the usual load balancers.
    pub idle_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_head_bytes: 64 << 10,
            max_body_bytes: DEFAULT_MAX_BODY_BYTES,
            max_gathered_bytes: 32 << 20,
            max_streams: 200,
            head_timeout: Duration::from_secs(30),
            body_timeout: Duration::from_secs(60),
            idle_timeout: Duration::from_secs(75),
        }
    }
}
