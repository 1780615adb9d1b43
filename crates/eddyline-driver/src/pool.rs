//! Spare byte vectors, kept per thread so that a busy loop does not allocate and an idle channel holds no buffer.
//!
//! What a burst leaves behind is freed once it has gone unused for a second.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::thread::{self, ThreadId};

use bytes::Bytes;

use crate::Segment;

/// The capacities of output chunks. They are odd so that a vector that grew by doubling is not taken for one.
const CHUNK_BYTES: [usize; 3] = [511, (8 << 10) - 1, MAX_CHUNK_BYTES];
pub(crate) const MAX_CHUNK_BYTES: usize = (128 << 10) - 1;
/// The free list of vectors with any other capacity.
const GROWABLE: usize = CHUNK_BYTES.len();

/// The most capacity that a busy thread keeps for reuse.
const MAX_SPARE_BYTES: usize = 128 << 20;

thread_local! {
    static SPARE: RefCell<Spare> = const {
        RefCell::new(Spare { vectors: [const { FreeList::new() }; GROWABLE + 1], queues: FreeList::new(), bytes: 0, owed: 0 })
    };
}

/// An empty vector of any capacity: the one given back last, whose memory is likeliest to be in the cache.
/// For bytes that may be held for long, start with no vector and use [`reserve`].
#[inline]
pub fn take() -> Vec<u8> {
    with_spare(Spare::take_growable).flatten().unwrap_or_default()
}

/// Makes room for `additional` bytes by moving to a spare vector of about the size needed, so that a few bytes never
/// hold a large one.
#[inline]
pub fn reserve(vector: &mut Vec<u8>, additional: usize) {
    let len = vector.len() + additional;
    if len > vector.capacity() && vector.capacity() <= MAX_CHUNK_BYTES {
        let mut larger = if len <= MAX_CHUNK_BYTES { take_chunk(len) } else { take() };
        larger.reserve(len);
        larger.extend_from_slice(vector);
        give_back(std::mem::replace(vector, larger));
    }
    vector.reserve(additional);
}

/// Keeps a vector for reuse, or frees it if the thread has enough.
#[inline]
pub fn give_back(mut vector: Vec<u8>) {
    if vector.capacity() > 0 {
        vector.clear();
        with_spare(|spare| match CHUNK_BYTES.iter().position(|&bytes| bytes == vector.capacity()) {
            Some(list) => spare.vectors[list].put(vector, &mut spare.bytes),
            None => spare.put_growable(vector),
        });
    }
}

/// Lends `work` an empty vector with room for at least `size_hint` bytes, and keeps it for reuse afterwards.
#[inline]
pub fn with_scratch<T>(size_hint: usize, work: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    let mut scratch = take();
    scratch.reserve(size_hint);
    let result = work(&mut scratch);
    give_back(scratch);
    result
}

/// Shares `vector`, which returns to the pool after its last use: fresh memory for each large message costs more than
/// receiving it. Few bytes are copied, so as not to hold a large vector.
pub fn share(vector: Vec<u8>) -> Bytes {
    let pooled = Pooled { vector, home: thread::current().id() };
    if pooled.vector.len() < pooled.vector.capacity() / 4 {
        Bytes::copy_from_slice(&pooled.vector)
    } else {
        Bytes::from_owner(pooled)
    }
}

/// The capacity that this thread holds for reuse.
pub fn spare_bytes() -> usize {
    with_spare(|spare| spare.bytes).unwrap_or(0)
}

/// Frees the spares that have gone unused since the last call, and returns their capacity. A loop does this by itself.
pub fn trim() -> usize {
    with_spare(Spare::trim).unwrap_or(0)
}

