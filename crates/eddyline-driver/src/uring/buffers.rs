//! The ring of buffers that the kernel receives into.
//!
//! Each buffer is spare, provided to the kernel, or filled and held by the loop. The kernel goes round all that it has,
//! so it is given only as many as one turn should fill: all of them while messages are small, a few while they are
//! large. The bytes are then still in the processor's cache when the loop handles them.
#![expect(unsafe_code, reason = "memory shared with the kernel")]

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::{io, ptr, slice};

use io_uring::Submitter;
use rustix::mm::{Advice, MapFlags, ProtFlags};

/// The group of the buffers that streams share.
pub(super) const STREAM_GROUP: u16 = 0;
/// Buffers a power of two apart would all start in the same few cache sets.
const STAGGER_BYTES: usize = 256;
/// Messages up to this size leave too little resident to be worth releasing.
const SMALL_MESSAGE_BYTES: u32 = 4096;
/// About how much one turn should receive.
const TURN_BYTES: u32 = 256 << 10;

/// The number by which receives name a ring of buffers, and its size.
pub(super) struct Layout {
    pub(super) group: u16,
    pub(super) count: u16,
    pub(super) buffer_bytes: u32,
}

/// The kernel's `io_uring_buf`.
#[repr(C)]
struct Entry {
    address: u64,
    len: u32,
    id: u16,
    /// In the first entry, how many buffers have ever been provided. Unused in the others.
    tail: u16,
}

#[derive(Debug)]
pub(super) struct Buffers {
    entries: Mapping,
    memory: Mapping,
    count: u16,
    buffer_bytes: u32,
    tail: Cell<u16>,
    /// The buffer returned last is on top.
    spare: RefCell<Vec<u16>>,
    /// How many the kernel has.
    provided: Cell<usize>,
    /// A moving average of the bytes in a filled buffer.
    typical_bytes: Cell<u32>,
    usage: Cell<Usage>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Usage {
    Small,
    /// Large messages came in this period.
    Large,
    /// They came in an earlier one, and their pages are still resident.
    FormerlyLarge,
}

impl Buffers {
    /// # Safety
    ///
    /// The result must outlive every receive on the ring.
    pub(super) unsafe fn register(
        ring: &Submitter<'_>,
        Layout { group, count, buffer_bytes }: Layout,
    ) -> io::Result<Rc<Self>> {
        let buffers = Self {
            entries: Mapping::new(usize::from(count) * size_of::<Entry>())?,
            memory: Mapping::new(usize::from(count) * (buffer_bytes as usize + STAGGER_BYTES))?,
            count,
            buffer_bytes,
            tail: Cell::new(0),
            spare: RefCell::new((0..count).rev().collect()),
            provided: Cell::new(0),
            typical_bytes: Cell::new(0),
            usage: Cell::new(Usage::Small),
        };
        // SAFETY: the mapping is page-aligned and has `count` entries; the caller keeps it alive.
        unsafe { ring.register_buf_ring_with_flags(buffers.entries.start as u64, count, group, 0) }?;
        buffers.replenish();
        Ok(Rc::new(buffers))
    }

    /// # Safety
    ///
    /// A completion must have just said that the kernel put `len` bytes in buffer `id`.
    #[inline]
    pub(super) unsafe fn take_filled(self: &Rc<Self>, id: u16, len: u32) -> FilledBuffer {
        self.provided.update(|provided| provided - 1);
        self.typical_bytes.update(|typical| typical - typical / 8 + len / 8);
        if len > SMALL_MESSAGE_BYTES {
            self.usage.set(Usage::Large);
        }
        FilledBuffer { buffers: Rc::clone(self), id, len }
    }

    /// Gives the kernel its buffers for a turn, and returns how many it has.
    pub(super) fn replenish(&self) -> usize {
        let wanted = (TURN_BYTES / self.typical_bytes.get().max(1)).max(1) as usize;
        let mut spare = self.spare.borrow_mut();
        while self.provided.get() < wanted
            && let Some(id) = spare.pop()
        {
            self.provide(id);
        }
        self.provided.get()
    }

