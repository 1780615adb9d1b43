//! HTTP/2 (RFC 9113) for servers and clients alike.
//!
//! A session is one connection's protocol state. It does no I/O and reads no clock: bytes and the time go in, and
//! events and bytes come out. Of all this only [`hpack`] is public.

mod allowance;
mod frame;
mod head;
pub mod hpack;
mod output;
mod progress;
mod session;
mod stream;
mod table;
mod wakers;

pub(crate) use self::allowance::Allowance;
pub(crate) use self::frame::{Code, PREFACE, StreamId, Violation};
pub(crate) use self::head::{Head, HeadBuffer};
pub(crate) use self::output::{StreamOutput, has_room_for_replies, transmit_control};
pub(crate) use self::progress::{PROGRESS_BYTES, PeerProgress};
pub(crate) use self::session::{Event, RequestHead, ResponseHead, Role, Session};
pub(crate) use self::table::{Numbered, StreamTable};
pub(crate) use self::wakers::{StreamWaker, WokenStreams};
