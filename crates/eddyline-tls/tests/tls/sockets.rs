//! TLS over real sockets, on both drivers.

use std::fs::File;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::thread;

use eddyline::codec::Lines;
use eddyline::handler::{Rate, Relay, TrafficShaper};
use eddyline::pipeline::FileRegion;
use eddyline::{Client, Pipeline};
use eddyline_tls::{Session, TlsError};
use rustls::{ServerConnection, StreamOwned};

use super::peer::{acceptor, connect, connector, server_config, suites};
use crate::support::{ask, block_on, echo, pattern, read_all, read_line, server, shout, start};

/// Answers any input with part of `file` between two brackets, and closes.
fn send_file(file: File, len: u64) -> impl Fn() -> Pipeline {
    let region = FileRegion { file: Arc::new(file), offset: 3, len };
    move || {
        let region = region.clone();
        Pipeline::new().handle(move |_, channel| {
            channel.write("[");
            channel.write(region.clone());
            channel.write("]");
            channel.close();
        })
    }
}

/// A file that is not in the page cache, where the file system allows that.
fn cold_file(bytes: &[u8]) -> File {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    file.sync_all().unwrap();
    #[cfg(target_os = "linux")]
    rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
    file
}

on_both_drivers! {
    fn a_relay_ends_one_tls_connection_and_starts_another_to_a_shaped_async_server(backend) {
        let upstream = start(server(backend), || {
            let shaper = TrafficShaper::new().reads(Rate::bytes_per_second(5000)).writes(Rate::bytes_per_second(5000));
            let handlers = Pipeline::new().then(shaper).then(acceptor().handler()).then(Lines::new());
            handlers.spawn(async |mut connection| {
                let line = connection.read().await?.unwrap_or_default();
                connection.write(line.to_uppercase()).await
            })
        });
        let relay = Relay::to(upstream.address());
        let relay = relay.upstream_handlers(|_, above| Ok(above.on(connector().handler("localhost")?)));
        let relay = start(server(backend), acceptor().secure(relay));
        let mut stream = connect(&relay);
        assert_eq!(ask(&mut stream, &"x".repeat(1000)), "X".repeat(1000));
        assert_eq!(read_all(&mut stream), b"");
    }

    fn a_bad_client_harms_no_other_and_a_shutdown_says_goodbye(backend) {
        let server = start(server(backend), acceptor().secure(shout));
        let (mut good, mut bad) = (connect(&server), server.connect());
        assert_eq!(ask(&mut good, "one"), "ONE");
        bad.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
        assert_eq!(read_all(&mut bad), b"");
        assert_eq!(ask(&mut good, "two"), "TWO");
        server.shutdown();
        assert_eq!(read_all(&mut good), b"");
    }

    fn a_file_arrives_whole_and_in_order_whether_cold_or_cached(backend) {
        let bytes = pattern(3_000_000);
        let server = start(server(backend), acceptor().secure(send_file(cold_file(&bytes), 2_999_990)));
        for _ in 0..2 {
            let mut stream = connect(&server);
            stream.write_all(b"?").unwrap();
            assert!(read_all(&mut stream) == [b"[", &bytes[3..2_999_993], b"]"].concat());
        }
    }

    fn a_file_that_has_shrunk_does_not_pass_for_whole(backend) {
        let server = start(server(backend), acceptor().secure(send_file(cold_file(&pattern(100_000)), 200_000)));
        let mut stream = connect(&server);
        stream.write_all(b"?").unwrap();
        assert!(stream.read_to_end(&mut Vec::new()).is_err());
    }

    fn bulk_goes_both_ways_at_once_and_survives_a_half_close(backend) {
        let server = start(server(backend), acceptor().secure(echo));
        let address = server.address().clone();
        let echoed = block_on(backend, async move {
            let handlers = Pipeline::new().then(connector().handler("localhost").unwrap());
            let mut connection = Client::new().open(address, handlers).await.unwrap();
            connection.handle().write(pattern(16 << 20)).unwrap();
            connection.close_output();
            let mut echoed = Vec::new();
            while let Some(bytes) = connection.read().await.unwrap() {
                echoed.extend_from_slice(&bytes);
            }
            echoed
        });
        assert!(echoed == pattern(16 << 20));
    }

    fn a_client_upgrades_with_starttls_against_rustls(backend) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let peer = thread::spawn(move || {
            let (mut plain, _) = listener.accept().unwrap();
            assert_eq!(ask(&mut plain, "ready"), "STARTTLS");
            let mut stream = StreamOwned::new(ServerConnection::new(server_config(&suites()).into()).unwrap(), plain);
            assert_eq!(read_line(&mut stream), "hello");
            stream.conn.refresh_traffic_keys().unwrap();
            assert_eq!(ask(&mut stream, "welcome"), "bye");
            read_all(&mut stream)
        });
        block_on(backend, async move {
            let mut connection = Client::new().open(address, Pipeline::new().then(Lines::new())).await.unwrap();
            assert_eq!(connection.read().await.unwrap().unwrap(), "ready");
            connection.write("STARTTLS").await.unwrap();
            connection.insert_first(connector().handler("localhost").unwrap());
            assert_eq!(Session::established(&connection).await.unwrap().peer_certificates().len(), 2);
            connection.write("hello").await.unwrap();
            assert_eq!(connection.read().await.unwrap().unwrap(), "welcome");
            connection.write("bye").await.unwrap();
            connection.close();
            connection.closed().await.unwrap();
        });
        assert_eq!(peer.join().unwrap(), b"");
    }

    fn waiting_for_a_handshake_gives_the_reason_that_it_failed(backend) {
        let server = start(server(backend), || Pipeline::new().handle(|_, channel| channel.close()));
        let address = server.address().clone();
        let error = block_on(backend, async move {
            let pipeline = echo().on(connector().handler("localhost").unwrap());
            Session::established(&Client::new().connect(address, pipeline).await.unwrap()).await.unwrap_err()
        });
        assert_eq!(TlsError::of(&error), Some(&TlsError::HandshakeAbandoned));
    }
}
