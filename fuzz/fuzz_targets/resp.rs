//! RESP commands and values. An input is a mode's letter, a split, a limit and the stream.

#![no_main]

use eddyline_fuzz::same_at_any_split;
use eddyline_kv::resp::{Batch, CommandParser, Limits, Protocol, ProtocolError, ValueParser, Writer};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let &[mode, split, limit, ref bytes @ ..] = input else { return };
    let limits = match usize::from(limit) {
        limit @ 0..32 => Limits { bulk_bytes: limit * 4, array_len: limit, message_bytes: limit * 8 },
        _ => Limits::default(),
    };
    let decode = if mode == b'v' { values } else { commands };
    let (written, _) = same_at_any_split(split, bytes, |pieces| {
        let (written, error) = decode(limits, pieces);
        // A message that is too long and also malformed is refused for whichever shows first.
        (written, error.map(|error| (limits == Limits::default()).then_some(error)))
    });
    assert_eq!(decode(Limits::default(), &[&written]), (written.clone(), None), "what is written must read back");
});

/// The messages, written out again, and the error that ended the stream.
type Outcome = (Vec<u8>, Option<ProtocolError>);

/// Offers `parse` the unread bytes until it takes none.
fn read(pieces: &[&[u8]], mut parse: impl FnMut(&[u8], &mut Writer) -> Result<usize, ProtocolError>) -> Outcome {
    let (mut unread, mut writer) = (Vec::new(), Writer::new(Protocol::Resp3));
    let result = pieces.iter().try_for_each(|piece| {
        unread.extend(*piece);
        while let used @ 1.. = parse(&unread, &mut writer)? {
            unread.drain(..used);
        }
        Ok(())
    });
    (writer.as_bytes().to_vec(), result.err())
}

fn commands(limits: Limits, pieces: &[&[u8]]) -> Outcome {
    let mut parser = CommandParser::default();
    parser.limits = limits;
    read(pieces, |input, writer| {
        let mut batch = Batch::default();
        let used = parser.parse(input, &mut batch)?;
        batch.iter().for_each(|words| writer.bulks(words));
        Ok(used)
    })
}

fn values(limits: Limits, pieces: &[&[u8]]) -> Outcome {
    let mut parser = ValueParser::default();
    parser.limits = limits;
    read(pieces, |input, writer| {
        Ok(parser.parse(input)?.inspect(|(value, _)| writer.value(value)).map_or(0, |(_, len)| len))
    })
}
