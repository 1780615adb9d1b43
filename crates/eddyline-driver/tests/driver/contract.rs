//! What every driver promises, the simulated one included.

use std::io::ErrorKind;
use std::time::Duration;

use eddyline_driver::*;

use crate::rig::*;

suite!(simulated:
    bytes_cross_ipv4_ipv6_and_unix_sockets,
    both_ends_agree_on_their_addresses,
    a_taken_address_is_refused_until_its_listener_closes,
    a_refused_connection_fails_and_can_be_closed,
    bytes_sent_while_connecting_arrive,
    copies_shared_bytes_and_files_arrive_in_order,
    a_send_of_more_pieces_than_one_call_takes_arrives_whole,
    a_last_send_arrives_whole_before_the_end,
    a_file_that_is_too_short_fails_the_send,
    a_half_closed_connection_still_carries_the_reply,
    input_queued_before_a_close_is_delivered_before_its_end,
    a_reset_does_not_pass_for_the_end_of_input,
    sending_to_a_closed_peer_fails,
    a_pause_pushes_back_and_loses_nothing,
    a_resume_that_overtakes_its_pause_keeps_receiving,
    a_paused_socket_whose_peer_has_gone_does_not_spin,
    a_paused_listener_keeps_its_connections_waiting,
    closing_with_a_receive_and_a_send_under_way_reaches_the_peer,
    a_reused_token_sees_nothing_of_its_predecessor,
    many_sockets_at_once_all_make_progress,
    rebuilding_mid_transfer_loses_no_byte,
    a_waker_works_from_another_thread_across_a_rebuild_and_after_the_driver,
);

fn bytes_cross_ipv4_ipv6_and_unix_sockets(mut rig: Rig) {
    let directory = tempfile::tempdir().unwrap();
    for address in [ip("127.0.0.1:0"), ip("[::1]:0"), Address::Unix(directory.path().join("socket"))] {
        let (listener, address) = rig.listen_at(&address);
        let client = rig.connect(&address);
        let server = rig.accept(listener);
        rig.until(|rig| rig[client].connected);
        for len in [1, 511, 512, 70_000, 1 << 20] {
            rig.transfer(client, server, &pattern(len));
            rig.transfer(server, client, &pattern(len));
        }
    }
}

fn both_ends_agree_on_their_addresses(mut rig: Rig) {
    let (listener, address) = rig.listen();
    assert_ne!(address.as_ip().unwrap().port(), 0);
    let clients: Vec<_> = (0..5).map(|_| rig.connect(&address)).collect();
    rig.until(|rig| rig[listener].accepted.len() == clients.len());
    for client in clients {
        let local = rig.driver.local_address(client).unwrap();
        assert_eq!(rig[listener].accepted.iter().filter(|(_, peer)| *peer == local).count(), 1);
    }
    let server = rig.accept(listener);
    assert_eq!(rig.driver.local_address(server).unwrap(), address);
}

fn a_taken_address_is_refused_until_its_listener_closes(mut rig: Rig) {
    let (listener, address) = rig.listen();
    let options = SocketOptions::default();
    assert_eq!(rig.driver.listen(&address, &options).unwrap_err().kind(), ErrorKind::AddrInUse);
    rig.close(listener);
    // A child process that another test is starting may hold a copy of the descriptor for a moment.
    rig.until(|rig| rig.driver.listen(&address, &options).is_ok());

    let sharing = SocketOptions { reuse_port: true, ..options };
    let (_first, address) = rig.driver.listen(&ip("127.0.0.1:0"), &sharing).unwrap();
    rig.driver.listen(&address, &sharing).unwrap();
}

fn a_refused_connection_fails_and_can_be_closed(mut rig: Rig) {
    // The port of a client is ours, and nothing listens on it.
    let (other, _) = rig.pair();
    let (client, closed_port) = (rig.token(), rig.driver.local_address(other).unwrap());
    // From another address, the socket cannot happen to connect to itself.
    rig.driver.connect(
        client,
        &closed_port,
        &SocketOptions { source: ip("127.0.0.2:0").as_ip(), ..Default::default() },
    );
    assert_eq!(rig.failure(client).kind(), ErrorKind::ConnectionRefused);
    assert!(!rig[client].connected);
    rig.close(client);

    let client = rig.connect(&Address::Unnamed);
    assert_eq!(rig.failure(client).kind(), ErrorKind::InvalidInput);
    rig.close(client);
}

fn bytes_sent_while_connecting_arrive(mut rig: Rig) {
    let (listener, address) = rig.listen();
    let client = rig.connect(&address);
    rig.send(client, b"early");
    let server = rig.accept(listener);
    rig.expect_delivery(client, server, b"early");
}

