//! Logging what passes one point of a pipeline.

use std::borrow::Cow;
use std::fmt::{self, Debug, Display, Write};

use crate::channel::Control;
use crate::pipeline::{Context, Event, Frames, Handler, Input, Link, Payload, Sink, Stream, Text, Typed, Weigh};

const BYTES_PER_ROW: usize = 16;

/// Logs all that passes it, through `tracing`, at the level `INFO` with the target `eddyline::traffic`.
///
/// Bytes appear as a [`HexDump`] and anything else in its `Debug` form, so a peer cannot forge a line of the log.
/// Put it below TLS to see records, above to see plain text, and above a codec to see messages.
#[derive(Clone, Debug)]
pub struct Logging {
    label: &'static str,
    max_bytes: usize,
    /// How many of a stream's unread bytes have been logged already.
    seen: usize,
}

impl Logging {
    /// Each entry starts with `label` and the channel's identity.
    pub fn new(label: &'static str) -> Self {
        Self { label, max_bytes: 1024, seen: 0 }
    }

    /// How much of each message is shown. 1 KiB by default.
    pub fn max_bytes(mut self, max: usize) -> Self {
        self.max_bytes = max;
        self
    }

    fn log(&self, channel: &Control, entry: fmt::Arguments<'_>) {
        // Fields would be printed after the dump, far from the line that they describe.
        tracing::info!(target: "eddyline::traffic", "{} {}: {entry}", self.label, channel.id());
    }

    fn log_message(&self, channel: &Control, verb: &str, message: Shown<'_>) {
        match message {
            Shown::Bytes(bytes) => {
                let shown = &bytes[..bytes.len().min(self.max_bytes)];
                let more = if shown.len() < bytes.len() { "\n…" } else { "" };
                self.log(channel, format_args!("{verb} {} bytes\n{}{more}", bytes.len(), HexDump(shown)));
            }
            Shown::Value(value) => {
                let clipped = fmt::from_fn(|f| {
                    let mut clip = Clip { to: &mut *f, room: self.max_bytes };
                    write!(clip, "{value:?}").or_else(|_| f.write_str("…"))
                });
                self.log(channel, format_args!("{verb} {clipped}"));
            }
        }
    }
}

impl<L: Loggable> Handler<L> for Logging {
    type Above = L;

    fn opened(&mut self, context: &mut Context<'_, L, Self>) {
        self.log(context, format_args!("opened, peer {:?}", context.peer_address().to_string()));
    }

    fn read(&mut self, message: L::Read<'_>, context: &mut Context<'_, L, Self>) {
        let seen = self.seen;
        match L::show_read(&message) {
            Shown::Bytes(bytes) if seen > 0 && bytes.len() <= seen => {}
            Shown::Bytes(bytes) => self.log_message(context, "read", Shown::Bytes(&bytes[seen..])),
            shown => self.log_message(context, "read", shown),
        }
        self.seen = L::pass_on(message, seen, |message| context.fire(self, message));
    }

    fn write(&mut self, message: L::Write<'_>, below: &mut dyn Sink<L>) {
        self.log_message(below.control(), "write", L::show_write(&message));
        below.write(message);
    }

    fn event(&mut self, event: Event, context: &mut Context<'_, L, Self>) {
        if !matches!(event, Event::ReadComplete) {
            self.log(context, format_args!("event {event:?}"));
        }
        context.pass(self, event);
    }

    fn closed(&mut self, context: &mut Context<'_, L, Self>) {
        match context.error() {
            Some(error) => self.log(context, format_args!("closed: {:?}", error.to_string())),
            None => self.log(context, format_args!("closed")),
        }
    }
}

/// A link whose messages [`Logging`] can show.
pub trait Loggable: Link {
    /// A message on its way up.
    fn show_read<'a>(message: &'a Self::Read<'_>) -> Shown<'a>;

    /// A message on its way down.
    fn show_write<'a>(message: &'a Self::Write<'_>) -> Shown<'a>;

    /// Gives `message` to `fire`, and returns how many logged bytes will come again. Only a stream repeats any.
    #[doc(hidden)]
    fn pass_on(message: Self::Read<'_>, _seen: usize, fire: impl FnOnce(Self::Read<'_>)) -> usize {
        fire(message);
        0
    }
}

