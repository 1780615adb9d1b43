//! The crate's behaviour, through its public API.

mod codec;
mod deadlines;
mod http2;
mod responses;
mod router;
mod server;
mod sockets;
mod support;
