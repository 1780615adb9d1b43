//! An open stream, and its windows.

use std::time::{Duration, Instant};

use super::frame::FIRST_WINDOW_BYTES;
use super::{Numbered, StreamId};

/// The most that a stream's receive window grows to.
const MAX_WINDOW_BYTES: u32 = 4 << 20;
/// A window grows if half of it is used within this time, and otherwise shrinks.
const BRISK: Duration = Duration::from_secs(1);

pub(super) struct Stream<T> {
    pub(super) id: StreamId,
    pub(super) inbound: Inbound,
    pub(super) has_sent_end: bool,
    /// The response has no body, whatever length it declares.
    pub(super) is_head_request: bool,
    /// It is in the session's list of streams that wait for their turn to send.
    pub(super) is_queued: bool,
    /// The send window less the peer's initial one, so that a new setting changes no stream.
    pub(super) send_credit: i64,
    /// It has something to send, and waits for window or for its turn.
    pub(super) is_blocked: bool,
    /// Since when it has had more to send than the peer has taken.
    pub(super) behind_since: Option<Instant>,
    pub(super) receive_window: ReceiveWindow,
    /// What is left of the length that the peer declared.
    pub(super) expected_bytes: Option<u64>,
    /// What the server or the client keeps with the stream.
    pub(super) state: Option<T>,
}

/// What the peer may send next on a stream.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Inbound {
    Head,
    Body,
    Nothing,
}

impl<T> Numbered for Stream<T> {
    #[inline]
    fn id(&self) -> StreamId {
        self.id
    }
}

impl<T> Stream<T> {
    #[inline]
    pub(super) fn new(id: StreamId) -> Self {
        Self {
            id,
            inbound: Inbound::Head,
            has_sent_end: false,
            is_head_request: false,
            is_queued: false,
            send_credit: 0,
            is_blocked: false,
            behind_since: None,
            receive_window: ReceiveWindow { left: FIRST_WINDOW_BYTES, size: FIRST_WINDOW_BYTES, refilled_at: None },
            expected_bytes: None,
            state: None,
        }
    }

    /// Notes `len` more bytes of the body, and perhaps its end. Returns whether that agrees with its declared length.
    #[inline]
    pub(super) fn note_body(&mut self, len: usize, is_end: bool) -> bool {
        self.inbound = if is_end { Inbound::Nothing } else { Inbound::Body };
        let Some(expected) = self.expected_bytes else { return true };
        self.expected_bytes = expected.checked_sub(len as u64);
        self.expected_bytes.is_some_and(|left| left == 0 || !is_end)
    }
}

/// How much the peer may send on a stream. It starts small, and grows while the body's reader keeps up with it.
pub(super) struct ReceiveWindow {
    left: u32,
    size: u32,
    refilled_at: Option<Instant>,
}

impl ReceiveWindow {
    /// Returns whether the peer kept within the window.
    #[inline]
    pub(super) fn consume(&mut self, len: usize) -> bool {
        self.left.checked_sub(len as u32).map(|left| self.left = left).is_some()
    }

    /// Once half has been used, resizes and refills the window, and returns by how much it opens. Growth is taken from
    /// `spare_bytes`, which the connection's streams share.
    pub(super) fn refill(&mut self, now: Instant, spare_bytes: &mut u32) -> Option<u32> {
        if self.left >= self.size / 2 {
            return None;
        }
        let is_brisk = self.refilled_at.replace(now).is_none_or(|before| now - before < BRISK);
        let wanted = if is_brisk { self.size * 4 } else { self.size / 2 };
        let available = *spare_bytes + self.size;
        self.size = wanted.clamp(FIRST_WINDOW_BYTES, MAX_WINDOW_BYTES).min(available);
        *spare_bytes = available - self.size;
        Some(self.size - std::mem::replace(&mut self.left, self.size))
    }

    #[inline]
    pub(super) fn growth(&self) -> u32 {
        self.size - FIRST_WINDOW_BYTES
    }
}
