//! What travels between two neighbours in a pipeline.

mod event;
mod shared;
mod stream;
mod typed;

use std::borrow::Cow;
use std::ops::{AddAssign, SubAssign};

use bytes::Bytes;

pub use self::event::{Event, Idle};
pub use self::shared::to_shared;
pub(crate) use self::stream::Cursor;
pub use self::stream::{FileRegion, Input, Payload, Stream};
pub use self::typed::{Typed, Weigh};

/// The kinds of message that two neighbouring handlers exchange. [`Typed`] is one for any two types.
pub trait Link: 'static {
    /// What goes up. It may borrow from the receive buffer, for the length of one call.
    type Read<'a>;
    /// What comes down. It needs an owning form, so that `Write<'static>` can wait in a queue.
    type Write<'a>;

    /// What a queued message counts for against the channel's water marks and limit.
    fn size(message: &Self::Write<'_>) -> Size;

    /// Gives `bytes` as a write on this link, if the link is a stream of bytes without boundaries, as [`Stream`] is.
    /// Output that is encoded already, such as a broadcast, enters a pipeline at the first link that gives `Ok`.
    #[inline]
    fn carry_bytes(bytes: Payload<'_>) -> Result<Self::Write<'_>, Payload<'_>> {
        Err(bytes)
    }

    /// Gives `input` as a read on this link, if the link is a stream of bytes. It lets the loop that offers unread
    /// bytes be compiled together with each decoder.
    #[inline]
    fn carry_input(input: Input<'_>) -> Option<Self::Read<'_>> {
        _ = input;
        None
    }
}

/// A link whose messages can outlive the receive buffer, as an async [`Connection`](crate::Connection) needs.
pub trait OwnedLink: Link {
    /// A message that borrows nothing.
    type Owned: 'static;

    /// Copies whatever the message borrows.
    fn own(message: Self::Read<'_>) -> Self::Owned;
}

/// An amount of output. Bytes that are still in a file count for the water marks, but not for the hard limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    /// Bytes in memory.
    pub memory: u64,
    /// Bytes in files.
    pub file: u64,
}

impl Size {
    /// `len` bytes in memory.
    #[inline]
    pub fn memory(len: usize) -> Self {
        Self { memory: len as u64, file: 0 }
    }

    /// Bytes of both kinds.
    #[inline]
    pub fn total(self) -> u64 {
        self.memory + self.file
    }
}

impl AddAssign for Size {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        *self = Self { memory: self.memory + other.memory, file: self.file + other.file };
    }
}

impl SubAssign for Size {
    #[inline]
    fn sub_assign(&mut self, other: Self) {
        *self = Self { memory: self.memory - other.memory, file: self.file - other.file };
    }
}

/// Whole messages of bytes.
#[derive(Debug)]
pub enum Frames {}

impl Link for Frames {
    type Read<'a> = &'a [u8];
    type Write<'a> = Payload<'a>;

    #[inline]
    fn size(message: &Payload<'_>) -> Size {
        message.size()
    }
}

impl OwnedLink for Frames {
    type Owned = Bytes;

    #[inline]
    fn own(frame: &[u8]) -> Bytes {
        to_shared(frame)
    }
}

/// Whole messages of text.
#[derive(Debug)]
pub enum Text {}

impl Link for Text {
    type Read<'a> = &'a str;
    type Write<'a> = Cow<'a, str>;

    fn size(message: &Cow<'_, str>) -> Size {
        Size::memory(message.len())
    }
}

impl OwnedLink for Text {
    type Owned = String;

    fn own(text: &str) -> String {
        text.to_owned()
    }
}
