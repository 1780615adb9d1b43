//! Copies of small messages that share a block of memory.

use std::cell::RefCell;
use std::collections::VecDeque;

use bytes::{Bytes, BytesMut};
use eddyline_driver::pool;

/// Copies `bytes` into shared memory.
///
/// Up to 8 KiB, copies share a block of that size, which is used again once all of them are dropped. So this seldom
/// allocates, but a small copy that is kept for long holds its whole block: use [`Bytes::copy_from_slice`] for those.
#[inline]
pub fn to_shared(bytes: &[u8]) -> Bytes {
    thread_local! {
        static BLOCKS: RefCell<Blocks> = RefCell::new(Blocks::new());
    }
    if bytes.len() > Blocks::BYTES {
        let mut copy = pool::take();
        copy.extend_from_slice(bytes);
        return pool::share(copy);
    }
    BLOCKS.with_borrow_mut(|blocks| {
        if blocks.current.capacity() < bytes.len() {
            blocks.renew();
        }
        blocks.current.extend_from_slice(bytes);
        blocks.current.split().freeze()
    })
}

struct Blocks {
    current: BytesMut,
    /// Full blocks, oldest first.
    retired: VecDeque<BytesMut>,
}

impl Blocks {
    const BYTES: usize = 8 << 10;
    const MAX_RETIRED: usize = 256;

    /// Starts with a whole block: an empty one could never be reclaimed, and would cost another at each round.
    fn new() -> Self {
        Self { current: BytesMut::with_capacity(Self::BYTES), retired: VecDeque::new() }
    }

    #[cold]
    fn renew(&mut self) {
        if self.current.try_reclaim(Self::BYTES) {
            return;
        }
        let mut oldest = self.retired.pop_front();
        let reclaimed = oldest.take_if(|block| block.try_reclaim(Self::BYTES));
        let full =
            std::mem::replace(&mut self.current, reclaimed.unwrap_or_else(|| BytesMut::with_capacity(Self::BYTES)));
        self.retired.extend(oldest);
        if self.retired.len() < Self::MAX_RETIRED {
            self.retired.push_back(full);
        }
    }
}
