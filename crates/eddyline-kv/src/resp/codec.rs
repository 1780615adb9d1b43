//! The parsers and the writer as pipeline handlers.

use std::task::Poll;

use eddyline::pipeline::{Context, Input, Link, OwnedLink, Sink, Size, Stream};
use eddyline::{Error, Handler};

use super::{Batch, CommandParser, Limits, Protocol, ProtocolError, Value, ValueParser, Writer};

/// The link above a [`ServerCodec`]. A command comes up as its words, the first of which is its name.
#[derive(Debug)]
pub enum Commands {}

impl Link for Commands {
    type Read<'a> = &'a [&'a [u8]];
    type Write<'a> = Value<'a>;

    fn size(value: &Value<'_>) -> Size {
        Size::memory(value.memory_bytes())
    }
}

impl OwnedLink for Commands {
    type Owned = Vec<Vec<u8>>;

    fn own(words: &[&[u8]]) -> Vec<Vec<u8>> {
        words.iter().map(|word| word.to_vec()).collect()
    }
}

/// The link above a [`ClientCodec`]. Write commands with [`Value::command`].
#[derive(Debug)]
pub enum Replies {}

impl Link for Replies {
    type Read<'a> = Value<'a>;
    type Write<'a> = Value<'a>;

    fn size(value: &Value<'_>) -> Size {
        Commands::size(value)
    }
}

impl OwnedLink for Replies {
    type Owned = Value<'static>;

    fn own(value: Value<'_>) -> Value<'static> {
        value.into_owned()
    }
}

/// Reads commands and writes replies. A malformed command is answered with an error, and closes the channel.
///
/// Replies are RESP2 until the application calls `channel.set_state(Protocol::Resp3)`.
#[derive(Debug, Default)]
pub struct ServerCodec(CommandParser);

impl ServerCodec {
    /// A codec with the default limits.
    pub fn new() -> Self {
        Self::default()
    }

    /// Changes what one command may hold. The channel's `max_unread_bytes` applies as well.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.0.limits = limits;
        self
    }
}

impl Handler<Stream> for ServerCodec {
    type Above = Commands;

    fn read(&mut self, input: Input<'_>, context: &mut Context<'_, Stream, Self>) {
        // The words may borrow from the parser, and the handler must be lent while they are in use.
        let (mut parser, mut batch) = (std::mem::take(&mut self.0), Batch::default());
        match parser.parse_up_to(1, input.bytes(), &mut batch) {
            Ok(len) => {
                input.take(len);
                batch.iter().for_each(|words| context.fire(self, words));
            }
            Err(error) => context.fail(Error::other(error)),
        }
        drop(batch);
        self.0 = parser;
    }

    fn write(&mut self, reply: Value<'_>, below: &mut dyn Sink<Stream>) {
        let protocol = below.control().state::<Protocol>().map_or(Protocol::Resp2, |protocol| *protocol);
        encode(&reply, protocol, below);
    }

    /// The error goes last, since replies to earlier commands may still have been queued when it was found.
    fn close(&mut self, context: &mut Context<'_, Stream, Self>) -> Poll<()> {
        if let Some(Error::Other(error)) = context.error()
            && error.is::<ProtocolError>()
        {
            self.write(Value::Error(format!("ERR {error}").into_bytes().into()), context.below);
        }
        Poll::Ready(())
    }
}

/// Writes commands and reads replies, in either version. A malformed reply closes the channel.
#[derive(Debug, Default)]
pub struct ClientCodec(ValueParser);

impl ClientCodec {
    /// A codec with the default limits.
    pub fn new() -> Self {
        Self::default()
    }

    /// Changes what one reply may hold. The channel's `max_unread_bytes` applies as well.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.0.limits = limits;
        self
    }
}

impl Handler<Stream> for ClientCodec {
    type Above = Replies;

    fn read(&mut self, input: Input<'_>, context: &mut Context<'_, Stream, Self>) {
        match self.0.parse(input.bytes()) {
            Ok(Some((reply, len))) => {
                input.take(len);
                context.fire(self, reply);
            }
            Ok(None) => {}
            Err(error) => context.fail(Error::other(error)),
        }
    }

    fn write(&mut self, command: Value<'_>, below: &mut dyn Sink<Stream>) {
        encode(&command, Protocol::Resp2, below);
    }
}

fn encode(value: &Value<'_>, protocol: Protocol, below: &mut dyn Sink<Stream>) {
    below.write_with(value.memory_bytes(), |buffer| {
        Writer::append_to(buffer, |writer| {
            writer.set_protocol(protocol);
            writer.value(value);
        })
    });
}
