//! UDP.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::num::NonZero;
use std::time::Duration;

use eddyline::EventLoop;
use eddyline::driver::simulated::{Faults, Network};
use eddyline::event_loop::LoopOptions;
use eddyline::net::{Datagrams, Ecn, Route, Transmit, UdpSocket};
use eddyline::time;
use proptest::prelude::*;

use crate::counting;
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

pub(crate) async fn receive(socket: &UdpSocket, count: usize) -> Vec<Vec<u8>> {
    let (mut datagrams, mut all) = (Datagrams::default(), Vec::new());
    while all.len() < count {
        socket.receive(&mut datagrams).await.unwrap();
        all.extend(datagrams.iter().map(|(bytes, _)| bytes.to_vec()));
    }
    all
}

pub(crate) fn simulate<T: 'static>(seed: u64, faults: Faults, future: impl Future<Output = T> + 'static) -> T {
    let network = Network::new(seed, faults);
    let event_loop = EventLoop::with_driver(Box::new(network.driver()), &LoopOptions::default()).unwrap();
    let outcome = event_loop.block_on(future).unwrap();
    drop(event_loop);
    assert_eq!(network.open_sockets(), 0);
    outcome
}

/// Sends are short or find no room, and yet every datagram arrives once and in order.
fn lossless() -> Faults {
    Faults { lost_datagrams: 0.0, duplicated_datagrams: 0.0, reordered_datagrams: 0.0, ..Faults::default() }
}

/// A connected client hears only from the address that it sent to.
async fn check_replies_come_from_the_address_asked() {
    for wildcard in ["0.0.0.0:0", "[::]:0"] {
        let (puller, pulled) = bind(wildcard);
        eddyline::task::spawn_background(async move {
            let mut datagrams = Datagrams::default();
            while puller.receive(&mut datagrams).await.is_ok() {
                datagrams.iter().for_each(|(bytes, sender)| puller.send_to(bytes, sender).unwrap());
            }
        });
        for (port, host) in
            [echo_server(wildcard).port(), pulled.port()].into_iter().flat_map(|port| [(port, 2), (port, 3)])
        {
            let client = UdpSocket::connect(([127, 0, 0, host], port).into()).unwrap();
            client.send(b"who?").unwrap();
            assert_eq!(receive(&client, 1).await, [b"who?"]);
        }
    }
}

async fn check_segments_marks_and_local_addresses() {
    let v4 = Ipv4Addr::new(127, 0, 0, 2);
    let cases: [(_, _, IpAddr, IpAddr); 3] = [
        ("0.0.0.0:0", "127.0.0.1:0", v4.into(), v4.into()),
        ("[::]:0", "127.0.0.1:0", v4.into(), v4.to_ipv6_mapped().into()),
        ("[::]:0", "[::1]:0", "::1".parse().unwrap(), "::1".parse().unwrap()),
    ];
    for (wildcard, client, target, seen_as) in cases {
        let ((server, bound), (client, _)) = (bind(wildcard), bind(client));
        let (bytes, mut datagrams) = (pattern(70 * 1000 + 1), Datagrams::default());
        for ecn in [None, Some(Ecn::Ect0), Some(Ecn::Ect1), Some(Ecn::Ce)] {
            let route = Some(Route::from(SocketAddr::new(target, bound.port())));
            client.transmit(&Transmit { bytes: &bytes, route, ecn, segment_bytes: NonZero::new(1000) }).unwrap();
            let (mut expected, mut way_back) = (bytes.chunks(1000), None);
            while expected.len() > 0 {
                server.receive(&mut datagrams).await.unwrap();
                for datagram in datagrams.with_details() {
                    assert_eq!((Some(datagram.bytes), datagram.ecn), (expected.next(), ecn));
                    assert_eq!(datagram.route.local, Some(seen_as));
                    way_back = Some(datagram.route);
                }
            }
            server.transmit(&Transmit { bytes: b"reply", route: way_back, ecn, segment_bytes: None }).unwrap();
            client.receive(&mut datagrams).await.unwrap();
            let reply = datagrams.with_details().next().unwrap();
            assert_eq!((Some(reply.route), reply.ecn), (route, ecn));
        }
    }
}

