//! Lua's allocator, which keeps count and can refuse.

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;

/// That of a double or a pointer, which are the widest things in Lua 5.1's objects.
const ALIGNMENT: usize = 8;

#[derive(Default)]
pub(super) struct Heap {
    pub(super) used_bytes: Cell<usize>,
    /// `None` while Rust is running, where a refusal would make Lua jump.
    pub(super) limit: Cell<Option<usize>>,
}

/// # Safety
///
/// `heap` must point to a [`Heap`]. `block` must be null, or a block of `old_len` bytes that this function has given.
pub(super) unsafe extern "C" fn allocate(
    heap: *mut c_void,
    block: *mut c_void,
    old_len: usize,
    len: usize,
) -> *mut c_void {
    // SAFETY: the caller vouches for it.
    let heap = unsafe { &*heap.cast::<Heap>() };
    let used = (heap.used_bytes.get() - old_len).saturating_add(len);
    let is_refused = len > old_len && heap.limit.get().is_some_and(|limit| used > limit);
    let Some(layout) = Layout::from_size_align(len, ALIGNMENT).ok().filter(|_| !is_refused) else {
        return ptr::null_mut();
    };
    heap.used_bytes.set(used);
    // SAFETY: a block is resized or freed with the layout that it was given with, and no request is for zero bytes.
    let new = unsafe {
        let old_layout = Layout::from_size_align_unchecked(old_len, ALIGNMENT);
        match (block.is_null(), len) {
            (true, 0) => return ptr::null_mut(),
            (false, 0) => {
                alloc::dealloc(block.cast(), old_layout);
                return ptr::null_mut();
            }
            (true, _) => alloc::alloc(layout),
            (false, _) => alloc::realloc(block.cast(), old_layout, len),
        }
    };
    if new.is_null() { alloc::handle_alloc_error(layout) } else { new.cast() }
}
