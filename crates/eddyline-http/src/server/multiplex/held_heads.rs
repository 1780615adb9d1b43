//! Counting the heads and trailers that a connection's requests hold against the server's input budget.
//!
//! HPACK lets a client repeat 4 KiB of fields with one byte, so a few packets could otherwise pin many megabytes.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use eddyline::channel::{Control, Reservation};

/// A connection may always hold this much, as one with HTTP/1.1 does. That spares most of them the shared counter.
const UNCOUNTED_BYTES: usize = 64 << 10;

pub(super) struct HeldHeads {
    bytes: Cell<usize>,
    reservation: RefCell<Reservation>,
}

/// One block of fields that is counted, until this is dropped.
pub(super) struct HeldHead(Rc<HeldHeads>, usize);

impl HeldHeads {
    pub(super) fn new(channel: &Control) -> Rc<Self> {
        Rc::new(Self { bytes: Cell::new(0), reservation: channel.input_budget().reserve().into() })
    }

    #[inline]
    pub(super) fn has_room(&self, channel: &Control) -> bool {
        self.bytes.get() <= UNCOUNTED_BYTES || !channel.input_budget().is_tight()
    }

    pub(super) fn hold(self: &Rc<Self>, bytes: usize) -> HeldHead {
        self.resize(self.bytes.get() + bytes);
        HeldHead(self.clone(), bytes)
    }

    fn resize(&self, bytes: usize) {
        self.bytes.set(bytes);
        self.reservation.borrow_mut().force_resize(bytes.saturating_sub(UNCOUNTED_BYTES));
    }
}

impl Drop for HeldHead {
    fn drop(&mut self) {
        self.0.resize(self.0.bytes.get() - self.1);
    }
}