fn copies_shared_bytes_and_files_arrive_in_order(mut rig: Rig) {
    let (client, server) = rig.pair();
    let large = pattern(6 << 20);
    let file = file_with(&large);
    let mut output = Output::default();
    output.copy(b"head");
    output.file(FileRegion { file: file.clone(), offset: 7, len: 5 << 20 });
    output.share(large.clone().into());
    output.copy(b"middle");
    output.file(FileRegion { file: file.clone(), offset: 0, len: 0 });
    output.file(FileRegion { file, offset: 1, len: 1 });
    output.copy(b"tail");
    rig.send_output(server, output);
    rig.expect_delivery(
        server,
        client,
        &[b"head", &large[7..][..5 << 20], &large, b"middle", &large[1..2], b"tail"].concat(),
    );
    rig.transfer(server, client, b"and after");
}

fn a_last_send_arrives_whole_before_the_end(mut rig: Rig) {
    let directory = tempfile::tempdir().unwrap();
    for address in [ip("127.0.0.1:0"), Address::Unix(directory.path().join("socket"))] {
        let (listener, address) = rig.listen_at(&address);
        for len in [100, 5 << 20] {
            let (client, bytes) = (rig.connect(&address), pattern(len));
            let (server, mut output) = (rig.accept(listener), Output::default());
            output.copy(&bytes);
            output.mark_as_last();
            rig.send_output(server, output);
            rig.until(|rig| rig[server].sent == len as u64);
            rig.driver.shutdown(server);
            rig.until(|rig| rig[client].ended);
            assert!(rig[client].received == bytes);
        }
    }
}

fn a_send_of_more_pieces_than_one_call_takes_arrives_whole(mut rig: Rig) {
    let (client, server) = rig.pair();
    let bytes = bytes::Bytes::from(pattern(1500 * 4100));
    let mut output = Output::default();
    bytes.chunks(4100).for_each(|piece| output.share(bytes.slice_ref(piece)));
    rig.send_output(server, output);
    rig.expect_delivery(server, client, &bytes);
}

fn a_file_that_is_too_short_fails_the_send(mut rig: Rig) {
    let (_, server) = rig.pair();
    let mut output = Output::default();
    output.file(FileRegion { file: file_with(b"short"), offset: 0, len: 100 });
    rig.send_output(server, output);
    assert_eq!(rig.failure(server).kind(), ErrorKind::UnexpectedEof);
    rig.close(server);
}

fn a_half_closed_connection_still_carries_the_reply(mut rig: Rig) {
    let (client, server) = rig.pair();
    rig.transfer(client, server, b"request");
    rig.driver.shutdown(client);
    rig.until(|rig| rig[server].ended);
    rig.transfer(server, client, &pattern(1 << 20));
    assert!(!rig[client].ended);
}

fn input_queued_before_a_close_is_delivered_before_its_end(mut rig: Rig) {
    let (client, server) = rig.pair();
    rig.driver.set_reading(server, false);
    rig.settle();
    rig.send(client, &pattern(30_000));
    rig.until(|rig| rig[client].sent == 30_000);
    rig.close(client);
    rig.settle();
    assert!(rig[server].received.is_empty() && !rig[server].ended);
    rig.driver.set_reading(server, true);
    rig.until(|rig| rig[server].ended);
    assert_eq!(rig[server].received, pattern(30_000));
}

fn a_reset_does_not_pass_for_the_end_of_input(mut rig: Rig) {
    let (client, server) = rig.pair();
    rig.driver.close(server, Close::Reset);
    assert_eq!(rig.failure(client).kind(), ErrorKind::ConnectionReset);
    assert!(!rig[client].ended);
}

fn sending_to_a_closed_peer_fails(mut rig: Rig) {
    let (client, server) = rig.pair();
    rig.close(client);
    rig.send(server, &pattern(FLOOD_BYTES));
    assert!(matches!(rig.failure(server).kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset));
    rig.close(server);
}

fn a_pause_pushes_back_and_loses_nothing(mut rig: Rig) {
    let (client, server) = rig.pair();
    let flood = pattern(FLOOD_BYTES);
    rig.send(client, &flood);
    rig.until(|rig| !rig[server].received.is_empty());
    rig.driver.set_reading(server, false);
    let before = rig[server].received.len();
    rig.settle();
    assert!(rig[server].received.len() - before <= 512 << 10, "too much arrived after the pause");
    assert!(rig[client].sent < FLOOD_BYTES as u64);
    rig.driver.set_reading(server, true);
    rig.expect_delivery(client, server, &flood);
}

