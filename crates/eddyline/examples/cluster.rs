//! Answers each line with the process id of one of two workers. Kill a worker and it is replaced; send the primary
//! SIGHUP and both are restarted, with no connection refused.
//!
//! `cargo run --release --example cluster 127.0.0.1:7000`

use eddyline::cluster::Cluster;
use eddyline::codec::Lines;
use eddyline::{Pipeline, Server};

fn main() -> std::io::Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let address = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:7000".to_owned());

    Cluster::new(2).run(Server::bind(address)?, || {
        Pipeline::new().then(Lines::new()).handle(|_, channel| channel.write(std::process::id().to_string()))
    })
}
