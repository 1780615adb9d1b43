//! Encoding in place, with `write_with`.

use eddyline::pipeline::{Outbox, Tail};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::support::pattern;

/// Writes each line in place, but gives up half way through one that is `error`, `panic` or `vandal`.
struct Shaky;

impl Handler<Stream> for Shaky {
    type Above = Text;

    fn read(&mut self, input: Input<'_>, context: &mut Context<'_, Stream, Self>) {
        context.fire(self, str::from_utf8(input.take_all()).unwrap());
    }

    fn write(&mut self, line: Cow<'_, str>, below: &mut dyn Sink<Stream>) {
        _ = below.try_write_with(0, |buffer| {
            buffer.extend_from_slice(line.as_bytes());
            match &*line {
                "panic" => panic!("half a message"),
                "vandal" => buffer.clear(),
                _ => {}
            }
            if line == "error" { Err(()) } else { Ok(()) }
        });
    }
}

/// Passes all output through an outbox, as TLS does.
#[derive(Default)]
struct Holding(Outbox);

impl Handler<Stream> for Holding {
    type Above = Stream;

    fn read(&mut self, input: Input<'_>, context: &mut Context<'_, Stream, Self>) {
        context.fire(self, input);
    }

    fn write(&mut self, payload: Payload<'_>, below: &mut dyn Sink<Stream>) {
        self.0.push(payload, below.control());
    }

    fn tail<'a>(&'a mut self, size_hint: usize, below: &'a mut dyn Sink<Stream>) -> Option<Tail<'a>> {
        Some(self.0.tail(size_hint, below.control()))
    }

    fn flush(&mut self, context: &mut Context<'_, Stream, Self>) {
        while let Some(slice) = self.0.pull(context.below).unwrap() {
            assert!(slice.len() <= 128 << 10);
            context.write(&*slice);
        }
    }
}

fn words(below: eddyline::pipeline::Builder<Stream>) -> TestChannel {
    TestChannel::new(below.then(Shaky).handle(|words, channel| words.split(' ').for_each(|word| channel.write(word))))
}

#[test]
fn an_encoder_that_fails_or_panics_leaves_no_half_message() {
    for (below, expected) in [(Pipeline::new(), "onetwo"), (Pipeline::new().then(Cipher::default()), "ONETWOBYE")] {
        let channel = words(below);
        channel.receive("one error two panic three");
        assert_eq!(channel.take_output(), expected.as_bytes());
        assert!(matches!(channel.control().error(), Some(Error::Panicked(_))));
    }
}

#[test]
fn an_encoder_that_removes_earlier_output_aborts_its_channel() {
    let channel = words(Pipeline::new());
    channel.receive("one vandal");
    assert!(channel.control().is_closed() && matches!(channel.control().error(), Some(Error::Malformed(_))));
}

#[test]
fn bytes_written_in_place_count_towards_the_backlog_and_its_limit() {
    for below in [Pipeline::new(), Pipeline::new().then(IdleTimeout::new(SECOND)).then(Holding::default())] {
        let log = Log::default();
        let seen = log.clone();
        let channel = TestChannel::new(below.handle(move |input, channel| {
            input.take_all();
            channel.set_limits(Limits { max_backlog_bytes: 250_000, ..Limits::default() });
            while channel.write_with(100, |buffer| buffer.resize(buffer.len() + 100_000, 1)).is_some() {
                seen.add(format!("{}:{}", channel.backlog(), channel.is_writable()));
            }
        }));
        channel.receive("go");
        assert_eq!(log.take(), "100000:true 200000:false 300000:false");
        assert!(matches!(channel.control().error(), Some(Error::OutputOverflow(_))));
    }
}

proptest! {
    #![proptest_config(Config { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn every_mix_of_writes_arrives_in_order_whatever_the_hints(
        writes in vec((0..3, prop_oneof![0..600usize, 0..300_000usize], prop_oneof![0..600usize, 0..300_000usize]), 1..12),
        is_held: bool,
    ) {
        let bytes = pattern(writes.iter().map(|(_, len, _)| len).sum());
        let source = eddyline::Bytes::from(bytes.clone());
        let pipeline = Pipeline::new().handle(move |input, channel| {
            input.take_all();
            let mut rest = source.clone();
            for &(way, len, hint) in &writes {
                let piece = rest.split_to(len);
                match way {
                    0 => channel.write(&piece),
                    1 => channel.write(piece),
                    _ => _ = channel.write_with(hint, |buffer| buffer.extend_from_slice(&piece)),
                }
            }
        });
        let channel = TestChannel::new(if is_held { pipeline.on(Holding::default()) } else { pipeline });
        channel.receive("go");
        prop_assert!(channel.take_output() == bytes && channel.control().backlog() == 0);
    }
}
