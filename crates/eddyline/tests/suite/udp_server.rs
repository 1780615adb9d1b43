//! A server's UDP listeners.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, UdpSocket as StdSocket};
use std::sync::mpsc;
use std::time::Duration;

use eddyline::codec::Json;
use eddyline::driver::simulated::Faults;
use eddyline::net::{RawDatagrams, ServerHandle, UdpListener, UdpProtocol, UdpSocket, handle_datagrams};
use eddyline::{Server, event_loop, spawn, time};

use crate::support::*;
use crate::udp::{receive, simulate};

fn udp_address(server: &ServerHandle) -> SocketAddr {
    server.udp_addresses()[0].as_ip().unwrap()
}

fn client(server: SocketAddr) -> StdSocket {
    let socket = StdSocket::bind("127.0.0.1:0").unwrap();
    socket.connect(server).and_then(|()| socket.set_read_timeout(Some(PATIENCE))).unwrap();
    socket
}

fn ask_udp(client: &StdSocket, question: &str) -> String {
    let mut answer = [0; 100];
    let len = client.send(question.as_bytes()).and_then(|_| client.recv(&mut answer)).unwrap();
    String::from_utf8(answer[..len].to_vec()).unwrap()
}

fn udp_echo() -> impl UdpProtocol {
    handle_datagrams(RawDatagrams, |bytes, responder| responder.send(bytes).unwrap())
}

/// Answers each number after that many seconds.
fn slow_answers() -> impl UdpProtocol {
    handle_datagrams(Json::<u64>::new(), |seconds, responder| {
        let responder = responder.clone();
        spawn(async move {
            time::sleep(Duration::from_secs(seconds)).await;
            _ = responder.send(seconds);
        });
    })
}

#[test]
fn a_shutdown_waits_for_replies_that_are_owed_until_its_deadline() {
    for (owed, takes) in [(5, 4..6), (1000, 25..26)] {
        simulate(1, Faults::none(), async move {
            let server = Server::bind("0.0.0.0:53").unwrap().listen_udp(slow_answers()).await.unwrap();
            let client = UdpSocket::connect("127.0.0.9:53".parse().unwrap()).unwrap();
            [owed, 2].iter().for_each(|seconds: &u64| client.send(seconds.to_string().as_bytes()).unwrap());
            client.flush().await.unwrap();
            let began = time::now();
            server.shutdown();
            server.stopped().await;
            assert!(takes.contains(&(time::now() - began).as_secs()) && server.failure().is_none());
            let answers = if owed == 5 { vec![b"2", b"5"] } else { vec![b"2"] };
            assert_eq!(receive(&client, answers.len()).await, answers);
            UdpSocket::bind(udp_address(&server)).unwrap();
        });
    }
}

#[test]
fn a_protocol_that_fails_stops_its_server() {
    simulate(1, Faults::none(), async {
        let broken = async |_: UdpListener| Err(io::Error::other("no key"));
        let server = Server::bind("127.0.0.1:443").unwrap().also_serve_udp("127.0.0.1:443", broken).unwrap();
        let server = server.listen(echo).await.unwrap();
        server.stopped().await;
        assert!(server.failure().unwrap().to_string().contains("serve UDP on 127.0.0.1:443: no key"));
    });
}

on_both_drivers! {
    fn every_loop_serves_udp_on_the_port_of_the_stream_listener(backend) {
        let whoami = handle_datagrams(RawDatagrams, |_, responder| {
            responder.send(event_loop::handle().id().to_string().as_bytes()).unwrap();
        });
        let server = start(server(backend).loops(3).also_serve_udp("127.0.0.1:0", whoami).unwrap(), shout);
        assert_eq!(server.udp_addresses(), server.addresses());
        assert_eq!(ask(&mut server.connect(), "tcp"), "TCP");
        let mut loops = HashSet::new();
        wait_until(|| {
            let client = client(udp_address(&server));
            let first = ask_udp(&client, "?");
            assert_eq!(ask_udp(&client, "?"), first);
            loops.insert(first);
            loops.len() == 3
        });
        server.shutdown();
        server.wait();
        assert!(server.failure().is_none());
    }

    fn each_loop_knows_its_place(backend) {
        let (sender, places) = mpsc::channel();
        let report = move |listener: UdpListener| {
            sender.send((listener.index, listener.loops)).unwrap();
            async { Ok(()) }
        };
        let server = server(backend).loops(2).start_udp(report).unwrap();
        assert_eq!(places.iter().take(2).collect::<HashSet<_>>(), [(0, 2), (1, 2)].into());
        assert!(server.addresses().is_empty() && !server.is_stopping());
        server.shutdown();
        server.wait();
    }

    fn a_bad_datagram_or_a_panic_harms_no_other(backend) {
        let divide = handle_datagrams(Json::<(u32, u32), u32>::new(), |(a, b), responder| responder.send(a / b).unwrap());
        let server = server(backend).start_udp(divide).unwrap();
        let client = client(server.address().as_ip().unwrap());
        for bad in [&b""[..], b"\xff", b"[1,", b"[1, 0]"] {
            client.send(bad).unwrap();
        }
        assert_eq!(ask_udp(&client, "[6, 3]"), "2");
        server.shutdown();
    }

    fn a_second_server_cannot_share_the_port_unnoticed(backend) {
        let first = server(backend).loops(2).start_udp(udp_echo()).unwrap();
        let error = Server::bind(first.address()).unwrap().loops(2).start_udp(udp_echo()).unwrap_err();
        assert!(error.kind() == ErrorKind::AddrInUse && error.to_string().contains("listen for UDP on 127"), "{error}");
        let error = Server::bind("unix:/nowhere").unwrap().start_udp(udp_echo()).unwrap_err();
        assert_eq!(error.to_string(), "a UDP listener needs an IP address and a port");
        first.shutdown();
    }

    fn the_example_restarts_on_its_port_at_once_after_being_killed(backend) {
        use std::io::{BufRead, BufReader};
        use std::process::{Command, Stdio};

        let mut address = "127.0.0.1:0".to_owned();
        for _ in 0..3 {
            let mut command = Command::new(example_path("udp-echo"));
            command.arg(&address).env("EDDYLINE_DRIVER", backend.to_string()).stderr(Stdio::piped());
            let mut program = Process::spawn(&mut command);
            let line = BufReader::new(program.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
            address = line.split_once("listening on ").expect(&line).1.split(' ').next().unwrap().to_owned();
            assert_eq!(ask_udp(&client(address.parse().unwrap()), "again"), "again");
        }
    }
}
