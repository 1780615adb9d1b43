//! The lives of streams and connections, in simulated time.

use std::cell::Cell;
use std::io::ErrorKind;
use std::sync::mpsc;

use eddyline::channel::Budget;
use eddyline::codec::Lines;
use eddyline::net::EndReason;
use eddyline::{Error, Pipeline, spawn, time};
use eddyline_quic::{Connection, Limits, QuicError};

use crate::nat::Nat;
use crate::peers::*;
use crate::support::{echo, pattern, shout};

/// Answers the first line after as many seconds as it says.
fn wait_and_answer() -> Pipeline {
    Pipeline::new().then(Lines::new()).spawn(async |mut stream| {
        let line = stream.read().await?.ok_or(Error::Closed)?;
        time::sleep(seconds(line.parse().unwrap())).await;
        stream.write("done").await
    })
}

#[test]
fn a_client_past_the_limit_on_streams_waits_for_one_to_close() {
    on_perfect_network(async {
        let server = listen(quic(wait_and_answer).limits(Limits { max_streams: 2, ..Limits::default() })).await;
        let (connection, began) = (connect(&server).await, time::now());
        let asking =
            [(); 5].map(|()| connection.clone()).map(|connection| spawn(async move { ask(&connection, "10").await }));
        for answer in asking {
            assert_eq!(answer.await.unwrap().unwrap(), "done");
        }
        assert_eq!((time::now() - began).as_secs(), 30);
        stop(server).await;
    });
}

#[test]
fn a_quiet_stream_keeps_its_connection_and_an_idle_connection_ends_cleanly() {
    on_perfect_network(async {
        let server = listen(quic(wait_and_answer)).await;
        let connection = connect(&server).await;
        assert_eq!(ask(&connection, "600").await.unwrap(), "done");
        let began = time::now();
        connection.control().closed().await.unwrap();
        assert_eq!((time::now() - began).as_secs(), 30);
        time::sleep(seconds(1)).await;
        assert_eq!(server.connections(), 0);
        stop(server).await;
    });
}

#[test]
fn a_peer_that_vanishes_fails_its_streams_and_is_reported() {
    on_perfect_network(async {
        let (report, ends) = mpsc::channel();
        let server = bind().on_connection_end(move |end| report.send(end.reason).unwrap());
        let server = server.listen_udp(quic(shout)).await.unwrap();
        let nat = Nat::new(address(&server), 0.0);
        let connection = client().connect_to(nat.address(), "localhost").await.unwrap();
        let mut stream = open(&connection).await.unwrap();
        stream.write(&b"a\n"[..]).await.unwrap();
        assert_eq!(stream.read().await.unwrap().unwrap(), "A\n");
        nat.set_loss(1.0);
        assert_eq!(cause(stream.read().await), QuicError::TimedOut);
        time::sleep(seconds(15)).await;
        assert!(matches!(ends.try_recv(), Ok(EndReason::Failed(error)) if error.cause() == Some(&QuicError::TimedOut)));
        stop(server).await;
    });
}

#[test]
fn a_stream_that_fails_is_reset_and_harms_no_other() {
    on_perfect_network(async {
        let fussy = || {
            Pipeline::new().then(Lines::new()).handle(|line, channel| match line {
                "bad" => channel.abort(Error::Malformed("on purpose")),
                line => channel.write(line),
            })
        };
        let server = listen(quic(fussy)).await;
        let connection = connect(&server).await;
        assert_eq!(cause(ask(&connection, "bad").await), QuicError::StreamReset(1));
        assert_eq!(ask(&connection, "good").await.unwrap(), "good");
        stop(server).await;
    });
}

#[test]
fn streams_that_nobody_reads_hold_up_no_other_and_count_against_the_budget() {
    thread_local!(static STREAMS: Cell<usize> = const { Cell::new(0) });
    on_perfect_network(async {
        let protocol = || match STREAMS.replace(STREAMS.get() + 1) {
            0..3 => Pipeline::new().spawn(async |stream| {
                time::sleep(seconds(10)).await;
                stream.abort(Error::Closed);
                Ok(())
            }),
            _ => echo(),
        };
        let budget = Budget::new(64 << 20);
        let server = bind().input_budget(budget.clone()).listen_udp(quic(protocol)).await.unwrap();
        let connection = connect(&server).await;
        let stuck = [(); 3].map(|()| connection.clone());
        let stuck = stuck.map(|connection| spawn(async move { exchange(&connection, &pattern(3 << 20), drop).await }));
        time::sleep(seconds(5)).await;
        assert!((3 << 20..12 << 20).contains(&budget.used()), "{}", budget.used());
        assert!(exchange(&connection, &pattern(500_000), drop).await.unwrap() == pattern(500_000));
        assert!(stuck.iter().all(|task| !task.is_finished()));
        for task in stuck {
            assert!(task.await.unwrap().is_err());
        }
        stop(server).await;
        assert_eq!(budget.used(), 0);
    });
}

