//! Datagrams that wait to be sent.

use std::collections::VecDeque;
use std::num::NonZero;
use std::{io, mem};

use eddyline_driver::{Ecn, Route, Transmit, pool};

/// The most transmits that are offered to the driver at once.
const BATCH: usize = 64;
/// The most datagrams, and the most bytes, that the kernel cuts from one transmit.
const MAX_SEGMENTS: usize = 64;
const MAX_RUN_BYTES: usize = super::MAX_V4_BYTES;

/// Datagrams in order. Neighbours that go the same way and have the same length form a run, which passes through the
/// kernel's network stack once, and is cut up at its end or by the network card.
#[derive(Default)]
pub(super) struct Queue {
    bytes: Vec<u8>,
    /// Where the first run starts in `bytes`.
    start: usize,
    runs: VecDeque<Run>,
}

#[derive(Clone, Copy)]
struct Run {
    len: usize,
    /// The length of each datagram but the last, which may be shorter. `None` for a datagram that must stay alone.
    segment_bytes: Option<NonZero<usize>>,
    route: Option<Route>,
    ecn: Option<Ecn>,
}

impl Run {
    fn can_take(&self, len: usize, route: Option<Route>, ecn: Option<Ecn>) -> bool {
        let Some(segment) = self.segment_bytes.filter(|_| self.route == route && self.ecn == ecn) else { return false };
        let has_room = self.len + len <= MAX_RUN_BYTES && self.len / segment < MAX_SEGMENTS;
        has_room && (1..=segment.get()).contains(&len) && self.len % segment == 0
    }
}

/// Whether the kernel takes `transmit` as one run.
pub(super) fn is_one_run(transmit: &Transmit<'_>) -> bool {
    let len = transmit.bytes.len();
    len <= MAX_RUN_BYTES && transmit.segment_bytes.is_some_and(|segment| len.div_ceil(segment.get()) <= MAX_SEGMENTS)
}

impl Queue {
    pub(super) fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.bytes.len() - self.start + self.runs.len() * size_of::<Run>()
    }

    /// Queues a copy of `payload`. Returns whether it began a new run.
    #[inline]
    pub(super) fn push(&mut self, payload: &[u8], route: Option<Route>, ecn: Option<Ecn>) -> bool {
        let len = payload.len();
        pool::reserve(&mut self.bytes, len);
        self.bytes.extend_from_slice(payload);
        if let Some(last) = self.runs.back_mut().filter(|last| last.can_take(len, route, ecn)) {
            last.len += len;
            return false;
        }
        self.runs.push_back(Run { len, segment_bytes: NonZero::new(len), route, ecn });
        true
    }

    pub(super) fn run_count(&self) -> usize {
        self.runs.len()
    }

    /// Offers `send` up to `most` runs from the front, and removes as many as it says that it has sent.
    pub(super) fn send_some(
        &mut self,
        most: usize,
        send: impl FnOnce(&[Transmit<'_>]) -> io::Result<usize>,
    ) -> io::Result<()> {
        let (mut transmits, mut rest) = ([Transmit::default(); BATCH], &self.bytes[self.start..]);
        let transmits = &mut transmits[..most.min(BATCH).min(self.runs.len())];
        for (transmit, &Run { len, segment_bytes, route, ecn }) in transmits.iter_mut().zip(&self.runs) {
            *transmit = Transmit { bytes: rest.split_off(..len).unwrap_or_default(), route, ecn, segment_bytes };
        }
        let sent = send(transmits)?;
        self.discard(sent);
        Ok(())
    }

    /// Turns the first run into single datagrams. Returns `false` if it was one already.
    pub(super) fn split_first(&mut self) -> bool {
        let is_several = |run: &mut Run| run.segment_bytes.is_some_and(|segment| segment.get() < run.len);
        let Some(run) = self.runs.pop_front_if(is_several) else { return false };
        let segment = run.segment_bytes.map_or(run.len, NonZero::get);
        for offset in (0..run.len).step_by(segment).rev() {
            self.runs.push_front(Run { len: segment.min(run.len - offset), segment_bytes: None, ..run });
        }
        true
    }

    /// Drops the first `count` runs.
    pub(super) fn discard(&mut self, count: usize) {
        self.start += self.runs.drain(..count).map(|run| run.len).sum::<usize>();
        if self.runs.is_empty() {
            self.start = 0;
            pool::give_back(mem::take(&mut self.bytes));
        } else if self.start >= self.bytes.len() / 2 {
            self.bytes.drain(..mem::take(&mut self.start));
        }
    }
}
