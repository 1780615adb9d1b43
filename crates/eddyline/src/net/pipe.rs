//! Channels on descriptors that are already open.

use std::os::fd::OwnedFd;
use std::rc::Rc;

use eddyline_driver::{Address, Socket};

use crate::Pipeline;
use crate::channel::{Backpressure, Budget, Control, Limits};
use crate::event_loop::current;
use crate::transport::{Setup, Transport};

/// Opens a channel on the current loop over one end of a pipe, a terminal or a connected stream socket.
///
/// The descriptor becomes non-blocking, and so do its duplicates. Like a client, the channel keeps reading while its
/// output is backed up. Closing it flushes, and then the other end sees the end of its input.
pub fn attach(descriptor: impl Into<OwnedFd>, pipeline: Pipeline) -> Control {
    let (limits, backpressure) = (Rc::new(Limits::default()), Backpressure::KeepReading);
    let setup = Setup { pipeline, peer: Address::Unnamed, limits, input_budget: Budget::unlimited(), backpressure };
    Transport::attach(&current(), Socket::Os(descriptor.into()), setup).control().clone()
}
