//! Decodes frames with a four-byte big-endian length, up to 8 MiB, and encodes each back.
//!
//! `cargo run --release --example frames 127.0.0.1:7000`

use eddyline::codec::LengthField;
use eddyline::{Pipeline, Server};

fn main() -> std::io::Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let address = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:7000".to_owned());

    Server::bind(address)?
        .run(|| Pipeline::new().then(LengthField::u32()).handle(|frame, channel| channel.write(frame)))
}
