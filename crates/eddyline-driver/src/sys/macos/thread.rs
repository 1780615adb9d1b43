//! The scheduler's view of a thread. macOS cannot pin one to a CPU.
#![expect(unsafe_code, reason = "Mach's calls have no safe interface")]

use std::{io, mem};

/// Fails: only Linux can pin a thread to a CPU.
pub fn pin_thread(_index: usize) -> io::Result<()> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "threads can be pinned only on Linux"))
}

/// Does nothing, since no thread is pinned.
pub fn use_all_cpus() {}

/// Tells from outside whether a thread wants a CPU.
#[derive(Debug)]
pub struct ThreadProbe(libc::mach_port_t);

impl ThreadProbe {
    /// A probe of the calling thread.
    pub fn current() -> Self {
        // SAFETY: the calling thread is alive. The call takes no reference to the port, so none has to be given back.
        Self(unsafe { libc::pthread_mach_thread_np(libc::pthread_self()) })
    }

    /// `false` where the system does not say, since too many threads do less harm than too few.
    pub fn is_runnable(&self) -> bool {
        let mut room = libc::THREAD_BASIC_INFO_COUNT;
        // SAFETY: all zeros is a valid `thread_basic_info`, whose size `room` gives. The port of a thread that has
        // ended is refused.
        unsafe {
            let mut info: libc::thread_basic_info = mem::zeroed();
            let result = libc::thread_info(self.0, libc::THREAD_BASIC_INFO as _, (&raw mut info).cast(), &mut room);
            // This state includes waiting for a CPU.
            result == libc::KERN_SUCCESS && info.run_state == libc::TH_STATE_RUNNING
        }
    }
}
