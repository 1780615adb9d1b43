//! A tokio-util codec as a handler.

use std::any::Any;
use std::marker::PhantomData;
use std::mem::needs_drop;

use bytes::{Bytes, BytesMut};
use eddyline::pipeline::{Context, Input, Link, OwnedLink, Sink, Size, Stream};
use eddyline::{Error, Event, Handler};
use tokio_util::codec::{Decoder, Encoder};

use crate::BoxError;

/// What an item that may own memory counts for until it is encoded, later in the same turn. By default a writer then
/// waits after 128 of them, and a burst of tens of thousands still fits the hard limit.
const OPAQUE_ITEM_BYTES: usize = 1 << 10;

/// A tokio-util codec as a handler. The application reads what it decodes and writes `Out`.
///
/// The decoder works on a copy of the unread bytes, and the stream gives up only what it consumes, so pauses and edits
/// work as they do for any codec. An error from the codec closes the channel.
///
/// For back-pressure, an item that a task or a handle has written counts by its length if it is text or bytes. Any other
/// that owns memory counts as 1 KiB until it is encoded, at the end of the turn.
#[derive(Debug)]
pub struct Codec<C, Out> {
    codec: C,
    /// The front of the stream's unread bytes.
    copy: BytesMut,
    encoded: BytesMut,
    /// The decoder gave an item when it was last asked, so it may have another without more input.
    may_have_more: bool,
    /// The input has ended, and the application is yet to hear of it.
    is_ending: bool,
    writes: PhantomData<fn(Out)>,
}

/// The link above a [`Codec`]: `In` goes up and `Out` comes down.
#[derive(Debug)]
pub struct Items<In, Out>(PhantomData<fn(Out) -> In>);

impl<In: 'static, Out: 'static> Link for Items<In, Out> {
    type Read<'a> = In;
    type Write<'a> = Out;

    /// An encoder cannot be asked for a length, so only text and bytes are measured.
    fn size(item: &Out) -> Size {
        fn len_as<T: AsRef<[u8]> + 'static>(item: &dyn Any) -> Option<usize> {
            item.downcast_ref::<T>().map(|item| item.as_ref().len())
        }
        let len = len_as::<Bytes>(item)
            .or_else(|| len_as::<BytesMut>(item))
            .or_else(|| len_as::<Vec<u8>>(item))
            .or_else(|| len_as::<String>(item))
            .or_else(|| len_as::<&str>(item));
        Size::memory(len.unwrap_or(if needs_drop::<Out>() { OPAQUE_ITEM_BYTES } else { 0 }))
    }
}

impl<In: 'static, Out: 'static> OwnedLink for Items<In, Out> {
    type Owned = In;

    fn own(item: In) -> In {
        item
    }
}

impl<C: Decoder + Encoder<Out>, Out> Codec<C, Out> {
    /// Wraps `codec`.
    pub fn new(codec: C) -> Self {
        let (copy, encoded) = (BytesMut::new(), BytesMut::new());
        Self { codec, copy, encoded, may_have_more: false, is_ending: false, writes: PhantomData }
    }
}

impl<C, Out: 'static> Codec<C, Out>
where
    C: Decoder<Error: Into<BoxError>> + Encoder<Out, Error: Into<BoxError>> + 'static,
{
    fn decode(&mut self, is_last: bool, context: &Context<'_, Stream, Self>) -> Option<C::Item> {
        let outcome = if is_last { self.codec.decode_eof(&mut self.copy) } else { self.codec.decode(&mut self.copy) };
        let item = outcome.unwrap_or_else(|error| {
            context.fail(Error::other(error));
            None
        });
        self.may_have_more = item.is_some();
        item
    }

    /// Passes up the items that the decoder has made already, and then the end of the input if it has come.
    fn drain(&mut self, context: &mut Context<'_, Stream, Self>) {
        while self.may_have_more && self.copy.is_empty() && !context.is_paused() {
            if let Some(item) = self.decode(self.is_ending, context) {
                context.fire(self, item);
            }
        }
        if self.is_ending && !self.may_have_more {
            self.is_ending = false;
            context.pass(self, Event::EndOfInput);
        }
    }
}

impl<C, Out: 'static> Handler<Stream> for Codec<C, Out>
where
    C: Decoder<Error: Into<BoxError>> + Encoder<Out, Error: Into<BoxError>> + 'static,
{
    type Above = Items<C::Item, Out>;

    fn read(&mut self, input: Input<'_>, context: &mut Context<'_, Stream, Self>) {
        let bytes = input.bytes();
        self.copy.truncate(input.scanned());
        self.copy.extend_from_slice(&bytes[self.copy.len()..]);
        let mut item = self.decode(input.is_last(), context);
        // An item that consumed nothing would look to the stream like a wait for more.
        while self.copy.len() == bytes.len()
            && let Some(ready) = item.take()
        {
            context.fire(self, ready);
            item = if context.is_paused() { None } else { self.decode(input.is_last(), context) };
        }
        input.take_and_wait_after(bytes.len().saturating_sub(self.copy.len()), self.copy.len());
        if let Some(item) = item {
            context.fire(self, item);
        }
        self.drain(context);
    }

    fn write(&mut self, item: Out, below: &mut dyn Sink<Stream>) {
        match self.codec.encode(item, &mut self.encoded) {
            Ok(()) => below.write((&self.encoded).into()),
            Err(error) => below.refuse(Error::other(error)),
        }
        self.encoded.clear();
    }

    fn event(&mut self, event: Event, context: &mut Context<'_, Stream, Self>) {
        if !matches!(event, Event::EndOfInput) {
            return context.pass(self, event);
        }
        self.copy.clear();
        (self.is_ending, self.may_have_more) = (true, true);
        self.drain(context);
    }

    fn woken(&mut self, context: &mut Context<'_, Stream, Self>) {
        self.drain(context);
    }

    /// An idle channel holds no buffer.
    fn flush(&mut self, _: &mut Context<'_, Stream, Self>) {
        self.encoded = BytesMut::new();
        if self.copy.is_empty() {
            self.copy = BytesMut::new();
        }
    }
}
