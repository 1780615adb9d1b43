//! The process's resource limits.

use std::io;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::platform::MAX_DESCRIPTORS;

/// Raises the soft limit on open descriptors as far as the hard limit allows, and returns it.
pub fn raise_descriptor_limit() -> io::Result<u64> {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let (current, wanted) = (current.unwrap_or(u64::MAX), maximum.unwrap_or(MAX_DESCRIPTORS));
    if current < wanted {
        setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum })?;
    }
    Ok(current.max(wanted))
}
