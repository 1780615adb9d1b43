//! How the ring hears that a listener has connections to accept.
//!
//! An operation on the ring holds its socket open, and the kernel takes a killed process's ring apart only some time
//! after the process has gone. A listener that the ring named would keep its port from a restarted server. So the ring
//! polls an epoll instance, which watches the listener without holding it, and the driver accepts with plain calls.
//! That also bounds how many connections a turn takes, which a multishot accept does not.

use std::io;
use std::os::fd::OwnedFd;

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};

/// A descriptor that is readable whenever `listener` is.
pub(super) fn readiness_of(listener: &OwnedFd) -> io::Result<OwnedFd> {
    let poller = epoll::create(CreateFlags::CLOEXEC)?;
    epoll::add(&poller, listener, EventData::new_u64(0), EventFlags::IN)?;
    Ok(poller)
}
