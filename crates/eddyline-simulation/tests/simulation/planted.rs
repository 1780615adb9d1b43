//! The checks can fail: each of these faults, planted under the HTTP server, is caught and replays from its seed.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use eddyline::pipeline::{Context, Input, Payload, Sink, Stream};
use eddyline::{Event, Handler, Pipeline, time};

use crate::run::check;
use crate::servers::http;

/// Each shows only when the network or a client misbehaves.
#[derive(Clone, Copy, PartialEq)]
enum Fault {
    LosesALoneByte,
    MissesThatThePeerReadsAgain,
    IgnoresTheEndOfInput,
    LeaksATimerOnError,
    LeaksABufferOnError,
}

impl Handler<Stream> for Fault {
    type Above = Stream;

    fn read(&mut self, input: Input<'_>, context: &mut Context<'_, Stream, Self>) {
        if *self == Self::LosesALoneByte && matches!(input.bytes(), [b'a'..=b'p']) {
            input.take_all();
        } else {
            context.fire(self, input);
        }
    }

    fn write(&mut self, payload: Payload<'_>, below: &mut dyn Sink<Stream>) {
        below.write(payload);
    }

    fn event(&mut self, event: Event, context: &mut Context<'_, Stream, Self>) {
        match (*self, &event) {
            (Self::MissesThatThePeerReadsAgain, Event::Writability(true)) => return,
            (Self::IgnoresTheEndOfInput, Event::EndOfInput) if context.backlog() > 0 => return,
            (Self::LeaksATimerOnError, Event::Error(_)) => _ = time::after(Duration::from_secs(60), || ()),
            (Self::LeaksABufferOnError, Event::Error(_)) => _ = std::hint::black_box(vec![0_u8; 100]).leak(),
            _ => {}
        }
        context.pass(self, event);
    }
}

#[track_caller]
fn assert_caught(wrap: fn(Pipeline) -> Pipeline, complaint: &str) {
    let failure = |seed| {
        let panic = catch_unwind(AssertUnwindSafe(|| check(seed, async move |run| http::scenario(run, wrap).await)));
        panic.err().map(|panic| *panic.downcast::<String>().unwrap())
    };
    let is_caught = |seed| failure(seed).is_some_and(|message| message.contains(complaint));
    let seed = (0..300).find(|&seed| is_caught(seed)).unwrap_or_else(|| panic!("no seed said `{complaint}`"));
    assert!(is_caught(seed), "seed {seed} does not replay");
}

#[test]
fn a_lost_byte_is_caught() {
    assert_caught(|pipeline| pipeline.on(Fault::LosesALoneByte), "wrong bytes");
}

#[test]
fn a_response_that_stalls_is_caught() {
    assert_caught(|pipeline| pipeline.on(Fault::MissesThatThePeerReadsAgain), "neither answered nor closed");
}

#[test]
fn a_connection_that_is_never_closed_is_caught() {
    assert_caught(|pipeline| pipeline.on(Fault::IgnoresTheEndOfInput), "neither answered nor closed");
}

#[test]
fn a_leaked_timer_is_caught() {
    assert_caught(|pipeline| pipeline.on(Fault::LeaksATimerOnError), "leaked timers: 1");
}

#[test]
fn a_leaked_buffer_is_caught() {
    assert_caught(|pipeline| pipeline.on(Fault::LeaksABufferOnError), "leaked 100 bytes");
}
