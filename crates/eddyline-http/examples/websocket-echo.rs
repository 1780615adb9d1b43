//! A WebSocket client that sends back whatever the server sends, until the server closes.
//!
//! ```text
//! cargo run --example websocket-echo ws://127.0.0.1:9001/
//! ```

use std::error::Error;

use eddyline::EventLoop;
use eddyline_http::websocket;

fn main() -> Result<(), Box<dyn Error>> {
    let url = std::env::args().nth(1).ok_or("usage: websocket-echo URL")?;
    EventLoop::new()?.block_on(async move {
        let mut socket = websocket::open(&url).await?;
        while let Some(message) = socket.read().await? {
            socket.write(message).await?;
        }
        Ok(())
    })?
}
