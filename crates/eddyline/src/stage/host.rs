//! What a pool needs to know from the operating system.

use std::fs::{self, File};
use std::io::Read;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::thread;

/// The CPUs available to the process, even when asked on a loop that is pinned to one.
pub(super) fn cpus() -> usize {
    static CPUS: LazyLock<usize> = LazyLock::new(|| {
        let count = thread::spawn(|| {
            use_all_cpus();
            thread::available_parallelism().map_or(1, NonZero::get)
        });
        count.join().unwrap_or(1)
    });
    *CPUS
}

/// Undoes the pinning that this thread inherited from the loop that started it.
pub(super) fn use_all_cpus() {
    #[cfg(target_os = "linux")]
    if let Ok(cpus) = rustix::thread::sched_getaffinity(Some(rustix::process::getpid())) {
        _ = rustix::thread::sched_setaffinity(None, &cpus);
    }
}

/// Tells from outside whether a thread wants a CPU.
///
/// The scheduler's state is used rather than CPU time, because a thread that is merely kept from running would look
/// as if it slept, and a busy machine would get ever more threads.
pub(super) struct ThreadProbe(Option<PathBuf>);

impl ThreadProbe {
    pub(super) fn current() -> Self {
        Self(fs::read_link("/proc/thread-self").ok().map(|thread| Path::new("/proc").join(thread).join("stat")))
    }

    /// `false` where the system does not say, since too many threads do less harm than too few.
    pub(super) fn is_runnable(&self) -> bool {
        // The line begins `ID (NAME) STATE`, and only the name can hold a bracket.
        let mut line = [0; 64];
        let read = self.0.as_ref().and_then(|path| File::open(path).ok()?.read(&mut line).ok());
        read.is_some() && line.rsplit(|&byte| byte == b')').next().is_some_and(|rest| rest.starts_with(b" R"))
    }
}
