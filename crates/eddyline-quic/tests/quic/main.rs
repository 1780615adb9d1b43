//! The crate's behaviour, through its public API.

#[path = "../../../eddyline/tests/suite/support.rs"]
#[allow(dead_code, reason = "it is shared with the core's suite")]
#[macro_use]
mod support;

mod bad_input;
mod certificates;
mod keys;
mod nat;
mod peers;
mod simulation;
mod sockets;
mod streams;
mod windows;
