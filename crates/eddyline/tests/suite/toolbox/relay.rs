//! Relaying one connection to another.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::rc::Rc;
use std::thread;
use std::time::Duration;

use eddyline::channel::Limits;
use eddyline::driver::Backend;
use eddyline::handler::Relay;
use eddyline::pipeline::Stream;
use eddyline::testing::TestChannel;
use eddyline::{Bytes, Client, Connection, Error, Pipeline, time};
use futures_lite::future::poll_once;
use socket2::SockRef;

use super::{ADDRESS, listen, simulate};
use crate::support::*;

/// A relay, a client of it, and the upstream end of that client's connection.
fn relayed(backend: Backend) -> (Running, TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let relay = start(server(backend), Relay::to(listener.local_addr().unwrap()));
    let client = relay.connect();
    let (upstream, _) = listener.accept().unwrap();
    upstream.set_read_timeout(Some(PATIENCE)).unwrap();
    (relay, client, upstream)
}

on_both_drivers! {
    fn bulk_crosses_both_ways_at_once_and_both_channels_then_close(backend) {
        let (relay, client, upstream) = relayed(backend);
        let bytes = pattern(24 << 20);
        thread::scope(|scope| {
            for mut stream in [&client, &upstream] {
                let bytes = &bytes;
                scope.spawn(move || stream.write_all(bytes).and_then(|()| stream.shutdown(Shutdown::Write)).unwrap());
                scope.spawn(move || assert!(read_all(&mut stream) == *bytes));
            }
        });
        wait_until(|| relay.connections() == 0);
    }

    fn either_side_can_go_on_after_the_other_has_ended(backend) {
        for client_ends_first in [true, false] {
            let (_relay, client, upstream) = relayed(backend);
            let (mut first, mut second) = if client_ends_first { (client, upstream) } else { (upstream, client) };
            first.write_all(b"question").and_then(|()| first.shutdown(Shutdown::Write)).unwrap();
            assert_eq!(read_all(&mut second), b"question");
            second.write_all(b"answer").unwrap();
            drop(second);
            assert_eq!(read_all(&mut first), b"answer");
        }
    }

    fn a_reset_on_either_side_is_not_passed_on_as_a_clean_end(backend) {
        for client_fails in [true, false] {
            let (relay, client, upstream) = relayed(backend);
            let (mut failing, mut other) = if client_fails { (client, upstream) } else { (upstream, client) };
            failing.write_all(b"last\n").unwrap();
            assert_eq!(read_line(&mut other), "last");
            SockRef::from(&failing).set_linger(Some(Duration::ZERO)).unwrap();
            drop(failing);
            assert_eq!(other.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
            wait_until(|| relay.connections() == 0);
        }
    }

    fn a_loop_that_was_held_up_still_pauses_a_fast_sender(backend) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = Client::new().limits(Limits { max_backlog_bytes: 1 << 20, ..Limits::default() });
        let relay = Relay::to(listener.local_addr().unwrap()).client(client).on_connect(|_, _| {
            let hold_up = || {
                time::after(Duration::from_millis(1), || ());
                thread::sleep(Duration::from_millis(150));
            };
            eddyline::event_loop::immediate(hold_up);
        });
        let (relay, bytes) = (start(server(backend), relay), pattern(16 << 20));
        let mut client = relay.connect();
        thread::scope(|scope| {
            scope.spawn(|| client.write_all(&bytes).and_then(|()| client.shutdown(Shutdown::Write)));
            assert!(read_all(&mut listener.accept().unwrap().0) == bytes);
        });
    }

    fn a_stopping_relay_lets_its_connections_finish(backend) {
        let (relay, mut client, mut upstream) = relayed(backend);
        relay.shutdown();
        for _ in 0..50 {
            client.write_all(b"still here\n").unwrap();
            assert_eq!(read_line(&mut upstream), "still here");
        }
        drop((client, upstream));
        relay.wait();
    }
}

#[test]
fn a_client_is_reset_when_the_upstream_is_down() {
    simulate(1, async {
        let _relay = listen(ADDRESS, || Relay::to("127.0.0.1:7001").pipeline()).await;
        let mut client = Client::new().open(ADDRESS, Pipeline::new()).await.unwrap();
        assert!(client.read().await.is_err());
    });
}

#[test]
fn a_client_that_does_not_read_holds_back_the_upstream_and_then_gets_every_byte() {
    for seed in 0..8 {
        simulate(seed, async {
            let (bytes, sent) = (Bytes::from(pattern(3 << 20)), Rc::new(std::cell::Cell::new(0)));
            let (source, counter) = (bytes.clone(), sent.clone());
            let _upstream = listen("127.0.0.1:7001", move || {
                let (bytes, sent) = (source.clone(), counter.clone());
                Pipeline::new().spawn(async move |connection| {
                    connection.set_limits(Limits { stall_timeout: Duration::MAX, ..Limits::default() });
                    for piece in bytes.chunks(10_000) {
                        connection.write(bytes.slice_ref(piece)).await?;
                        sent.set(sent.get() + piece.len());
                    }
                    Ok(())
                })
            })
            .await;
            let _relay = listen(ADDRESS, || Relay::to("127.0.0.1:7001").pipeline()).await;
            let mut client = Client::new().open(ADDRESS, Pipeline::new()).await.unwrap();
            time::sleep(Duration::from_secs(3600)).await;
            assert!(sent.get() < 1 << 20, "{} bytes were taken", sent.get());

            let mut received = Vec::new();
            while let Some(piece) = client.read().await.unwrap() {
                received.extend_from_slice(&piece);
            }
            assert!(received == bytes);
        });
    }
}

