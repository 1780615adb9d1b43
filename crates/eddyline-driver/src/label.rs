//! A name that each thread sets for itself with a single store, and that any other thread can read.
//!
//! The name is a plain thread-local, and readers get a pointer to it. Keeping it in an `Arc` would need no unsafe code,
//! but each store would first load the `Arc`'s address, and a pipeline stores a name at every hop of every message.
#![expect(unsafe_code, reason = "there is no atomic function pointer, and no safe way to read another thread's locals")]

use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Gives a name, as [`std::any::type_name`] does. Unlike the name itself, it fits one word.
pub type Name = fn() -> &'static str;

thread_local! {
    static NAME: AtomicPtr<()> = const { AtomicPtr::new(ptr::null_mut()) };
    static OWN_LABEL: Registration = Registration::new();
}

/// Reads one thread's name from any thread.
#[derive(Clone, Debug, Default)]
pub struct Label(Arc<Mutex<Option<Address>>>);

/// Where a thread's `NAME` is.
#[derive(Debug)]
struct Address(NonNull<AtomicPtr<()>>);

// SAFETY: it is only used as a shared reference to an atomic.
unsafe impl Send for Address {}

impl Label {
    /// The label of the calling thread.
    pub fn of_this_thread() -> Self {
        OWN_LABEL.try_with(|registration| registration.0.clone()).unwrap_or_default()
    }

    /// Replaces the calling thread's name.
    #[inline(always)]
    pub fn set_own(name: Option<Name>) {
        NAME.with(|own| own.store(name.map_or(ptr::null_mut(), |name| name as *mut ()), Ordering::Relaxed));
    }

    /// The calling thread's name.
    #[inline(always)]
    pub fn own() -> Option<Name> {
        NAME.with(load)
    }

    /// The name that the label's thread set last, unless that thread has ended.
    pub fn get(&self) -> Option<Name> {
        let address = self.lock();
        // SAFETY: a thread's locals are freed only after its destructors have run. One of those, `Registration`'s,
        // takes the address away under this lock, so the address is valid for as long as the lock is held.
        load(unsafe { address.as_ref()?.0.as_ref() })
    }

    fn lock(&self) -> MutexGuard<'_, Option<Address>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[inline(always)]
fn load(name: &AtomicPtr<()>) -> Option<Name> {
    // SAFETY: only `set_own` writes the pointer, and it writes null or a `Name`, which are exactly the values of
    // `Option<Name>`. Code is never freed, so no ordering is needed.
    unsafe { std::mem::transmute::<*mut (), Option<Name>>(name.load(Ordering::Relaxed)) }
}

/// Lets a thread's [`Label`] reach its name until the thread ends.
struct Registration(Label);

impl Registration {
    fn new() -> Self {
        Self(Label(Arc::new(Mutex::new(Some(Address(NAME.with(|own| own.into())))))))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        *self.0.lock() = None;
    }
}
