//! Name lookup, and connecting by name.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use eddyline::codec::Lines;
use eddyline::driver::simulated::{Faults, Network};
use eddyline::net::lookup;
use eddyline::testing::simulated_loop;
use eddyline::{Client, Pipeline, Server, stage, time};
use socket2::{Domain, Socket, Type};

use crate::support::{block_on, echo, server, shout, start};

fn client_of(addresses: Vec<SocketAddr>) -> Client {
    Client::new().resolver(move |_| std::future::ready(Ok(addresses.clone())))
}

/// A listener whose backlog is full, so that it neither accepts nor refuses.
fn black_hole() -> (SocketAddr, (TcpListener, TcpStream)) {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    socket.listen(0).unwrap();
    let listener = TcpListener::from(socket);
    let address = listener.local_addr().unwrap();
    (address, (listener, TcpStream::connect(address).unwrap()))
}

on_both_drivers! {
    fn a_client_connects_to_a_name_that_the_lookup_stage_resolves(backend) {
        let running = start(server(backend), shout);
        let address = running.address().as_ip().unwrap();
        block_on(backend, async move {
            let name = format!("localhost:{}", address.port());
            assert!(lookup(&name).await.unwrap().contains(&address));
            let mut connection = Client::new().open(name, Pipeline::new().then(Lines::new())).await.unwrap();
            connection.write("hello").await.unwrap();
            assert_eq!(connection.read().await.unwrap().unwrap(), "HELLO");
        });
        assert!(stage::all().iter().any(|stats| stats.name == "lookup" && stats.accepted >= 2));
    }

    fn an_address_that_never_answers_gives_way_to_the_next(backend) {
        let (running, (silent, _hole)) = (start(server(backend), shout), black_hole());
        let alive = running.address().as_ip().unwrap();
        block_on(backend, async move {
            let channel = client_of(vec![silent, alive]).connect("service:1", echo()).await.unwrap();
            assert_eq!(channel.peer_address().as_ip(), Some(alive));
            let impatient = client_of(vec![silent, silent]).connect_timeout(Duration::from_millis(20));
            assert_eq!(impatient.connect("service:1", echo()).await.unwrap_err().kind(), ErrorKind::TimedOut);
        });
    }

    fn a_name_without_a_port_says_what_is_wrong(backend) {
        let error = block_on(backend, lookup("localhost")).unwrap_err();
        assert!(error.to_string().contains("\"localhost\" as HOST:PORT"), "{error}");
    }
}

#[test]
fn families_take_turns_and_a_refusal_starts_the_next_attempt_at_once() {
    let addresses = ["[::1]:1", "[::1]:2", "127.0.0.1:3", "127.0.0.1:4"].map(|text| text.parse().unwrap()).to_vec();
    let network = Network::new(1, Faults::none());
    let test = async move {
        let client = client_of(addresses);
        let error = client.connect("service:1", echo()).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::ConnectionRefused);
        let places = ["[::1]:1", "127.0.0.1:3", "[::1]:2", "127.0.0.1:4"].map(|at| error.to_string().find(at).unwrap());
        assert!(places.is_sorted(), "{error}");

        Server::bind("127.0.0.1:4").unwrap().listen(shout).await.unwrap();
        assert_eq!(client.connect("service:1", echo()).await.unwrap().peer_address().to_string(), "127.0.0.1:4");
    };
    simulated_loop(&network).block_on(test).unwrap();
    assert!(network.elapsed() < Duration::from_millis(250));
}

#[test]
fn the_timeout_covers_the_lookup_and_a_name_may_have_no_address() {
    let test = async {
        let (stuck, began) = (Client::new().resolver(|_| std::future::pending()), time::now());
        assert_eq!(stuck.connect("service:1", echo()).await.unwrap_err().kind(), ErrorKind::TimedOut);
        assert_eq!((time::now() - began).as_secs(), 30);
        assert_eq!(client_of(vec![]).connect("service:1", echo()).await.unwrap_err().kind(), ErrorKind::NotFound);
    };
    simulated_loop(&Network::new(1, Faults::none())).block_on(test).unwrap();
}
