//! A WebSocket whose task is not reading: its pings and its Close are still answered, and its messages still wait.

use std::sync::Mutex;

use eddyline::testing::TestChannel;
use eddyline::{Connection, Error, Event, time};
use eddyline_http::websocket::{self, Messages, OwnedMessage};
use eddyline_http::{Http, Router};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::seconds;
use crate::websocket::{BINARY, CLOSE, PING, PONG, TEXT, closing, frame, frames, request, site};

fn open(router: Router, path: &str) -> TestChannel {
    let channel = TestChannel::new(Http::new(router).pipeline());
    channel.receive(request(path, ""));
    assert!(channel.take_output().starts_with(b"HTTP/1.1 101"));
    channel
}

fn served_by<F: Future<Output = Result<(), Error>> + 'static>(task: fn(Connection<Messages>) -> F) -> TestChannel {
    open(Router::new().get("/", move |request| websocket::accept(request).spawn(task)), "/")
}

async fn tick_hourly(socket: Connection<Messages>) -> Result<(), Error> {
    loop {
        time::sleep(seconds(3600)).await;
        socket.write("tick").await?;
    }
}

fn pong(data: &str) -> (u8, Vec<u8>) {
    (PONG, data.into())
}

#[test]
fn a_task_that_only_writes_answers_any_number_of_pings() {
    let channel = served_by(tick_hourly);
    for _ in 0..600 {
        channel.receive(frame(PING, [7; 125]));
        assert_eq!(frames(&channel), [(PONG, vec![7; 125])]);
    }
}

#[test]
fn a_task_that_only_writes_answers_a_close_and_then_ends() {
    let channel = served_by(tick_hourly);
    channel.receive(frame(CLOSE, [3, 233]));
    channel.advance(seconds(6));
    assert_eq!(frames(&channel), [closing(1001)]);
    assert!(channel.output_has_ended());
}

#[test]
fn a_shutdown_ends_a_task_that_only_writes_but_not_one_that_is_working_on_a_message() {
    let (feed, busy) = (served_by(tick_hourly), open(site(Default::default()), "/slow"));
    busy.receive(frame(TEXT, "one"));
    for channel in [&feed, &busy] {
        channel.control().fire_event(Event::Shutdown);
    }
    assert_eq!(frames(&feed), [closing(1001)]);
    busy.advance(seconds(101));
    let output: Vec<_> = frames(&busy).into_iter().filter(|frame| frame.0 != PING).collect();
    assert_eq!(output, [(TEXT, b"one".to_vec()), closing(1001)]);
}

async fn subscribe_and_tick(mut socket: Connection<Messages>) -> Result<(), Error> {
    socket.read().await?;
    loop {
        socket.write("tick").await?;
        time::sleep(seconds(1)).await;
    }
}

#[test]
fn a_shutdown_ends_a_task_that_has_read_a_subscription_whether_its_feed_is_busy_or_quiet() {
    let quiet = served_by(|mut socket| async move {
        socket.read().await?;
        tick_hourly(socket).await
    });
    for channel in [served_by(subscribe_and_tick), quiet] {
        channel.receive(frame(TEXT, "subscribe"));
        channel.advance(seconds(35));
        channel.control().fire_event(Event::Shutdown);
        channel.advance(seconds(6));
        assert_eq!(frames(&channel).pop(), Some(closing(1001)));
    }
}

#[test]
fn a_close_behind_messages_that_a_task_never_reads_is_answered() {
    for channel in [served_by(subscribe_and_tick), served_by(tick_hourly)] {
        channel.receive(frame(TEXT, "subscribe"));
        channel.receive([frame(TEXT, "unsubscribe"), frame(CLOSE, [15, 160])].concat());
        channel.advance(seconds(6));
        assert_eq!(frames(&channel).pop(), Some(closing(4000)));
        assert!(channel.output_has_ended());
    }
}

