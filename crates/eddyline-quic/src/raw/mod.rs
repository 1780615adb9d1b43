//! The streams of a connection without pipelines, for a protocol that handles them together.
//!
//! A [`Listener`] gives each connection a [`Multiplexer`], which reads and writes through [`Streams`]. A stream then
//! needs no channel and no task.
//!
//! ```no_run
//! use std::time::Instant;
//!
//! use eddyline::Server;
//! use eddyline_quic::Limits;
//! use eddyline_quic::raw::{Listener, Multiplexer, StreamEvent, Streams};
//! use eddyline_tls::{Acceptor, Identity};
//!
//! /// Turns every stream down.
//! struct Busy;
//!
//! impl Multiplexer for Busy {
//!     fn advance(&mut self, streams: &Streams) -> Option<Instant> {
//!         while let Some(event) = streams.next_event() {
//!             if let StreamEvent::Opened(id) = event {
//!                 streams.stop(id, 503);
//!                 streams.reset(id, 503);
//!             }
//!         }
//!         None
//!     }
//! }
//!
//! let tls = Acceptor::new(Identity::from_files("cert.pem", "key.pem")?)?;
//! Server::bind("127.0.0.1:7443")?.run_udp(Listener::new(&tls, Limits::default(), |_| Busy)?)?;
//! # std::io::Result::Ok(())
//! ```

mod connect;
mod driver;
mod endpoint;
mod ids;
mod listener;
mod pieces;
mod streams;
mod windows;

use std::time::Instant;

pub use quinn_proto::{Dir, Side, StreamId};

pub use self::connect::connect;
pub use self::listener::Listener;
pub use self::streams::{Paused, ReadEnd, StreamEvent, Streams};
pub(crate) use self::windows::{FIRST_WINDOW_BYTES, STREAM_WINDOW_BYTES};

/// The protocol on one connection. It is made when the handshake has finished, and dropped when the connection ends.
/// A panic in it fails that connection alone.
pub trait Multiplexer: 'static {
    /// The code with which either side closes a connection when nothing is wrong.
    const NO_ERROR: u32 = 0;
    /// The code with which a connection is closed when its channel fails.
    const INTERNAL_ERROR: u32 = 1;
    /// How many one-way streams the peer may have open.
    const MAX_ONE_WAY_STREAMS: u32 = 0;

    /// Takes every [event](Streams::next_event) and does what can be done. It is called when packets have come, when the
    /// channel's [waker](eddyline::channel::Control::waker) was used, and at the latest at the time that it returns.
    fn advance(&mut self, streams: &Streams) -> Option<Instant>;

    /// Whether work is under way, so that the connection must not be left to time out.
    fn is_busy(&self, streams: &Streams) -> bool {
        streams.sending() > 0
    }

    /// The server is stopping. [`advance`](Self::advance) follows, and should close the connection once its work is done.
    fn shut_down(&mut self, streams: &Streams) {
        streams.close(Self::NO_ERROR, "");
    }
}
