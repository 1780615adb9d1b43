//! The C library's allocator.

/// Does nothing: this system's allocator gives free pages back to the kernel by itself.
pub fn release_free_memory() {}
