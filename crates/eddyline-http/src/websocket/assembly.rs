//! Putting a message together from fragments, and from frames that arrive in pieces.

use eddyline::channel::{Budget, Reservation};
use eddyline::memory::pool;
use simdutf8::compat;

use super::frame::{Header, Mask, Opcode, Violation};

pub(super) const NOT_UTF8: &str = "WebSocket text is not valid UTF-8";

/// A message that has begun. Its memory grows as bytes arrive, never from a declared length.
pub(super) struct Assembly {
    pub(super) opcode: Opcode,
    pub(super) is_compressed: bool,
    pub(super) bytes: Vec<u8>,
    /// How much of the text is known to be whole characters.
    checked: usize,
    /// The rest of the current frame.
    missing: u64,
    mask: Option<Mask>,
    is_final: bool,
    /// Taken once the message has to wait for more input. One that arrives in a single read is never held.
    reservation: Option<Reservation>,
}

impl Assembly {
    pub(super) fn new(opcode: Opcode, is_compressed: bool) -> Self {
        Self {
            opcode,
            is_compressed,
            bytes: pool::take(),
            checked: 0,
            missing: 0,
            mask: None,
            is_final: false,
            reservation: None,
        }
    }

    /// How many bytes of the current frame are still to be added.
    pub(super) fn missing(&self) -> u64 {
        self.missing
    }

    pub(super) fn is_whole(&self) -> bool {
        self.is_final && self.missing == 0
    }

    /// Refuses the frame at once if it would take the message past `max` bytes.
    pub(super) fn begin_frame(&mut self, header: Header, max: usize) -> Result<(), Violation> {
        // Data that does not compress grows by up to an eighth.
        let slack = if self.is_compressed { max / 8 + 64 } else { 0 };
        if header.len > (max.saturating_add(slack) - self.bytes.len()) as u64 {
            return Err(Violation::too_large(max));
        }
        (self.missing, self.mask, self.is_final) = (header.len, header.mask, header.is_final);
        Ok(())
    }

    /// Adds the start of `input`, as far as it belongs to the current frame. Returns how much that was.
    pub(super) fn add(&mut self, input: &[u8], budget: &Budget) -> Result<usize, Violation> {
        let piece = &input[..self.missing.min(input.len() as u64) as usize];
        match &mut self.mask {
            Some(mask) => *mask = mask.append(piece, &mut self.bytes),
            None => self.bytes.extend_from_slice(piece),
        }
        self.missing -= piece.len() as u64;
        if !self.is_whole() {
            self.reservation.get_or_insert_with(|| budget.reserve()).cover(&mut self.bytes)?;
        }
        // Bad text is refused as it arrives. A whole message is checked when it is delivered.
        if self.opcode == Opcode::Text && !self.is_compressed && !self.is_whole() {
            self.checked += match compat::from_utf8(&self.bytes[self.checked..]) {
                Ok(text) => text.len(),
                Err(error) if error.error_len().is_none() => error.valid_up_to(),
                Err(_) => return Err(Violation::invalid_data(NOT_UTF8)),
            };
        }
        Ok(piece.len())
    }
}

impl Drop for Assembly {
    fn drop(&mut self) {
        pool::give_back(std::mem::take(&mut self.bytes));
    }
}
