//! Messages as JSON.

use std::io;
use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::typed::typed_codec;
use crate::Error;
use crate::memory::pool::with_scratch;
use crate::pipeline::{Context, Frames, Handler, Sink, Text};

/// Reads each frame or line as a JSON `In`, and writes each `Out` as one. It is also the name of the link above it.
///
/// Blank lines are skipped. Anything else that is not an `In` closes the channel, with an error that says where.
///
/// ```
/// use eddyline::codec::{Json, Lines};
/// use eddyline::{Pipeline, testing::TestChannel};
///
/// let sum = Pipeline::new()
///     .then(Lines::new())
///     .then(Json::<Vec<f64>, f64>::new())
///     .handle(|terms, channel| channel.write(terms.iter().sum::<f64>()));
/// let channel = TestChannel::new(sum);
/// channel.receive("[1, 2.5]\n");
/// assert_eq!(channel.take_output(), b"3.5\n");
/// ```
pub struct Json<In, Out = In>(PhantomData<fn(Out) -> In>);

typed_codec!(Json, In: DeserializeOwned, Out: Serialize, size: encoded_len);

impl<In: DeserializeOwned + 'static, Out: Serialize + 'static> Handler<Frames> for Json<In, Out> {
    type Above = Self;

    fn read(&mut self, frame: &[u8], context: &mut Context<'_, Frames, Self>) {
        match serde_json::from_slice(frame) {
            Ok(message) => context.fire(self, message),
            Err(error) => context.fail(Error::other(Unreadable(error))),
        }
    }

    fn write(&mut self, message: Out, below: &mut dyn Sink<Frames>) {
        if let Err(error) = below.try_write_with(0, |frame| serde_json::to_writer(frame, &message)) {
            below.refuse(Error::other(error));
        }
    }
}

impl<In: DeserializeOwned + 'static, Out: Serialize + 'static> Handler<Text> for Json<In, Out> {
    type Above = Self;

    fn read(&mut self, line: &str, context: &mut Context<'_, Text, Self>) {
        // A file that is piped in may start with a byte order mark.
        let line = line.trim_start_matches('\u{feff}');
        match serde_json::from_str(line) {
            Ok(message) => context.fire(self, message),
            Err(_) if line.trim().is_empty() => {}
            Err(error) => context.fail(Error::other(Unreadable(error))),
        }
    }

    fn write(&mut self, message: Out, below: &mut dyn Sink<Text>) {
        with_scratch(0, |json| match serde_json::to_writer(&mut *json, &message) {
            Ok(()) => below.write(str::from_utf8(json).expect("JSON is UTF-8").into()),
            Err(error) => below.refuse(Error::other(error)),
        });
    }
}

/// The parser's message may quote the peer, so it is kept to one line.
#[derive(Debug, thiserror::Error)]
#[error("cannot read a JSON message: {}", .0.to_string().replace(char::is_control, "\u{fffd}"))]
struct Unreadable(#[source] serde_json::Error);

/// A message that cannot be encoded is refused when it leaves the queue, so here any length will do for it.
fn encoded_len(message: &impl Serialize) -> usize {
    struct Count(usize);

    impl io::Write for Count {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0 += bytes.len();
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let mut count = Count(0);
    _ = serde_json::to_writer(&mut count, message);
    count.0
}
