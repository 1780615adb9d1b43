//! The `echo` example, with a task for each connection.
//!
//! `cargo run --release --example echo-async 127.0.0.1:7000`

use eddyline::{Pipeline, Server};

fn main() -> std::io::Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let address = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:7000".to_owned());

    Server::bind(address)?.run(|| {
        Pipeline::new().spawn(async |mut connection| {
            while let Some(bytes) = connection.read().await? {
                connection.write(bytes).await?;
            }
            Ok(())
        })
    })
}