/// The smallest chunk that holds `len` bytes, or else the largest.
#[inline]
pub(crate) fn take_chunk(len: usize) -> Vec<u8> {
    let list = CHUNK_BYTES.iter().position(|&bytes| bytes >= len).unwrap_or(GROWABLE - 1);
    let chunk = with_spare(|spare| spare.vectors[list].take(&mut spare.bytes));
    chunk.flatten().unwrap_or_else(|| Vec::with_capacity(CHUNK_BYTES[list]))
}

pub(crate) fn take_queue() -> VecDeque<Segment> {
    with_spare(|spare| spare.queues.take(&mut spare.bytes)).flatten().unwrap_or_default()
}

pub(crate) fn give_back_queue(empty: VecDeque<Segment>) {
    with_spare(|spare| spare.queues.put(empty, &mut spare.bytes));
}

/// While the thread ends the pool may be gone already, and vectors are simply allocated and freed.
#[inline]
fn with_spare<T>(action: impl FnOnce(&mut Spare) -> T) -> Option<T> {
    SPARE.try_with(|spare| action(&mut spare.borrow_mut())).ok()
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
            give_back(std::mem::take(&mut self.vector));
        }
    }
}

struct Spare {
    vectors: [FreeList<Vec<u8>>; GROWABLE + 1],
    queues: FreeList<VecDeque<Segment>>,
    bytes: usize,
    /// How many growable vectors have been asked for since the last trim, and not given back.
    owed: usize,
}

impl Spare {
    #[inline]
    fn take_growable(&mut self) -> Option<Vec<u8>> {
        self.owed += 1;
        self.vectors[GROWABLE].take(&mut self.bytes)
    }

    /// A chunk that an encoder has grown comes back here, though nobody asked this list for it. Such a vector takes the
    /// place of the last one. Otherwise they would pile up unused, and each large message would touch fresh memory.
    #[inline]
    fn put_growable(&mut self, vector: Vec<u8>) {
        match self.owed {
            0 => drop(self.vectors[GROWABLE].take(&mut self.bytes)),
            _ => self.owed -= 1,
        }
        self.vectors[GROWABLE].put(vector, &mut self.bytes);
    }

    /// Returns how many bytes it freed.
    fn trim(&mut self) -> usize {
        let before = self.bytes;
        self.owed = 0;
        self.vectors.iter_mut().for_each(|list| list.trim(&mut self.bytes));
        self.queues.trim(&mut self.bytes);
        // A trickle of small messages would keep one huge vector in use for ever.
        let oversized = self.vectors[GROWABLE].items.extract_if(.., |vector| vector.capacity() > MAX_CHUNK_BYTES);
        self.bytes -= oversized.map(|vector| vector.capacity()).sum::<usize>();
        self.vectors[GROWABLE].unused = self.vectors[GROWABLE].items.len();
        before - self.bytes
    }
}

/// A stack of spares.
struct FreeList<T> {
    items: Vec<T>,
    /// How many at the bottom nobody has taken since the last trim.
    unused: usize,
}

impl<T: Allocation> FreeList<T> {
    const fn new() -> Self {
        Self { items: Vec::new(), unused: 0 }
    }

    #[inline]
    fn take(&mut self, total: &mut usize) -> Option<T> {
        let item = self.items.pop()?;
        self.unused = self.unused.min(self.items.len());
        *total -= item.bytes();
        Some(item)
    }

    #[inline]
    fn put(&mut self, item: T, total: &mut usize) {
        if *total + item.bytes() <= MAX_SPARE_BYTES {
            *total += item.bytes();
            self.items.push(item);
        }
    }

    fn trim(&mut self, total: &mut usize) {
        *total -= self.items.drain(..self.unused).map(|item| item.bytes()).sum::<usize>();
        self.unused = self.items.len();
    }
}

trait Allocation {
    fn bytes(&self) -> usize;
}

impl Allocation for Vec<u8> {
    fn bytes(&self) -> usize {
        self.capacity()
    }
}

impl Allocation for VecDeque<Segment> {
    fn bytes(&self) -> usize {
        self.capacity() * size_of::<Segment>()
    }
}
