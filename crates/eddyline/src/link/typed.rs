//! The link for a protocol's own types, so that a codec need not define one.

use std::convert::Infallible;
use std::marker::PhantomData;

use bytes::Bytes;

use super::{Link, OwnedLink, Size};

/// The link on which `In` goes up and `Out` comes down. Any kind of application can stand on it.
///
/// Neither type can borrow from the receive buffer. For messages that do, implement [`Link`].
#[derive(Debug)]
pub struct Typed<In, Out = In>(Infallible, PhantomData<fn(Out) -> In>);

impl<In: 'static, Out: Weigh + 'static> Link for Typed<In, Out> {
    type Read<'a> = In;
    type Write<'a> = Out;

    #[inline]
    fn size(message: &Out) -> Size {
        Size::memory(message.weigh())
    }
}

impl<In: 'static, Out: Weigh + 'static> OwnedLink for Typed<In, Out> {
    type Owned = In;

    #[inline]
    fn own(message: In) -> In {
        message
    }
}

/// A message that can be written on a [`Typed`] link.
#[diagnostic::on_unimplemented(note = "a message that waits in a queue counts towards back-pressure by its `Weigh`")]
pub trait Weigh {
    /// Roughly how many bytes it holds on the heap. While it waits in a queue, they count towards the channel's water
    /// marks and limit.
    fn weigh(&self) -> usize;
}

impl Weigh for String {
    fn weigh(&self) -> usize {
        self.len()
    }
}

impl Weigh for Vec<u8> {
    fn weigh(&self) -> usize {
        self.len()
    }
}

impl Weigh for Bytes {
    fn weigh(&self) -> usize {
        self.len()
    }
}
