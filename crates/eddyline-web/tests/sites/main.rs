//! Site files, served over real sockets.

#[path = "../../../eddyline/tests/suite/support.rs"]
#[macro_use]
#[allow(dead_code, reason = "it is shared with the core's suite")]
mod support;

mod access_log;
mod acme;
mod back_ends;
mod guards;
mod harness;
mod hosts;
mod http3;
mod manual;
mod mistakes;
mod passwords;
mod reload;
mod routes;
