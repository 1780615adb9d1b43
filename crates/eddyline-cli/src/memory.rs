//! The program's allocator, and how it deals with the kernel.

use std::time::Duration;
use std::{io, thread};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// `mi_option_purge_delay`, which the bindings do not name.
const PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;

/// Has mimalloc keep a free page for `reuse_time`, and then give it back. Call this before starting any thread.
#[expect(unsafe_code, reason = "mimalloc's options have no safe interface")]
pub(crate) fn set_up(reuse_time: Duration) -> io::Result<()> {
    // SAFETY: no other thread is using the options, and any number of milliseconds is valid.
    unsafe { libmimalloc_sys::mi_option_set_default(PURGE_DELAY, reuse_time.as_millis() as _) };
    // In a virtual machine, the first touch of a huge page can stop a loop for 20 ms. A refusal costs only that.
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(true);
    thread::Builder::new().name("eddyline-memory".to_owned()).spawn(move || return_free_pages(reuse_time)).map(drop)
}

/// mimalloc gives pages back only during a later call, which a server that has gone quiet never makes.
#[expect(unsafe_code, reason = "mimalloc's collection has no safe interface")]
fn return_free_pages(period: Duration) {
    // SAFETY: it takes no argument, and any thread may call it any number of times.
    unsafe { libmimalloc_sys::mi_thread_init() };
    loop {
        thread::sleep(period);
        // SAFETY: it touches only memory that is free, and any thread may call it.
        unsafe { libmimalloc_sys::mi_collect(false) };
    }
}

/// Gives back the calling thread's pages whose blocks other threads have freed, which only this thread can do.
#[expect(unsafe_code, reason = "mimalloc's collection has no safe interface")]
pub(crate) fn collect_own_pages() {
    // SAFETY: it touches only memory that is free, and any thread may call it.
    unsafe { libmimalloc_sys::mi_collect(true) };
}
