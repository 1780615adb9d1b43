//! An [`Output`] that is being sent, and how far it has got.

use std::io;

use crate::output::Piece;
use crate::{Output, Segment, pool};

/// The most slices in one vectored send.
pub(crate) const MAX_SLICES: usize = 64;

#[derive(Debug, Default)]
pub(crate) struct Outgoing {
    output: Output,
    /// How much of the first segment has been sent.
    sent: u64,
}

impl Outgoing {
    pub(crate) fn new(output: Output) -> Self {
        Self { output, sent: 0 }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.output.is_empty()
    }

    pub(crate) fn is_last(&self) -> bool {
        self.output.is_last()
    }

    /// What is left to send.
    #[inline]
    pub(crate) fn pieces(&self) -> impl Iterator<Item = Piece<'_>> {
        let mut sent = self.sent;
        self.output.pieces().map(move |piece| piece.skip(std::mem::take(&mut sent)))
    }

    /// The slices that one vectored send can take: those before the next file.
    pub(crate) fn slices(&self) -> impl Iterator<Item = &[u8]> {
        let slices = self.pieces().map_while(|piece| match piece {
            Piece::Memory(bytes) => Some(bytes),
            Piece::File { .. } => None,
        });
        slices.take(MAX_SLICES)
    }

    /// Notes that `count` more bytes have gone, and releases the segments that they complete.
    #[inline]
    pub(crate) fn advance(&mut self, count: u64, spent: &mut Vec<Segment>) {
        self.sent += count;
        while let Some(len) = { self.output.pieces().next().map(Piece::len) }
            && len <= self.sent
        {
            self.sent -= len;
            self.release_first(spent);
        }
    }

    /// Releases every segment, sent or not.
    pub(crate) fn abandon(mut self, spent: &mut Vec<Segment>) {
        while !self.is_empty() {
            self.release_first(spent);
        }
    }

    #[inline]
    fn release_first(&mut self, spent: &mut Vec<Segment>) {
        match self.output.pop() {
            Some(Segment::Chunk(chunk)) => pool::give_back(chunk),
            segment => spent.extend(segment),
        }
    }
}

pub(crate) fn file_ended_early() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the file being sent is shorter than the range that was promised")
}
