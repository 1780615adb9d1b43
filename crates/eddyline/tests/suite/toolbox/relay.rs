//! Relaying one connection to another.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::rc::Rc;
use std::thread;
use std::time::Duration;

use eddyline::driver::Backend;
use eddyline::handler::Relay;
use eddyline::{Bytes, Client, Pipeline, time};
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
            time::sleep(Duration::from_secs(10)).await;
            assert!(sent.get() < 1 << 20, "{} bytes were taken", sent.get());

            let mut received = Vec::new();
            while let Some(piece) = client.read().await.unwrap() {
                received.extend_from_slice(&piece);
            }
            assert!(received == bytes);
        });
    }
}
