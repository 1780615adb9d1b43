//! The chunks of a snapshot, on their way to those who consume it.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use eddyline::Bytes;
use slab::Slab;

use crate::value::KeptBytes;

/// A snapshot pauses while any feed has this much waiting.
const MAX_WAITING_BYTES: usize = 4 << 20;

/// One consumer's end of a snapshot. Its chunks together are a whole RDB file.
///
/// A clone is another consumer, which starts where this one is. Dropping the last feed cancels the snapshot.
#[derive(Debug)]
pub(crate) struct Feed {
    feeds: Rc<Feeds>,
    index: usize,
}

/// What a snapshot shares with its feeds.
#[derive(Debug)]
pub(super) struct Feeds {
    queues: RefCell<Slab<Queue>>,
    pub(super) kept_bytes: KeptBytes,
    pub(super) has_ended: Cell<bool>,
}

#[derive(Clone, Debug, Default)]
struct Queue {
    chunks: VecDeque<Bytes>,
    bytes: usize,
}

impl Feed {
    /// The next chunk, if one is ready.
    pub(crate) fn take(&mut self) -> Option<Bytes> {
        let queue = &mut self.feeds.queues.borrow_mut()[self.index];
        queue.chunks.pop_front().inspect(|chunk| queue.bytes -= chunk.len())
    }

    /// Whether the last chunk has been taken.
    pub(crate) fn is_finished(&self) -> bool {
        self.feeds.has_ended.get() && self.feeds.queues.borrow()[self.index].chunks.is_empty()
    }

    /// The memory of the old values that writes have made the snapshot keep.
    pub(crate) fn kept_bytes(&self) -> usize {
        self.feeds.kept_bytes.get()
    }
}

impl Clone for Feed {
    fn clone(&self) -> Self {
        let queue = self.feeds.queues.borrow()[self.index].clone();
        Self { feeds: self.feeds.clone(), index: self.feeds.queues.borrow_mut().insert(queue) }
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.feeds.queues.borrow_mut().remove(self.index);
    }
}

impl Feeds {
    /// The shared part, and the first feed.
    pub(super) fn new(kept_bytes: KeptBytes) -> (Rc<Self>, Feed) {
        let (queues, has_ended) = Default::default();
        let feeds = Rc::new(Self { queues, kept_bytes, has_ended });
        let index = feeds.queues.borrow_mut().insert(Queue::default());
        (feeds.clone(), Feed { feeds, index })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queues.borrow().is_empty()
    }

    pub(super) fn have_room(&self) -> bool {
        self.queues.borrow().iter().all(|(_, queue)| queue.bytes < MAX_WAITING_BYTES)
    }

    pub(super) fn push(&self, chunk: &Bytes) {
        for (_, queue) in self.queues.borrow_mut().iter_mut() {
            queue.bytes += chunk.len();
            queue.chunks.push_back(chunk.clone());
        }
    }
}
