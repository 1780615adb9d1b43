//! The process's resource limits.

use std::io;
use std::sync::OnceLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::platform::MAX_DESCRIPTORS;

/// The soft limit on descriptors before and after it was first raised.
static RAISED: OnceLock<(u64, u64)> = OnceLock::new();

/// Raises the soft limit on open descriptors as far as the hard limit allows, and returns it.
pub fn raise_descriptor_limit() -> io::Result<u64> {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let (current, wanted) = (current.unwrap_or(u64::MAX), maximum.unwrap_or(MAX_DESCRIPTORS));
    if current < wanted {
        setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum })?;
        RAISED.get_or_init(|| (current, wanted));
    }
    Ok(current.max(wanted))
}

pub(super) fn descriptor_limit_was_raised() -> bool {
    RAISED.get().is_some()
}

/// Undoes [`raise_descriptor_limit`] in a new child, since a program that uses `select` breaks on a descriptor past
/// 1,023. A limit that the parent has chosen since is kept. It is async-signal-safe.
pub(super) fn restore_descriptor_limit() -> io::Result<()> {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    if let Some(&(original, _)) = RAISED.get().filter(|(_, raised)| current == Some(*raised)) {
        setrlimit(Resource::Nofile, Rlimit { current: Some(original), maximum })?;
    }
    Ok(())
}