const UPSTREAM: &str = "127.0.0.1:7001";

#[test]
fn a_stall_timeout_that_was_asked_for_resets_a_client_that_does_not_read() {
    simulate(1, async {
        let _upstream =
            listen(UPSTREAM, || Pipeline::new().spawn(async |peer| peer.write(pattern(3 << 20)).await)).await;
        let relay = listen(ADDRESS, || Relay::to(UPSTREAM).stall_timeout(Duration::from_secs(5)).pipeline()).await;
        let _client = Client::new().open(ADDRESS, Pipeline::new()).await.unwrap();
        time::sleep(Duration::from_secs(4)).await;
        assert_eq!(relay.connections(), 1);
        time::sleep(Duration::from_secs(10)).await;
        assert_eq!(relay.connections(), 0);
    });
}

async fn read_to_end(connection: &mut Connection<Stream>) -> Result<String, Error> {
    let mut text = String::new();
    while let Some(piece) = connection.read().await? {
        text += str::from_utf8(&piece).unwrap();
    }
    Ok(text)
}

/// Greets, and answers all of its input once that has ended.
fn summariser() -> Pipeline {
    Pipeline::new().spawn(async |mut connection| {
        connection.write("hello;").await?;
        let text = read_to_end(&mut connection).await?;
        connection.write(format!("got {text}")).await
    })
}

async fn exchange(request: &'static str) -> Result<String, Error> {
    let mut client = Client::new().open(ADDRESS, Pipeline::new()).await?;
    client.write(request).await?;
    client.close_output();
    read_to_end(&mut client).await
}

#[test]
fn what_on_connect_writes_goes_first_and_a_failure_ends_in_good_order() {
    for seed in 0..20 {
        simulate(seed, async {
            let relay = Relay::to(UPSTREAM).on_connect(|client, upstream| {
                _ = client.write(upstream.map_or_else(|error| format!("{:?}", error.kind()), |_| "up;".to_owned()));
            });
            let _relay = listen(ADDRESS, move || relay.pipeline()).await;
            assert_eq!(exchange("early").await.unwrap(), "ConnectionRefused");
            let _upstream = listen(UPSTREAM, summariser).await;
            assert_eq!(exchange("early").await.unwrap(), "up;hello;got early");
        });
    }
}

#[test]
fn two_open_connections_are_joined_with_what_a_dropped_read_left_and_an_end_that_was_heard() {
    for seed in 0..20 {
        simulate(seed, async {
            let _upstream = listen(UPSTREAM, summariser).await;
            let _relay = listen(ADDRESS, || {
                Pipeline::new().spawn(async |mut client| {
                    let mut upstream = Client::new().open(UPSTREAM, Pipeline::new()).await?;
                    for connection in [&mut client, &mut upstream] {
                        if let Some(bytes) = poll_once(connection.read()).await.transpose()?.flatten() {
                            connection.set_state(bytes);
                        }
                    }
                    time::sleep(Duration::from_secs(1)).await;
                    client.write("joined;").await?;
                    for (from, to) in [(&client, &upstream), (&upstream, &client)] {
                        to.write(from.state::<Bytes>().as_deref().cloned().unwrap_or_default()).await?;
                    }
                    client.relay(upstream);
                    Ok(())
                })
            })
            .await;
            assert_eq!(exchange("early").await.unwrap(), "joined;hello;got early");
            assert_eq!(exchange("").await.unwrap(), "joined;hello;got ");
        });
    }
}

#[test]
fn a_channel_is_reset_when_the_other_pipeline_of_its_pair_is_never_used() {
    for drops_first in [true, false] {
        let (near, far) = Relay::pair();
        let far = Some(far).filter(|_| !drops_first);
        let channel = TestChannel::new(near);
        channel.on_loop(|| drop(far));
        assert!(channel.control().is_closed() && !channel.output_has_ended());
    }
}

#[test]
fn writing_through_a_handle_keeps_its_order_even_from_inside_the_channel() {
    let channel = TestChannel::new(Pipeline::new().handle(|input, channel| {
        let handle = channel.handle();
        handle.write_through(input.take_all()).unwrap();
        channel.write("b");
        time::after(Duration::ZERO, move || {
            handle.write("c").and_then(|()| handle.write_through(b"d")).unwrap();
            handle.close();
            assert!(handle.write_through(b"e").is_err());
        });
    }));
    channel.receive("a");
    channel.advance(Duration::from_millis(1));
    assert_eq!(channel.take_output(), b"abcd");
}
