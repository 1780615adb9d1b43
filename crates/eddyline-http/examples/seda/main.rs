//! A server that stays useful under overload. The loops do all I/O, and only the application is a stage.
//!
//! The stage finds its own thread count and refuses what would wait too long, which clients see as a quick 503.
//!
//! ```text
//! cargo run --release --example seda 127.0.0.1:8080
//! curl 'http://127.0.0.1:8080/pow?a=2&b=10'
//! ```

mod routes;

use eddyline::{Server, stage};
use eddyline_http::{Http, Router};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::io::Result<()> {
    let app = stage::request("app").closures();
    let router = Router::new()
        .get_offloaded("/add", &app, routes::add)
        .get_offloaded("/pow", &app, routes::pow)
        .get_offloaded("/work", &app, routes::work);

    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:8080".into());
    Server::bind(address)?.on_listening(|server| eprintln!("listening on {}", server.address())).run(Http::new(router))
}
