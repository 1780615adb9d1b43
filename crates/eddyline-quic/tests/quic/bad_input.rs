//! Stray packets, handshakes that never finish, and too many clients.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use eddyline::channel::Budget;
use eddyline::net::{EndReason, UdpSocket};
use eddyline::time;
use eddyline_quic::QuicError;
use quinn_proto::crypto::rustls::QuicClientConfig;
use quinn_proto::{ClientConfig, Endpoint};

use crate::keys::LOCALHOST;
use crate::peers::*;
use crate::support::shout;

const MOMENT: Duration = Duration::from_millis(1);
const LONG_PACKET_TYPE: u8 = 0b1011_0000;
const RETRY: u8 = 0b1011_0000;

/// The first datagram of a handshake.
fn initial(server: SocketAddr) -> Vec<u8> {
    let config = ClientConfig::new(Arc::new(QuicClientConfig::try_from(LOCALHOST.connector().to_rustls()).unwrap()));
    let (mut endpoint, mut datagram) = (Endpoint::new(Arc::default(), None, false, None), Vec::new());
    let (_, mut connection) = endpoint.connect(time::now(), config, server, "localhost").unwrap();
    _ = connection.poll_transmit(time::now(), 1, &mut datagram).unwrap();
    datagram
}

/// Sends each of `datagrams` from one socket, and gives the answers that come at once.
async fn answers_to(server: SocketAddr, datagrams: impl IntoIterator<Item = Vec<u8>>) -> Vec<Vec<u8>> {
    let (socket, answers) = (UdpSocket::connect(server).unwrap(), Rc::new(RefCell::new(Vec::new())));
    let heard = answers.clone();
    let listening = socket.on_datagram(move |datagram, _, _| heard.borrow_mut().push(datagram.to_vec()));
    for datagram in datagrams {
        socket.send(&datagram).unwrap();
        time::sleep(MOMENT).await;
    }
    listening.abort();
    answers.take()
}

#[test]
fn stray_and_damaged_packets_leave_no_state_and_are_never_amplified() {
    on_perfect_network(async {
        let server = listen(quic(shout)).await;
        let (connection, mut random) = (connect(&server).await, fastrand::Rng::with_seed(7));
        let valid = initial(address(&server));
        for round in 0..600 {
            let mut datagram = Vec::from_iter((0..random.usize(..1400)).map(|_| random.u8(..)));
            match round % 3 {
                0 => datagram = valid[..random.usize(..1200)].to_vec(),
                1 => {
                    datagram = valid.clone();
                    datagram[random.usize(..valid.len())] ^= 1 << random.u8(..8);
                }
                _ => {}
            }
            let answers = answers_to(address(&server), [datagram.clone()]).await;
            assert!(answers.concat().len() * 10 <= datagram.len() * 5, "{datagram:?}");
            assert!(answers.is_empty() || datagram[0] & 0x80 != 0, "a stray short packet was answered");
            assert_eq!(server.connections(), 1);
        }
        assert_eq!(ask(&connection, "still here").await.unwrap(), "STILL HERE");
        stop(server).await;
    });
}

#[test]
fn a_late_packet_for_an_id_that_is_no_longer_used_gets_no_reset() {
    on_perfect_network(async {
        let server = listen(quic(shout)).await;
        let answer = answers_to(address(&server), [initial(address(&server))]).await.remove(0);
        // After the flags and the version come the client's id and the server's, each behind its length.
        let rest = &answer[6 + usize::from(answer[5])..];
        let late = [&[0x40], &rest[1..=usize::from(rest[0])], &[0; 100]].concat();
        time::sleep(seconds(11)).await;
        assert_eq!((server.connections(), answers_to(address(&server), [late]).await), (0, Vec::new()));
        stop(server).await;
    });
}

#[test]
fn a_flood_of_handshakes_gets_retry_packets_while_real_clients_get_in() {
    on_perfect_network(async {
        let server = listen(quic(shout)).await;
        let answers = answers_to(address(&server), (0..300).map(|_| initial(address(&server)))).await;
        let retries = answers.iter().filter(|answer| answer[0] & LONG_PACKET_TYPE == RETRY).count();
        assert_eq!((server.connections(), retries), (64, 300 - 64));
        let connection = connect(&server).await;
        assert_eq!(ask(&connection, "proven").await.unwrap(), "PROVEN");
        time::sleep(seconds(11)).await;
        assert_eq!(server.connections(), 1);
        stop(server).await;
    });
}

#[test]
fn connections_count_against_the_cap_and_forged_ones_cannot_fill_it() {
    on_perfect_network(async {
        let (report, ends) = mpsc::channel();
        let server = bind().max_connections(4).on_connection_end(move |end| _ = report.send(end.reason));
        let server = server.listen_udp(quic(shout)).await.unwrap();
        answers_to(address(&server), (0..10).map(|_| initial(address(&server)))).await;
        assert_eq!(server.connections(), 2);
        let [first, _second] = [connect(&server).await, connect(&server).await];
        assert_eq!(cause(client().connect_to(address(&server), "localhost").await), QuicError::Refused);
        assert!(matches!(ends.try_recv(), Ok(EndReason::Refused)));
        first.close();
        time::sleep(seconds(1)).await;
        assert!(matches!(ends.try_iter().last(), Some(EndReason::Clean)));
        assert_eq!(ask(&connect(&server).await, "room").await.unwrap(), "ROOM");
        stop(server).await;
    });
}

#[test]
fn handshakes_count_against_the_budget_and_forged_ones_cannot_use_it_up() {
    on_perfect_network(async {
        let budget = Budget::new(1 << 20);
        let server = bind().input_budget(budget.clone()).listen_udp(quic(shout)).await.unwrap();
        answers_to(address(&server), (0..30).map(|_| initial(address(&server)))).await;
        assert_eq!((server.connections(), budget.used()), (13, 13 << 16));
        assert_eq!(ask(&connect(&server).await, "room").await.unwrap(), "ROOM");
        let mut rest = budget.reserve();
        rest.force_resize(3 << 16);
        assert_eq!(cause(client().connect_to(address(&server), "localhost").await), QuicError::Refused);
        stop(server).await;
        assert_eq!(budget.used(), rest.bytes());
    });
}

#[test]
fn a_client_gives_up_on_a_silent_server() {
    on_perfect_network(async {
        let (silent, began) = (UdpSocket::bind(([127, 0, 0, 1], 0).into()).unwrap(), time::now());
        assert_eq!(cause(client().connect_to(silent.local_address().unwrap(), "localhost").await), QuicError::TimedOut);
        assert_eq!((time::now() - began).as_secs(), 10);
    });
}
