//! Tokio's ecosystem on eddyline's loops.
//!
//! | To use | Wrap it in |
//! |---|---|
//! | A tower service, such as an axum `Router` or tonic's `Routes` | [`Tower`] |
//! | Tower's layers around an eddyline router | [`Native`], and the layers in [`Tower`] |
//! | Tokio-based clients inside your own handlers | [`with_tokio`], around the server's protocol |
//! | Code that wants `AsyncRead` and `AsyncWrite` | [`Io`], around a connection |
//! | A tokio-util codec | [`Codec`] |
//!
//! Handlers and services run on the loops. Tokio's own sockets, timers and spawned tasks run on the runtime that was
//! current when the wrapper was made, or else on one that this crate starts in the background.

mod codec;
mod grpc;
mod io;
mod native;
mod runtime;
mod tower;
mod upgrade;

pub use self::codec::{Codec, Items};
pub use self::io::Io;
pub use self::native::{Native, NativeFuture};
pub use self::runtime::with_tokio;
pub use self::tower::Tower;

type BoxError = Box<dyn std::error::Error + Send + Sync>;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/guides/tokio.md")]
struct Manual;
