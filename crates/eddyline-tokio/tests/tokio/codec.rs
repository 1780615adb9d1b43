//! tokio-util codecs as handlers.

use std::cell::Cell;
use std::io;
use std::rc::Rc;

use bytes::{Bytes, BytesMut};
use eddyline::Pipeline;
use eddyline::testing::TestChannel;
use eddyline_tokio::Codec;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tokio_util::codec::{Decoder, Encoder, LengthDelimitedCodec, LinesCodec};

use crate::support::echo;

#[test]
fn what_a_codec_leaves_goes_to_its_successor_at_any_split() {
    let input = "one\r\nraw\nnot\nlines";
    for at in 0..input.len() {
        let channel = TestChannel::new(Pipeline::new().then(Codec::<_, String>::new(LinesCodec::new())).handle(
            |line, channel| {
                if line == "raw" {
                    channel.switch::<Codec<LinesCodec, String>>(echo());
                }
                channel.write(line.to_uppercase());
            },
        ));
        channel.receive(&input[..at]);
        channel.receive(&input[at..]);
        assert_eq!(channel.take_output(), b"ONE\nRAW\nnot\nlines");
    }
}

#[test]
fn the_last_line_needs_no_ending_and_a_codecs_error_closes_the_channel() {
    let open = || {
        let lines = Codec::<_, String>::new(LinesCodec::new_with_max_length(4));
        TestChannel::new(Pipeline::new().then(lines).handle(|line, channel| channel.write(line)))
    };
    let (ending, failing) = (open(), open());
    ending.receive("a\nlast");
    ending.end_input();
    assert_eq!((ending.take_output(), ending.control().error().is_none()), (b"a\nlast\n".to_vec(), true));
    failing.receive("a\ntoo long\nb\n");
    assert_eq!(failing.take_output(), b"a\n");
    assert_eq!(failing.control().error().unwrap().to_string(), "max line length exceeded");
}

#[test]
fn items_that_a_decoder_holds_back_are_all_read_before_the_end() {
    /// Takes everything at once, and hands it out a byte at a time.
    struct Hoarder(BytesMut);
    impl Decoder for Hoarder {
        type Item = u8;
        type Error = io::Error;
        fn decode(&mut self, input: &mut BytesMut) -> io::Result<Option<u8>> {
            self.0.unsplit(input.split());
            Ok((!self.0.is_empty()).then(|| self.0.split_to(1)[0]))
        }
    }
    impl Encoder<u8> for Hoarder {
        type Error = io::Error;
        fn encode(&mut self, byte: u8, output: &mut BytesMut) -> io::Result<()> {
            output.extend([byte]);
            Ok(())
        }
    }
    let channel =
        TestChannel::new(Pipeline::new().then(Codec::new(Hoarder(BytesMut::new()))).spawn(async |mut connection| {
            while let Some(byte) = connection.read().await? {
                connection.write(byte).await?;
            }
            Ok(())
        }));
    channel.receive("abc");
    assert_eq!(channel.take_output(), b"abc");
    channel.receive("de");
    channel.end_input();
    assert_eq!((channel.take_output(), channel.control().is_closed()), (b"de".to_vec(), true));
}

/// How many items a task gets to write to a peer that reads nothing.
fn written_before_waiting<Out: AsRef<str> + Clone + 'static>(item: Out) -> usize {
    let written = Rc::new(Cell::new(0));
    let count = written.clone();
    let channel = TestChannel::new(Pipeline::new().then(Codec::<_, Out>::new(LinesCodec::new())).spawn(
        async move |mut connection| {
            connection.read().await?;
            loop {
                connection.write(item.clone()).await?;
                count.update(|count| count + 1);
            }
        },
    ));
    channel.set_window(Some(0));
    channel.receive("go\n");
    assert!(channel.control().is_open());
    written.get()
}

#[test]
fn items_that_wait_to_be_encoded_hold_their_writer_back() {
    let line = "x".repeat(50_000);
    assert!((1..=3).contains(&written_before_waiting(line.clone())));
    assert!((1..=128).contains(&written_before_waiting(Box::<str>::from(line))));
}

proptest! {
    #![proptest_config(Config { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn frames_survive_any_split(frames in vec(vec(any::<u8>(), 0..1500), 0..8), piece in 1..3000_usize) {
        let wire: Vec<u8> = frames.iter().flat_map(|frame| [&(frame.len() as u32).to_be_bytes()[..], frame].concat()).collect();
        let codec = Codec::<_, Bytes>::new(LengthDelimitedCodec::new());
        let channel = TestChannel::new(Pipeline::new().then(codec).handle(|frame, channel| channel.write(frame.freeze())));
        wire.chunks(piece).for_each(|piece| channel.receive(piece));
        prop_assert_eq!(channel.take_output(), wire);
    }
}
