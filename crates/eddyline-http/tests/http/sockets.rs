//! Whole servers: on real sockets with each driver, and on the simulated network.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::Arc;
use std::thread;

use eddyline::driver::Backend;
use eddyline::driver::simulated::{Faults, Network};
use eddyline::pipeline::FileRegion;
use eddyline::testing::simulated_loop;
use eddyline::{Client, Pipeline, Server};
use eddyline_http::{Body, Http, Router};

use crate::common;
use crate::support::*;

/// The drivers that this kernel allows.
pub(crate) fn drivers() -> impl Iterator<Item = Backend> {
    common::kernel_allows_uring().then_some(Backend::Uring).into_iter().chain([Backend::Epoll])
}

/// Runs `client` against a server on each of the [`drivers`].
pub(crate) fn on_each_driver(router: impl Fn() -> Router, client: impl Fn(SocketAddr)) {
    for backend in drivers() {
        let server = common::server(backend).loops(2).start(Http::new(router())).unwrap();
        client(server.address().as_ip().unwrap());
        server.shutdown();
        server.wait();
    }
}

/// Sends `requests` and gives all that comes back.
pub(crate) fn exchange(address: SocketAddr, requests: &[u8]) -> Vec<u8> {
    // The server closes when it has refused the malformed request at the end.
    let mut output = converse(address, &[requests, b"\0"].concat(), None);
    output.truncate(output.windows(12).rposition(|bytes| bytes == b"HTTP/1.1 400").unwrap_or(output.len()));
    output
}

/// Like [`exchange`], for a client that ends its input, as `nc` does.
pub(crate) fn half_closed_exchange(address: SocketAddr, requests: &[u8]) -> Vec<u8> {
    converse(address, requests, Some(Shutdown::Write))
}

fn converse(address: SocketAddr, requests: &[u8], shutdown: Option<Shutdown>) -> Vec<u8> {
    let socket = TcpStream::connect(address).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            (&socket).write_all(requests).and_then(|()| shutdown.map_or(Ok(()), |how| socket.shutdown(how))).unwrap()
        });
        let mut output = Vec::new();
        (&socket).read_to_end(&mut output).unwrap();
        output
    })
}

fn site_with_file() -> Router {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(&[&[0; 7], &pattern(1_000_000)[..], &[0; 7]].concat()).unwrap();
    let region = FileRegion { file: Arc::new(file), offset: 7, len: 1_000_000 };
    site()
        .get("/file", move |_| Body::from(region.clone()))
        .get("/peer", |request| request.connection().peer.map(|peer| peer.ip().to_string()))
}

fn uploads(len: usize) -> Vec<u8> {
    let fields = format!("Content-Length: {len}");
    [post("/echo", &fields).as_bytes(), &pattern(len), post("/relay", &fields).as_bytes(), &pattern(len)].concat()
}

fn bodies(wire: &[u8]) -> Vec<Vec<u8>> {
    responses(wire).into_iter().map(|(_, _, body)| body).collect()
}

#[test]
fn large_bodies_and_files_arrive_whole_and_in_order() {
    on_each_driver(site_with_file, |address| {
        let requests = [get("/file").as_bytes(), &uploads(3_000_000), get("/peer").as_bytes()].concat();
        let expected = [pattern(1_000_000), pattern(3_000_000), pattern(3_000_000), b"127.0.0.1".to_vec()];
        assert!(bodies(&half_closed_exchange(address, &requests)) == expected);
    });
}

#[test]
fn the_server_runs_unchanged_on_a_simulated_network() {
    for seed in 0..20 {
        let network = Network::new(seed, Faults::default());
        let session = async {
            let server = Server::bind("127.0.0.1:80").unwrap().listen(Http::new(site())).await.unwrap();
            let mut client = Client::new().open(server.address().clone(), Pipeline::new()).await.unwrap();
            client
                .write([get("/slow").as_bytes(), &uploads(100_000), b"GET / HTTP/1.0\r\n\r\n"].concat())
                .await
                .unwrap();
            let mut output = Vec::new();
            while let Some(bytes) = client.read().await.unwrap() {
                output.extend(bytes);
            }
            output
        };
        let expected = [b"slow".to_vec(), pattern(100_000), pattern(100_000), b"home".to_vec()];
        assert!(bodies(&simulated_loop(&network).block_on(session).unwrap()) == expected, "seed {seed}");
    }
}
