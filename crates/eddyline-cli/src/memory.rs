//! The program's allocator, and how it deals with the kernel.

use std::time::Duration;
use std::{io, thread};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// As long as mimalloc keeps a free page for reuse.
const COLLECT_PERIOD: Duration = Duration::from_secs(1);

pub(crate) fn set_up() -> io::Result<()> {
    // In a virtual machine, the first touch of a huge page can stop a loop for 20 ms. A refusal costs only that.
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(true);
    thread::Builder::new().name("eddyline-memory".to_owned()).spawn(return_free_pages).map(drop)
}

/// mimalloc gives pages back only during a later call, which a server that has gone quiet never makes.
#[expect(unsafe_code, reason = "mimalloc's collection has no safe interface")]
fn return_free_pages() {
    // SAFETY: it takes no argument, and any thread may call it any number of times.
    unsafe { libmimalloc_sys::mi_thread_init() };
    loop {
        thread::sleep(COLLECT_PERIOD);
        // SAFETY: it touches only memory that is free, and any thread may call it.
        unsafe { libmimalloc_sys::mi_collect(false) };
    }
}