    pub(super) fn holds_spare_memory(&self) -> bool {
        self.usage.get() != Usage::Small
    }

    /// Gives the pages back to the system after a whole period without a large message.
    ///
    /// # Safety
    ///
    /// The kernel must not be receiving, and every completion must have been reaped.
    pub(super) unsafe fn end_period(&self) {
        match self.usage.get() {
            Usage::Large => self.usage.set(Usage::FormerlyLarge),
            Usage::FormerlyLarge if self.provided.get() + self.spare.borrow().len() == self.count.into() => {
                // SAFETY: no buffer is filled, so nobody needs the contents.
                let _ =
                    unsafe { rustix::mm::madvise(self.memory.start.cast(), self.memory.len, Advice::LinuxDontNeed) };
                self.usage.set(Usage::Small);
            }
            _ => {}
        }
    }

    #[inline]
    fn start_of(&self, id: u16) -> *mut u8 {
        // The first offset keeps every buffer from starting a page, for the reason given at `arena::FIRST_OFFSET`.
        self.memory
            .start
            .wrapping_add(STAGGER_BYTES / 2 + usize::from(id) * (self.buffer_bytes as usize + STAGGER_BYTES))
    }

    #[inline]
    fn provide(&self, id: u16) {
        let (entries, tail) = (self.entries.start.cast::<Entry>(), self.tail.get());
        self.tail.set(tail.wrapping_add(1));
        self.provided.update(|provided| provided + 1);
        let index = usize::from(tail & (self.count - 1));
        // SAFETY: the masked index is inside the mapping. There are as many entries as buffers and the kernel does not
        // hold this buffer, so it reads this entry only after the release store of the tail. The tail, which the kernel
        // may read at any time, lies in the first entry, so fields are written one by one and no reference is made.
        unsafe {
            (*entries.add(index)).address = self.start_of(id) as u64;
            (*entries.add(index)).len = self.buffer_bytes;
            (*entries.add(index)).id = id;
            AtomicU16::from_ptr(&raw mut (*entries).tail).store(self.tail.get(), Ordering::Release);
        }
    }
}

/// One filled buffer. It keeps the memory mapped, so it may outlive its driver.
#[derive(Debug)]
pub(crate) struct FilledBuffer {
    buffers: Rc<Buffers>,
    id: u16,
    len: u32,
}

impl FilledBuffer {
    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: the kernel filled these bytes and will not touch them until this value drops.
        unsafe { slice::from_raw_parts(self.buffers.start_of(self.id), self.len as usize) }
    }
}

impl Drop for FilledBuffer {
    #[inline]
    fn drop(&mut self) {
        self.buffers.spare.borrow_mut().push(self.id);
    }
}

/// Anonymous memory that becomes resident one small page at a time.
#[derive(Debug)]
struct Mapping {
    start: *mut u8,
    len: usize,
}

impl Mapping {
    fn new(len: usize) -> io::Result<Self> {
        // SAFETY: a new private mapping aliases nothing, and the advice does not change its contents.
        unsafe {
            let start = rustix::mm::mmap_anonymous(
                ptr::null_mut(),
                len,
                ProtFlags::READ | ProtFlags::WRITE,
                MapFlags::PRIVATE,
            )?;
            // With huge pages, one small message in each buffer would make all of them resident. A kernel that refuses
            // this advice has none.
            let _ = rustix::mm::madvise(start, len, Advice::LinuxNoHugepage);
            // A fork would otherwise copy pages that the kernel has pinned.
            let _ = rustix::mm::madvise(start, len, Advice::LinuxDontFork);
            Ok(Self { start: start.cast(), len })
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and every filled buffer holds its owner alive.
        let _ = unsafe { rustix::mm::munmap(self.start.cast(), self.len) };
    }
}
