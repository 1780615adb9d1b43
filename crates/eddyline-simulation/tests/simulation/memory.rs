//! How much memory the current thread has in use.

use std::sync::{Mutex, MutexGuard, PoisonError};

use eddyline::memory::pool;

use crate::counting::ALLOCATED_BYTES;

/// What the thread has allocated and not freed, less the pool's spare buffers.
pub(crate) fn bytes_in_use() -> isize {
    ALLOCATED_BYTES.get() - pool::spare_bytes().cast_signed()
}

/// Keeps other tests from running. A new stage frees what is left of those that have ended, even on other threads.
pub(crate) fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}
