//! Groups of channels.

use std::io::{Read, Write};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use eddyline::channel::{ChannelGroup, GroupError};
use eddyline::codec::{Json, Lines};
use eddyline::pipeline::{Context, Input, Payload, Sink, Stream, Text};
use eddyline::testing::TestChannel;
use eddyline::{Channel, Client, Error, Handler, Pipeline, spawn};

use super::{ADDRESS, listen, simulate};
use crate::support::*;

type Room = ChannelGroup<String, Text>;

fn room() -> Room {
    ChannelGroup::new().then(Lines::new())
}

/// Obeys each word of a line: a command letter and its argument.
fn guest(room: &Room) -> Pipeline {
    let room = room.clone();
    Pipeline::new()
        .then(Lines::new())
        .handle(move |line, channel| line.split(' ').for_each(|word| obey(&room, word, channel)))
}

fn obey(room: &Room, word: &str, channel: &mut Channel<'_, Text>) {
    match word.split_at(1) {
        ("+", name) => _ = room.join(name.to_owned(), &channel.handle()).inspect(|former| former.close()),
        ("-", name) => _ = room.leave(name),
        ("*", text) => room.broadcast(text).unwrap(),
        ("!", text) => room.broadcast_from(channel, text).unwrap(),
        ("@", name) => room.find(name).unwrap().write("direct").unwrap(),
        ("w", text) => channel.write(text),
        ("h", text) => channel.handle().write(text.to_owned()).unwrap(),
        (".", _) => channel.close(),
        _ => channel.switch_application(Pipeline::on_link::<Text>().handle(|_, _| {})),
    }
}

fn joined(room: &Room, name: &str) -> TestChannel {
    let channel = TestChannel::new(guest(room));
    channel.receive(format!("+{name}\n"));
    channel
}

fn lines(channel: &TestChannel) -> String {
    String::from_utf8(channel.take_output()).unwrap().replace('\n', " ")
}

#[test]
fn every_way_of_writing_keeps_its_order_up_to_the_close() {
    let channel = TestChannel::new(guest(&room()));
    channel.receive("*early +a *1 w2 *3 h4 @a !mine *5 h6 *7 .\n");
    assert_eq!(lines(&channel), "1 2 3 4 direct 5 6 7 ");
}

#[test]
fn a_member_gets_exactly_what_was_broadcast_while_it_was_one() {
    let room = room();
    let (ann, bob) = (joined(&room, "ann"), joined(&room, "bob"));
    ann.receive("*1 -bob *2 -ann *3 +anna *4 +annie *5\n");
    assert_eq!([lines(&ann), lines(&bob)], ["1 2 4 5 ", "1 "]);
    assert_eq!(room.keys(), ["annie"]);
}

#[test]
fn a_producer_that_yields_between_broadcasts_loses_no_member() {
    let room = room();
    let ann = joined(&room, "ann");
    let produce = async move {
        for number in 1..=5 {
            room.broadcast(number.to_string()).unwrap();
            futures_lite::future::yield_now().await;
        }
    };
    ann.on_loop(|| spawn(produce));
    assert_eq!(lines(&ann), "1 2 3 4 5 ", "{:?}", ann.control().error());
}

#[test]
fn a_second_channel_under_a_key_displaces_the_first_and_survives_its_close() {
    let room = room();
    let (first, second) = (joined(&room, "ann"), joined(&room, "ann"));
    room.broadcast("hello").unwrap();
    assert_eq!([lines(&first), lines(&second)], ["", "hello "]);
    assert!(first.output_has_ended());
    first.end_input();
    assert_eq!(room.find("ann").unwrap().id(), second.control().id());
}

#[test]
fn a_member_leaves_however_it_ends() {
    let room = room();
    let endings: [fn(&TestChannel); 4] =
        [TestChannel::end_input, TestChannel::reset, |guest| guest.receive(".\n"), |guest| guest.receive("switch\n")];
    for end in endings {
        let channel = joined(&room, "ann");
        let member = room.find("ann").unwrap();
        end(&channel);
        assert!(room.is_empty());
        assert!(matches!(member.write("late"), Err(GroupError::Closed)));
    }
    drop(joined(&room, "ann"));
    assert!(room.is_empty());
}

