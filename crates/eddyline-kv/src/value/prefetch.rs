//! Hints that make the processor load memory before it is needed.
#![allow(unsafe_code, reason = "the instructions have no safe spelling")]

/// Starts loading a cache line. On other architectures than x86-64 and AArch64, this does nothing.
#[inline]
pub(super) fn prefetch<T>(address: *const T) {
    // SAFETY: a prefetch cannot fault, whatever the address, and SSE is part of x86-64.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    // SAFETY: `prfm` cannot fault, whatever the address, and changes no register, flag or memory.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// Starts loading the first few cache lines of a slice, and the last.
pub(super) fn prefetch_ends<T>(items: &[T]) {
    items.iter().step_by(64 / size_of::<T>()).take(4).chain(items.last()).for_each(|item| prefetch(item));
}
