//! Moving blocks of memory out of pages that are mostly empty, so that the allocator can free those pages.
//!
//! Allocators do not say how full a page is, so this works it out from addresses. It treats memory as *regions*, each
//! the size of the page that an allocator uses for a block of that size. A first walk over the data, the *survey*, sums
//! the bytes in each region. A second moves the blocks that are in sparse regions. The allocator puts them in the gaps
//! of a few pages, and the others become empty.

use std::collections::{HashMap, VecDeque};
use std::mem;

use eddyline::Bytes;

use super::{Entry, Shareable, allocated};

/// The largest block, and the size of a region, for each of mimalloc's kinds of page. A larger block has its own pages.
const REGION_SIZES: [(usize, usize); 3] = [(10 << 10, 64 << 10), (84 << 10, 512 << 10), (512 << 10, 4 << 20)];
/// A region is sparse while less than this share of it is in use.
const SPARSE_PERCENT: usize = 80;
/// The work in one slice. Looking at a block counts as one, and so does copying [`BYTES_PER_UNIT`].
const SLICE_UNITS: usize = 2048;
const BYTES_PER_UNIT: usize = 128;

/// Is offered each block of a value in turn, and may replace it with a copy.
#[derive(Debug)]
pub(crate) struct Relocator {
    /// The bytes in use in each region that has any, by the region's address and size.
    used: HashMap<(usize, usize), usize>,
    /// The size of those regions together, and the bytes in use in them.
    region_bytes: usize,
    used_bytes: usize,
    is_moving: bool,
    work: usize,
    moves: u64,
}

/// Where an allocation is, and its size.
#[derive(Clone, Copy)]
pub(super) struct Block {
    pub(super) address: usize,
    pub(super) size: usize,
}

impl Block {
    fn of<T>(vec: &Vec<T>) -> Self {
        Self { address: vec.as_ptr().addr(), size: vec.capacity() * size_of::<T>() }
    }

    fn region(self) -> Option<(usize, usize)> {
        let (_, size) = REGION_SIZES.into_iter().find(|&(largest, _)| (1..=largest).contains(&self.size))?;
        Some((self.address & !(size - 1), size))
    }
}

impl Relocator {
    /// Starts a survey of data that lies within `resident_bytes`.
    pub(crate) fn new(resident_bytes: usize) -> Self {
        let used = HashMap::with_capacity(resident_bytes / REGION_SIZES[0].1);
        Self { used, region_bytes: 0, used_bytes: 0, is_moving: false, work: 0, moves: 0 }
    }

    /// The bytes that no surveyed block uses, in the regions that have any.
    pub(crate) fn unused_bytes(&self) -> usize {
        self.region_bytes.saturating_sub(self.used_bytes)
    }

    /// Ends the survey. From now on, blocks in sparse regions are moved.
    pub(crate) fn start_moving(&mut self) {
        self.is_moving = true;
    }

    /// Ends a slice. Returns how many blocks it moved.
    pub(crate) fn end_slice(&mut self) -> u64 {
        self.work = 0;
        mem::take(&mut self.moves)
    }

    #[inline]
    pub(crate) fn is_slice_over(&self) -> bool {
        self.work >= SLICE_UNITS
    }

    pub(crate) fn entry(&mut self, entry: &mut Entry) {
        self.entry_with(entry, Entry::reallocate);
    }

    /// For an entry that something points to. `reallocate` must move it, and mend that.
    pub(super) fn entry_with(&mut self, entry: &mut Entry, reallocate: impl FnOnce(&mut Entry)) {
        self.offer(entry, Entry::block, reallocate);
    }

    pub(super) fn vec<T>(&mut self, vec: &mut Vec<T>) {
        self.offer(vec, Block::of, |vec| {
            let mut moved = Vec::with_capacity(vec.capacity());
            moved.append(vec);
            *vec = moved;
        });
    }

    pub(super) fn slice<T>(&mut self, slice: &mut Box<[T]>) {
        let mut vec = Vec::from(mem::take(slice));
        self.vec(&mut vec);
        *slice = vec.into();
    }

    /// A string that a reply still refers to stays where it is.
    pub(super) fn shared(&mut self, string: &mut Bytes) {
        let block = |string: &Bytes| Block { address: string.as_ptr().addr(), size: string.len() };
        if string.is_unique() {
            self.offer(string, block, |string| *string = Bytes::copy_from_slice(string));
        }
    }

    /// Has `relocate` offer the chunks from `cursor` on. Returns the cursor to go on from, unless it reached the end.
    /// A chunk that a snapshot holds too stays where it is.
    pub(super) fn each<T: Clone + Default>(
        &mut self,
        chunks: &mut VecDeque<Shareable<T>>,
        cursor: usize,
        relocate: fn(&mut T, &mut Self),
    ) -> Option<usize> {
        for (index, chunk) in chunks.iter_mut().enumerate().skip(cursor) {
            if self.is_slice_over() {
                return Some(index);
            }
            if let Some(chunk) = chunk.unshared() {
                relocate(chunk, self);
            }
        }
        None
    }

    #[inline]
    fn offer<T>(&mut self, owner: &mut T, block_of: impl Fn(&T) -> Block, reallocate: impl FnOnce(&mut T)) {
        self.work += 1;
        let block = block_of(owner);
        if self.is_moving {
            if !self.leaves_sparse_region(block) {
                return;
            }
            reallocate(owner);
            self.work += block.size.div_ceil(BYTES_PER_UNIT);
            self.moves += 1;
        }
        self.count(block_of(owner));
    }

    fn count(&mut self, block: Block) {
        let Some(region @ (_, size)) = block.region() else { return };
        let used = self.used.entry(region).or_default();
        self.region_bytes += if *used == 0 { size } else { 0 };
        *used += allocated(block.size);
        self.used_bytes += allocated(block.size);
    }

    /// If a block is in a sparse region, stops counting it there and returns true.
    fn leaves_sparse_region(&mut self, block: Block) -> bool {
        let Some(region @ (_, size)) = block.region() else { return false };
        // A region that the survey did not see is one that the allocator is filling now.
        let Some(used) = self.used.get_mut(&region).filter(|used| (1..size / 100 * SPARSE_PERCENT).contains(used))
        else {
            return false;
        };
        // Commands have run since the survey, so it may not have counted this block.
        let counted = allocated(block.size).min(*used);
        *used -= counted;
        self.used_bytes -= counted;
        self.region_bytes -= if *used == 0 { size } else { 0 };
        true
    }
}