fn a_resume_that_overtakes_its_pause_keeps_receiving(mut rig: Rig) {
    let (client, server) = rig.pair();
    let bytes = pattern(2 << 20);
    rig.send(client, &bytes);
    rig.until(|rig| {
        [false, true, false, true].into_iter().for_each(|reading| rig.driver.set_reading(server, reading));
        rig[server].received.len() == bytes.len()
    });
    rig.expect_delivery(client, server, &bytes);
    rig.transfer(client, server, b"more");
}

fn a_paused_socket_whose_peer_has_gone_does_not_spin(mut rig: Rig) {
    let (client, server) = rig.pair();
    rig.driver.set_reading(server, false);
    rig.settle();
    rig.driver.close(client, Close::Reset);
    rig.settle();
    rig.driver.set_reading(server, true);
    assert_eq!(rig.failure(server).kind(), ErrorKind::ConnectionReset);
}

fn a_paused_listener_keeps_its_connections_waiting(mut rig: Rig) {
    let (listener, address) = rig.listen();
    rig.driver.set_reading(listener, false);
    // The kernel's polling thread may be slow to see the pause, but it has once later work is done.
    rig.pair();
    rig.settle();
    let clients: Vec<_> = (0..50).map(|_| rig.connect(&address)).collect();
    rig.until(|rig| clients.iter().all(|&client| rig[client].connected));
    rig.settle();
    assert!(rig[listener].accepted.is_empty());
    rig.driver.set_reading(listener, true);
    rig.until(|rig| rig[listener].accepted.len() == clients.len());
}

fn closing_with_a_receive_and_a_send_under_way_reaches_the_peer(mut rig: Rig) {
    let (client, server) = rig.pair();
    rig.driver.set_reading(client, false);
    let flood = pattern(FLOOD_BYTES);
    rig.send(server, &flood);
    rig.settle();
    rig.close(server);
    rig.driver.set_reading(client, true);
    rig.until(|rig| rig[client].ended);
    assert!(rig[client].received.len() < flood.len() && flood.starts_with(&rig[client].received));
}

fn a_reused_token_sees_nothing_of_its_predecessor(mut rig: Rig) {
    let (listener, address) = rig.listen();
    let server = rig.token();
    for round in 0..30u8 {
        let client = rig.connect(&address);
        rig.until(|rig| !rig[listener].accepted.is_empty());
        let (socket, _) = rig[listener].accepted.remove(0);
        rig[server] = Record::default();
        rig.driver.attach(server, socket);
        rig.transfer(client, server, &[round]);
        rig.send(client, b"still under way");
        rig.driver.set_reading(server, round % 2 == 0);
        rig.close(server);
    }
}

fn many_sockets_at_once_all_make_progress(mut rig: Rig) {
    let (listener, address) = rig.listen();
    let clients: Vec<_> = (0..60).map(|_| rig.connect(&address)).collect();
    let servers: Vec<_> = clients.iter().map(|_| rig.accept(listener)).collect();
    let bytes = pattern(20_000);
    let all = [clients, servers].concat();
    all.iter().for_each(|&token| rig.send(token, &bytes));
    all.iter().for_each(|&token| rig.expect_delivery(token, token, &bytes));
    all.iter().for_each(|&token| rig.driver.close(token, Close::Orderly));
    rig.until(|rig| all.iter().all(|&token| rig[token].closed));
}

fn rebuilding_mid_transfer_loses_no_byte(mut rig: Rig) {
    let (listener, address) = rig.listen();
    let (client, server) = rig.pair();
    let bytes = pattern(8 << 20);
    let mut output = Output::default();
    output.file(FileRegion { file: file_with(&bytes), offset: 0, len: bytes.len() as u64 });
    rig.send_output(server, output);
    rig.send(client, &bytes);
    for step in 1..8 {
        rig.until(|rig| rig[server].received.len() >= step << 19);
        let connecting = rig.connect(&address);
        rig.driver.rebuild().unwrap();
        let accepted = rig.accept(listener);
        rig.transfer(connecting, accepted, b"new");
        rig.driver.close(accepted, Close::Orderly);
        rig.driver.rebuild().unwrap();
        rig.until(|rig| rig[accepted].closed);
    }
    rig.expect_delivery(client, server, &bytes);
    rig.expect_delivery(server, client, &bytes);
}

fn a_waker_works_from_another_thread_across_a_rebuild_and_after_the_driver(mut rig: Rig) {
    let waker = rig.driver.waker();
    let await_wake_up = |rig: &mut Rig| while !rig.turn(Duration::from_secs(1)) {};
    for _ in 0..3 {
        rig.settle();
        std::thread::scope(|scope| {
            scope.spawn(|| waker.wake_by_ref());
            await_wake_up(&mut rig);
        });
        rig.settle();
        waker.wake_by_ref();
        rig.driver.rebuild().unwrap();
        await_wake_up(&mut rig);
    }
    drop(rig);
    waker.wake();
}
