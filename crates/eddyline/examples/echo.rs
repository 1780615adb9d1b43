//! Sends back every byte that it receives.
//!
//! `cargo run --release --example echo 127.0.0.1:7000`

use eddyline::{Pipeline, Server};

fn main() -> std::io::Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let address = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:7000".to_owned());

    Server::bind(address)?.run(|| Pipeline::new().handle(|input, channel| channel.write(input.take_all())))
}
