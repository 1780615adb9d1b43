//! Relays TCP both ways, with back-pressure and half-close.
//!
//! `cargo run --release --example proxy 127.0.0.1:7001 127.0.0.1:7000`

use std::io;

use eddyline::Server;
use eddyline::handler::Relay;

fn main() -> io::Result<()> {
    tracing_subscriber::fmt().with_writer(io::stderr).init();
    let mut arguments = std::env::args().skip(1);
    let (address, upstream) =
        arguments.next().zip(arguments.next()).ok_or_else(|| io::Error::other("usage: proxy ADDRESS UPSTREAM"))?;

    Server::bind(address)?.run(Relay::to(upstream))
}
