//! Locking that outlives a panic.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks `mutex` even if a thread has panicked while holding it.
///
/// A loop contains a handler's panic and carries on, so one failed connection would otherwise make every later lock
/// fail. Use it for data that is sound between any two statements, such as counters and caches.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
