//! Framing: exact bytes, limits, and the same messages at any split.

use std::cell::RefCell;
use std::rc::Rc;

use eddyline::codec::{Delimited, FixedSize, LengthField, Lines};
use eddyline::pipeline::{Context, Frames, Input, Payload, Sink, Stream};
use eddyline::testing::TestChannel;
use eddyline::{Error, Handler, Pipeline};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::support::shout;

trait Codec: Handler<Stream, Above = Frames> + Clone {}
impl<H: Handler<Stream, Above = Frames> + Clone> Codec for H {}

/// The frames in `bytes`, which arrive in pieces of the given sizes, and the error that closed the channel.
fn decode(codec: &impl Codec, mut bytes: &[u8], pieces: &[usize]) -> (Vec<Vec<u8>>, Option<String>) {
    let frames = Rc::new(RefCell::new(Vec::new()));
    let seen = frames.clone();
    let channel = TestChannel::new(
        Pipeline::new().then(codec.clone()).handle(move |frame, _| seen.borrow_mut().push(frame.to_vec())),
    );
    for &len in pieces.iter().cycle() {
        let Some(piece) = bytes.split_off(..len.min(bytes.len())).filter(|piece| !piece.is_empty()) else { break };
        channel.receive(piece);
    }
    channel.end_input();
    (frames.take(), channel.control().error().map(|error| error.to_string()))
}

fn encode(codec: &impl Codec, frames: &[impl AsRef<[u8]>]) -> Result<Vec<u8>, Error> {
    let frames: Vec<_> = frames.iter().map(|frame| frame.as_ref().to_vec()).collect();
    let channel = TestChannel::new(Pipeline::new().then(codec.clone()).spawn(async |connection| {
        for frame in frames {
            connection.write(frame).await?;
        }
        Ok(())
    }));
    let bytes = channel.take_output();
    channel.control().error().map_or(Ok(bytes), Err)
}

#[track_caller]
fn assert_layout(codec: LengthField, wire: &[u8], read: &[u8], written: &[u8]) {
    for piece in [1, usize::MAX] {
        assert_eq!(decode(&codec, &wire.repeat(3), &[piece]), (vec![read.to_vec(); 3], None));
    }
    assert_eq!(encode(&codec, &[written]).unwrap(), wire);
}

#[test]
fn length_fields_have_the_layout_that_their_settings_describe() {
    assert_layout(LengthField::u32(), b"\0\0\0\x02hi", b"hi", b"hi");
    assert_layout(LengthField::u32(), b"\0\0\0\0", b"", b"");
    assert_layout(LengthField::with_width(3).little_endian(), b"\x02\0\0hi", b"hi", b"hi");
    assert_layout(LengthField::with_width(8), b"\0\0\0\0\0\0\0\x02hi", b"hi", b"hi");
    assert_layout(LengthField::u16().adjustment(-2), b"\0\x04hi", b"hi", b"hi");
    assert_layout(LengthField::u16().strip(0), b"\0\x02hi", b"\0\x02hi", b"\0\0hi");
    assert_layout(LengthField::u32().offset(1).adjustment(-4), b"Q\0\0\0\x06hi", b"Q\0\0\0\x06hi", b"Q\0\0\0\0hi");
    assert_layout(LengthField::u16().offset(1).adjustment(1).strip(3), b"T\0\x02Fhi", b"Fhi", b"TFhi");
    let long = [7; 300];
    assert_layout(LengthField::varint(), &[&[0xac, 0x02][..], &long].concat(), &long, &long);
}

#[test]
fn a_bad_length_is_refused_as_soon_as_it_is_read_and_earlier_frames_are_kept() {
    let refusal = |codec: LengthField, bytes: &[u8]| decode(&codec, bytes, &[usize::MAX]).1.unwrap();
    let (frames, error) = decode(&LengthField::u16().max_bytes(3), b"\0\x03abc\0\x04abcdefgh", &[usize::MAX]);
    assert_eq!(frames, [b"abc"]);
    assert_eq!(
        error.unwrap(),
        "a message of at least 4 bytes exceeds the 3-byte limit; raise `max_bytes` to accept it"
    );
    assert!(refusal(LengthField::u32(), b"\0\x80\0\x01").contains("8388609 bytes exceeds the 8388608-byte limit"));
    assert!(refusal(LengthField::with_width(8).adjustment(9), &[0xff; 8]).contains("exceeds"));
    assert!(refusal(LengthField::u16().adjustment(-2), b"\0\x01").contains("less than its own header"));
    assert!(refusal(LengthField::u16().strip(4), b"\0\x01x").contains("shorter than the bytes to strip"));
    assert!(refusal(LengthField::varint(), &[0xff; 10]).contains("does not fit 64 bits"));
    assert_eq!(refusal(LengthField::u16(), b"\0\x05ab"), "the input ended 4 bytes into a message");
}

