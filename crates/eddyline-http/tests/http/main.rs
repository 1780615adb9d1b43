//! The crate's behaviour, through its public API.

mod budget;
mod client;
mod client_http2;
mod codec;
#[path = "../../../eddyline/tests/suite/support.rs"]
#[allow(dead_code, unused_macros, reason = "it is shared with the core's suite")]
mod common;
mod compression;
mod deadlines;
mod differential;
mod examples;
mod exchange;
mod files;
mod forms;
mod frames;
mod hpack;
mod http2;
mod http2_defences;
mod http3;
mod http3_sockets;
#[path = "../../../eddyline-quic/tests/quic/keys.rs"]
mod keys;
mod middleware;
mod offload;
mod peer;
mod proxy;
mod qpack;
mod quic;
mod responses;
mod router;
mod routing;
mod script;
mod server;
mod slips;
mod slow_clients;
mod sockets;
mod support;
mod tls;
mod websocket;
mod websocket_client;
mod websocket_http2;
mod websocket_paused;