#[test]
fn a_stream_whose_peer_never_reads_stalls() {
    on_perfect_network(async {
        let (report, ends) = mpsc::channel();
        let flood = move || {
            let report = report.clone();
            Pipeline::new().spawn(async move |stream| {
                while stream.write(pattern(100_000)).await.is_ok() {}
                report.send(stream.error()).unwrap();
                Ok(())
            })
        };
        let server = listen(quic(flood)).await;
        let connection = connect(&server).await;
        let stream = open(&connection).await.unwrap();
        stream.write(&b"go"[..]).await.unwrap();
        time::sleep(seconds(70)).await;
        assert!(matches!(ends.try_recv(), Ok(Some(Error::Stalled(_)))));
        drop(stream);
        stop(server).await;
    });
}

#[test]
fn a_server_opens_streams_to_a_client_that_accepts_them() {
    on_perfect_network(async {
        let interview = async |connection: Connection| {
            let answer = ask(&connection, "name?").await.unwrap();
            connection.abort(7, &answer);
        };
        let server = listen(quic(echo).on_connection(interview)).await;
        let connection = client().accepting(shout).connect_to(address(&server), "localhost").await.unwrap();
        let closed = connection.control().closed().await;
        assert_eq!(cause(closed), QuicError::ClosedByPeer { code: 7, reason: "NAME?".into() });
        stop(server).await;
    });
}

#[test]
fn datagrams_go_both_ways_and_one_that_is_too_long_is_refused() {
    on_perfect_network(async {
        let reflect = async |connection: Connection| {
            while let Ok(datagram) = connection.receive_datagram().await {
                connection.send_datagram(datagram).unwrap();
            }
        };
        let server = listen(quic(echo).on_connection(reflect)).await;
        let connection = connect(&server).await;
        connection.send_datagram(pattern(1100)).unwrap();
        assert_eq!(connection.receive_datagram().await.unwrap(), pattern(1100));
        let too_long = pattern(connection.max_datagram_bytes().unwrap() + 1);
        assert_eq!(connection.send_datagram(too_long).unwrap_err().kind(), ErrorKind::InvalidInput);
        stop(server).await;
        assert!(connection.receive_datagram().await.is_err());

        let server = listen(quic(echo).limits(Limits { datagram_buffer_bytes: 0, ..Limits::default() })).await;
        assert_eq!(connect(&server).await.send_datagram("a").unwrap_err().kind(), ErrorKind::Unsupported);
        stop(server).await;
    });
}

#[test]
fn a_close_delivers_what_was_written_even_to_a_slow_reader() {
    on_perfect_network(async {
        let give = || {
            Pipeline::new().spawn(async |stream| {
                Connection::of(&stream).unwrap().close();
                stream.write(pattern(600_000)).await
            })
        };
        let server = listen(quic(give)).await;
        let connection = connect(&server).await;
        let (mut stream, mut received) = (open(&connection).await.unwrap(), Vec::new());
        stream.write(&b"go"[..]).await.unwrap();
        connection.control().closed().await.unwrap();
        while let Some(piece) = stream.read().await.unwrap() {
            received.extend_from_slice(&piece);
        }
        assert!(received == pattern(600_000));
        stop(server).await;
    });
}

#[test]
fn a_shutdown_finishes_streams_refuses_newcomers_and_ends_at_its_deadline() {
    on_perfect_network(async {
        let server = listen(quic(wait_and_answer)).await;
        let connection = connect(&server).await;
        let asking = connection.clone();
        let answer = spawn(async move { ask(&asking, "10").await });
        time::sleep(seconds(1)).await;
        server.shutdown();
        time::sleep(seconds(1)).await;
        assert_eq!(cause(client().connect_to(address(&server), "localhost").await), QuicError::Refused);
        assert_eq!(cause(ask(&connection, "0").await), QuicError::StreamReset(1));
        assert_eq!(answer.await.unwrap().unwrap(), "done");
        connection.control().closed().await.unwrap();
        server.stopped().await;

        let deaf = || Pipeline::new().spawn(async |stream| stream.closed().await);
        let server = listen(quic(deaf)).await;
        let connection = connect(&server).await;
        let answer = spawn(async move { ask(&connection, "hello").await });
        time::sleep(seconds(1)).await;
        let began = time::now();
        stop(server).await;
        let reason = "the server has stopped".into();
        assert_eq!(cause(answer.await.unwrap()), QuicError::ClosedByPeer { code: 1, reason });
        assert_eq!((time::now() - began).as_secs(), 25);
    });
}