#[test]
fn a_message_that_would_corrupt_the_stream_is_not_written() {
    assert!(encode(&LengthField::with_width(1), &[[0; 255]]).is_ok());
    assert!(encode(&LengthField::with_width(1), &[[0; 256]]).is_err());
    assert!(encode(&FixedSize::new(2), &["abc"]).is_err());
    assert!(encode(&Delimited::new(";"), &["a;b"]).is_err());
    assert!(encode(&Delimited::new("--"), &["a-"]).is_err());

    let channel = TestChannel::new(Pipeline::new().then(Lines::new()).handle(|_, channel| {
        ["before", "text\nQUIT", "after"].into_iter().for_each(|line| channel.write(line));
    }));
    channel.receive("\n");
    assert_eq!((channel.take_output(), channel.output_has_ended()), (b"before\n".to_vec(), true));
}

#[test]
fn lines_end_in_lf_crlf_or_the_end_of_input() {
    let channel = TestChannel::new(shout());
    "one\r\n\ntw\u{f6}\nlast".bytes().for_each(|byte| channel.receive([byte]));
    channel.end_input();
    assert_eq!(channel.take_output(), "ONE\n\nTW\u{d6}\nLAST\n".as_bytes());
}

#[test]
fn a_line_may_reach_its_limit_but_not_pass_it_and_must_be_text() {
    let run = |input: &[u8]| {
        let lines = Pipeline::new().then(Lines::new().max_bytes(3).crlf());
        let channel = TestChannel::new(lines.handle(|line, channel| channel.write(line)));
        input.iter().for_each(|&byte| channel.receive([byte]));
        (channel.take_output(), channel.control().error())
    };
    assert!(matches!(run(b"abc\r\nabcd"), (output, Some(Error::TooLong { len: 4, max: 3 })) if output == b"abc\r\n"));
    assert!(matches!(run(b"\xff\n"), (output, Some(Error::Malformed(_))) if output.is_empty()));
}

#[test]
fn the_delimiter_that_is_complete_first_ends_a_frame() {
    let codec = Delimited::new("\r\n").or("\n").or("END").max_bytes(3);
    for piece in [1, 2, usize::MAX] {
        let (frames, error) = decode(&codec, b"a\r\nb\nENEENDtoolong", &[piece]);
        assert_eq!(frames, [&b"a"[..], b"b", b"ENE"]);
        assert!(error.unwrap().contains("exceeds the 3-byte limit"));
    }
}

#[test]
fn a_long_message_in_many_pieces_is_scanned_once() {
    /// Counts the bytes that the handler above has yet to scan, each time that it is called.
    struct Meter(Rc<RefCell<usize>>);
    impl Handler<Stream> for Meter {
        type Above = Stream;
        fn read(&mut self, input: Input<'_>, context: &mut Context<'_, Stream, Self>) {
            *self.0.borrow_mut() += input.bytes().len() - input.scanned();
            context.fire(self, input);
        }
        fn write(&mut self, payload: Payload<'_>, below: &mut dyn Sink<Stream>) {
            below.write(payload);
        }
    }
    for pipeline in [shout(), Pipeline::new().then(Delimited::new("\r\n")).handle(|_, _| {})] {
        let scanned = Rc::default();
        let channel = TestChannel::new(pipeline.on(Meter(Rc::clone(&scanned))));
        (0..1000).for_each(|_| channel.receive([b'x'; 100]));
        assert_eq!(scanned.take(), 100_000);
    }
}

fn length_fields() -> impl Strategy<Value = LengthField> {
    (1..=8_usize, any::<bool>(), -3..=0_i64).prop_map(|(width, is_little, adjustment)| {
        let codec = if width == 1 { LengthField::varint() } else { LengthField::with_width(width) };
        let codec = if is_little { codec.little_endian() } else { codec };
        if adjustment == 0 { codec } else { codec.adjustment(adjustment) }
    })
}

fn pieces() -> impl Strategy<Value = Vec<usize>> {
    vec(prop_oneof![1..10_usize, 1..6000_usize], 1..6)
}

proptest! {
    #![proptest_config(Config { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn length_framed_messages_survive_any_split(
        codec in length_fields(), frames in vec(vec(any::<u8>(), 0..1500), 0..8), pieces in pieces(),
    ) {
        prop_assert_eq!(decode(&codec, &encode(&codec, &frames).unwrap(), &pieces), (frames, None));
    }

    #[test]
    fn delimited_and_fixed_messages_survive_any_split(frames in vec(vec(b'a'..=b'z', 700), 0..8), pieces in pieces()) {
        let (delimited, fixed) = (Delimited::new("<!>").or(";"), FixedSize::new(700));
        prop_assert_eq!(decode(&delimited, &encode(&delimited, &frames).unwrap(), &pieces), (frames.clone(), None));
        prop_assert_eq!(decode(&fixed, &encode(&fixed, &frames).unwrap(), &pieces), (frames, None));
    }

    #[test]
    fn any_bytes_decode_the_same_at_any_split(codec in length_fields(), bytes in vec(0..3_u8, 0..200), pieces in pieces()) {
        prop_assert_eq!(decode(&codec, &bytes, &pieces), decode(&codec, &bytes, &[usize::MAX]));
        let codec = Delimited::new([0, 1, 2]).or([1, 1]).or([1, 2]);
        prop_assert_eq!(decode(&codec, &bytes, &pieces), decode(&codec, &bytes, &[usize::MAX]));
    }
}
