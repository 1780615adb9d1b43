//! Counters that one loop writes and any thread reads.

use std::sync::atomic::{AtomicU64, Ordering};

/// A counter with one writer, which therefore needs no locked instruction.
#[derive(Debug, Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub(crate) fn add(&self, amount: u64) {
        self.0.store(self.0.load(Ordering::Relaxed) + amount, Ordering::Relaxed);
    }
}

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// What a loop has done since it was made.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct LoopStats {
            $($(#[$doc])* pub $name: u64,)*
        }

        /// Aligned so that the loop's writes do not disturb the cache lines that posting threads use.
        #[derive(Debug, Default)]
        #[repr(align(128))]
        pub(crate) struct Counters {
            $(pub(crate) $name: Counter,)*
        }

        impl Counters {
            pub(super) fn read(&self) -> LoopStats {
                LoopStats { $($name: self.$name.0.load(Ordering::Relaxed),)* }
            }
        }
    };
}

counters! {
    /// Turns taken.
    turns,
    /// Completions that the driver reported.
    completions,
    /// Posted tasks run and futures polled.
    tasks,
    /// Timers fired.
    timers,
    /// Times that the poller was replaced.
    rebuilds,
    /// Panics contained.
    panics,
    /// Channels closed.
    channels_closed,
    /// Channels opened.
    channels_opened,
    /// Bytes that channels received.
    bytes_received,
    /// Bytes that channels sent.
    bytes_sent,
}

impl LoopStats {
    /// How many channels are open.
    pub fn open_channels(&self) -> u64 {
        self.channels_opened.saturating_sub(self.channels_closed)
    }
}
