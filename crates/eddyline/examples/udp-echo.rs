//! Sends every datagram back to its sender.
//!
//! `cargo run --release --example udp-echo 127.0.0.1:7000`

use eddyline::Server;
use eddyline::net::{RawDatagrams, handle_datagrams};

fn main() -> std::io::Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let address = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:7000".to_owned());

    Server::bind(address)?.run_udp(handle_datagrams(RawDatagrams, |bytes, responder| _ = responder.send(bytes)))
}
