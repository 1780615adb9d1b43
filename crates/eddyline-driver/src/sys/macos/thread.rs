//! macOS neither pins threads nor shows the scheduler's view of them.

use std::io;

/// Fails: only Linux can pin a thread to a CPU.
pub fn pin_thread(_index: usize) -> io::Result<()> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "threads can be pinned only on Linux"))
}

/// Does nothing, since no thread is pinned.
pub fn use_all_cpus() {}

/// Tells from outside whether a thread wants a CPU.
#[derive(Debug)]
pub struct ThreadProbe(());

impl ThreadProbe {
    /// A probe of the calling thread.
    pub fn current() -> Self {
        Self(())
    }

    /// Always `false`, since too many threads do less harm than too few.
    pub fn is_runnable(&self) -> bool {
        false
    }
}
