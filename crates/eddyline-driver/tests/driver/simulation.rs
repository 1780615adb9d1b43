//! What only the simulated driver promises.

use std::io::{self, ErrorKind};
use std::time::Duration;

use eddyline_driver::simulated::{Faults, Network};
use eddyline_driver::*;

use crate::rig::*;

fn start(seed: u64, faults: Faults) -> (Network, Rig) {
    let network = Network::new(seed, faults);
    let rig = Rig::new(Box::new(network.driver()));
    (network, rig)
}

/// When each piece of a transfer arrived, and then a value from the driver's generator.
fn trace(seed: u64) -> (Vec<(Duration, usize)>, u64) {
    let (network, mut rig) = start(seed, Faults::default());
    let (client, server) = rig.pair();
    let (bytes, mut arrivals) = (pattern(200_000), Vec::new());
    rig.send(client, &bytes);
    rig.until(|rig| {
        arrivals.push((network.elapsed(), rig[server].received.len()));
        rig[server].received.len() == bytes.len()
    });
    rig.expect_delivery(client, server, &bytes);
    (arrivals, rig.driver.seed())
}

#[test]
fn a_seed_replays_exactly_and_another_differs() {
    for seed in 0..200 {
        assert_eq!(trace(seed), trace(seed));
        assert_ne!(trace(seed), trace(seed + 1));
    }
}

#[test]
fn a_perfect_network_takes_no_time_and_a_timeout_takes_exactly_its_own() {
    let (network, mut rig) = start(0, Faults::none());
    let (client, server) = rig.pair();
    rig.transfer(client, server, &pattern(1 << 20));
    assert_eq!(network.elapsed(), Duration::ZERO);
    let before = rig.driver.clock()();
    rig.turn(Duration::from_secs(86_400));
    assert_eq!(rig.driver.clock()() - before, Duration::from_secs(86_400));
}

#[test]
fn a_loop_that_never_sleeps_still_sees_the_network() {
    let (_, mut rig) = start(3, Faults::default());
    let (client, server) = rig.pair();
    rig.send(client, b"x");
    assert!((0..10_000).any(|_| {
        rig.turn(Duration::ZERO);
        !rig[server].received.is_empty()
    }));
}

#[test]
fn injected_resets_fail_both_ends() {
    let (network, mut rig) = start(0, Faults::default());
    let (client, server) = rig.pair();
    network.set_faults(Faults { resets: 1.0, ..Faults::default() });
    rig.send(client, b"doomed");
    assert_eq!([client, server].map(|end| rig.failure(end).kind()), [ErrorKind::ConnectionReset; 2]);
}

#[test]
fn closing_with_unread_input_resets_the_peer() {
    let (_, mut rig) = start(0, Faults::none());
    let (client, server) = rig.pair();
    rig.driver.set_reading(server, false);
    rig.send(client, b"unread");
    rig.close(server);
    assert_eq!(rig.failure(client).kind(), ErrorKind::ConnectionReset);
}

#[test]
fn open_sockets_counts_what_has_not_been_closed_or_dropped() {
    let (network, mut rig) = start(0, Faults::default());
    let (listener, address) = rig.listen();
    let client = rig.connect(&address);
    rig.until(|rig| !rig[listener].accepted.is_empty());
    assert_eq!(network.open_sockets(), 3);
    let accepted = rig[listener].accepted.pop();
    std::thread::spawn(|| drop(accepted)).join().unwrap();
    assert_eq!(network.open_sockets(), 2);
    rig.until(|rig| rig[client].ended);
    drop(rig);
    assert_eq!(network.open_sockets(), 0);
}

#[test]
fn a_wildcard_listener_takes_both_families_and_their_ports() {
    let (_, mut rig) = start(0, Faults::default());
    let (listener, _) = rig.listen_at(&ip("[::]:80"));
    for address in [ip("127.0.0.1:80"), ip("[::1]:80")] {
        assert_eq!(rig.driver.listen(&address, &SocketOptions::default()).unwrap_err().kind(), ErrorKind::AddrInUse);
        rig.connect(&address);
        rig.accept(listener);
    }
}

#[test]
fn a_failed_listener_waits_to_be_restarted() {
    let (network, mut rig) = start(0, Faults::default());
    let (listener, address) = rig.listen();
    assert!(network.fail_listener(&address, io::Error::other("injected")));
    assert_eq!(rig.failure(listener).to_string(), "injected");
    rig.connect(&address);
    rig.settle();
    assert!(rig[listener].accepted.is_empty());
    rig.driver.set_reading(listener, true);
    rig.accept(listener);
}

#[test]
fn an_injected_spin_lasts_until_a_rebuild() {
    let (network, mut rig) = start(0, Faults::none());
    let (client, server) = rig.pair();
    network.spin_until_rebuilt();
    rig.send(client, b"held up");
    assert!((0..1000).all(|_| !rig.turn(Duration::from_secs(1))));
    assert_eq!(network.elapsed(), Duration::ZERO);
    rig.driver.rebuild().unwrap();
    rig.expect_delivery(client, server, b"held up");
}

#[test]
fn waiting_for_nothing_is_an_error() {
    let (_, mut rig) = start(0, Faults::none());
    assert!(rig.driver.poll(None, &mut Vec::new()).unwrap_err().to_string().contains("stuck"));
}

#[test]
fn more_clients_than_ports_all_have_their_own_address() {
    let (_, mut rig) = start(0, Faults::default());
    let (listener, address) = rig.listen();
    (0..70_000).for_each(|_| _ = rig.connect(&address));
    rig.until(|rig| rig[listener].accepted.len() == 70_000);
    let peers: std::collections::HashSet<_> = rig[listener].accepted.iter().map(|(_, peer)| peer).collect();
    assert_eq!(peers.len(), 70_000);
}
