//! A name that one thread sets with a single store, and any other can read.
#![expect(unsafe_code, reason = "there is no atomic function pointer")]

use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

/// Gives a name, as [`std::any::type_name`] does. Unlike the name itself, it fits one word.
pub type Name = fn() -> &'static str;

/// Holds a [`Name`], or none. It has a cache line to itself, since its writer is hot.
#[derive(Debug, Default)]
#[repr(align(128))]
pub struct Label(AtomicPtr<()>);

impl Label {
    /// Replaces the name.
    #[inline]
    pub fn set(&self, name: Option<Name>) {
        self.0.store(name.map_or(ptr::null_mut(), |name| name as *mut ()), Ordering::Relaxed);
    }

    /// The name that was set last.
    #[inline]
    pub fn get(&self) -> Option<Name> {
        // SAFETY: only `set` writes the pointer, and it writes null or a `Name`, which are exactly the values of
        // `Option<Name>`. Code is never freed, so no ordering is needed.
        unsafe { std::mem::transmute::<*mut (), Option<Name>>(self.0.load(Ordering::Relaxed)) }
    }
}
