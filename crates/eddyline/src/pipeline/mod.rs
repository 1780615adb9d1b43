//! A channel's chain of handlers: typed when it is built, and editable while it runs.
//!
//! Messages go up from the socket through each [`Handler`] to the [`Application`], and writes come down. Neighbours
//! meet at a [`Link`], which says what travels each way, so handlers in the wrong order do not compile:
//!
//! ```compile_fail,E0277
//! use eddyline::{Pipeline, codec::{LengthField, Lines}};
//!
//! Pipeline::new().then(Lines::new()).then(LengthField::u32()); // `LengthField` cannot read the link `Text`
//! ```

mod builder;
pub(crate) mod channel;
mod context;
mod edit;
mod handler;
mod node;
mod outbox;
mod unread;

pub use self::builder::{Builder, Pipeline};
use self::channel::Channel;
pub use self::context::Context;
pub(crate) use self::edit::Edit;
pub use self::handler::{Application, Handler};
pub(crate) use self::node::{Reader, Visit};
pub use self::outbox::{Outbox, Slice};
pub(crate) use self::unread::Unread;
pub use crate::control::{Sink, Tail};
pub use crate::link::{
    Event, FileRegion, Frames, Idle, Input, Link, OwnedLink, Payload, Size, Stream, Text, Typed, Weigh, to_shared,
};
