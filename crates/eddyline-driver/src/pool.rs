//! Spare byte vectors, kept per thread so that a busy loop does not allocate and an idle channel holds no buffer.

use std::cell::RefCell;

/// The most capacity that one thread keeps for reuse.
const MAX_SPARE_BYTES: usize = 32 << 20;

thread_local! {
    static SPARE: RefCell<Spare> = const { RefCell::new(Spare { vectors: Vec::new(), bytes: 0 }) };
}

struct Spare {
    vectors: Vec<Vec<u8>>,
    bytes: usize,
}

/// An empty vector: the one given back last, whose memory is likeliest to be in the cache.
pub fn take() -> Vec<u8> {
    SPARE.with_borrow_mut(|spare| {
        let vector = spare.vectors.pop().unwrap_or_default();
        spare.bytes -= vector.capacity();
        vector
    })
}

/// Keeps a vector for reuse, or frees it if the thread has enough.
pub fn give_back(mut vector: Vec<u8>) {
    // While the thread ends the pool may be gone already, and the vector is simply freed.
    let _ = SPARE.try_with(|spare| {
        let mut spare = spare.borrow_mut();
        if vector.capacity() > 0 && spare.bytes + vector.capacity() <= MAX_SPARE_BYTES {
            vector.clear();
            spare.bytes += vector.capacity();
            spare.vectors.push(vector);
        }
    });
}
