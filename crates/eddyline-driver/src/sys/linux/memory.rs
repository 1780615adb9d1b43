//! The C library's allocator.

/// Has glibc's allocator give its free pages back to the kernel. By itself it keeps all that lie below a block in use.
/// With another C library this does nothing.
#[cfg_attr(target_env = "gnu", expect(unsafe_code, reason = "the C allocator has no safe interface"))]
pub fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and locks each arena that it walks.
    unsafe {
        libc::malloc_trim(0);
    }
}
