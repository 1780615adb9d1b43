//! Accepting one connection at a time, so that those that nobody is ready for stay in the kernel's backlog.

use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use eddyline_driver::sys;

use crate::time;
use crate::watch::Watch;

/// How long to hold off when a process is out of descriptors or memory.
pub(super) const RETRY_DELAY: Duration = Duration::from_millis(50);

/// The next connection. Dropping the future loses none.
pub(super) async fn accept(listener: &Watch<Rc<OwnedFd>>) -> OwnedFd {
    let mut warned = false;
    loop {
        match listener.read_with(|listener| sys::net::accept(listener)).await {
            Ok((socket, _)) => return socket,
            Err(error) if !std::mem::replace(&mut warned, true) => tracing::warn!(%error, "cannot accept for now"),
            Err(_) => time::sleep(RETRY_DELAY).await,
        }
    }
}
