//! What the real drivers promise about real sockets.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use eddyline_driver::*;
use rustix::io::{FdFlags, fcntl_getfd};
use socket2::SockRef;

use crate::rig::*;

suite!(
    an_empty_poll_never_returns_early,
    accepted_sockets_inherit_options_and_close_on_exec,
    a_connection_reset_before_it_is_accepted_does_not_stop_the_listener,
    connections_accepted_as_their_listener_closes_are_reported_or_reset,
    a_flooding_peer_does_not_starve_a_quiet_one,
    many_flooding_peers_all_get_a_turn,
    held_buffers_keep_their_bytes_and_cause_no_spin,
    a_closed_socket_with_an_open_duplicate_is_heard_no_more,
    dropping_the_driver_closes_its_sockets,
    bytes_behind_an_urgent_one_are_not_left_waiting,
    the_waker_outlives_a_flood_of_completions,
    a_burst_of_connections_is_taken_in_several_turns,
);

fn an_empty_poll_never_returns_early(mut rig: Rig) {
    for micros in [0, 1, 300, 1500, 5000] {
        let (start, timeout) = (Instant::now(), Duration::from_micros(micros));
        assert!(rig.turn(timeout) || start.elapsed() >= timeout);
    }
}

fn accepted_sockets_inherit_options_and_close_on_exec(mut rig: Rig) {
    let options = SocketOptions { hop_limit: Some(9), ..Default::default() };
    let (socket, address) = rig.driver.listen(&ip("127.0.0.1:0"), &options).unwrap();
    let listener = rig.token();
    rig.driver.accept(listener, socket);
    rig.connect(&address);
    rig.until(|rig| !rig[listener].accepted.is_empty());
    let Socket::Os(fd) = &rig[listener].accepted[0].0 else { panic!("not a real socket") };
    let socket = SockRef::from(fd);
    assert!(socket.tcp_nodelay().unwrap() && socket.keepalive().unwrap());
    assert_eq!(socket.ttl_v4().unwrap(), 9);
    assert_eq!(fcntl_getfd(fd).unwrap(), FdFlags::CLOEXEC);
}

fn a_connection_reset_before_it_is_accepted_does_not_stop_the_listener(mut rig: Rig) {
    let (listener, address) = rig.listen();
    let address = address.as_ip().unwrap();
    SockRef::from(&TcpStream::connect(address).unwrap()).set_linger(Some(Duration::ZERO)).unwrap();
    let survivor = TcpStream::connect(address).unwrap();
    let local = Address::Ip(survivor.local_addr().unwrap());
    rig.until(|rig| rig[listener].accepted.iter().any(|(_, peer)| *peer == local));
    assert!(rig[listener].failure.is_none());
}

fn connections_accepted_as_their_listener_closes_are_reported_or_reset(mut rig: Rig) {
    let (listener, address) = rig.listen();
    let clients: Vec<_> = (0..40).map(|_| TcpStream::connect(address.as_ip().unwrap()).unwrap()).collect();
    rig.close(listener);
    rig[listener].accepted.clear();
    for mut client in clients {
        // A leaked descriptor would leave its client waiting.
        client.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        assert!(matches!(client.read(&mut [0]).map_err(|error| error.kind()), Ok(0) | Err(ErrorKind::ConnectionReset)));
    }
}

fn a_flooding_peer_does_not_starve_a_quiet_one(mut rig: Rig) {
    let (mut flooder, flooded) = rig.pair_with_std();
    let (client, server) = rig.pair();
    let flooding = std::thread::spawn(move || while flooder.write_all(&[0; 1 << 16]).is_ok() {});
    rig.until(|rig| !rig[flooded].received.is_empty());
    for _ in 0..20 {
        rig[flooded].received.clear();
        rig.turn(Duration::ZERO);
        assert!(rig[flooded].received.len() <= 512 << 10, "one poll took too much from one socket");
        rig.transfer(client, server, b"ping");
    }
    rig.driver.close(flooded, Close::Reset);
    rig.until(|_| flooding.is_finished());
}

fn many_flooding_peers_all_get_a_turn(mut rig: Rig) {
    let mut pairs: Vec<_> = (0..12).map(|_| rig.pair_with_std()).collect();
    let (block, mut heard) = (vec![0; 1 << 20], std::collections::HashSet::new());
    rig.until(|rig| {
        for (flooder, server) in &mut pairs {
            flooder.set_nonblocking(true).unwrap();
            _ = flooder.write(&block);
            if !std::mem::take(&mut rig[*server].received).is_empty() {
                heard.insert(*server);
            }
        }
        heard.len() == pairs.len()
    });
}

fn held_buffers_keep_their_bytes_and_cause_no_spin(mut rig: Rig) {
    let (mut client, server) = rig.pair_with_std();
    let bytes = pattern(40_000);
    client.write_all(&bytes).unwrap();
    let mut held = Vec::new();
    while rig.driver.poll(Some(Duration::from_millis(20)), &mut held).unwrap() || held.is_empty() {}
    let contents = |held: &[Completion]| -> Vec<u8> {
        let pieces = held.iter().map(|completion| match &completion.outcome {
            Outcome::Received(buffer) => &buffer[..],
            other => panic!("unexpected {other:?}"),
        });
        pieces.collect::<Vec<_>>().concat()
    };
    rig[server].received = contents(&held);
    held.truncate(1);
    rig.until(|rig| rig[server].received.len() == bytes.len());
    assert_eq!(rig[server].received, bytes);
    drop(rig);
    assert!(bytes.starts_with(&contents(&held)));
}

