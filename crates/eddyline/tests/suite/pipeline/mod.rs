//! Pipelines on the in-memory channel, and the handlers that their tests share.

mod closing;
mod connection;
mod edits;
mod events;
mod flow;
mod idleness;
mod in_place;
mod remote;
mod states;

use std::borrow::Cow;
use std::cell::RefCell;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use eddyline::channel::{Backpressure, Held, Limits, WriteError};
use eddyline::codec::{FixedSize, Lines};
use eddyline::handler::{IdleEvents, IdleTimeout};
use eddyline::pipeline::{Context, FileRegion, Idle, Input, Payload, Sink, Stream, Text};
use eddyline::testing::TestChannel;
use eddyline::{Application, Channel, Error, Event, Handle, Handler, Pipeline, time};

use crate::support::{Log, echo, shout};

const SECOND: Duration = Duration::from_secs(1);

/// Stands in for TLS: capitals on the wire and small letters above, gathered and written on flush.
#[derive(Default)]
struct Cipher {
    gathered: Vec<u8>,
    held: Option<Held>,
}

impl Handler<Stream> for Cipher {
    type Above = Stream;

    fn read(&mut self, input: Input<'_>, context: &mut Context<'_, Stream, Self>) {
        context.feed(self, &input.take_all().to_ascii_lowercase());
    }

    fn write(&mut self, payload: Payload<'_>, below: &mut dyn Sink<Stream>) {
        self.held.get_or_insert_with(|| below.control().hold()).add(payload.size());
        self.gathered.extend(payload.as_slice().unwrap().to_ascii_uppercase());
    }

    fn flush(&mut self, context: &mut Context<'_, Stream, Self>) {
        self.held = None;
        context.write(std::mem::take(&mut self.gathered));
    }

    fn close(&mut self, context: &mut Context<'_, Stream, Self>) -> Poll<()> {
        context.write("BYE");
        Poll::Ready(())
    }
}

/// Logs every call, and leaves its handle for the test.
struct Recorder(Log, Rc<RefCell<Option<Handle<Text>>>>);

impl Application<Text> for Recorder {
    fn opened(&mut self, channel: &mut Channel<'_, Text>) {
        self.0.add("opened");
        self.1.replace(Some(channel.handle()));
    }

    fn read(&mut self, line: &str, channel: &mut Channel<'_, Text>) {
        self.0.add(line);
        channel.write(line);
    }

    fn event(&mut self, event: Event, channel: &mut Channel<'_, Text>) {
        match event.as_user::<&str>() {
            Some(text) => self.0.add(text),
            None if matches!(event, Event::ReadComplete) => {}
            None => self.0.add(format!("{event:?}")),
        }
        channel.pass(event);
    }

    fn closed(&mut self, _: &mut Channel<'_, Text>) {
        self.0.add("closed");
    }
}

fn recorded(below: eddyline::pipeline::Builder<Stream>) -> (TestChannel, Log, Handle<Text>) {
    let (log, handle) = (Log::default(), Rc::default());
    let channel = TestChannel::new(below.then(Lines::new()).finish(Recorder(log.clone(), Rc::clone(&handle))));
    assert_eq!(log.take(), "opened");
    (channel, log, handle.take().unwrap())
}

#[track_caller]
fn at_every_split(input: &str, expected: &str, pipeline: impl Fn() -> Pipeline) {
    for first in 0..input.len() {
        for second in first..input.len() {
            let channel = TestChannel::new(pipeline());
            [&input[..first], &input[first..second], &input[second..]].iter().for_each(|piece| channel.receive(piece));
            assert_eq!(String::from_utf8(channel.take_output()).unwrap(), expected, "split at {first} and {second}");
        }
    }
}