/// Sends datagrams of these lengths to two receivers in one turn. However they were joined, each must arrive as it was.
async fn check_boundaries(datagrams: Vec<(usize, bool)>) {
    let (sender, receivers) = (bind("127.0.0.1:0").0, [bind("127.0.0.1:0"), bind("127.0.0.1:0")]);
    let mut expected = [Vec::new(), Vec::new()];
    for (number, (len, is_for_second)) in datagrams.into_iter().enumerate() {
        let (bytes, index) = (vec![number as u8; len], usize::from(is_for_second));
        sender.send_to(&bytes, receivers[index].1).unwrap();
        expected[index].push(bytes);
    }
    sender.flush().await.unwrap();
    for ((receiver, _), expected) in receivers.iter().zip(expected) {
        assert_eq!(receive(receiver, expected.len()).await, expected);
    }
}

#[expect(unsafe_code, reason = "the option has no safe interface")]
fn set_mtu(socket: &UdpSocket, bytes: libc::c_int) {
    let fd = std::os::fd::AsRawFd::as_raw_fd(socket.as_std());
    // SAFETY: the pointer and the length are those of `bytes`.
    assert_eq!(unsafe { libc::setsockopt(fd, libc::IPPROTO_IPV6, libc::IPV6_MTU, (&raw const bytes).cast(), 4) }, 0);
}

fn mixed_datagrams() -> impl Strategy<Value = Vec<(usize, bool)>> {
    let len = prop_oneof![8 => Just(700), 1 => Just(0), 1 => 1..1400_usize];
    prop::collection::vec((len, prop::bool::weighted(0.1)), 0..80)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn datagrams_keep_their_boundaries_in_the_kernel(datagrams in mixed_datagrams()) {
        block_on(eddyline::driver::Backend::Epoll, check_boundaries(datagrams));
    }

    #[test]
    fn datagrams_keep_their_boundaries_through_short_sends(datagrams in mixed_datagrams(), seed: u64) {
        simulate(seed, lossless(), check_boundaries(datagrams));
    }
}

#[test]
fn a_simulated_network_has_routes_marks_and_refusals() {
    for seed in 0..5 {
        simulate(seed, lossless(), async {
            check_replies_come_from_the_address_asked().await;
            check_segments_marks_and_local_addresses().await;
            let socket = UdpSocket::connect("127.0.0.1:9".parse().unwrap()).unwrap();
            socket.send(b"anyone?").unwrap();
            assert_eq!(
                socket.receive(&mut Datagrams::default()).await.unwrap_err().kind(),
                ErrorKind::ConnectionRefused
            );
            assert_eq!(UdpSocket::bind(socket.local_address().unwrap()).unwrap_err().kind(), ErrorKind::AddrInUse);
        });
    }
}

#[test]
fn a_simulated_network_loses_duplicates_and_reorders_by_its_seed() {
    let arrivals = |seed, faults| {
        simulate(seed, faults, async {
            let ((socket, address), mut numbers, mut datagrams) =
                (bind("127.0.0.1:0"), Vec::new(), Datagrams::default());
            (0..200).for_each(|number| socket.send_to(&[number], address).unwrap());
            while time::timeout(Duration::from_secs(1), socket.receive(&mut datagrams)).await.is_ok() {
                numbers.extend(datagrams.iter().map(|(bytes, _)| bytes[0]));
            }
            numbers
        })
    };
    let lost = arrivals(1, Faults { lost_datagrams: 0.2, ..lossless() });
    assert!((120..190).contains(&lost.len()) && lost.is_sorted());
    let duplicated = arrivals(1, Faults { duplicated_datagrams: 0.2, ..lossless() });
    assert!((210..280).contains(&duplicated.len()) && duplicated.is_sorted());
    let reordered = arrivals(1, Faults { reordered_datagrams: 0.2, ..lossless() });
    assert!(reordered.len() == 200 && !reordered.is_sorted());
    assert_eq!(arrivals(2, Faults::default()), arrivals(2, Faults::default()));
    assert_ne!(arrivals(2, Faults::default()), arrivals(3, Faults::default()));
}

