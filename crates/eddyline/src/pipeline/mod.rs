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
mod context;
mod edit;
mod event;
mod handler;
mod link;
mod node;
mod outbox;
mod stream;
mod typed;
mod unread;

pub use self::builder::{Builder, Pipeline};
pub use self::context::Context;
pub(crate) use self::edit::Edit;
pub use self::event::{Event, Idle};
pub use self::handler::{Application, Handler, Sink};
pub use self::link::{Frames, Link, OwnedLink, Size, Text};
pub(crate) use self::node::{Reader, Seat, Visit};
pub use self::outbox::{Outbox, Slice};
pub use self::stream::{FileRegion, Input, Payload, Stream, to_shared};
pub use self::typed::{Typed, Weigh};
pub(crate) use self::unread::Unread;
