//! The io_uring driver, for Linux 6.1 and later.
//!
//! A turn of the loop is one `io_uring_enter`, which submits every send and collects every receive. Receives are
//! multishot, and land in a ring of buffers that all sockets share, so an idle socket holds none.

mod buffers;
mod datagrams;
mod driver;
mod listener;
mod ring;
mod slot;
mod starved;
mod transfers;

use std::io;

pub(crate) use self::buffers::FilledBuffer;
use crate::{Driver, UringOptions};

pub(crate) fn open(options: &UringOptions) -> io::Result<Box<dyn Driver>> {
    Ok(Box::new(driver::UringDriver::new(options.clone())?))
}
