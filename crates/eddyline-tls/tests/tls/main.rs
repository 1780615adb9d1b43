//! TLS through the public API, with rustls's own streams as the peer.

#[macro_use]
#[allow(dead_code, reason = "shared with the core crate's tests, which use the rest")]
#[path = "../../../eddyline/tests/suite/support.rs"]
mod support;

mod certificates;
mod gateway;
mod peer;
mod records;
mod sockets;
