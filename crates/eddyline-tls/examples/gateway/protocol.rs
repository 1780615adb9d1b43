//! The gateway's frames, as a codec that both ends use: a length, a kind, a number and a text.

use std::time::Duration;

use eddyline::pipeline::{Context, Frames, Sink, Typed, Weigh};
use eddyline::{Error, Handler};

/// How often a device reports.
pub(crate) const REPORT_PERIOD: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// From a device, first: its name, a space and its token.
    Login,
    /// From a device: a reading.
    Report,
    /// From the gateway: the answer to the message with the same number.
    Done,
    /// From the gateway, unasked.
    Push,
    /// From the gateway, last: why the device should not come back.
    Goodbye,
}

#[derive(Debug)]
pub(crate) struct Message {
    pub(crate) kind: Kind,
    pub(crate) number: u32,
    pub(crate) text: String,
}

impl Kind {
    const ALL: [Self; 5] = [Self::Login, Self::Report, Self::Done, Self::Push, Self::Goodbye];

    pub(crate) fn message(self, number: u32, text: impl Into<String>) -> Message {
        Message { kind: self, number, text: text.into() }
    }
}

impl Weigh for Message {
    fn weigh(&self) -> usize {
        self.text.len()
    }
}

/// The link above the [`Codec`].
pub(crate) type Messages = Typed<Message>;

#[derive(Clone)]
pub(crate) struct Codec;

impl Handler<Frames> for Codec {
    type Above = Messages;

    fn read(&mut self, frame: &[u8], context: &mut Context<'_, Frames, Self>) {
        match decode(frame) {
            Some(message) => context.fire(self, message),
            None => context.fail(Error::Malformed("a frame is not a kind, a number and a text")),
        }
    }

    fn write(&mut self, message: Message, below: &mut dyn Sink<Frames>) {
        below
            .write([&[message.kind as u8][..], &message.number.to_be_bytes(), message.text.as_bytes()].concat().into());
    }
}

fn decode(frame: &[u8]) -> Option<Message> {
    let (&kind, rest) = frame.split_first()?;
    let (&number, text) = rest.split_first_chunk()?;
    Some(Kind::ALL.get(usize::from(kind))?.message(u32::from_be_bytes(number), str::from_utf8(text).ok()?))
}
