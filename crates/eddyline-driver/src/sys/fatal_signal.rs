//! Making a signal end the process where it would otherwise do nothing.
#![expect(unsafe_code, reason = "leaving from a signal handler has no safe interface")]

use std::ffi::c_int;
use std::io;

use super::signal::disposition;

/// While it exists, its signal ends the process, unless some handler catches that signal.
#[derive(Debug)]
pub struct FatalSignal {
    signal: i32,
    replaced: Option<libc::sigaction>,
}

impl FatalSignal {
    /// Two cases need help: the process was started with `signal` ignored, or it is process 1, as in a container, for
    /// which the kernel drops a signal that has its default action.
    pub fn new(signal: i32) -> io::Result<Self> {
        let current = disposition(signal, None)?;
        let is_dropped =
            current.sa_sigaction == libc::SIG_IGN || (current.sa_sigaction == libc::SIG_DFL && std::process::id() == 1);
        let fatal = libc::sigaction { sa_sigaction: exit_handler(), sa_flags: 0, ..current };
        Ok(Self { signal, replaced: is_dropped.then(|| disposition(signal, Some(&fatal))).transpose()? })
    }
}

impl Drop for FatalSignal {
    fn drop(&mut self) {
        if disposition(self.signal, None).is_ok_and(|current| current.sa_sigaction == exit_handler()) {
            _ = disposition(self.signal, self.replaced.as_ref());
        }
    }
}

fn exit_handler() -> libc::sighandler_t {
    /// The status is the one that shells report for a death by this signal.
    extern "C" fn exit(signal: c_int) {
        // SAFETY: `_exit` is async-signal-safe and takes no pointer.
        unsafe { libc::_exit(128 + signal) }
    }
    exit as extern "C" fn(c_int) as libc::sighandler_t
}
