//! Frames of one size.

use crate::Error;
use crate::pipeline::{Context, Frames, Handler, Input, Payload, Sink, Stream};

/// Frames that all have the same size. Writing one of another size is an error.
#[derive(Clone, Debug)]
pub struct FixedSize(usize);

impl FixedSize {
    /// Frames of `len` bytes.
    ///
    /// # Panics
    /// If `len` is 0.
    pub fn new(len: usize) -> Self {
        assert!(len > 0, "a fixed-size frame needs at least one byte");
        Self(len)
    }
}

impl Handler<Stream> for FixedSize {
    type Above = Frames;

    #[inline]
    fn read(&mut self, input: Input<'_>, context: &mut Context<'_, Stream, Self>) {
        if input.bytes().len() >= self.0 {
            let frame = input.take(self.0);
            context.fire(self, frame);
        }
    }

    #[inline]
    fn write(&mut self, frame: Payload<'_>, below: &mut dyn Sink<Stream>) {
        if frame.size().total() != self.0 as u64 {
            return below.refuse(Error::Malformed("a frame to be written does not have the fixed size"));
        }
        below.write(frame);
    }
}