fn a_closed_socket_with_an_open_duplicate_is_heard_no_more(mut rig: Rig) {
    let (near, mut far) = std::os::unix::net::UnixStream::pair().unwrap();
    let token = rig.attach(Socket::Os(near.try_clone().unwrap().into()));
    rig.close(token);
    rig.settle();
    far.write_all(b"for the duplicate").unwrap();
    assert!(!rig.turn(Duration::from_millis(5)));
}

fn dropping_the_driver_closes_its_sockets(mut rig: Rig) {
    let (mut client, server) = rig.pair_with_std();
    let flood = pattern(FLOOD_BYTES);
    rig.send(server, &flood);
    rig.settle();
    drop(rig);
    let mut received = Vec::new();
    client.read_to_end(&mut received).unwrap();
    assert!(!received.is_empty() && flood.starts_with(&received));
}

/// A read stops short at TCP's urgent mark, which telnet and FTP clients send on an interrupt.
fn bytes_behind_an_urgent_one_are_not_left_waiting(mut rig: Rig) {
    let (mut client, server) = rig.pair_with_std();
    client.set_nodelay(true).and_then(|()| client.write_all(b"before ")).unwrap();
    SockRef::from(&client).send_out_of_band(b"!").unwrap();
    client.write_all(b"after").unwrap();
    rig.until(|rig| rig[server].received == b"before after");
}

/// A full completion queue ends the multishot poll that the waker relies on.
fn the_waker_outlives_a_flood_of_completions(mut rig: Rig) {
    let mut pairs: Vec<_> = (0..40).map(|_| rig.pair_with_std()).collect();
    let waker = rig.driver.waker();
    for round in 1..=3 {
        for (client, _) in &mut pairs {
            client.write_all(b"x").unwrap();
        }
        waker.wake_by_ref();
        rig.until(|rig| pairs.iter().all(|&(_, server)| rig[server].received.len() == round));
        rig.settle();
        waker.wake_by_ref();
        assert!(rig.turn(Duration::from_secs(60)), "the wake-up was lost");
    }
}

/// Taken whole, a burst would use up the descriptors before the loop could pause the listener.
fn a_burst_of_connections_is_taken_in_several_turns(mut rig: Rig) {
    let (listener, address) = rig.listen();
    let clients: Vec<_> = (0..100).map(|_| TcpStream::connect(address.as_ip().unwrap()).unwrap()).collect();
    rig.until(|rig| !rig[listener].accepted.is_empty());
    rig.driver.set_reading(listener, false);
    rig.settle();
    assert!(rig[listener].accepted.len() <= 32);
    rig.driver.set_reading(listener, true);
    rig.until(|rig| rig[listener].accepted.len() == clients.len());
}

#[test]
fn sleeping_loops_do_not_count_as_waiting_for_the_disk() {
    const LOOPS: usize = 32;
    if !kernel_allows_uring() || !io_uring::IoUring::new(1).unwrap().params().is_feature_no_iowait() {
        return;
    }
    let blocked_threads = || {
        let statistics = std::fs::read_to_string("/proc/stat").unwrap();
        statistics.lines().find_map(|line| line.strip_prefix("procs_blocked ")).unwrap().parse::<usize>().unwrap()
    };
    let (sender, sleepers) = std::sync::mpsc::channel();
    for timeout in [None, Some(Duration::from_secs(600))].into_iter().cycle().take(LOOPS) {
        let sender = sender.clone();
        std::thread::spawn(move || {
            let mut rig = Rig::uring();
            rig.settle();
            sender.send((rustix::thread::gettid(), rig.driver.waker())).unwrap();
            rig.driver.poll(timeout, &mut Vec::new()).unwrap();
        });
    }
    let sleepers: Vec<_> = sleepers.iter().take(LOOPS).collect();
    let is_asleep = |id| std::fs::read_to_string(format!("/proc/self/task/{id}/stat")).unwrap().contains(") S ");
    Rig::epoll().until(|_| sleepers.iter().all(|(id, _)| is_asleep(id)) && blocked_threads() < LOOPS / 2);
    sleepers.into_iter().for_each(|(_, waker)| waker.wake());
}

#[test]
fn epoll_sends_a_small_reply_within_the_call() {
    let mut rig = Rig::epoll();
    let (_, server) = rig.pair();
    rig.send(server, b"reply");
    assert_eq!(rig[server].sent, 5);
}

#[test]
fn unusable_ring_options_are_named() {
    let error = open(Some(Backend::Uring), &UringOptions { buffer_count: 3, ..Default::default() }).err().unwrap();
    assert!(error.to_string().contains("`buffer_count` must be a power of two"), "{error}");
}

#[test]
fn a_second_transfer_on_a_token_cannot_free_the_memory_of_the_first() {
    if kernel_allows_uring() {
        let (mut rig, file) = (Rig::uring(), file_with(&pattern(4096)));
        let token = rig.token();
        (0..2).for_each(|_| rig.driver.transfer(token, Transfer::read(file.clone(), 0, 4096)));
        let panic = catch_unwind(AssertUnwindSafe(|| rig.turn(Duration::ZERO))).unwrap_err();
        assert_eq!(panic.downcast_ref::<String>().unwrap(), "Token(0) is still in use");
    }
}