/// How a message appears in the log.
#[derive(Clone, Copy, Debug)]
pub enum Shown<'a> {
    /// As a hex dump.
    Bytes(&'a [u8]),
    /// In its `Debug` form.
    Value(&'a dyn Debug),
}

impl Loggable for Stream {
    fn show_read<'a>(input: &'a Input<'_>) -> Shown<'a> {
        Shown::Bytes(input.bytes())
    }

    fn show_write<'a>(payload: &'a Payload<'_>) -> Shown<'a> {
        payload.as_slice().map_or(Shown::Value(payload), Shown::Bytes)
    }

    fn pass_on(input: Input<'_>, seen: usize, fire: impl FnOnce(Input<'_>)) -> usize {
        seen.max(input.bytes().len()) - input.lend(fire)
    }
}

impl Loggable for Frames {
    fn show_read<'a>(frame: &'a &[u8]) -> Shown<'a> {
        Shown::Bytes(frame)
    }

    fn show_write<'a>(payload: &'a Payload<'_>) -> Shown<'a> {
        Stream::show_write(payload)
    }
}

impl Loggable for Text {
    fn show_read<'a>(text: &'a &str) -> Shown<'a> {
        Shown::Value(text)
    }

    fn show_write<'a>(text: &'a Cow<'_, str>) -> Shown<'a> {
        Shown::Value(text)
    }
}

impl<In: Debug + 'static, Out: Debug + Weigh + 'static> Loggable for Typed<In, Out> {
    fn show_read<'a>(message: &'a Self::Read<'_>) -> Shown<'a> {
        Shown::Value(message)
    }

    fn show_write<'a>(message: &'a Self::Write<'_>) -> Shown<'a> {
        Shown::Value(message)
    }
}

/// Shows bytes as rows of offset, hexadecimal and ASCII.
///
/// ```
/// let dump = eddyline::handler::HexDump(b"PING\r\n").to_string();
/// assert_eq!(dump, "00000000  50 49 4e 47 0d 0a                                |PING..|");
/// ```
#[derive(Clone, Copy, Debug)]
pub struct HexDump<'a>(pub &'a [u8]);

impl Display for HexDump<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, row) in self.0.chunks(BYTES_PER_ROW).enumerate() {
            write!(f, "{}{:08x} ", if index == 0 { "" } else { "\n" }, index * BYTES_PER_ROW)?;
            row.iter().try_for_each(|byte| write!(f, " {byte:02x}"))?;
            write!(f, "{:1$}  |", "", 3 * (BYTES_PER_ROW - row.len()))?;
            let visible = |&byte: &u8| if byte.is_ascii_graphic() || byte == b' ' { byte.into() } else { '.' };
            row.iter().map(visible).try_for_each(|character| f.write_char(character))?;
            f.write_char('|')?;
        }
        Ok(())
    }
}

/// Fails once it has had `room` bytes, which ends the formatting early.
struct Clip<W> {
    to: W,
    room: usize,
}

impl<W: Write> Write for Clip<W> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let fitting = &text[..text.floor_char_boundary(self.room)];
        self.room -= fitting.len();
        self.to.write_str(fitting)?;
        if fitting.len() == text.len() { Ok(()) } else { Err(fmt::Error) }
    }
}

/// Makes the link of a codec for the user's own types [`Loggable`].
#[cfg(any(feature = "json", feature = "protobuf"))]
macro_rules! loggable_codec {
    ($codec:ident) => {
        impl<In: Debug + 'static, Out: Debug + 'static> Loggable for crate::codec::$codec<In, Out>
        where
            Self: for<'a> Link<Read<'a> = In, Write<'a> = Out>,
        {
            fn show_read<'a>(message: &'a Self::Read<'_>) -> Shown<'a> {
                Shown::Value(message)
            }

            fn show_write<'a>(message: &'a Self::Write<'_>) -> Shown<'a> {
                Shown::Value(message)
            }
        }
    };
}
#[cfg(feature = "json")]
loggable_codec!(Json);
#[cfg(feature = "protobuf")]
loggable_codec!(Protobuf);
