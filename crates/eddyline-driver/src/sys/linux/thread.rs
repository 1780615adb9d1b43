//! CPU affinity, and the scheduler's view of a thread.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// The CPUs that the process could use before any thread was pinned. A thread inherits the single CPU of a pinned
/// thread that starts it, so its own affinity does not tell.
static BEFORE_PINNING: OnceLock<CpuSet> = OnceLock::new();

/// Pins the calling thread to the `index`-th CPU that the process may use, wrapping round.
pub fn pin_thread(index: usize) -> io::Result<()> {
    let current = sched_getaffinity(None)?;
    let allowed = BEFORE_PINNING.get_or_init(|| current);
    let cpus: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect();
    let mut only = CpuSet::new();
    only.set(cpus[index % cpus.len()]);
    Ok(sched_setaffinity(None, &only)?)
}

/// Undoes the pinning that this thread inherited from the loop that started it.
///
/// It makes no system call unless [`pin_thread`] has been used, since systemd's usual filter kills a process that sets
/// its affinity.
pub fn use_all_cpus() {
    if let Some(cpus) = BEFORE_PINNING.get() {
        _ = sched_setaffinity(None, cpus);
    }
}

/// Tells from outside whether a thread wants a CPU.
///
/// The scheduler's state is used rather than CPU time, because a thread that is merely kept from running would look
/// as if it slept, and a busy machine would get ever more threads.
#[derive(Debug)]
pub struct ThreadProbe(Option<PathBuf>);

impl ThreadProbe {
    /// A probe of the calling thread.
    pub fn current() -> Self {
        Self(fs::read_link("/proc/thread-self").ok().map(|thread| Path::new("/proc").join(thread).join("stat")))
    }

    /// `false` where the system does not say, since too many threads do less harm than too few.
    pub fn is_runnable(&self) -> bool {
        // The line begins `ID (NAME) STATE`, and only the name can hold a bracket.
        let mut line = [0; 64];
        let read = self.0.as_ref().and_then(|path| File::open(path).ok()?.read(&mut line).ok());
        read.is_some() && line.rsplit(|&byte| byte == b')').next().is_some_and(|rest| rest.starts_with(b" R"))
    }
}
