//! WebSocket servers and clients (RFC 6455), with permessage-deflate (RFC 7692).
//!
//! ```
//! use eddyline_http::{Router, websocket};
//!
//! let router = Router::new()
//!     .get("/echo", |request| websocket::accept(request).handle(|message, channel| channel.write(message)))
//!     .get("/greet", |request| {
//!         websocket::accept(request).spawn(async |mut socket| {
//!             while let Some(message) = socket.read().await? {
//!                 socket.write(format!("Hello, {}!", message.as_text().unwrap_or("you"))).await?;
//!             }
//!             Ok(())
//!         })
//!     });
//! ```
//!
//! After the handshake a WebSocket is a channel like any other, on the link [`Messages`]. Fragments, masks, pings,
//! compression and the closing handshake stay below that link.

mod assembly;
mod broadcast;
#[cfg(feature = "client")]
mod client;
mod codec;
mod deflate;
mod frame;
mod handshake;
mod message;
mod ping_scan;
mod reader;
mod server;

use std::time::Duration;

pub use self::broadcast::Broadcast;
#[cfg(feature = "client")]
pub use self::client::open;
pub use self::handshake::subprotocol;
pub use self::message::{Close, Message, Messages, Outgoing, OwnedMessage, Pong};
pub use self::server::{Origins, Upgrade, accept};

/// The settings of a server's or a client's WebSockets. Change some and take the rest with `..Options::default()`.
#[derive(Clone, Debug)]
pub struct Options {
    /// The largest message that is read, counted whole and after decompression. 64 MiB by default.
    pub max_message_bytes: usize,
    /// A peer that sends nothing for a whole period is pinged, and after another it is dropped. 20 s by default.
    pub ping_period: Option<Duration>,
    /// Whether to use permessage-deflate if the peer can. On by default.
    pub compression: bool,
    /// The subprotocols to offer or to choose from, best first. [`subprotocol`] tells which was chosen.
    pub subprotocols: Vec<String>,
    /// Which web pages may connect to a server. By default, those on its own host.
    pub origins: Origins,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            max_message_bytes: 64 << 20,
            ping_period: Some(Duration::from_secs(20)),
            compression: true,
            subprotocols: Vec::new(),
            origins: Origins::SameHost,
        }
    }
}
