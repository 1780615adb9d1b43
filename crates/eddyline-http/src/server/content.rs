//! The limit on responses that hold a file or all of their bytes while an HTTP/2 client has yet to take them.
//!
//! Each connection has a few places of its own. Past those it draws on a reserve that the server's connections share, so
//! that slow downloads hold up no other request, and clients that read nothing cannot take every descriptor.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::totals::DESCRIPTORS;

const OWN_PLACES: usize = 32;
const RESERVE_BYTES: u64 = 128 << 20;

/// What a response holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Content {
    File,
    Bytes(u64),
}

/// What a server's connections hold beyond their own places.
#[derive(Default)]
pub(super) struct Reserve {
    files: AtomicU64,
    bytes: AtomicU64,
}

/// One connection's places.
#[derive(Default)]
pub(super) struct Places(Rc<()>);

/// One response's place, until this is dropped.
pub(super) enum Place {
    Own { _counted: Rc<()> },
    InReserve(Arc<Reserve>, Content),
}

impl Places {
    #[inline]
    pub(super) fn has_room(&self, reserve: &Reserve) -> bool {
        self.has_own_place() || reserve.has_room()
    }

    /// Gives a place whether or not there is room, since the response has been made.
    pub(super) fn take(&self, content: Content, reserve: &Arc<Reserve>) -> Place {
        if self.has_own_place() {
            return Place::Own { _counted: self.0.clone() };
        }
        let (counter, amount) = reserve.charge(content);
        counter.fetch_add(amount, Ordering::Relaxed);
        Place::InReserve(reserve.clone(), content)
    }

    #[inline]
    fn has_own_place(&self) -> bool {
        Rc::strong_count(&self.0) <= OWN_PLACES
    }
}

impl Place {
    pub(super) fn suits(&self, content: Content) -> bool {
        !matches!(self, Self::InReserve(_, charged) if *charged != content)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        if let Self::InReserve(reserve, content) = self {
            let (counter, amount) = reserve.charge(*content);
            counter.fetch_sub(amount, Ordering::Relaxed);
        }
    }
}

impl Reserve {
    fn has_room(&self) -> bool {
        self.files.load(Ordering::Relaxed) < *DESCRIPTORS as u64 / 4
            && self.bytes.load(Ordering::Relaxed) < RESERVE_BYTES
    }

    /// The counter for `content`, and what that adds to it.
    fn charge(&self, content: Content) -> (&AtomicU64, u64) {
        match content {
            Content::File => (&self.files, 1),
            Content::Bytes(len) => (&self.bytes, len),
        }
    }
}
