//! The tests of records and sockets again, with rustls's other provider on both sides.

#![allow(deprecated, reason = "rustls has deprecated this provider, and people still use it")]
#![allow(clippy::duplicate_mod, reason = "that is how one suite runs on two providers")]

#[allow(dead_code, reason = "the tests of certificates use the rest")]
#[path = "peer.rs"]
pub(crate) mod peer;
#[path = "records.rs"]
mod records;
#[path = "sockets.rs"]
mod sockets;

use rustls::crypto::ring as provider;

const IS_DEFAULT_PROVIDER: bool = false;
