//! What `CONFIG` can change about the keyspace.

use crate::value::Packing;

/// The keyspace's settings. The defaults are those of Redis, except that defragmentation is on and starts sooner.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    /// Zero means no limit.
    pub(crate) max_memory: u64,
    pub(crate) policy: Policy,
    /// How hard eviction looks for a good victim.
    pub(crate) samples: usize,
    pub(crate) lfu_log_factor: u32,
    /// The idle minutes that cost a key one point of frequency. Zero means never.
    pub(crate) lfu_decay_minutes: u32,
    pub(crate) defragments: bool,
    /// Defragmentation starts when resident memory exceeds the data by this many bytes, and by this share of the data.
    pub(crate) defrag_ignore_bytes: usize,
    pub(crate) defrag_threshold_percent: usize,
    pub(crate) max_string_bytes: usize,
    /// The most that one reply may take: the hard limit on a client's output.
    pub(crate) max_reply_bytes: usize,
    /// The size past which a HyperLogLog becomes dense.
    pub(crate) hll_sparse_bytes: usize,
    pub(crate) packing: Packing,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            max_memory: 0,
            policy: Policy::NoEviction,
            samples: 5,
            lfu_log_factor: 10,
            lfu_decay_minutes: 1,
            defragments: true,
            defrag_ignore_bytes: 16 << 20,
            defrag_threshold_percent: 10,
            max_string_bytes: 512 << 20,
            max_reply_bytes: usize::MAX,
            hll_sparse_bytes: 3000,
            packing: Packing::default(),
        }
    }
}

/// Which keys go when memory is full. The volatile policies take only keys that have a time to live.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Policy {
    VolatileLru,
    VolatileLfu,
    VolatileRandom,
    VolatileTtl,
    AllKeysLru,
    AllKeysLfu,
    AllKeysRandom,
    NoEviction,
}

impl Policy {
    pub(crate) const ALL: [Self; 8] = [
        Self::VolatileLru,
        Self::VolatileLfu,
        Self::VolatileRandom,
        Self::VolatileTtl,
        Self::AllKeysLru,
        Self::AllKeysLfu,
        Self::AllKeysRandom,
        Self::NoEviction,
    ];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::VolatileLru => "volatile-lru",
            Self::VolatileLfu => "volatile-lfu",
            Self::VolatileRandom => "volatile-random",
            Self::VolatileTtl => "volatile-ttl",
            Self::AllKeysLru => "allkeys-lru",
            Self::AllKeysLfu => "allkeys-lfu",
            Self::AllKeysRandom => "allkeys-random",
            Self::NoEviction => "noeviction",
        }
    }

    /// Whether entries record how often they are used, rather than how lately.
    #[inline]
    pub(crate) fn counts_uses(self) -> bool {
        matches!(self, Self::VolatileLfu | Self::AllKeysLfu)
    }

    pub(super) fn is_volatile(self) -> bool {
        matches!(self, Self::VolatileLru | Self::VolatileLfu | Self::VolatileRandom | Self::VolatileTtl)
    }
}
