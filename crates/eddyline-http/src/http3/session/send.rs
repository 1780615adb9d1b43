//! Giving responses to QUIC, and taking turns at its room.
//!
//! QUIC does not tell how much room a stream has. So a stream makes one piece at a time, and keeps the part
//! that was not taken. Pieces start small and grow with what the client has taken, so one that reads nothing holds little.
//! They shrink as the streams grow in number, so one that stops reading them all holds little too.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::{Session, Stream, quic_id};
use crate::http2::StreamId;

const FIRST_PIECE_BYTES: usize = 16 << 10;
/// Whole pages of a file, which fit one of the pool's buffers together with a frame's header.
const MAX_PIECE_BYTES: usize = 124 << 10;
/// What the streams that are sending divide among their pieces.
const SHARED_PIECE_BYTES: usize = 1 << 20;
const PAGE_BYTES: usize = 4 << 10;

#[derive(Default)]
pub(super) struct Output {
    /// What QUIC has had no room for.
    unsent: VecDeque<Bytes>,
    taken_bytes: usize,
    /// The response is complete, so the stream ends after `unsent`.
    is_complete: bool,
    /// The server waits for the stream's turn.
    is_blocked: bool,
    is_listed: bool,
    last_turn: u64,
    /// Since when it has had more to send than the client has taken.
    behind_since: Option<Instant>,
}

impl Output {
    pub(super) fn has_finished(&self) -> bool {
        self.is_complete && self.unsent.is_empty()
    }
}

impl<T> Session<T> {
    /// How much a stream may write now.
    pub(crate) fn window(&mut self, id: StreamId) -> usize {
        match self.streams.get(id) {
            Some(Stream { output, .. }) if output.unsent.is_empty() => {
                let earned = FIRST_PIECE_BYTES << (2 * (output.taken_bytes / FIRST_PIECE_BYTES).min(2));
                let share = SHARED_PIECE_BYTES.div_ceil(self.quic.sending().max(1)).next_multiple_of(PAGE_BYTES);
                earned.min(share).min(MAX_PIECE_BYTES)
            }
            _ => 0,
        }
    }

    /// Writes `bytes`, and ends the stream after them if they are the last.
    #[inline]
    pub(in crate::http3) fn send(&mut self, id: StreamId, mut bytes: Bytes, is_last: bool) {
        let Some(Stream { output, .. }) = self.streams.get(id) else { return };
        output.is_complete |= is_last;
        if output.unsent.is_empty() && !bytes.is_empty() {
            let len = bytes.len();
            // A stream that the client has stopped takes nothing, and is closed by the event that tells of that.
            _ = self.quic.write(quic_id(id), &mut bytes);
            if bytes.len() < len {
                self.turns += 1;
                (output.taken_bytes, output.last_turn) = (output.taken_bytes + len - bytes.len(), self.turns);
                self.progress.note_taken(len - bytes.len(), self.now);
            }
        }
        if !bytes.is_empty() {
            output.unsent.push_back(bytes);
        } else if output.has_finished() {
            self.resets.earn(1);
            self.quic.finish(quic_id(id));
        }
    }

    #[inline]
    pub(crate) fn unsent_bytes(&mut self, id: StreamId) -> usize {
        self.streams.get(id).map_or(0, |stream| stream.output.unsent.iter().map(Bytes::len).sum())
    }

    /// Says that a stream has more to send. [`next_turn`](Self::next_turn) names it once there is room.
    pub(crate) fn await_turn(&mut self, id: StreamId) {
        if let Some(Stream { output, .. }) = self.streams.get(id) {
            output.is_blocked = true;
            output.behind_since.get_or_insert(self.now);
            self.note_writable(id);
        }
    }

    /// Says that a stream has sent all that it has so far.
    pub(crate) fn note_caught_up(&mut self, id: StreamId) {
        if let Some(stream) = self.streams.get(id) {
            stream.output.behind_since = None;
        }
    }

    pub(super) fn note_writable(&mut self, id: StreamId) {
        if let Some(Stream { output, .. }) = self.streams.get(id).filter(|stream| !stream.output.is_listed) {
            output.is_listed = true;
            self.ready.push(Reverse((output.last_turn, id)));
        }
    }

    /// Sends what streams have kept, until one that waits for its turn has got further.
    pub(crate) fn next_turn(&mut self) -> Option<StreamId> {
        loop {
            let Reverse((last_turn, id)) = self.ready.pop()?;
            let Some(Stream { output, .. }) = self.streams.get(id) else { continue };
            let (unsent, is_complete) = (std::mem::take(&mut output.unsent), output.is_complete);
            (output.is_listed, output.is_complete) = (false, is_complete && unsent.is_empty());
            let count = unsent.len();
            for (index, bytes) in unsent.into_iter().enumerate() {
                self.send(id, bytes, is_complete && index + 1 == count);
            }
            let output = &mut self.streams.get(id)?.output;
            let has_moved = output.unsent.is_empty() || output.last_turn != last_turn;
            if has_moved && std::mem::take(&mut output.is_blocked) {
                return Some(id);
            }
        }
    }

    /// When a blocked stream will have been behind for `timeout`, in which the client has made no progress.
    pub(crate) fn stalls_at(&mut self, id: StreamId, timeout: Duration) -> Option<Instant> {
        let behind_since = self.streams.get(id).filter(|stream| stream.output.is_blocked)?.output.behind_since?;
        Some(self.progress.stalls_at(behind_since, timeout))
    }
}
