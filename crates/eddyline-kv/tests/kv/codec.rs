//! The RESP parsers, writer and handlers.

use eddyline::Pipeline;
use eddyline::testing::TestChannel;
use eddyline_kv::resp::{Batch, CommandParser, Protocol, ProtocolError, ServerCodec, Value, ValueParser, Writer};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

type Command = Vec<Vec<u8>>;

/// Every command, and the error that ended the stream, when the bytes arrive in pieces of `size`.
fn commands(bytes: &[u8], size: usize) -> (Vec<Command>, Option<ProtocolError>) {
    let (mut parser, mut unread, mut found) = (CommandParser::default(), Vec::new(), Vec::new());
    for piece in bytes.chunks(size) {
        unread.extend(piece);
        loop {
            let mut batch = Batch::default();
            let used = parser.parse(&unread, &mut batch);
            found.extend(batch.iter().map(|words| words.iter().map(|word| word.to_vec()).collect()));
            drop(batch);
            match used {
                Ok(0) => break,
                Ok(used) => drop(unread.drain(..used)),
                Err(error) => return (found, Some(error)),
            }
        }
    }
    (found, None)
}

fn first_value(bytes: &[u8], size: usize) -> Result<Option<(Value<'_>, usize)>, ProtocolError> {
    let mut parser = ValueParser::default();
    let mut ends = (size..bytes.len()).step_by(size).chain([bytes.len()]);
    ends.find_map(|end| parser.parse(&bytes[..end]).transpose()).transpose()
}

fn any_value() -> impl Strategy<Value = Value<'static>> {
    let line = || vec(32..127u8, 0..10);
    let scalar = prop_oneof![
        Just(Value::Null),
        line().prop_map(|text| Value::Simple(text.into())),
        line().prop_map(|text| Value::Error(text.into())),
        vec(any::<u8>(), 0..200).prop_map(|bytes| Value::Bulk(bytes.into())),
        vec(any::<u8>(), 0..10).prop_map(|bytes| Value::Verbatim(bytes.into())),
        any::<i64>().prop_map(Value::Integer),
        any::<bool>().prop_map(Value::Boolean),
        any::<f64>().prop_map(Value::Double),
    ];
    scalar.prop_recursive(4, 30, 5, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..5).prop_map(Value::Array),
            vec(inner.clone(), 0..5).prop_map(Value::Set),
            vec((inner.clone(), inner), 0..3).prop_map(Value::Map),
        ]
    })
}

/// Bytes that are nearly RESP.
fn garbled() -> impl Strategy<Value = Vec<u8>> {
    let pieces = vec![
        "*",
        "$",
        "%",
        "|",
        ":",
        "0",
        "1",
        "2",
        "12",
        "-1",
        "\r\n",
        "\r\n",
        "\n",
        "\r",
        "a",
        " ",
        "\"",
        "$1\r\na\r\n",
    ];
    vec(prop::sample::select(pieces), 0..30).prop_map(|pieces| pieces.concat().into_bytes())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn commands_read_back_at_any_split(sent in vec(vec(vec(any::<u8>(), 0..120), 1..12), 0..8), size in 1..300usize) {
        let mut writer = Writer::default();
        sent.iter().for_each(|command| writer.bulks(command));
        prop_assert_eq!(commands(writer.as_bytes(), size), (sent, None));
    }

    #[test]
    fn values_read_back_at_any_split(value in any_value(), size in 1..50usize) {
        let mut writer = Writer::new(Protocol::Resp3);
        writer.value(&value);
        prop_assert_eq!(first_value(writer.as_bytes(), size), Ok(Some((value, writer.len()))));
    }

    #[test]
    fn garbled_bytes_parse_the_same_at_any_split(bytes in garbled(), size in 1..6usize) {
        prop_assert_eq!(commands(&bytes, size), commands(&bytes, 1000));
        prop_assert_eq!(first_value(&bytes, size), first_value(&bytes, 1000));
    }
}

#[test]
fn malformed_commands_get_the_errors_of_redis() {
    let cases = [
        ("*3000000000\r\n", "invalid multibulk length"),
        ("*1\r\n$-1\r\n", "invalid bulk length"),
        ("*1\r\n$600000000\r\n", "invalid bulk length"),
        ("get \"a\"b\r\n", "unbalanced quotes in request"),
        (&"x".repeat(70_000), "too big inline request"),
    ];
    for (input, expected) in cases {
        assert_eq!(commands(input.as_bytes(), 4096).1.unwrap().to_string(), format!("Protocol error: {expected}"));
    }
}

/// The server does this when an `AUTH` comes before a long command.
#[test]
fn a_command_that_was_too_long_is_read_once_the_limit_is_raised() {
    let input = [&b"*2\n$9\nlong word\r\n$1000\r\n"[..], &[b'v'; 1000], b"\r\n"].concat();
    let mut parser = CommandParser::default();
    parser.limits.message_bytes = 10;
    assert!(parser.parse(&input[..23], &mut Batch::default()).is_err());
    parser.limits.message_bytes = 2000;
    assert_eq!(parser.parse(&input, &mut Batch::default()), Ok(input.len()));
}

#[test]
fn a_reply_may_carry_attributes_but_not_nest_without_end() {
    assert_eq!(first_value(b"|1\r\n+a\r\n:1\r\n:7\r\n", 1), Ok(Some((Value::Integer(7), 16))));
    let nested = |depth| "*1\r\n".repeat(depth) + ":7\r\n";
    assert!(matches!(first_value(nested(128).as_bytes(), 1), Ok(Some(_))));
    assert_eq!(first_value(nested(129).as_bytes(), 1), Err(ProtocolError::TooDeep));
    assert_eq!(first_value(b"*2000000000\r\n", 64), Ok(None));
}

#[test]
fn doubles_are_printed_as_redis_prints_them() {
    let cases =
        [(1.5, "1.5"), (-0.0, "-0"), (1e17, "100000000000000000"), (1e20, "1e+20"), (1e-6, "0.000001"), (1e-7, "1e-7")];
    for (number, expected) in cases {
        let mut writer = Writer::new(Protocol::Resp3);
        writer.double(number);
        assert_eq!(str::from_utf8(writer.as_bytes()).unwrap(), format!(",{expected}\r\n"));
    }
}

#[test]
fn the_server_codec_follows_the_channels_protocol_and_reports_bad_input() {
    let channel = TestChannel::new(Pipeline::new().then(ServerCodec::new()).handle(|words, channel| {
        if words[0] == b"upgrade" {
            channel.set_state(Protocol::Resp3);
        }
        channel.write(Value::Null);
    }));
    channel.receive("a\r\n*1\r\n$7\r\nupgrade\r\n*x\r\nb\r\n");
    assert_eq!(channel.take_output(), b"$-1\r\n_\r\n-ERR Protocol error: invalid multibulk length\r\n");
    assert!(channel.output_has_ended());
}

#[test]
fn the_server_codec_reports_bad_input_after_a_tasks_earlier_replies() {
    let channel = TestChannel::new(Pipeline::new().then(ServerCodec::new()).spawn(async |mut connection| {
        while connection.read().await?.is_some() {
            connection.write(Value::Null).await?;
        }
        Ok(())
    }));
    channel.receive("a\r\n*x\r\n");
    assert_eq!(channel.take_output(), b"$-1\r\n-ERR Protocol error: invalid multibulk length\r\n");
}
