//! An event-driven network framework.
//!
//! ```no_run
//! use eddyline::codec::Lines;
//! use eddyline::{Pipeline, Server};
//!
//! fn main() -> std::io::Result<()> {
//!     Server::bind("127.0.0.1:7000")?
//!         .run(|| Pipeline::new().then(Lines::new()).handle(|line, channel| channel.write(line.to_uppercase())))
//! }
//! ```
//!
//! An [`event_loop`] is one thread that waits for I/O, runs [`time`]rs and polls [`task`]s; a [`group`] is several.
//! The servers and clients in [`net`] put each connection on one loop for life, as a [`channel`]. Its bytes go up a
//! [`pipeline`], through [`codec`]s and other [`handler`]s, to the application, and replies come down the same way.
//! Slow work goes to a [`stage`]. [`testing`] runs a pipeline without a socket.

#![forbid(unsafe_code)]

mod broadcast;
pub mod channel;
pub mod cluster;
pub mod codec;
mod control;
pub mod driver;
mod error;
pub mod event_loop;
pub mod fs;
pub mod group;
pub mod handler;
pub mod latency;
mod link;
pub mod mailbox;
pub mod memory;
pub mod net;
pub mod pipeline;
pub mod pool;
pub mod process;
mod registry;
pub mod signal;
pub mod stage;
pub mod stdio;
pub mod sync;
pub mod task;
pub mod testing;
pub mod time;
mod transport;
pub mod watch;
pub mod watchdog;

pub use bytes::Bytes;

pub use channel::{Channel, Handle};
pub use error::{Error, while_doing};
pub use event_loop::EventLoop;
pub use net::{Client, Connection, Server};
pub use pipeline::{Application, Event, Handler, Pipeline};
pub use task::spawn;

/// Implements `Debug` as the type's name alone, for types made of closures and trait objects.
macro_rules! opaque_debug {
    ($name:ident $(<$($lifetime:lifetime),* $(,)? $($parameter:ident $(: $bound:path)?),*>)?) => {
        impl $(<$($parameter $(: $bound)?),*>)? std::fmt::Debug for $name $(<$($lifetime,)* $($parameter),*>)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    };
}
pub(crate) use opaque_debug;

#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../../README.md")]
    struct Readme;
    #[doc = include_str!("../../../docs/guides/tutorial.md")]
    struct Tutorial;
    #[doc = include_str!("../../../docs/guides/loop.md")]
    struct Loop;
    #[doc = include_str!("../../../docs/guides/pipelines.md")]
    struct Pipelines;
    #[doc = include_str!("../../../docs/guides/servers.md")]
    struct Servers;
    #[doc = include_str!("../../../docs/guides/stages.md")]
    struct Stages;
    #[doc = include_str!("../../../docs/guides/processes.md")]
    struct Processes;
    #[doc = include_str!("../../../docs/guides/io.md")]
    struct Io;
    #[doc = include_str!("../../../docs/guides/toolbox.md")]
    struct Toolbox;
    #[doc = include_str!("../../../docs/reference/testing.md")]
    struct Testing;
    #[doc = include_str!("../../../docs/guides/handlers.md")]
    struct Handlers;
    #[doc = include_str!("../../../docs/guides/clients.md")]
    struct Clients;
    #[doc = include_str!("../../../docs/guides/udp.md")]
    struct Udp;
    #[doc = include_str!("../../../docs/reference/glossary.md")]
    struct Glossary;
    #[doc = include_str!("../../../docs/reference/limits.md")]
    struct Limits;
    #[doc = include_str!("../../../docs/reference/netty.md")]
    struct Netty;
    #[doc = include_str!("../../../docs/reference/node.md")]
    struct Node;
    #[doc = include_str!("../../../docs/reference/from-tokio.md")]
    struct FromTokio;
}
