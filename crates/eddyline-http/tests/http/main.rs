//! The crate's behaviour, through its public API.

mod budget;
mod client;
mod codec;
#[path = "../../../eddyline/tests/suite/support.rs"]
#[allow(dead_code, unused_macros, reason = "it is shared with the core's suite")]
mod common;
mod deadlines;
mod examples;
mod files;
mod http2;
mod offload;
mod proxy;
mod responses;
mod router;
mod script;
mod server;
mod sockets;
mod support;
mod tls;
mod websocket;
mod websocket_client;
