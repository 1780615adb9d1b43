//! UDP.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr};

use eddyline::net::{Datagrams, UdpSocket};

use crate::support::*;

fn bind(address: &str) -> (UdpSocket, SocketAddr) {
    let socket = UdpSocket::bind(address.parse().unwrap()).unwrap();
    let address = socket.local_address().unwrap();
    (socket, address)
}

fn echo_server(address: &str) -> SocketAddr {
    let (server, address) = bind(address);
    server.on_datagram(|bytes, sender, socket| {
        assert_ne!(bytes, b"panic");
        socket.send_to(bytes, sender).unwrap();
    });
    address
}

async fn receive(socket: &UdpSocket, count: usize) -> Vec<Vec<u8>> {
    let (mut datagrams, mut all) = (Datagrams::default(), Vec::new());
    while all.len() < count {
        socket.receive(&mut datagrams).await.unwrap();
        all.extend(datagrams.iter().map(|(bytes, _)| bytes.to_vec()));
    }
    all
}

on_both_drivers! {
    fn datagrams_from_empty_to_the_largest_come_back_whole(backend) {
        block_on(backend, async {
            for (address, largest) in [("127.0.0.1:0", 65_507), ("[::1]:0", 65_527)] {
                let client = UdpSocket::connect(echo_server(address)).unwrap();
                for len in [0, 1, 1500, largest] {
                    client.send(&pattern(len)).unwrap();
                    assert_eq!(receive(&client, 1).await, [pattern(len)]);
                }
                assert_eq!(client.send(&pattern(largest + 1)).unwrap_err().kind(), ErrorKind::InvalidInput);
            }
        });
    }

    fn more_than_a_batch_keeps_its_order_and_its_senders(backend) {
        block_on(backend, async {
            let server = echo_server("127.0.0.1:0");
            let clients = [bind("127.0.0.1:0").0, bind("127.0.0.1:0").0];
            let numbered = |client: u8| (0..50).map(move |number| vec![client, number]);
            for (first, second) in numbered(0).zip(numbered(1)) {
                clients[0].send_to(&first, server).unwrap();
                clients[1].send_to(&second, server).unwrap();
            }
            for (index, client) in (0..).zip(&clients) {
                assert_eq!(receive(client, 50).await, numbered(index).collect::<Vec<_>>());
            }
        });
    }

    fn a_panic_costs_only_its_own_datagram(backend) {
        block_on(backend, async {
            let client = UdpSocket::connect(echo_server("127.0.0.1:0")).unwrap();
            ["before", "panic", "after"].iter().for_each(|word| client.send(word.as_bytes()).unwrap());
            assert_eq!(receive(&client, 2).await, [&b"before"[..], b"after"]);
        });
    }

    fn a_refused_datagram_is_reported_and_holds_up_no_other(backend) {
        block_on(backend, async {
            let (socket, address) = bind("127.0.0.1:0");
            socket.send_to(b"wrong family", "[::1]:0".parse().unwrap()).unwrap();
            socket.send_to(b"fine", address).unwrap();
            socket.flush().await.unwrap_err();
            socket.flush().await.unwrap();
            assert_eq!(receive(&socket, 1).await, [b"fine"]);
        });
    }

    fn a_connected_socket_hears_only_its_peer_and_of_its_absence(backend) {
        block_on(backend, async {
            let ((peer, peer_address), (stranger, stranger_address)) = (bind("127.0.0.1:0"), bind("127.0.0.1:0"));
            let socket = UdpSocket::connect(peer_address).unwrap();
            stranger.send_to(b"stranger", socket.local_address().unwrap()).unwrap();
            stranger.flush().await.unwrap();
            peer.send_to(b"peer", socket.local_address().unwrap()).unwrap();
            assert_eq!(receive(&socket, 1).await, [b"peer"]);

            // The peer keeps its port, but no longer listens to us.
            peer.as_std().connect(stranger_address).unwrap();
            socket.send(b"anyone?").unwrap();
            assert_eq!(socket.receive(&mut Datagrams::default()).await.unwrap_err().kind(), ErrorKind::ConnectionRefused);
        });
    }

    fn every_member_of_a_group_hears_a_datagram(backend) {
        block_on(backend, async {
            let first = UdpSocket::multicast("239.255.70.1:0".parse().unwrap(), Ipv4Addr::LOCALHOST).unwrap();
            let group = first.local_address().unwrap();
            let second = UdpSocket::multicast(group, Ipv4Addr::LOCALHOST).unwrap();
            first.send_to(b"to all", group).unwrap();
            assert_eq!(receive(&first, 1).await, [b"to all"]);
            assert_eq!(receive(&second, 1).await, [b"to all"]);
        });
    }

    fn a_datagram_queued_as_the_main_future_ends_is_sent(backend) {
        let receiver = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
        let address = receiver.local_addr().unwrap();
        block_on(backend, async move { UdpSocket::connect(address).unwrap().send(b"last words").unwrap() });
        receiver.set_read_timeout(Some(PATIENCE)).unwrap();
        assert_eq!(receiver.recv(&mut [0; 64]).unwrap(), 10);
    }

    fn a_taken_port_is_named(backend) {
        block_on(backend, async {
            let (_first, address) = bind("127.0.0.1:0");
            let error = UdpSocket::bind(address).unwrap_err();
            assert!(error.kind() == ErrorKind::AddrInUse && error.to_string().contains(&address.to_string()), "{error}");
        });
    }
}
