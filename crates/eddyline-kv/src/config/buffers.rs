//! The limits on clients' buffers: how they are spelled, and what follows from several settings together.

use super::Config;
use super::values::{Text, bytes, integer};

/// The least that `maxmemory-clients auto` allows.
const MIN_AUTOMATIC_BYTES: u64 = 256 << 20;
/// The most that a normal client may leave unread, unless `client-output-buffer-limit` names a size.
const MAX_AUTOMATIC_OUTPUT_BYTES: u64 = 1 << 30;

/// How much may wait to be sent to one client. Zero means no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct OutputLimit {
    pub(crate) hard_bytes: usize,
    /// It may be exceeded for `soft_seconds`.
    pub(crate) soft_bytes: usize,
    pub(crate) soft_seconds: u64,
}

impl OutputLimit {
    #[inline]
    pub(crate) fn is_exceeded_by(&self, bytes: usize) -> bool {
        bytes > self.hard_bytes && self.hard_bytes != 0
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct OutputLimits {
    pub(crate) normal: OutputLimit,
    pub(crate) replica: OutputLimit,
    pub(crate) pubsub: OutputLimit,
}

/// `maxmemory-clients`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ClientMemory {
    /// A limit that follows from other settings.
    Automatic,
    /// Zero means no limit.
    Bytes(u64),
    /// A share of `maxmemory`.
    Percent(u64),
}

impl Text for ClientMemory {
    fn read(&mut self, text: &str) -> Result<(), String> {
        let invalid = |_| "argument must be a memory or percent value";
        *self = match text.strip_suffix('%').map(|percent| integer(percent, 0..=i64::MAX)) {
            Some(Ok(101..)) => return Err("percentage argument must be less or equal to 100".to_owned()),
            Some(percent) => Self::Percent(percent.map_err(invalid)?),
            None if text.eq_ignore_ascii_case("auto") => Self::Automatic,
            None => Self::Bytes(bytes(text, 0..=i64::MAX).map_err(invalid)?),
        };
        Ok(())
    }

    fn show(&self) -> String {
        match self {
            Self::Automatic => "auto".to_owned(),
            Self::Bytes(bytes) => bytes.to_string(),
            Self::Percent(percent) => format!("{percent}%"),
        }
    }
}

impl Text for OutputLimits {
    fn read(&mut self, text: &str) -> Result<(), String> {
        for group in text.split_whitespace().collect::<Vec<_>>().chunks(4) {
            let [class, hard, soft, seconds] = group else {
                return Err("Wrong number of arguments in buffer limit configuration.".to_owned());
            };
            let limit = OutputLimit {
                hard_bytes: bytes(hard, 0..=i64::MAX)?,
                soft_bytes: bytes(soft, 0..=i64::MAX)?,
                soft_seconds: integer(seconds, 0..=i64::MAX)?,
            };
            match class.to_ascii_lowercase().as_str() {
                "normal" => self.normal = limit,
                "pubsub" => self.pubsub = limit,
                "replica" | "slave" => self.replica = limit,
                _ => return Err("Invalid client class specified in buffer limit configuration.".to_owned()),
            }
        }
        Ok(())
    }

    fn show(&self) -> String {
        let show = |limit: OutputLimit| format!("{} {} {}", limit.hard_bytes, limit.soft_bytes, limit.soft_seconds);
        format!("normal {} slave {} pubsub {}", show(self.normal), show(self.replica), show(self.pubsub))
    }
}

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
