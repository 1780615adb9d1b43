//! What every driver promises about datagrams.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::num::NonZero;
use std::time::Duration;

use eddyline_driver::*;

use crate::rig::*;

suite!(simulated:
    datagrams_of_every_size_arrive_whole,
    datagrams_wait_while_reading_is_off,
    datagrams_carry_over_a_rebuild,
    a_socket_outlives_news_of_an_absent_peer,
    a_flooded_socket_does_not_starve_another,
    sockets_that_share_a_port_keep_out_a_stranger,
);

fn attach(rig: &mut Rig, socket: Socket) -> Token {
    let token = rig.token();
    rig.driver.attach_datagram(token, socket).unwrap();
    rig.driver.set_reading(token, true);
    token
}

fn bind(rig: &mut Rig) -> (Token, SocketAddr) {
    let (mut sockets, address) = rig.driver.bind_datagram(any_port(), &SocketOptions::default(), 1).unwrap();
    (attach(rig, sockets.remove(0)), address)
}

fn any_port() -> SocketAddr {
    "127.0.0.1:0".parse().unwrap()
}

fn transmit(rig: &mut Rig, from: Token, transmit: Transmit<'_>) {
    while let Err(error) = rig.driver.send_datagrams(from, &[transmit]) {
        assert_eq!(error.kind(), ErrorKind::WouldBlock);
        rig.until(|rig| rig[from].ready.pop().is_some());
    }
}

fn send(rig: &mut Rig, from: Token, to: SocketAddr, bytes: &[u8]) {
    transmit(rig, from, Transmit { bytes, route: Some(to.into()), ..Transmit::default() });
}

#[track_caller]
fn expect(rig: &mut Rig, token: Token, datagrams: &[&[u8]]) {
    rig.until(|rig| rig[token].datagrams.len() >= datagrams.len());
    assert!(std::mem::take(&mut rig[token].datagrams) == datagrams, "the datagrams differ");
}

fn datagrams_of_every_size_arrive_whole(mut rig: Rig) {
    let (token, address) = bind(&mut rig);
    for len in [0, 1, 4097, 65_507] {
        send(&mut rig, token, address, &pattern(len));
        expect(&mut rig, token, &[&pattern(len)]);
    }
    let (bytes, route) = (pattern(65_000), Some(address.into()));
    transmit(&mut rig, token, Transmit { bytes: &bytes, route, ecn: None, segment_bytes: NonZero::new(1200) });
    expect(&mut rig, token, &bytes.chunks(1200).collect::<Vec<_>>());
}

fn datagrams_wait_while_reading_is_off(mut rig: Rig) {
    let (token, address) = bind(&mut rig);
    rig.driver.set_reading(token, false);
    rig.settle();
    // More than one call takes, and more than the ring has buffers for.
    let datagrams: Vec<_> = (0..150).map(|number| [number]).collect();
    datagrams.iter().for_each(|bytes| send(&mut rig, token, address, bytes));
    rig.settle();
    assert!(rig[token].datagrams.is_empty());
    rig.driver.set_reading(token, true);
    expect(&mut rig, token, &datagrams.iter().map(|bytes| &bytes[..]).collect::<Vec<_>>());
    rig.close(token);
}

fn datagrams_carry_over_a_rebuild(mut rig: Rig) {
    let (token, address) = bind(&mut rig);
    rig.settle();
    send(&mut rig, token, address, b"before");
    rig.driver.rebuild().unwrap();
    send(&mut rig, token, address, b"after");
    expect(&mut rig, token, &[b"before", b"after"]);
}

fn a_socket_outlives_news_of_an_absent_peer(mut rig: Rig) {
    // A connected socket holds a port and yet refuses strangers.
    let (_deaf, deaf_address) =
        rig.driver.connect_datagram("127.0.0.1:9".parse().unwrap(), &Default::default()).unwrap();
    let (socket, _) = rig.driver.connect_datagram(deaf_address, &SocketOptions::default()).unwrap();
    let token = attach(&mut rig, socket);
    for _ in 0..3 {
        transmit(&mut rig, token, Transmit::default());
        assert_eq!(rig.failure(token).kind(), ErrorKind::ConnectionRefused);
        rig.settle();
    }
}

fn a_flooded_socket_does_not_starve_another(mut rig: Rig) {
    let ((flooded, flooded_address), (quiet, quiet_address)) = (bind(&mut rig), bind(&mut rig));
    for round in 0..30 {
        (0..4).for_each(|_| send(&mut rig, quiet, flooded_address, &[0; 60_000]));
        if round == 20 {
            send(&mut rig, flooded, quiet_address, b"ping");
        }
        rig.turn(Duration::from_millis(5));
    }
    assert_eq!(rig[quiet].datagrams, [b"ping"]);
}

fn sockets_that_share_a_port_keep_out_a_stranger(mut rig: Rig) {
    let (sockets, address) = rig.driver.bind_datagram(any_port(), &SocketOptions::default(), 2).unwrap();
    let error = rig.driver.bind_datagram(address, &SocketOptions::default(), 2).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::AddrInUse);
    let sharers: Vec<_> = sockets.into_iter().map(|socket| attach(&mut rig, socket)).collect();
    rig.until(|rig| {
        let (client, _) = bind(rig);
        send(rig, client, address, b"hello");
        sharers.iter().all(|&sharer| !rig[sharer].datagrams.is_empty())
    });
}