#[test]
fn close_all_sends_the_last_broadcast_first() {
    let room = room();
    let channel = joined(&room, "ann");
    room.broadcast("bye").unwrap();
    room.close_all();
    assert_eq!(lines(&channel), "bye ");
    assert!(channel.output_has_ended());
}

#[test]
fn a_message_that_cannot_be_encoded_harms_no_member() {
    let room = room();
    let channel = joined(&room, "ann");
    assert!(matches!(room.broadcast("two\nlines"), Err(GroupError::Unencodable(Error::Malformed(_)))));
    room.broadcast("one").unwrap();
    assert_eq!(lines(&channel), "one ");
}

#[test]
fn a_message_is_encoded_once_and_still_passes_each_members_stream_handlers() {
    static ENCODINGS: AtomicUsize = AtomicUsize::new(0);
    struct Counted;
    impl serde::Serialize for Counted {
        fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            ENCODINGS.fetch_add(1, Ordering::Relaxed);
            serializer.serialize_str("news")
        }
    }
    struct Capitals;
    impl Handler<Stream> for Capitals {
        type Above = Stream;
        fn read(&mut self, input: Input<'_>, context: &mut Context<'_, Stream, Self>) {
            context.fire(self, input);
        }
        fn write(&mut self, payload: Payload<'_>, below: &mut dyn Sink<Stream>) {
            below.write(payload.as_slice().unwrap().to_ascii_uppercase().into());
        }
    }

    let group = ChannelGroup::new().then(Lines::new()).then(Json::<u8, Counted>::new());
    let members = [1, 2, 3].map(|key| {
        let (group, codecs) = (group.clone(), Pipeline::new().then(Capitals).then(Lines::new()).then(Json::new()));
        let channel = TestChannel::new(codecs.handle(move |key: u8, channel| _ = group.join(key, &channel.handle())));
        channel.receive(format!("{key}\n"));
        channel
    });
    group.broadcast(Counted).unwrap();
    assert_eq!(members.each_ref().map(lines), ["\"NEWS\" "; 3]);
    assert_eq!(ENCODINGS.load(Ordering::Relaxed), 1);
}

#[test]
fn a_member_is_dropped_just_past_its_allowance_and_its_own_replies_do_not_count() {
    let room = room().max_lag_bytes(20);
    let (slow, quick) = (joined(&room, "slow"), joined(&room, "quick"));
    slow.set_window(Some(0));
    slow.receive(format!("w{}\n", "x".repeat(1000)));
    for _ in 0..3 {
        room.broadcast("123456789").unwrap();
        assert_eq!([lines(&slow), lines(&quick)], ["", "123456789 "]);
        assert_eq!(room.len(), 2);
    }
    room.broadcast("more").unwrap();
    assert_eq!([lines(&slow), lines(&quick)], ["", "more "]);
    assert!(matches!(slow.control().error(), Some(Error::Lagging(20))));
    assert_eq!(room.keys(), ["quick"]);
}

#[test]
fn a_loop_that_does_not_run_refuses_messages_past_its_limit_and_loses_none() {
    let (room, line) = (room(), "x".repeat((1 << 20) - 1));
    let channel = joined(&room, "ann");
    let accepted = (0..100).take_while(|_| room.broadcast(&*line).is_ok()).count();
    assert_eq!(accepted, 65);
    assert!(matches!(room.find("ann").unwrap().write("x"), Err(GroupError::Full)));
    assert_eq!(channel.take_output().len(), accepted << 20);
    room.broadcast("again").unwrap();
}

