//! The one place where input accumulates.
//!
//! Bytes are decoded where they arrived, and only what is left over is copied. When more arrives, about as much is
//! copied as completes the leftover message; the rest is again decoded in place.

use eddyline_driver::pool;

use super::context::FedInput;
use super::node::{Middle, Reader};
use super::{Context, Event, Handler, Input, Payload, Pipeline, Sink, Stream, Tail};
use crate::Error;
use crate::control::{Control, Reservation};
use crate::link::Cursor;

/// The least that is added to a leftover before it is offered again. Each further step doubles it.
const MIN_STEP_BYTES: usize = 512;

#[derive(Default)]
pub(crate) struct Unread {
    buffer: Vec<u8>,
    /// The buffer's share of the server's budget, once it has first been used.
    reservation: Option<Reservation>,
    start: usize,
    scanned: usize,
    end: End,
    /// These bytes come straight from the socket, so [`Control::keep_reading`] applies to them.
    is_lowest: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum End {
    #[default]
    NotYet,
    Waiting,
    Announced,
}

impl Unread {
    pub(crate) fn lowest() -> Self {
        Self { is_lowest: true, ..Self::default() }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.buffer.len() - self.start
    }

    /// Offers what was left before and then `fresh`, until the reader wants more or the channel stops decoding.
    #[inline]
    pub(crate) fn offer(&mut self, mut fresh: &[u8], mut reader: Reader<'_, Stream>) {
        if self.len() > 0 {
            fresh = self.offer_leftover(fresh, &mut reader);
        }
        if self.len() == 0 && !fresh.is_empty() {
            let Decoded { taken, scanned } = self.decode(fresh, &mut reader);
            (fresh, self.scanned) = (&fresh[taken..], scanned);
        }
        if !fresh.is_empty() {
            self.keep(fresh, reader.control);
        }
        if self.end == End::Waiting && reader.control.may_decode(self.is_lowest) {
            self.announce_end(reader);
        }
    }

    /// No more will come. The reader hears of it once it has had the unread bytes.
    pub(crate) fn end(&mut self, reader: Reader<'_, Stream>) {
        if self.end == End::NotYet {
            self.end = End::Waiting;
            self.offer(&[], reader);
        }
    }

    pub(crate) fn forget_scan(&mut self) {
        self.scanned = 0;
    }

    /// Returns the part of `fresh` that has been neither decoded nor kept.
    #[inline]
    fn offer_leftover<'f>(&mut self, mut fresh: &'f [u8], reader: &mut Reader<'_, Stream>) -> &'f [u8] {
        while reader.control.may_offer(self.is_lowest) {
            let leftover = self.len();
            let step = fresh.len().min(leftover.max(MIN_STEP_BYTES));
            if step > 0 && !self.keep(&fresh[..step], reader.control) {
                return &[];
            }
            let Decoded { taken, scanned } = self.decode(&self.buffer[self.start..], reader);
            self.scanned = scanned;
            if taken >= leftover {
                self.release();
                return &fresh[taken - leftover..];
            }
            self.start += taken;
            fresh = &fresh[step..];
            if fresh.is_empty() {
                break;
            }
        }
        fresh
    }

    #[inline(always)]
    fn decode(&self, bytes: &[u8], reader: &mut Reader<'_, Stream>) -> Decoded {
        let offer = Offer { bytes, scanned: self.scanned, is_last: self.end != End::NotYet, is_lowest: self.is_lowest };
        reader.pipeline.0.decode(offer, reader.below, reader.control)
    }

    /// Returns `false` if the bytes were dropped, because nobody will read them.
    fn keep(&mut self, bytes: &[u8], control: &Control) -> bool {
        if self.start >= self.len() {
            // Moving no more than was taken keeps the cost of all moves within the length of the stream.
            self.buffer.drain(..std::mem::take(&mut self.start));
        }
        if !control.discards_input(self.is_lowest)
            && let Err(error) = self.append(bytes, control)
        {
            control.fail(error);
        }
        if control.discards_input(self.is_lowest) {
            self.release();
            return false;
        }
        true
    }

