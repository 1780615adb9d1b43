//! JSON and protobuf messages, and a protocol's own types.

use std::collections::BTreeMap;

use eddyline::codec::{Json, LengthField, Lines, Protobuf};
use eddyline::pipeline::{Context, Sink, Text, Typed};
use eddyline::testing::TestChannel;
use eddyline::{Handler, Pipeline};

fn json_echo() -> TestChannel {
    let codecs = Pipeline::new().then(Lines::new()).then(Json::<Vec<String>>::new());
    TestChannel::new(codecs.handle(|words, channel| channel.write(words)))
}

#[test]
fn json_lines_as_editors_save_them_are_read_at_any_split() {
    let input = "\u{feff}[\"a\\nb\"]\r\n\r\n  \n [ \"é\" ]".as_bytes();
    for split in 1..input.len() {
        let channel = json_echo();
        channel.receive(&input[..split]);
        channel.receive(&input[split..]);
        channel.end_input();
        assert_eq!(channel.take_output(), "[\"a\\nb\"]\n[\"é\"]\n".as_bytes());
    }
}

#[test]
fn bad_json_closes_the_channel_after_the_earlier_replies_and_says_where() {
    let channel = json_echo();
    channel.receive("[]\n[\"a\", 7]\n[]\n");
    assert_eq!(channel.take_output(), b"[]\n");
    let error = channel.control().error().unwrap().to_string();
    assert!(error.contains("expected a string") && error.contains("column 7"), "{error}");
}

#[test]
fn deep_nesting_is_an_error_and_not_a_crash() {
    let codecs = Pipeline::new().then(Lines::new()).then(Json::<serde_json::Value>::new());
    let channel = TestChannel::new(codecs.handle(|_, _| {}));
    channel.receive("[".repeat(500_000) + "\n");
    assert!(channel.control().error().unwrap().to_string().contains("recursion"));
}

#[test]
fn a_value_that_json_cannot_hold_sends_nothing_and_ends_the_output() {
    let codecs = Pipeline::new().then(LengthField::u16()).then(Json::<u8, BTreeMap<(u8, u8), u8>>::new());
    let channel = TestChannel::new(codecs.handle(|key, channel| {
        channel.write(BTreeMap::new());
        channel.write(BTreeMap::from([((key, key), key)]));
        channel.write(BTreeMap::new());
    }));
    channel.receive(b"\0\x017");
    assert_eq!(channel.take_output(), b"\0\x02{}");
    assert!(channel.output_has_ended());
}

#[test]
fn an_async_writer_of_large_messages_waits_for_its_peer() {
    let flood = Pipeline::new().then(Lines::new()).then(Json::<u8, String>::new()).spawn(async |mut connection| {
        connection.read().await?;
        loop {
            connection.write("x".repeat(100_000)).await?;
        }
    });
    let channel = TestChannel::new(flood);
    channel.set_window(Some(0));
    channel.receive("0\n");
    assert!((100_000..300_000).contains(&channel.control().backlog()));
}

#[test]
fn delimited_protobuf_round_trips_and_a_bad_message_closes_the_channel() {
    let codecs = Pipeline::new().then(LengthField::varint()).then(Protobuf::<String>::new());
    let channel = TestChannel::new(codecs.handle(|text, channel| channel.write(text)));
    let stream = [&b"\x00\xcb\x01\x0a\xc8\x01"[..], &[b'x'; 200]].concat();
    stream.iter().for_each(|&byte| channel.receive([byte]));
    assert_eq!(channel.take_output(), stream);
    channel.receive(b"\x02\x0a\x05");
    assert!(channel.control().error().unwrap().to_string().contains("Protobuf"));
}

#[test]
fn a_typed_message_counts_towards_the_backlog_while_it_is_queued() {
    struct Lengths;

    impl Handler<Text> for Lengths {
        type Above = Typed<usize, String>;

        fn read(&mut self, line: &str, context: &mut Context<'_, Text, Self>) {
            context.fire(self, line.len());
        }

        fn write(&mut self, line: String, below: &mut dyn Sink<Text>) {
            below.write(line.into());
        }
    }

    let channel = TestChannel::new(Pipeline::new().then(Lines::new()).then(Lengths).handle(|len, channel| {
        channel.handle().write("x".repeat(len * 1000)).unwrap();
        channel.write(format!("{} KB", channel.backlog() / 1000));
    }));
    channel.receive("abc\n");
    assert_eq!(channel.take_output(), ("x".repeat(3000) + "\n3 KB\n").as_bytes());
}
