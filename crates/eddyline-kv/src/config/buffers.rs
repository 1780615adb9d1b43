//! The limits on clients' buffers that follow from several settings together.

use super::{ClientMemory, Config, OutputLimit};

/// The least that `maxmemory-clients auto` allows.
const MIN_AUTOMATIC_BYTES: u64 = 256 << 20;
/// The most that a normal client may leave unread, unless `client-output-buffer-limit` names a size.
const MAX_AUTOMATIC_OUTPUT_BYTES: u64 = 1 << 30;

impl Config {
    /// The limit on all clients' unfinished and waiting commands.
    pub(crate) fn total_input_bytes(&self) -> usize {
        match self.total_query_buffer_bytes {
            0 => self.query_buffer_bytes.max(1 << 30).saturating_mul(2),
            bytes => bytes,
        }
    }

    /// `maxmemory-clients` in bytes. `u64::MAX` stands for no limit.
    pub(crate) fn total_client_bytes(&self) -> u64 {
        let max_memory = self.keyspace.max_memory;
        let bytes = match self.client_memory {
            ClientMemory::Bytes(bytes) => bytes,
            ClientMemory::Percent(percent) => max_memory / 100 * percent,
            // Input then meets its own limit first, at which the client is told why it is closed.
            ClientMemory::Automatic if max_memory == 0 => {
                (self.total_input_bytes() as u64).max(2 << 30).saturating_mul(2)
            }
            ClientMemory::Automatic => MIN_AUTOMATIC_BYTES.max(max_memory / 4),
        };
        if bytes == 0 { u64::MAX } else { bytes }
    }

    /// The limit on a normal client's output. Every redis.conf sets it to 0, so that cannot be a request for no limit.
    /// It leaves the choice to the server, which allows a reply that has all the data, and as much as all clients' buffers.
    pub(crate) fn normal_output_limit(&self) -> OutputLimit {
        let automatic = match self.keyspace.max_memory {
            0 => MAX_AUTOMATIC_OUTPUT_BYTES,
            data => {
                data.saturating_add(self.total_client_bytes().max(MIN_AUTOMATIC_BYTES)).min(MAX_AUTOMATIC_OUTPUT_BYTES)
            }
        };
        match self.output_limits.normal {
            limit @ OutputLimit { hard_bytes: 0, .. } => OutputLimit { hard_bytes: automatic as usize, ..limit },
            limit => limit,
        }
    }

    /// The limit on a replica's output. A partial resync must be able to send the whole backlog.
    pub(crate) fn replica_output_limit(&self) -> OutputLimit {
        match self.output_limits.replica {
            limit @ OutputLimit { hard_bytes: 0, .. } => limit,
            limit => OutputLimit { hard_bytes: limit.hard_bytes.max(self.replication.backlog_bytes), ..limit },
        }
    }
}
