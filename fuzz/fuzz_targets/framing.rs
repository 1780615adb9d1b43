//! The framing codecs and the PROXY protocol. An input is a codec's letter, a split, four settings and the stream.

#![no_main]

use eddyline::codec::{Delimited, FixedSize, LengthField, Lines};
use eddyline::handler::{ProxyHeader, ProxyProtocol};
use eddyline::pipeline::{Frames, Stream};
use eddyline::testing::TestChannel;
use eddyline::{Error, Handler, Pipeline};
use eddyline_fuzz::{Record, feed, same_at_any_split};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let &[codec, split, a, b, c, d, ref bytes @ ..] = input else { return };
    let max_bytes = usize::from(d);
    same_at_any_split(split, bytes, |pieces| match codec {
        b'n' => frames(length_field(a).max_bytes(max_bytes), pieces),
        b'o' => {
            let codec = length_field(a).offset(usize::from(b % 4)).adjustment(i64::from(c as i8 / 8));
            frames(if b < 128 { codec } else { codec.strip(usize::from(b / 4 % 8)) }.max_bytes(max_bytes), pieces)
        }
        b'd' => frames(Delimited::new([a, b, a]).or([b, c]).or([c]).max_bytes(max_bytes * 4), pieces),
        b'f' => frames(FixedSize::new(max_bytes + 1), pieces),
        b'l' => lines(max_bytes, pieces),
        _ => proxied(pieces),
    });
});

/// The messages, what was sent back, and the error that ended the channel.
type Outcome = (Vec<Vec<u8>>, Vec<u8>, Option<String>);

fn outcome(record: &Record, channel: &TestChannel) -> Outcome {
    let error = channel.control().error().map(|error| match error {
        // How much had arrived by then does depend on the split.
        Error::TooLong { .. } => "too long".to_owned(),
        error => error.to_string(),
    });
    (record.take(), channel.take_output(), error)
}

fn length_field(layout: u8) -> LengthField {
    match usize::from(layout % 17) {
        0 => LengthField::varint(),
        width @ 1..=8 => LengthField::with_width(width),
        width => LengthField::with_width(width - 8).little_endian(),
    }
}

fn frames(codec: impl Handler<Stream, Above = Frames>, pieces: &[&[u8]]) -> Outcome {
    let record = Record::default();
    let seen = record.clone();
    let echo = Pipeline::new().then(codec).handle(move |frame, channel| {
        seen.push(frame);
        channel.write(frame);
    });
    outcome(&record, &feed(TestChannel::new(echo), pieces))
}

fn lines(max_bytes: usize, pieces: &[&[u8]]) -> Outcome {
    let record = Record::default();
    let seen = record.clone();
    let listen = Pipeline::new().then(Lines::new().max_bytes(max_bytes)).handle(move |line, _| seen.push(line));
    outcome(&record, &feed(TestChannel::new(listen), pieces))
}

fn proxied(pieces: &[&[u8]]) -> Outcome {
    let describe = || {
        Pipeline::new().spawn(async |mut connection| {
            let header = connection.state::<ProxyHeader>().expect("the header comes first");
            connection.write(format!("{header:?} {}", connection.peer_address())).await?;
            while let Some(bytes) = connection.read().await? {
                connection.write(bytes).await?;
            }
            Ok(())
        })
    };
    outcome(&Record::default(), &feed(TestChannel::serving(ProxyProtocol::before(describe)), pieces))
}
