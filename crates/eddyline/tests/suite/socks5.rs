//! The `socks5` example, as a client sees it.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};

use crate::programs::{Program, example};
use crate::support::*;

const GREETING: &[u8] = b"\x05\x02\x02\x00";

/// Sends a greeting, a request for `host` and `port`, and `early`, all at once. Returns the status of the reply.
fn request(client: &mut TcpStream, host: &[u8], port: u16, early: &[u8]) -> u8 {
    client.write_all(&[GREETING, b"\x05\x01\x00", host, &port.to_be_bytes(), early].concat()).unwrap();
    let mut replies = [0; 12];
    client.read_exact(&mut replies).unwrap();
    assert_eq!((&replies[..3], &replies[4..6]), (&[5, 0, 5][..], &[0, 1][..]));
    replies[3]
}

on_both_drivers! {
    fn a_client_is_relayed_by_address_and_by_name_with_what_it_sent_early(backend) {
        let (upstream, proxy) = (start(server(backend), shout), Program::start(example("socks5", ""), backend, 1));
        for host in [&b"\x01\x7f\0\0\x01"[..], b"\x03\x09localhost"] {
            let mut client = proxy.connect();
            assert_eq!(request(&mut client, host, upstream.address().as_ip().unwrap().port(), b"one\ntw"), 0);
            client.write_all(b"o").and_then(|()| client.shutdown(Shutdown::Write)).unwrap();
            assert_eq!(read_all(&mut client), b"ONE\nTWO\n");
        }
    }

    fn each_refusal_has_its_own_reply(backend) {
        let proxy = Program::start(example("socks5", ""), backend, 1);
        // The near end of a connection keeps its port from other tests, and refuses connections.
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let refusing = connect(listener.local_addr().unwrap());
        for (host, status) in [(&b"\x01\x7f\0\0\x01"[..], 5), (b"\x09", 8)] {
            let mut client = proxy.connect();
            assert_eq!(request(&mut client, host, refusing.local_addr().unwrap().port(), b""), status);
            assert_eq!(read_all(&mut client), b"");
        }
        for (sent, reply) in [(&b"\x05\x01\x02"[..], &b"\x05\xff"[..]), (b"GET / HTTP/1.1\r\n", b"")] {
            let mut client = proxy.connect();
            client.write_all(sent).unwrap();
            assert_eq!(read_all(&mut client), reply);
        }
    }
}
