//! The PROXY protocol.

use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::Duration;

use eddyline::codec::Lines;
use eddyline::driver::Backend;
use eddyline::handler::{ProxyHeader, ProxyProtocol, Relay};
use eddyline::net::Address;
use eddyline::testing::TestChannel;
use eddyline::{Error, Pipeline};

use crate::support::*;

const V2: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";

/// Answers its first line with the peer's address as of the opening, and the header's fields.
fn who() -> Pipeline {
    Pipeline::new().then(Lines::new()).spawn(|mut connection| {
        let (peer, header) = (connection.peer_address(), connection.state::<ProxyHeader>().unwrap());
        async move {
            let line = connection.read().await?.unwrap_or_default();
            connection.write(format!("{line} {peer} {:?}", header.fields)).await
        }
    })
}

#[test]
fn each_kind_of_header_is_read_at_any_split() {
    let v2 = |rest: &[u8]| [V2, rest].concat();
    let cases = [
        (b"PROXY TCP4 192.0.2.1 192.0.2.2 1234 443\r\n".to_vec(), "192.0.2.1:1234 []"),
        (b"PROXY TCP6 2001:db8::1 2001:db8::2 1234 443\r\n".to_vec(), "[2001:db8::1]:1234 []"),
        (b"PROXY UNKNOWN\r\n".to_vec(), "127.0.0.1:50000 []"),
        (
            v2(b"\x21\x11\0\x11\xc0\0\x02\x01\xc0\0\x02\x02\x04\xd2\x01\xbb\x01\0\x02h2"),
            "192.0.2.1:1234 [(1, [104, 50])]",
        ),
        (v2(b"\x20\x11\0\x0c\xc0\0\x02\x01\xc0\0\x02\x02\x04\xd2\x01\xbb"), "127.0.0.1:50000 []"),
        (v2(b"\x20\0\0\0"), "127.0.0.1:50000 []"),
    ];
    for (header, expected) in cases {
        let input = [&header[..], b"hi\n"].concat();
        for size in 1..=input.len() {
            let channel = TestChannel::serving(ProxyProtocol::before(who));
            input.chunks(size).for_each(|piece| channel.receive(piece));
            assert_eq!(String::from_utf8(channel.take_output()).unwrap(), format!("hi {expected}\n"));
        }
    }
}

#[test]
fn a_missing_or_wrong_header_closes_the_connection_unanswered() {
    let cases = [
        b"G".to_vec(),
        b"PROXY TCP4 192.0.2.1 192.0.2.2 1234 443\n".to_vec(),
        b"PROXY TCP4 2001:db8::1 192.0.2.2 1234 443\r\n".to_vec(),
        b"PROXY TCP4 192.0.2.1 192.0.2.2 65536 443\r\n".to_vec(),
        [&b"PROXY UNKNOWN "[..], &[b'x'; 93]].concat(),
        [V2, b"\x31\x11\0\0"].concat(),
        [V2, b"\x21\x11\0\x04abcd"].concat(),
        [V2, b"\x21\x11\0\x0f\xc0\0\x02\x01\xc0\0\x02\x02\x04\xd2\x01\xbb\x01\0\x09"].concat(),
    ];
    for input in cases {
        let channel = TestChannel::serving(ProxyProtocol::before(who));
        channel.receive(&input);
        assert!(channel.control().error().unwrap().to_string().contains("PROXY header"), "{input:?}");
        assert!(channel.take_output().is_empty() && channel.output_has_ended());
    }
}

#[test]
fn a_header_that_trickles_or_comes_from_an_untrusted_peer_is_refused() {
    let slow = TestChannel::serving(ProxyProtocol::before(who));
    for piece in ["PRO", "XY "] {
        assert!(slow.control().is_open());
        slow.receive(piece);
        slow.advance(Duration::from_secs(6));
    }
    assert!(matches!(slow.control().error(), Some(Error::Idle(_))));

    for (peer, is_trusted) in [("192.0.2.1:1", false), ("[2001:db8::1]:1", false), ("[::ffff:10.0.0.1]:1", true)] {
        // The outer header stands in for the socket's own peer.
        let addresses = Some((peer.parse().unwrap(), peer.parse().unwrap()));
        let outer = TestChannel::new(echo().on(ProxyHeader { addresses, fields: vec![] }.send_v1()));
        let channel = TestChannel::serving(ProxyProtocol::before(ProxyProtocol::before(who)));
        channel.receive([&outer.take_output()[..], b"PROXY UNKNOWN\r\nhi\n"].concat());
        assert_eq!(channel.take_output().starts_with(b"hi"), is_trusted, "{peer}");
    }
}

#[test]
fn a_sent_header_carries_fields_and_mixed_families() {
    let addresses = Some(("192.0.2.1:1".parse().unwrap(), "[2001:db8::2]:2".parse().unwrap()));
    let header = ProxyHeader { addresses, fields: vec![(0xea, vec![7])] };
    let (sender, receiver) =
        (TestChannel::new(echo().on(header.send_v2().unwrap())), TestChannel::serving(ProxyProtocol::before(who)));
    sender.receive("hi\n");
    receiver.receive(sender.take_output());
    assert_eq!(receiver.take_output(), b"hi [::ffff:192.0.2.1]:1 [(234, [7])]\n");
    assert!(ProxyHeader { fields: vec![(1, vec![0; 40_000]); 2], ..header }.send_v2().is_err());
}

/// Checks both versions of the header, with `who` at the far end of the relay.
fn assert_names_its_client(relay: &Relay, backend: Backend) {
    let v1 = relay.clone().upstream_handlers(|client, above| Ok(above.on(ProxyHeader::describing(client).send_v1())));
    let v2 = relay.clone().upstream_handlers(|client, above| Ok(above.on(ProxyHeader::describing(client).send_v2()?)));
    for relay in [v1, v2] {
        let relay = start(server(backend), relay);
        let mut stream = relay.connect();
        assert_eq!(ask(&mut stream, "hi"), format!("hi {} []", stream.local_addr().unwrap()));
    }
}

on_both_drivers! {
    fn a_relay_names_its_client_to_the_server_behind_it(backend) {
        let upstream = start(server(backend), ProxyProtocol::before(who));
        assert_names_its_client(&Relay::to(upstream.address()), backend);
    }
}

#[test]
#[ignore = "needs HAProxy; run checks/proxy-protocol"]
fn haproxy_reads_our_headers_and_we_read_its() {
    let (folder, backend) = (tempfile::tempdir().unwrap(), Backend::Epoll);
    let upstream = start(server(backend), ProxyProtocol::before(who));
    let mut config = "defaults\n timeout connect 5s\n timeout client 60s\n timeout server 60s\n".to_owned();
    let sockets = ["send-proxy", "send-proxy-v2"].map(|option| {
        let (socket, upstream) = (folder.path().join(option), upstream.address());
        config +=
            &format!("listen {option}\n bind {} accept-proxy\n server it {upstream} {option}\n", socket.display());
        socket
    });
    std::fs::write(folder.path().join("config"), config).unwrap();
    let mut haproxy = Command::new("haproxy").arg("-f").arg(folder.path().join("config")).spawn().unwrap();

    let outcome = std::panic::catch_unwind(|| {
        for socket in sockets {
            wait_until(|| UnixStream::connect(&socket).is_ok());
            assert_names_its_client(&Relay::to(Address::Unix(socket)), backend);
        }
    });
    haproxy.kill().and_then(|()| haproxy.wait()).unwrap();
    outcome.unwrap();
}
