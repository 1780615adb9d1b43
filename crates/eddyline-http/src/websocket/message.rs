//! What an application reads and writes.

use std::rc::Rc;

use bytes::Bytes;
use eddyline::channel::Control;
use eddyline::pipeline::{Link, OwnedLink, Payload, Size, to_shared};

use super::frame::{MAX_CONTROL_BYTES, Opcode};

/// The link of whole WebSocket messages.
#[derive(Debug)]
pub enum Messages {}

impl Link for Messages {
    type Read<'a> = Message<'a>;
    type Write<'a> = Outgoing<'a>;

    #[inline]
    fn size(message: &Outgoing<'_>) -> Size {
        message.payload.size()
    }
}

impl OwnedLink for Messages {
    type Owned = OwnedMessage;

    #[inline]
    fn own(message: Message<'_>) -> OwnedMessage {
        match message {
            Message::Text(text) => OwnedMessage::Text(text.to_owned()),
            Message::Binary(bytes) => OwnedMessage::Binary(to_shared(bytes)),
        }
    }
}

/// A message, borrowed for the length of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message<'a> {
    /// A text message.
    Text(&'a str),
    /// A binary message.
    Binary(&'a [u8]),
}

impl<'a> Message<'a> {
    /// The text, unless the message is binary.
    pub fn as_text(self) -> Option<&'a str> {
        match self {
            Self::Text(text) => Some(text),
            Self::Binary(_) => None,
        }
    }

    /// The bytes of either kind.
    pub fn as_bytes(self) -> &'a [u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Binary(bytes) => bytes,
        }
    }
}

/// A message, as an async [`Connection`](eddyline::Connection) reads it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OwnedMessage {
    /// A text message.
    Text(String),
    /// A binary message.
    Binary(Bytes),
}

impl OwnedMessage {
    /// The text, unless the message is binary.
    pub fn as_text(&self) -> Option<&str> {
        self.borrowed().as_text()
    }

    /// The bytes of either kind.
    pub fn as_bytes(&self) -> &[u8] {
        self.borrowed().as_bytes()
    }

    fn borrowed(&self) -> Message<'_> {
        match self {
            Self::Text(text) => Message::Text(text),
            Self::Binary(bytes) => Message::Binary(bytes),
        }
    }
}

/// Something to write. Strings convert into text messages, and bytes into binary ones. A clone shares the memory, so
/// one value can go to many channels.
#[derive(Clone, Debug)]
pub struct Outgoing<'a> {
    pub(super) opcode: Opcode,
    /// Never a file.
    pub(super) payload: Payload<'a>,
}

impl Outgoing<'static> {
    /// A ping that carries the first 125 bytes of `data`. The answer comes as a [`Pong`].
    pub fn ping(data: &[u8]) -> Self {
        Self { opcode: Opcode::Ping, payload: data[..data.len().min(MAX_CONTROL_BYTES)].to_vec().into() }
    }

    /// Closes the channel with a code and a reason, of which 123 bytes fit. A code that may not be sent, such as 1005,
    /// is left out with its reason. A plain [`close`](Control::close) sends 1000.
    pub fn close(code: u16, reason: &str) -> Self {
        let reason = &reason[..reason.floor_char_boundary(MAX_CONTROL_BYTES - 2)];
        let body = if Close::may_send(code) { [&code.to_be_bytes(), reason.as_bytes()].concat() } else { Vec::new() };
        Self { opcode: Opcode::Close, payload: body.into() }
    }
}

macro_rules! converts {
    ($($opcode:ident: $source:ty),*) => {$(
        impl<'a> From<$source> for Outgoing<'a> {
            #[inline]
            fn from(content: $source) -> Self {
                Self { opcode: Opcode::$opcode, payload: content.into() }
            }
        }
    )*};
}
converts!(Text: &'a str, Text: &'a String, Text: String, Binary: &'a [u8], Binary: Vec<u8>, Binary: Bytes);

impl<'a> From<Message<'a>> for Outgoing<'a> {
    #[inline]
    fn from(message: Message<'a>) -> Self {
        match message {
            Message::Text(text) => text.into(),
            Message::Binary(bytes) => bytes.into(),
        }
    }
}

impl From<OwnedMessage> for Outgoing<'_> {
    #[inline]
    fn from(message: OwnedMessage) -> Self {
        match message {
            OwnedMessage::Text(text) => text.into(),
            OwnedMessage::Binary(bytes) => bytes.into(),
        }
    }
}

/// The [`Event::User`](eddyline::Event::User) that goes up for each pong, with its data. While the channel is paused,
/// there is none for the answer to a ping of [`ping_period`](super::Options::ping_period).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pong(pub Vec<u8>);

/// How the peer ended its side.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Close {
    /// The code that it gave, or [`NO_CODE`](Self::NO_CODE) or [`ABNORMAL`](Self::ABNORMAL).
    pub code: u16,
    /// The reason that it gave, which may be empty.
    pub reason: String,
}

impl Close {
    /// The work is done.
    pub const NORMAL: u16 = 1000;
    /// The server is stopping, or the page was left.
    pub const GOING_AWAY: u16 = 1001;
    /// A frame broke the protocol's rules.
    pub const PROTOCOL_ERROR: u16 = 1002;
    /// The Close frame was empty.
    pub const NO_CODE: u16 = 1005;
    /// The peer hung up without a Close frame.
    pub const ABNORMAL: u16 = 1006;
    /// Text was not UTF-8, or compressed data was corrupt.
    pub const INVALID_DATA: u16 = 1007;
    /// A message was too large.
    pub const TOO_LARGE: u16 = 1009;
    /// The application failed, or its peer did not answer a ping.
    pub const INTERNAL_ERROR: u16 = 1011;
    /// The server had no memory to spare for a message.
    pub const TRY_AGAIN_LATER: u16 = 1013;

    /// How the peer ended its side, from the end of the input until the channel has closed.
    pub fn of(channel: &Control) -> Option<Rc<Self>> {
        channel.state()
    }

    pub(super) fn may_send(code: u16) -> bool {
        matches!(code, 1000..=1003 | 1007..=1014 | 3000..=4999)
    }
}