#[test]
fn a_task_that_rests_between_messages_gets_all_that_came_before_the_close() {
    static READ: Mutex<Vec<OwnedMessage>> = Mutex::new(Vec::new());
    let channel = served_by(|mut socket| async move {
        loop {
            time::sleep(seconds(7)).await;
            let Some(message) = socket.read().await? else { return Ok(()) };
            READ.lock().unwrap().push(message);
        }
    });
    channel.receive([frame(TEXT, "one"), frame(TEXT, "two"), frame(CLOSE, [3, 232])].concat());
    channel.end_input();
    channel.advance(seconds(30));
    assert_eq!(frames(&channel), [closing(1000)]);
    assert_eq!(*READ.lock().unwrap(), ["one", "two"].map(|text| OwnedMessage::Text(text.into())));
}

#[test]
fn a_close_waits_for_the_reply_to_the_last_message_even_if_the_task_never_reads_again() {
    let channel = served_by(|mut socket| async move {
        let question = socket.read().await?.unwrap();
        time::sleep(seconds(15)).await;
        socket.write(question).await?;
        tick_hourly(socket).await
    });
    channel.receive([frame(TEXT, "question"), frame(CLOSE, [3, 232])].concat());
    channel.advance(seconds(16));
    assert_eq!(frames(&channel), [(TEXT, b"question".to_vec()), closing(1000)]);
}

#[test]
fn a_task_that_keeps_the_backlog_full_still_answers_pings() {
    let channel = served_by(|socket| async move {
        time::sleep(seconds(1)).await;
        for _ in 0..3 {
            socket.write(vec![0; 300_000]).await?;
        }
        tick_hourly(socket).await
    });
    channel.set_window(Some(0));
    channel.advance(seconds(2));
    channel.receive(frame(PING, "there?"));
    channel.set_window(None);
    let kinds: Vec<u8> = frames(&channel).into_iter().map(|frame| frame.0).collect();
    assert_eq!(kinds, [BINARY, PONG, BINARY, BINARY]);
}

#[test]
fn a_ping_behind_many_unread_bytes_is_answered_once_the_task_gets_near_it() {
    let channel = open(site(Default::default()), "/slow");
    channel.receive([frame(TEXT, "one"), frame(PING, "near"), frame(BINARY, [0; 70_000]), frame(PING, "far")].concat());
    assert_eq!(frames(&channel), [pong("near")]);
    channel.advance(seconds(101));
    let output: Vec<_> = frames(&channel).into_iter().filter(|frame| frame.0 != PING).collect();
    assert!(output.len() == 2 && output.contains(&pong("far")) && output.contains(&(TEXT, b"one".to_vec())));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_busy_task_answers_each_ping_at_once_and_only_once_and_loses_no_message(
        sent in prop::collection::vec((any::<bool>(), 0..126_usize), 1..12),
        piece_bytes in 1..300_usize,
    ) {
        let sent: Vec<_> = sent.into_iter().map(|(is_ping, len)| (is_ping, vec![len as u8; len])).collect();
        let expected = |of_pings: bool, kind: u8| -> Vec<_> {
            sent.iter().filter(|(is_ping, _)| *is_ping == of_pings).map(|(_, body)| (kind, body.clone())).collect()
        };
        let input: Vec<u8> = sent.iter().flat_map(|(is_ping, body)| frame(if *is_ping { PING } else { BINARY }, body)).collect();

        let channel = open(site(Default::default()), "/slow");
        input.chunks(piece_bytes).for_each(|piece| channel.receive(piece));
        channel.receive(frame(CLOSE, [3, 232]));
        channel.end_input();
        let mut output = frames(&channel);
        prop_assert_eq!(output.extract_if(.., |frame| frame.0 == PONG).collect::<Vec<_>>(), expected(true, PONG));
        channel.advance(seconds(1300));
        output.extend(frames(&channel).into_iter().filter(|frame| frame.0 != PING));
        prop_assert_eq!(output, [expected(false, BINARY), vec![closing(1000)]].concat());
    }
}
