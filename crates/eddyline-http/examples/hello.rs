//! A small web server, on HTTP/1.1 and HTTP/2.
//!
//! ```text
//! cargo run --release --example hello 127.0.0.1:8080
//! curl http://127.0.0.1:8080/plaintext
//! curl http://127.0.0.1:8080/echo --data 'anything at all'
//! ```

use std::collections::BTreeMap;

use eddyline::Server;
use eddyline_http::{Http, Json, Router, websocket};

fn main() -> std::io::Result<()> {
    let router = Router::new()
        .get("/", |_| "Try /plaintext, /json, /async or /hello/you, or post to /echo.\n")
        .post("/", |request| format!("That was {} bytes.\n", request.body().len()))
        .get("/plaintext", |_| "Hello, World!")
        .get("/json", |_| Json(BTreeMap::from([("message", "Hello, World!")])))
        .get("/hello/{name}", |request| request.param("name").map(|name: String| format!("Hello, {name}!")))
        .get_async("/async", async |_| "Hello, World!")
        .get("/ws", |request| websocket::accept(request).handle(|message, channel| channel.write(message)))
        .post("/echo", |request| request.bytes());

    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:8080".into());
    Server::bind(address)?.run(Http::new(router))
}