    fn append(&mut self, bytes: &[u8], control: &Control) -> Result<(), Error> {
        let limit = control.limits().max_unread_bytes;
        if self.len() > limit {
            return Err(Error::InputOverflow(limit));
        }
        pool::reserve(&mut self.buffer, bytes.len());
        self.buffer.extend_from_slice(bytes);
        let reservation = self.reservation.get_or_insert_with(|| control.input_budget().reserve());
        match reservation.cover(&mut self.buffer) {
            // The pause is ours, so the peer is not refused. The transport stops reading instead.
            Err(_) if !control.may_decode(self.is_lowest) => reservation.force_resize(self.buffer.len()),
            counted => counted?,
        }
        Ok(())
    }

    pub(crate) fn release(&mut self) {
        if let Some(reservation) = &mut self.reservation {
            reservation.force_resize(0);
        }
        pool::give_back(std::mem::take(&mut self.buffer));
        self.start = 0;
    }

    #[cold]
    fn announce_end(&mut self, reader: Reader<'_, Stream>) {
        let Reader { pipeline, below, control } = reader;
        self.end = End::Announced;
        if self.len() > 0 {
            pipeline.0.event(Event::Error(Error::Truncated(self.len())), below, control);
            self.release();
        }
        pipeline.0.event(Event::EndOfInput, below, control);
    }
}

/// Bytes for a decoder.
pub(crate) struct Offer<'a> {
    bytes: &'a [u8],
    scanned: usize,
    is_last: bool,
    is_lowest: bool,
}

/// How many bytes of an [`Offer`] the decoder took, and how many of the rest it has searched.
pub(crate) struct Decoded {
    taken: usize,
    scanned: usize,
}

impl Offer<'_> {
    /// Calls `read` until it takes nothing, the bytes run out or the channel stops decoding.
    #[inline(always)]
    pub(super) fn one_at_a_time(self, control: &Control, mut read: impl FnMut(Input<'_>)) -> Decoded {
        let Self { bytes, mut scanned, is_last, is_lowest } = self;
        let mut rest = bytes;
        while !rest.is_empty() && control.may_offer(is_lowest) {
            let mut cursor = Cursor { taken: 0, scanned, is_last };
            read(Input { bytes: rest, cursor: &mut cursor });
            scanned = cursor.scanned;
            if cursor.taken == 0 {
                break;
            }
            rest = &rest[cursor.taken..];
        }
        Decoded { taken: bytes.len() - rest.len(), scanned }
    }
}

impl FedInput<Stream> for Unread {
    fn offer(&mut self, fresh: &[u8], reader: Reader<'_, Stream>) {
        Self::offer(self, fresh, reader);
    }

    fn end(&mut self, reader: Reader<'_, Stream>) {
        Self::end(self, reader);
    }

    fn holds_bytes(&self) -> bool {
        self.len() > 0
    }

    fn forget_scan(&mut self) {
        Self::forget_scan(self);
    }

    fn outlive(self: Box<Self>, above: Pipeline) -> Pipeline {
        if self.len() == 0 && self.end != End::Waiting {
            return above;
        }
        Pipeline(Box::new(Middle::new(Leftovers, above, Some(self))))
    }
}

/// Stands where a removed handler stood, so that new input lines up behind the bytes that it had already fed.
struct Leftovers;

impl Handler<Stream> for Leftovers {
    type Above = Stream;

    fn read(&mut self, input: Input<'_>, context: &mut Context<'_, Stream, Self>) {
        context.feed(self, input.take_all());
    }

    fn write(&mut self, payload: Payload<'_>, below: &mut dyn Sink<Stream>) {
        below.write(payload);
    }

    #[inline]
    fn tail<'a>(&'a mut self, size_hint: usize, below: &'a mut dyn Sink<Stream>) -> Option<Tail<'a>> {
        below.tail(size_hint)
    }
}
