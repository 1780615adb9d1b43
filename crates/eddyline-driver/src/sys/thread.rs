//! Threads and the CPUs that they run on.

use std::num::NonZero;
use std::sync::LazyLock;
use std::thread;

pub use super::platform::thread::{ThreadProbe, pin_thread, use_all_cpus};

/// The CPUs available to the process, even when asked on a loop that is pinned to one.
pub fn cpus() -> usize {
    static CPUS: LazyLock<usize> = LazyLock::new(|| {
        let count = thread::spawn(|| {
            use_all_cpus();
            thread::available_parallelism().map_or(1, NonZero::get)
        });
        count.join().unwrap_or(1)
    });
    *CPUS
}