#[test]
fn a_full_queue_refuses_sends_and_a_dropped_socket_still_sends_its_queue() {
    // A chance above 1 here makes every send find no room.
    let network = Network::new(1, Faults { short_writes: 4.0, ..Faults::none() });
    let event_loop = EventLoop::with_driver(Box::new(network.driver()), &LoopOptions::default()).unwrap();
    let test = async move {
        let ((sender, _), (receiver, address)) = (bind("127.0.0.1:0"), bind("127.0.0.1:0"));
        let accepted = (0..).take_while(|_| sender.send_to(&[7; 60_000], address).is_ok()).count();
        assert_eq!((accepted, sender.is_writable()), (70, false));
        assert_eq!(sender.send_to(b"", address).unwrap_err().kind(), ErrorKind::WouldBlock);
        drop(sender);
        network.set_faults(Faults::none());
        assert_eq!(receive(&receiver, 1).await[0], [7; 60_000]);
        time::sleep(Duration::from_secs(1)).await;
        assert_eq!(network.open_sockets(), 1);
    };
    event_loop.block_on(test).unwrap();
}

#[test]
fn a_flush_ends_though_another_task_queues_more_just_as_there_is_room() {
    let network = Network::new(1, Faults { short_writes: 4.0, ..Faults::none() });
    let event_loop = EventLoop::with_driver(Box::new(network.driver()), &LoopOptions::default()).unwrap();
    let test = async move {
        let ((sender, _), (_receiver, address)) = (bind("127.0.0.1:0"), bind("127.0.0.1:0"));
        sender.send_to(b"first", address).unwrap();
        let tasks = [sender.clone(), sender.clone()].map(|sender| {
            eddyline::spawn(async move { sender.flush().await.and_then(|()| sender.send_to(b"more", address)) })
        });
        futures_lite::future::yield_now().await;
        assert!(!sender.is_writable());
        network.set_faults(Faults::none());
        for task in tasks {
            assert!(time::timeout(PATIENCE, task).await.is_ok());
        }
    };
    event_loop.block_on(test).unwrap();
}

on_both_drivers! {
    fn a_wildcard_socket_answers_from_the_address_that_was_asked(backend) {
        block_on(backend, check_replies_come_from_the_address_asked());
    }

    fn segments_marks_and_local_addresses_arrive(backend) {
        block_on(backend, check_segments_marks_and_local_addresses());
    }

    fn datagrams_that_the_kernel_will_not_join_go_one_by_one(backend) {
        block_on(backend, async {
            // Loopback takes packets of 64 KiB, so the path is made smaller than these datagrams.
            let ((sender, _), (receiver, address)) = (bind("[::1]:0"), bind("[::1]:0"));
            set_mtu(&sender, 1280);
            (0..5).for_each(|number| sender.send_to(&[number; 2000], address).unwrap());
            sender.flush().await.unwrap();
            assert_eq!(receive(&receiver, 5).await, [0, 1, 2, 3, 4].map(|number| [number; 2000]));

            sender.forbid_fragmentation().unwrap();
            sender.send_to(&[0; 2000], address).unwrap();
            assert_eq!(sender.flush().await.unwrap_err().raw_os_error(), Some(libc::EMSGSIZE));
        });
    }

    fn a_socket_that_nobody_reads_holds_a_bounded_amount_and_resumes(backend) {
        block_on(backend, async {
            let ((sender, _), (receiver, address)) = (bind("127.0.0.1:0"), bind("127.0.0.1:0"));
            sender.send_to(b"first", address).unwrap();
            receive(&receiver, 1).await;
            for _ in 0..200 {
                sender.send_to(&[0; 50_000], address).unwrap();
                time::sleep(Duration::from_millis(1)).await;
            }
            let mut datagrams = Datagrams::default();
            receiver.receive(&mut datagrams).await.unwrap();
            assert!(datagrams.memory_bytes() < 1 << 20, "{datagrams:?}");
            while datagrams.iter().all(|(bytes, _)| bytes != b"last") {
                sender.send_to(b"last", address).unwrap();
                receiver.receive(&mut datagrams).await.unwrap();
            }
        });
    }

    fn datagrams_allocate_nothing_once_the_pools_are_warm(backend) {
        block_on(backend, async {
            let (client, mut datagrams) = (UdpSocket::connect(echo_server("127.0.0.1:0")).unwrap(), Datagrams::default());
            let mut round = async || {
                let before = counting::ALLOCATIONS.get();
                for count in [1, 20].into_iter().cycle().take(50) {
                    (0..count).for_each(|_| client.send(&[1; 1200]).unwrap());
                    let mut missing = count;
                    while missing > 0 {
                        client.receive(&mut datagrams).await.unwrap();
                        missing -= datagrams.iter().len();
                    }
                }
                counting::ALLOCATIONS.get() - before
            };
            round().await;
            round().await;
            assert_eq!(round().await, 0);
        });
    }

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
