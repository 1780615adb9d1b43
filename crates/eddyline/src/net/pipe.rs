//! Channels on descriptors that are already open.

use std::os::fd::OwnedFd;
use std::rc::Rc;

use eddyline_driver::{Address, Socket};

use crate::Pipeline;
use crate::channel::{Backpressure, Control, Limits, Setup, Transport};
use crate::event_loop::current;

/// Opens a channel on the current loop over one end of a pipe, a terminal or a connected stream socket.
///
/// The descriptor becomes non-blocking, and so do its duplicates. Like a client, the channel keeps reading while its
/// output is backed up. Closing it flushes, and then the other end sees the end of its input.
pub fn attach(descriptor: impl Into<OwnedFd>, pipeline: Pipeline) -> Control {
    let (limits, backpressure) = (Rc::new(Limits::default()), Backpressure::KeepReading);
    let setup = Setup { pipeline, peer: Address::Unnamed, limits, backpressure };
    Transport::attach(&current(), Socket::Os(descriptor.into()), setup).control().clone()
}
