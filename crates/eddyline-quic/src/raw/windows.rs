//! How much a connection may buffer in each direction.
//!
//! Each window starts at a size that is not counted, like the kernel's buffers for a TCP socket. Growth is reserved in
//! the server's budget first, and a window that is refused stays as it is.

use std::time::{Duration, Instant};

use eddyline::channel::{Budget, Reservation};

pub(crate) const FIRST_WINDOW_BYTES: usize = 128 << 10;
/// How much the peer may send on one stream ahead of its reader.
pub(crate) const STREAM_WINDOW_BYTES: usize = 1 << 20;
/// The most that the receive window grows to for speed.
const MAX_FLOWING_BYTES: usize = 4 << 20;
const MAX_SEND_BYTES: usize = 8 << 20;
/// The receive window limits the peer if half of it is read within this many round trips.
const BRISK_ROUND_TRIPS: u32 = 4;

/// Speed alone may take a quarter of a budget, so that it never crowds out input that has really arrived.
fn may_grow_for_speed(budget: &Budget, by: usize) -> bool {
    budget.limit().is_none_or(|limit| budget.used() + by <= limit / 4)
}

struct Window {
    bytes: usize,
    reservation: Reservation,
}

impl Window {
    fn new(budget: &Budget) -> Self {
        Self { bytes: FIRST_WINDOW_BYTES, reservation: budget.reserve() }
    }

    /// Returns the new size, if it has changed.
    fn resize(&mut self, bytes: usize) -> Option<usize> {
        if bytes == self.bytes {
            return None;
        }
        self.reservation.resize(bytes - FIRST_WINDOW_BYTES).ok()?;
        self.bytes = bytes;
        Some(bytes)
    }
}

/// How much the peer may send on all streams together, ahead of their readers.
///
/// It is a part for the streams that are being read, and on top of that whatever paused streams hold. Without the second
/// part, one stream that nobody reads would stop all the others.
pub(super) struct ReceiveWindow {
    /// It is above `quinn_bytes` after that has shrunk: what the peer has been allowed cannot be taken back, so quinn
    /// withholds the difference from later reads.
    window: Window,
    /// The size that quinn was last given.
    quinn_bytes: usize,
    flowing_bytes: usize,
    /// At least as much as has arrived and not been read. quinn does not tell the exact amount.
    unread_bytes: usize,
    read_since_resize: usize,
    lap_began: Instant,
    read_in_lap: usize,
}

impl ReceiveWindow {
    pub(super) fn new(budget: &Budget, now: Instant) -> Self {
        let (window, quinn_bytes, flowing_bytes) = (Window::new(budget), FIRST_WINDOW_BYTES, FIRST_WINDOW_BYTES);
        Self {
            window,
            quinn_bytes,
            flowing_bytes,
            unread_bytes: 0,
            read_since_resize: 0,
            lap_began: now,
            read_in_lap: 0,
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.window.bytes
    }

    #[inline]
    pub(super) fn note_arrived(&mut self, bytes: usize) {
        self.unread_bytes = (self.unread_bytes + bytes).min(self.window.bytes);
    }

    #[inline]
    pub(super) fn note_read(&mut self, bytes: usize) {
        self.unread_bytes = self.unread_bytes.saturating_sub(bytes);
        self.read_since_resize += bytes;
        self.read_in_lap += bytes;
    }

    /// Returns the new size for quinn, if it has changed.
    pub(super) fn adjust(&mut self, paused: usize, budget: &Budget, rtt: Duration, now: Instant) -> Option<usize> {
        if self.read_in_lap >= self.flowing_bytes / 2 {
            let is_brisk = now - self.lap_began < rtt * BRISK_ROUND_TRIPS;
            if is_brisk && may_grow_for_speed(budget, self.flowing_bytes) {
                self.flowing_bytes = (2 * self.flowing_bytes).min(MAX_FLOWING_BYTES);
            }
            (self.lap_began, self.read_in_lap) = (now, 0);
        }
        // Whole steps, so that the budget's shared counter is not touched for every packet.
        let held_bytes = self.unread_bytes.next_multiple_of(FIRST_WINDOW_BYTES).min(paused * STREAM_WINDOW_BYTES);
        // quinn renews the peer's allowance only by an eighth of the window, so that much must be left to be read.
        let wanted = self.flowing_bytes + held_bytes + held_bytes / 7;
        let read_bytes = std::mem::take(&mut self.read_since_resize);
        let surplus_bytes = self.window.bytes.saturating_sub(self.quinn_bytes + read_bytes);
        // One connection must not be able to make the budget tight for all.
        let most = budget.limit().map_or(usize::MAX, |limit| (limit / 2).saturating_sub(surplus_bytes));
        // Growth does not cancel a surplus, so to shrink faster than input is read would pile one up, pause by pause.
        let bytes = wanted.min(most).max(self.flowing_bytes).max(self.quinn_bytes.saturating_sub(read_bytes));
        self.window.resize(self.quinn_bytes + surplus_bytes);
        if bytes > self.quinn_bytes {
            self.window.resize(bytes + surplus_bytes)?;
        }
        (std::mem::replace(&mut self.quinn_bytes, bytes) != bytes).then_some(bytes)
    }
}

/// How much may have been written to all streams together and not acknowledged.
pub(super) struct SendWindow {
    window: Window,
    was_full: bool,
}

impl SendWindow {
    pub(super) fn new(budget: &Budget) -> Self {
        Self { window: Window::new(budget), was_full: false }
    }

    pub(super) fn note_full(&mut self) {
        self.was_full = true;
    }

    /// Keeps as much waiting as can be in flight, so that acknowledgements find something to send. Returns the new size,
    /// if it has grown.
    pub(super) fn grow(&mut self, budget: &Budget, congestion_window: impl FnOnce() -> u64) -> Option<usize> {
        if !std::mem::take(&mut self.was_full) {
            return None;
        }
        let wanted = (2 * congestion_window().min(MAX_SEND_BYTES as u64 / 2) as usize).next_power_of_two();
        let growth = wanted.checked_sub(self.window.bytes)?;
        may_grow_for_speed(budget, growth).then(|| self.window.resize(wanted))?
    }

    /// For when nothing is being sent. Returns the new size, if it has changed.
    pub(super) fn release(&mut self) -> Option<usize> {
        self.window.resize(FIRST_WINDOW_BYTES)
    }
}
