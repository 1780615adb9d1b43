//! Counting what quinn needs, beyond the bytes themselves, to keep a connection's unread input.
//!
//! quinn keeps each STREAM frame as a *piece* until that is read. A peer that sends single bytes with gaps between them
//! stays within its window of 128 KiB, and yet makes quinn hold over 100 KiB for each stream. quinn does not tell how many
//! pieces it has, so this is an upper bound: the frames that have arrived, less the pieces that have been read.

use eddyline::channel::{Budget, OverBudget, Reservation};
use quinn_proto::Dir;

/// quinn merges a stream's pieces when it has this many, and fails the connection if that does not help.
const MAX_PIECES_PER_STREAM: usize = 2048;
/// A piece's entry in a vector that grows by doubling, and that is kept for later streams.
const ENTRY_BYTES: usize = 112;
/// A piece keeps its whole packet in memory, until its stream has so much of those that quinn copies the pieces out.
const PACKET_BYTES: usize = 1500;
const MAX_PACKET_BYTES_PER_STREAM: usize = 32 << 10;
/// The count goes in steps of this size, of which the first is free. That covers an ordinary upload.
const STEP_BYTES: usize = 256 << 10;

pub(super) struct Pieces {
    frames_seen: u64,
    unread: usize,
    most_unread: usize,
    reservation: Reservation,
}

impl Pieces {
    pub(super) fn new(budget: &Budget) -> Self {
        Self { frames_seen: 0, unread: 0, most_unread: 0, reservation: budget.reserve() }
    }

    /// Call it before each read, so that the pieces that are read have been counted.
    #[inline]
    pub(super) fn note_arrived(&mut self, quinn: &quinn_proto::Connection) {
        let frames = quinn.stats().frame_rx.stream;
        self.unread += (frames - std::mem::replace(&mut self.frames_seen, frames)) as usize;
    }

    #[inline]
    pub(super) fn note_read(&mut self) {
        self.unread = self.unread.saturating_sub(1);
    }

    /// Counts what is left unread against the budget.
    pub(super) fn reserve(&mut self, quinn: &mut quinn_proto::Connection) -> Result<(), OverBudget> {
        self.note_arrived(quinn);
        let streams = quinn.streams();
        let two_way = (streams.remote_open_streams(Dir::Bi) as usize).max(streams.send_streams());
        let open = two_way + streams.remote_open_streams(Dir::Uni) as usize;
        self.unread = self.unread.min(open * MAX_PIECES_PER_STREAM);
        self.most_unread = self.most_unread.max(self.unread);
        let bytes =
            self.most_unread * ENTRY_BYTES + (self.unread * PACKET_BYTES).min(open * MAX_PACKET_BYTES_PER_STREAM);
        self.reservation.resize(bytes - bytes % STEP_BYTES)
    }
}
