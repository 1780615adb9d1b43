//! Real sockets, several loops and another implementation's client.

use std::io::ErrorKind;
use std::sync::Arc;

use eddyline::{Error, Server};
use eddyline_quic::{Client, Quic};
use quinn::crypto::rustls::QuicClientConfig;

use crate::keys::{Keys, LOCALHOST};
use crate::nat::Nat;
use crate::peers::{address, ask, client, exchange};
use crate::support::{PATIENCE, block_on, echo, options, pattern, server, shout};

fn patient_quic(protocol: impl eddyline::net::Protocol) -> Quic {
    Quic::new(&LOCALHOST.acceptor().handshake_timeout(PATIENCE), protocol).unwrap()
}

fn patient_client() -> Client {
    Client::new(&LOCALHOST.connector().handshake_timeout(PATIENCE))
}

on_both_drivers! {
    fn bytes_arrive_whole_with_loss_while_the_client_moves_among_loops(backend) {
        let server = server(backend).loops(4).start_udp(patient_quic(echo)).unwrap();
        let target = address(&server);
        block_on(backend, async move {
            let nat = Nat::new(target, 0.0);
            let connection = patient_client().connect_to(nat.address(), "localhost").await.unwrap();
            nat.set_loss(0.05);
            let (bytes, mut moves) = (pattern(1 << 20), 0);
            let echoed = exchange(&connection, &bytes, |len| {
                if len >> 17 > moves {
                    moves += 1;
                    nat.change_port();
                }
            });
            assert!(echoed.await.unwrap() == bytes);
            nat.set_loss(0.0);
            connection.close();
            _ = connection.control().closed().await;
        });
        server.shutdown();
        server.wait();
    }

    fn quinn_talks_to_a_wildcard_socket_and_may_rebind(backend) {
        let server = Server::bind("0.0.0.0:0").unwrap().loops(2).loop_options(options(backend));
        let server = server.start_udp(patient_quic(echo)).unwrap();
        let crypto = QuicClientConfig::try_from(LOCALHOST.connector().to_rustls()).unwrap();
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let endpoint = quinn::Endpoint::client(([127, 0, 0, 1], 0).into()).unwrap();
            let (config, target) = (quinn::ClientConfig::new(Arc::new(crypto)), ([127, 0, 0, 1], address(&server).port()));
            let connection = endpoint.connect_with(config, target.into(), "localhost").unwrap().await.unwrap();
            for len in [1, 2000, 2 << 20, 5] {
                let (mut send, mut receive) = connection.open_bi().await.unwrap();
                let write = async move { send.write_all(&pattern(len)).await.unwrap() };
                assert!(tokio::join!(write, receive.read_to_end(len)).1.unwrap() == pattern(len));
                endpoint.rebind(std::net::UdpSocket::bind("127.0.0.1:0").unwrap()).unwrap();
            }
        });
        server.shutdown();
    }

    fn a_client_takes_host_and_port_as_text_and_hears_at_once_that_nothing_listens(backend) {
        let keys = Keys::new("127.0.0.1");
        let quic = Quic::new(&keys.acceptor().handshake_timeout(PATIENCE), shout).unwrap();
        let server = server(backend).start_udp(quic).unwrap();
        let target = address(&server).to_string();
        // A connected socket keeps its port, and the kernel refuses datagrams from anyone else.
        let closed = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
        closed.connect(address(&server)).unwrap();
        block_on(backend, async move {
            let connection = Client::new(&keys.connector().handshake_timeout(PATIENCE)).connect(&target).await.unwrap();
            assert_eq!(ask(&connection, "hello").await.unwrap(), "HELLO");
            let error = client().connect_to(closed.local_addr().unwrap(), "localhost").await.unwrap_err();
            assert!(matches!(&error, Error::Io(error) if error.kind() == ErrorKind::ConnectionRefused), "{error}");
        });
        server.shutdown();
    }
}
