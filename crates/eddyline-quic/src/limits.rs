//! The bounds on one connection.

use std::sync::Arc;
use std::time::Duration;

use quinn_proto::{TransportConfig, VarInt};

use crate::raw::{FIRST_WINDOW_BYTES, STREAM_WINDOW_BYTES};

/// The bounds on one connection. Change some and take the rest with `..Limits::default()`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// How many two-way streams the peer may have open; it waits to open more. 200 by default.
    pub max_streams: u32,
    /// How long a connection may go without a packet from the peer, unless the peer asks for less. While a stream is
    /// open, pings keep a live peer from being silent. 30 s by default.
    pub idle_timeout: Duration,
    /// How much the unreliable datagrams that wait may take, in each direction; past it the oldest are dropped. With 0
    /// there are no datagrams. 128 KiB by default.
    pub datagram_buffer_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_streams: 200, idle_timeout: Duration::from_secs(30), datagram_buffer_bytes: 128 << 10 }
    }
}

impl Limits {
    pub(crate) fn transport(&self, max_one_way_streams: u32) -> Arc<TransportConfig> {
        let mut config = TransportConfig::default();
        config
            .max_concurrent_bidi_streams(self.max_streams.into())
            .max_concurrent_uni_streams(max_one_way_streams.into())
            .max_idle_timeout(self.idle_timeout.try_into().ok())
            .stream_receive_window(VarInt::from_u32(STREAM_WINDOW_BYTES as u32))
            .receive_window(VarInt::from_u32(FIRST_WINDOW_BYTES as u32))
            .send_window(FIRST_WINDOW_BYTES as u64)
            .datagram_receive_buffer_size(Some(self.datagram_buffer_bytes).filter(|&bytes| bytes > 0))
            .datagram_send_buffer_size(self.datagram_buffer_bytes);
        Arc::new(config)
    }

    /// How long a connection with open streams may be quiet before it pings. Few peers time out sooner than in 30 s.
    pub(crate) fn ping_period(&self) -> Duration {
        (self.idle_timeout / 3).clamp(Duration::from_millis(10), Duration::from_secs(10))
    }
}
