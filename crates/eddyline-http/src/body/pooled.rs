//! Shared bytes in a vector from the loop's pool. Fresh memory for each large body costs more than receiving it.

use std::mem;
use std::thread::{self, ThreadId};

use bytes::Bytes;
use eddyline::driver::pool;

/// Shares `vector`, which returns to the pool after its last use. Few bytes are copied, so as not to hold a large one.
pub(crate) fn share(vector: Vec<u8>) -> Bytes {
    let pooled = Pooled { vector, home: thread::current().id() };
    if pooled.vector.len() < pooled.vector.capacity() / 4 {
        Bytes::copy_from_slice(&pooled.vector)
    } else {
        Bytes::from_owner(pooled)
    }
}

struct Pooled {
    vector: Vec<u8>,
    home: ThreadId,
}

impl AsRef<[u8]> for Pooled {
    fn as_ref(&self) -> &[u8] {
        &self.vector
    }
}

impl Drop for Pooled {
    fn drop(&mut self) {
        // Another thread's pool would only grow: it may never take a vector, and only loops trim theirs.
        if thread::current().id() == self.home {
            pool::give_back(mem::take(&mut self.vector));
        }
    }
}
