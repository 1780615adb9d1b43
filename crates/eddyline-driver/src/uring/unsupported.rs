//! Stands in for the io_uring driver outside Linux.

use std::io;

use crate::{Driver, UringOptions};

/// There is no ring to lend a buffer.
#[derive(Debug)]
pub(crate) enum FilledBuffer {}

impl FilledBuffer {
    pub(crate) fn bytes(&self) -> &[u8] {
        match *self {}
    }
}

pub(crate) fn open(_: &UringOptions) -> io::Result<Box<dyn Driver>> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "io_uring exists only on Linux"))
}
