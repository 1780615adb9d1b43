//! TLS through the public API, with rustls's own streams as the peer.

#[macro_use]
#[allow(dead_code, reason = "shared with the core crate's tests, which use the rest")]
#[path = "../../../eddyline/tests/suite/support.rs"]
mod support;

#[path = "../../../eddyline/tests/suite/logs.rs"]
mod logs;

mod certificates;
mod gateway;
mod peer;
mod records;
mod ring;
mod sockets;
mod store;
mod trust;

use rustls::crypto::aws_lc_rs as provider;

/// Whether the provider is the one that an acceptor and a connector choose by themselves.
const IS_DEFAULT_PROVIDER: bool = true;
