//! QUIC (RFC 9000) for eddyline, on `quinn-proto`.
//!
//! ```no_run
//! use eddyline::{Pipeline, Server};
//! use eddyline_quic::Quic;
//! use eddyline_tls::{Acceptor, Identity};
//!
//! fn main() -> std::io::Result<()> {
//!     let tls = Acceptor::new(Identity::from_files("cert.pem", "key.pem")?)?.alpn(["echo"]);
//!     let echo = || Pipeline::new().handle(|input, channel| channel.write(input.take_all()));
//!     Server::bind("127.0.0.1:7443")?.run_udp(Quic::new(&tls, echo)?)
//! }
//! ```
//!
//! A [`Quic`] server and a [`Client`] give each stream of a [`Connection`] an ordinary pipeline. A protocol that handles
//! the streams of a connection together, as HTTP/3 does, is written on the [`raw`] layer below them.

#![forbid(unsafe_code)]

mod carrier;
mod client;
mod connection;
mod error;
mod limits;
pub mod raw;
mod server;
mod session;

pub use client::Client;
pub use connection::Connection;
pub use error::QuicError;
pub use limits::Limits;
pub use server::Quic;
pub use session::Session;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/guides/quic.md")]
struct Manual;
