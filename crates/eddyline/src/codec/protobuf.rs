//! Messages as protocol buffers.

use std::marker::PhantomData;

use prost::Message;

use super::typed::typed_codec;
use crate::Error;
use crate::pipeline::{Context, Frames, Handler, Sink};

/// Reads each frame as the [`prost`] message `In`, and writes each `Out` as one. It is also the name of the link above
/// it. A frame that is not an `In` closes the channel.
///
/// Over [`LengthField::varint`](super::LengthField::varint) this is the usual delimited stream, as Java's
/// `writeDelimitedTo` and Netty's varint framing write it.
///
/// ```
/// use eddyline::codec::{LengthField, Protobuf};
/// use eddyline::{Pipeline, testing::TestChannel};
///
/// // prost treats `String` and `u32` as the wrappers `StringValue` and `UInt32Value`.
/// let measure = Pipeline::new()
///     .then(LengthField::varint())
///     .then(Protobuf::<String, u32>::new())
///     .handle(|text, channel| channel.write(text.len() as u32));
/// let channel = TestChannel::new(measure);
/// channel.receive(b"\x05\x0a\x03abc");
/// assert_eq!(channel.take_output(), b"\x02\x08\x03");
/// ```
pub struct Protobuf<In, Out = In>(PhantomData<fn(Out) -> In>);

typed_codec!(Protobuf, In: Message, Out: Message, size: Message::encoded_len);

impl<In: Message + Default + 'static, Out: Message + 'static> Handler<Frames> for Protobuf<In, Out> {
    type Above = Self;

    fn read(&mut self, frame: &[u8], context: &mut Context<'_, Frames, Self>) {
        match In::decode(frame) {
            Ok(message) => context.fire(self, message),
            Err(error) => context.fail(Error::other(error)),
        }
    }

    fn write(&mut self, message: Out, below: &mut dyn Sink<Frames>) {
        if let Err(error) = below.try_write_with(0, |frame| message.encode(frame)) {
            below.refuse(Error::other(error));
        }
    }
}