#[test]
fn a_flood_is_paced_to_what_most_members_take() {
    const LINES: usize = 3000;
    simulate(1, async {
        let room = room().max_lag_bytes(1 << 20);
        let _server = listen(ADDRESS, move || guest(&room)).await;
        let join = async |name: &str| {
            let mut guest = Client::new().open(ADDRESS, Pipeline::new().then(Lines::new())).await.unwrap();
            guest.write(format!("+{name} win")).await.unwrap();
            guest.read().await.unwrap();
            guest
        };
        let mut readers = Vec::new();
        for name in ["a", "b", "c"] {
            let mut reader = join(name).await;
            readers.push(spawn(async move {
                for number in 0..LINES {
                    assert_eq!(reader.read().await.unwrap().unwrap().len(), 2000);
                    if number % 10 == 0 {
                        eddyline::time::sleep(std::time::Duration::from_millis(3)).await;
                    }
                }
            }));
        }
        let flooder = join("flooder").await;
        for _ in 0..LINES {
            flooder.write(format!("!{}", "x".repeat(2000))).await.unwrap();
        }
        for reader in readers {
            reader.await.unwrap();
        }
    });
}

#[test]
fn a_large_group_that_gathers_its_broadcasts_keeps_every_order() {
    simulate(1, async {
        let room = room();
        let _server = listen(ADDRESS, move || guest(&room)).await;
        let mut guests = Vec::new();
        for name in 0..600 {
            let mut guest = Client::new().open(ADDRESS, Pipeline::new().then(Lines::new())).await.unwrap();
            guest.write(format!("+{name} win")).await.unwrap();
            guest.read().await.unwrap();
            guests.push(guest);
        }
        for line in ["*1", "*2 w3 *4", "@1 *5 ."] {
            guests[0].write(line).await.unwrap();
            eddyline::time::sleep(std::time::Duration::from_millis(1)).await;
        }
        for (index, guest) in guests.iter_mut().enumerate() {
            let expected = ["1 2 3 4 5", "1 2 4 direct 5", "1 2 4 5"][index.min(2)];
            for line in expected.split(' ') {
                assert_eq!(guest.read().await.unwrap().unwrap(), line);
            }
        }
    });
}

on_both_drivers! {
    fn members_on_several_loops_see_one_order_without_their_own_lines(backend) {
        const LINES: usize = 2000;
        let room = room();
        let guests = room.clone();
        let server = start(server(backend).loops(3), move || guest(&guests));
        let streams = ["a", "b", "c", "d"].map(|name| (name, server.connect()));
        streams.iter().for_each(|(name, stream)| assert_eq!(ask(&mut &*stream, &format!("+{name} win")), "in"));

        let heard = thread::scope(|scope| {
            let talk = |(name, stream): &(&str, std::net::TcpStream)| {
                (0..LINES).for_each(|number| (&*stream).write_all(format!("!{name}{number}\n").as_bytes()).unwrap());
                let mut stream = std::io::BufReader::new(stream);
                (0..3 * LINES).map(|_| read_line(&mut stream)).collect::<Vec<_>>()
            };
            streams.each_ref().map(|stream| scope.spawn(move || talk(stream))).map(|thread| thread.join().unwrap())
        });
        let from = |lines: &[String], names: &[char]| -> Vec<String> {
            lines.iter().filter(|line| line.starts_with(names)).cloned().collect()
        };
        assert_eq!(from(&heard[0], &['b']), (0..LINES).map(|number| format!("b{number}")).collect::<Vec<_>>());
        assert_eq!(from(&heard[0], &['c', 'd']), from(&heard[1], &['c', 'd']));
        assert_eq!(from(&heard[2], &['a', 'b']), from(&heard[3], &['a', 'b']));
        drop(streams);
        wait_until(|| room.is_empty());
    }

    fn a_member_that_never_reads_is_dropped_while_the_others_get_everything(backend) {
        let room = room();
        let guests = room.clone();
        let server = start(server(backend).loops(2), move || guest(&guests));
        let [mut stalled, mut reader, mut third] = [(); 3].map(|()| server.connect());
        for (name, stream) in [("stalled", &mut stalled), ("reader", &mut reader), ("third", &mut third)] {
            assert_eq!(ask(stream, &format!("+{name} win")), "in");
        }
        let (line, mut received) = ("x".repeat((1 << 18) - 1), vec![0; 1 << 18]);
        for _ in 0..128 {
            room.broadcast(&*line).unwrap();
            reader.read_exact(&mut received).and_then(|()| third.read_exact(&mut received)).unwrap();
        }
        wait_until(|| room.len() == 2);
        assert!(room.find("stalled").is_none());
    }
}
