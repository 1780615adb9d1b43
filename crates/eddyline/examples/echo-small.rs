//! `echo` on a tiny io_uring: one submission entry, and two buffers for all connections. It is slower, and serves as many.
//!
//! `cargo run --release --example echo-small 127.0.0.1:7000`

use eddyline::driver::UringOptions;
use eddyline::event_loop::LoopOptions;
use eddyline::{Pipeline, Server};

fn main() -> std::io::Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let address = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:7000".to_owned());
    let uring = UringOptions { ring_entries: 1, buffer_count: 2, buffer_bytes: 4096, ..UringOptions::default() };

    Server::bind(address)?
        .loop_options(LoopOptions { uring, ..LoopOptions::default() })
        .run(|| Pipeline::new().handle(|input, channel| channel.write(input.take_all())))
}
