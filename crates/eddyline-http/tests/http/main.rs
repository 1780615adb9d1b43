//! The crate's behaviour, through its public API.

mod codec;
mod deadlines;
mod http2;
mod offload;
mod responses;
mod router;
mod server;
mod sockets;
mod support;
