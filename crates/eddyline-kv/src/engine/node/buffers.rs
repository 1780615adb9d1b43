//! The account of one client's buffers, most of which its connection holds, perhaps on another thread.

use std::time::Duration;

use crate::resp::Writer;

/// A connection need not report a change smaller than this, so less output than this counts as none.
pub(crate) const REPORT_STEP_BYTES: usize = 16 << 10;

/// What a connection knows of its buffers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct BufferReport {
    /// All the output that has left for the peer, since the connection opened.
    pub(crate) sent_bytes: u64,
    /// The part of an unfinished command that has arrived.
    pub(crate) partial_bytes: usize,
}

#[derive(Debug, Default)]
pub(in crate::engine) struct Buffers {
    reported: BufferReport,
    /// All the output that the connection has been given.
    delivered_bytes: u64,
    /// At most this much of the unsent output is memory of its own. The rest is lent by keys, or shared by subscribers.
    owned_bytes: usize,
    /// The commands that wait in the backlog or for `EXEC`.
    pub(in crate::engine) queued_bytes: usize,
    /// Its subscriptions and prefixes, the keys that it watches, and the command that it is blocked in.
    pub(in crate::engine) registered_bytes: usize,
    /// When output was first seen waiting, if none has left since.
    stalled_since: Option<Duration>,
    /// When output was seen waiting, and `delivered_bytes` at that time.
    seen_waiting: Option<(Duration, u64)>,
}

impl Buffers {
    /// The output that the connection has been given and has not sent.
    #[inline]
    pub(in crate::engine) fn unsent_bytes(&self) -> usize {
        self.delivered_bytes.saturating_sub(self.reported.sent_bytes) as usize
    }

    pub(in crate::engine) fn partial_bytes(&self) -> usize {
        self.reported.partial_bytes
    }

    /// What counts against `maxmemory-clients`.
    #[inline]
    pub(in crate::engine) fn memory_bytes(&self) -> usize {
        let input_bytes = self.reported.partial_bytes + self.queued_bytes;
        input_bytes + self.registered_bytes + self.owned_bytes.saturating_sub(REPORT_STEP_BYTES)
    }

    /// Counts output that is being given to the connection.
    #[inline]
    pub(in crate::engine) fn deliver(&mut self, output: &Writer) {
        self.delivered_bytes += output.total_len() as u64;
        self.owned_bytes += output.total_len() - output.lent_len();
    }

    #[inline]
    pub(in crate::engine) fn update(&mut self, report: BufferReport) {
        if report.sent_bytes > self.reported.sent_bytes {
            self.stalled_since = None;
        }
        self.reported = report;
        self.owned_bytes = self.owned_bytes.min(self.unsent_bytes());
    }

    /// For how long output has been seen waiting with none of it leaving. The first call after progress starts the count.
    pub(in crate::engine) fn stalled_for(&mut self, now: Duration) -> Duration {
        now.saturating_sub(*self.stalled_since.get_or_insert(now))
    }

    /// For how long the same output has been seen waiting, even if some of it is leaving.
    pub(in crate::engine) fn waited_for(&mut self, now: Duration) -> Duration {
        self.seen_waiting.take_if(|(_, end)| end.saturating_sub(self.reported.sent_bytes) < REPORT_STEP_BYTES as u64);
        now.saturating_sub(self.seen_waiting.get_or_insert((now, self.delivered_bytes)).0)
    }

    /// Forgets what the connection held, once that has gone.
    pub(in crate::engine) fn disconnect(&mut self) {
        *self = Self { queued_bytes: self.queued_bytes, registered_bytes: self.registered_bytes, ..Self::default() };
    }

    /// The unsent output that does not count as the client's own memory.
    pub(in crate::engine) fn lent_bytes(&self) -> usize {
        self.unsent_bytes().saturating_sub(self.owned_bytes)
    }

    /// Counts up to `bytes` of the loans as the client's own memory, since by now their keys may have let go of them.
    pub(in crate::engine) fn own_loans(&mut self, bytes: usize) {
        self.owned_bytes += bytes.min(self.lent_bytes());
    }
}
