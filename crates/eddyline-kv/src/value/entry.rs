//! A key and its value in one allocation, behind a thin pointer.
//!
//! ```text
//! short   access:3 shape:2                        key string [deadline:8]
//! long    access:3 shape:2 key_len:4 string_len:4 key string [deadline:8]
//! object  access:3 shape:2 key_len:3 `Value`      key        [deadline:8]
//! ```
//!
//! A short entry keeps both lengths in its shape, so it spends five bytes on bookkeeping. An object's entry keeps
//! the low byte of its key's length there. The members of large hashes, sets and sorted sets are entries too.
//!
//! Every `unsafe` block rests on one invariant: the pointer owns an allocation of [`Parts::size`] bytes, laid out as
//! its header says and initialised throughout. Only this file writes headers.
#![allow(unsafe_code, reason = "a thin pointer to variable-length data has no safe spelling")]

use std::alloc::{self, Layout};
use std::fmt;
use std::mem::{self, ManuallyDrop};
use std::ops::Deref;
use std::ptr::{self, NonNull};

use eddyline::Bytes;

use super::prefetch::prefetch;
use super::relocation::Block;
use super::{Kind, Value, allocated};

const SHAPE_AT: usize = 3;
const LENGTHS_AT: usize = 5;
const OBJECT_AT: usize = 8;
const SHORT_HEADER: usize = 5;
const LONG_HEADER: usize = 13;
const OBJECT_HEADER: usize = OBJECT_AT + size_of::<Value>();
const DEADLINE_BYTES: usize = 8;
const _: () = assert!(OBJECT_AT.is_multiple_of(align_of::<Value>()));

const SHORT_KEY_MAX: usize = 0x3f;
const SHORT_STRING_MAX: usize = 0x7f;
const SHORT_STRING_SHIFT: u32 = 6;
/// For an object: it is a hash, and a field of it has a deadline.
const HAS_TIMED_FIELDS: u16 = 1 << 12;
const HAS_DEADLINE: u16 = 1 << 13;
const HAS_LENGTHS: u16 = 1 << 14;
const HAS_OBJECT: u16 = 1 << 15;

/// A key, its value, when it expires and how it has been used.
pub(crate) struct Entry(NonNull<u8>);

// SAFETY: an entry is the only owner of its bytes and of its `Value`, which is `Send`, as asserted below.
unsafe impl Send for Entry {}

const _: () = assert_send::<Value>();

const fn assert_send<T: Send>() {}

/// A decoded header.
#[derive(Clone, Copy)]
struct Parts {
    shape: u16,
    key_at: usize,
    key_len: usize,
    string_len: usize,
}

impl Parts {
    #[inline]
    fn string_at(self) -> usize {
        self.key_at + self.key_len
    }

    #[inline]
    fn deadline_at(self) -> usize {
        self.string_at() + self.string_len
    }

    #[inline]
    fn size(self) -> usize {
        self.deadline_at() + if self.shape & HAS_DEADLINE == 0 { 0 } else { DEADLINE_BYTES }
    }

    #[inline]
    fn layout(self) -> Layout {
        // mimalloc pads a request for any alignment, which can tip it into the next size class.
        let align = if self.shape & HAS_OBJECT == 0 { 1 } else { align_of::<Value>() };
        Layout::from_size_align(self.size(), align).expect("the key and string are in memory already")
    }
}

impl Entry {
    /// An entry that holds a string.
    #[inline]
    pub(crate) fn new(key: &[u8], string: &[u8], deadline: Option<i64>) -> Self {
        Self::build(key, string, None, deadline)
    }

    /// An entry that holds a value with allocations of its own.
    pub(crate) fn with_object(key: &[u8], object: Value, deadline: Option<i64>) -> Self {
        Self::build(key, &[], Some(object), deadline)
    }

    #[inline(always)]
    fn build(key: &[u8], string: &[u8], object: Option<Value>, deadline: Option<i64>) -> Self {
        let (key_len, string_len) = (key.len(), string.len());
        let lengths = [key_len, string_len].map(|len| u32::try_from(len).expect("arguments are under 4 GiB"));
        let [key_len_low, key_len_high @ ..] = lengths[0].to_le_bytes();
        let (form, key_at) = if let Some(object) = &object {
            let timed = if object.earliest_field_deadline().is_some() { HAS_TIMED_FIELDS } else { 0 };
            (HAS_OBJECT | HAS_LENGTHS | timed | u16::from(key_len_low), OBJECT_HEADER)
        } else if key_len <= SHORT_KEY_MAX && string_len <= SHORT_STRING_MAX {
            ((key_len | string_len << SHORT_STRING_SHIFT) as u16, SHORT_HEADER)
        } else {
            (HAS_LENGTHS, LONG_HEADER)
        };
        let shape = if deadline.is_some() { form | HAS_DEADLINE } else { form };
        let parts = Parts { shape, key_at, key_len, string_len };
        // SAFETY: the size is not zero. Each write goes where `parts`, which gave the size, says that its field is, and
        // together they establish the invariant. `OBJECT_AT` and an object's allocation are aligned for it.
        unsafe {
            let start = checked(alloc::alloc(parts.layout()), parts.layout());
            start.write_bytes(0, SHAPE_AT);
            start.add(SHAPE_AT).cast().write_unaligned(shape);
            if let Some(object) = object {
                start.add(LENGTHS_AT).cast().write(key_len_high);
                start.add(OBJECT_AT).cast().write(object);
            } else if shape & HAS_LENGTHS != 0 {
                start.add(LENGTHS_AT).cast().write_unaligned(lengths);
            }
            ptr::copy_nonoverlapping(key.as_ptr(), start.add(key_at).as_ptr(), key_len);
            ptr::copy_nonoverlapping(string.as_ptr(), start.add(parts.string_at()).as_ptr(), string_len);
            if let Some(deadline) = deadline {
                start.add(parts.deadline_at()).cast().write_unaligned(deadline);
            }
            Self(start)
        }
    }

    #[inline]
    pub(crate) fn key(&self) -> &[u8] {
        let parts = self.parts();
        // SAFETY: by the invariant the key is there, and it cannot change while `self` is borrowed.
        unsafe { NonNull::slice_from_raw_parts(self.0.add(parts.key_at), parts.key_len).as_ref() }
    }

    /// The string that follows the key. It is empty if the entry holds an object.
    #[inline]
    pub(crate) fn inline(&self) -> &[u8] {
        // SAFETY: by the invariant the string is there, and it cannot change while `self` is borrowed.
        unsafe { self.inline_pointer().as_ref() }
    }

    #[inline]
    pub(crate) fn inline_mut(&mut self) -> &mut [u8] {
        // SAFETY: by the invariant the string is there, apart from the header, and `self` is borrowed exclusively.
        unsafe { self.inline_pointer().as_mut() }
    }

    #[inline]
    pub(crate) fn object(&self) -> Option<&Value> {
        // SAFETY: with this flag, `build` put an aligned `Value` there, which lives until `drop`.
        (self.shape() & HAS_OBJECT != 0).then(|| unsafe { self.0.add(OBJECT_AT).cast().as_ref() })
    }

    #[inline]
    pub(crate) fn object_mut(&mut self) -> Option<&mut Value> {
        // SAFETY: as in `object`, and `self` is borrowed exclusively.
        (self.shape() & HAS_OBJECT != 0).then(|| unsafe { self.0.add(OBJECT_AT).cast().as_mut() })
    }

    /// The value, if it is a string in any form.
    #[inline]
    pub(crate) fn string(&self) -> Option<&[u8]> {
        self.object().map_or_else(|| Some(self.inline()), Value::string)
    }

    /// The value, if it is a string that replies can share.
    #[inline]
    pub(crate) fn shared(&self) -> Option<&Bytes> {
        if let Value::Shared(string) = self.object()? { Some(string) } else { None }
    }

    pub(crate) fn kind(&self) -> Kind {
        self.object().map_or(Kind::String, Value::kind)
    }

    /// The last Unix millisecond at which the key exists.
    #[inline]
    pub(crate) fn deadline(&self) -> Option<i64> {
        let present = self.shape() & HAS_DEADLINE != 0;
        // SAFETY: with this flag, the last eight bytes are the deadline.
        present.then(|| unsafe { self.0.add(self.parts().deadline_at()).cast().read_unaligned() })
    }

    pub(crate) fn set_deadline(&mut self, deadline: Option<i64>) {
        let old = self.parts();
        let shape = if deadline.is_some() { old.shape | HAS_DEADLINE } else { old.shape & !HAS_DEADLINE };
        let new = Parts { shape, ..old };
        // SAFETY: `old.layout()` is what was allocated, and a `Value` may be moved. The new shape describes the new
        // size, and any bytes gained are written at once.
        unsafe {
            if shape != old.shape {
                self.0 = checked(alloc::realloc(self.0.as_ptr(), old.layout(), new.size()), new.layout());
                self.0.add(SHAPE_AT).cast().write_unaligned(shape);
            }
            if let Some(deadline) = deadline {
                self.0.add(new.deadline_at()).cast().write_unaligned(deadline);
            }
        }
    }

    /// Whether this holds a hash whose fields may have deadlines. It does not load the hash.
    #[inline]
    pub(crate) fn has_timed_fields(&self) -> bool {
        self.shape() & (HAS_OBJECT | HAS_TIMED_FIELDS) == HAS_OBJECT | HAS_TIMED_FIELDS
    }

    /// Records whether a field of the hash that this holds has a deadline.
    pub(super) fn set_timed_fields(&mut self, has_any: bool) {
        assert!(self.object().is_some());
        let shape = if has_any { self.shape() | HAS_TIMED_FIELDS } else { self.shape() & !HAS_TIMED_FIELDS };
        // SAFETY: every entry has a shape, and for an object this bit says nothing of the layout.
        unsafe { self.0.add(SHAPE_AT).cast().write_unaligned(shape) }
    }

    /// A time before which neither the key nor a field of its hash expires, if either may.
    #[inline]
    pub(crate) fn earliest_expiry(&self) -> Option<i64> {
        if !self.has_timed_fields() {
            return self.deadline();
        }
        self.object().and_then(Value::earliest_field_deadline).into_iter().chain(self.deadline()).min()
    }

    /// A copy that has an empty string for its value.
    pub(crate) fn without_value(&self) -> Self {
        let mut copy = Self::new(self.key(), &[], self.deadline());
        copy.set_access(self.access());
        copy
    }

    pub(super) fn block(&self) -> Block {
        Block { address: self.0.as_ptr().addr(), size: self.parts().size() }
    }

    /// Moves the entry to a new allocation.
    pub(super) fn reallocate(&mut self) {
        let layout = self.parts().layout();
        // SAFETY: both allocations have this layout, and a `Value` may be moved. The old one is freed without dropping
        // what it held, which the new one now owns.
        unsafe {
            let moved = checked(alloc::alloc(layout), layout);
            moved.copy_from_nonoverlapping(self.0, layout.size());
            alloc::dealloc(mem::replace(&mut self.0, moved).as_ptr(), layout);
        }
    }

    /// The 24 bits that the eviction policy keeps.
    #[inline]
    pub(crate) fn access(&self) -> u32 {
        // SAFETY: every entry starts with these three bytes.
        let [low, middle, high] = unsafe { self.0.cast::<[u8; 3]>().read() };
        u32::from_le_bytes([low, middle, high, 0])
    }

    #[inline]
    pub(crate) fn set_access(&mut self, access: u32) {
        let [low, middle, high, _] = access.to_le_bytes();
        // SAFETY: every entry starts with these three bytes, which say nothing of its layout.
        unsafe { self.0.cast().write([low, middle, high]) }
    }

    /// The memory that dropping this entry would free.
    #[inline]
    pub(crate) fn footprint(&self) -> usize {
        allocated(self.parts().size()) + self.object().map_or(0, Value::heap_bytes)
    }

    /// Starts loading the entry's first bytes, which may straddle two cache lines.
    #[inline]
    pub(crate) fn prefetch(&self) {
        prefetch(self.0.as_ptr());
        prefetch(self.0.as_ptr().wrapping_add(47));
    }

    /// Starts loading as much as the longest short entry is likely to take.
    #[inline]
    pub(super) fn prefetch_string(&self) {
        [0, 64, 127].into_iter().for_each(|offset| prefetch(self.0.as_ptr().wrapping_add(offset)));
    }

    /// Starts loading the rest of an object's entry, and what the object points to.
    pub(crate) fn prefetch_object(&self) {
        if let Some(object) = self.object() {
            prefetch(self.key().as_ptr_range().end);
            object.prefetch();
        }
    }

    #[inline]
    fn shape(&self) -> u16 {
        // SAFETY: every entry has a shape.
        unsafe { self.0.add(SHAPE_AT).cast().read_unaligned() }
    }

    #[inline]
    fn parts(&self) -> Parts {
        let shape = self.shape();
        if shape & HAS_LENGTHS == 0 {
            let key_len = usize::from(shape) & SHORT_KEY_MAX;
            let string_len = usize::from(shape >> SHORT_STRING_SHIFT) & SHORT_STRING_MAX;
            return Parts { shape, key_at: SHORT_HEADER, key_len, string_len };
        }
        if shape & HAS_OBJECT != 0 {
            // SAFETY: with this flag, `build` wrote the three high bytes of the key's length.
            let [second, third, fourth] = unsafe { self.0.add(LENGTHS_AT).cast::<[u8; 3]>().read() };
            let key_len = u32::from_le_bytes([shape as u8, second, third, fourth]) as usize;
            return Parts { shape, key_at: OBJECT_HEADER, key_len, string_len: 0 };
        }
        // SAFETY: with these flags, `build` wrote both lengths.
        let [key_len, string_len] = unsafe { self.0.add(LENGTHS_AT).cast::<[u32; 2]>().read_unaligned() };
        Parts { shape, key_at: LONG_HEADER, key_len: key_len as usize, string_len: string_len as usize }
    }

    #[inline]
    fn inline_pointer(&self) -> NonNull<[u8]> {
        let parts = self.parts();
        // SAFETY: by the invariant the offset is within the allocation, or just past its end.
        NonNull::slice_from_raw_parts(unsafe { self.0.add(parts.string_at()) }, parts.string_len)
    }
}

impl Drop for Entry {
    #[inline]
    fn drop(&mut self) {
        let layout = self.parts().layout();
        // SAFETY: the object and the allocation are ours, and neither is used again.
        unsafe {
            if let Some(object) = self.object_mut() {
                ptr::drop_in_place(object);
            }
            alloc::dealloc(self.0.as_ptr(), layout);
        }
    }
}

impl Clone for Entry {
    fn clone(&self) -> Self {
        let mut copy = Self::build(self.key(), self.inline(), self.object().cloned(), self.deadline());
        copy.set_access(self.access());
        copy
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Entry({})", self.key().escape_ascii())
    }
}

/// A second pointer to an entry that something else owns.
pub(crate) struct Alias(ManuallyDrop<Entry>);

impl Alias {
    /// # Safety
    ///
    /// The alias must not be dereferenced once the entry has been dropped or reallocated, nor while it is being changed.
    #[inline]
    pub(super) unsafe fn new(entry: &Entry) -> Self {
        Self(ManuallyDrop::new(Entry(entry.0)))
    }

    #[inline]
    pub(super) fn is(&self, entry: &Entry) -> bool {
        self.0.0 == entry.0
    }
}

impl Deref for Alias {
    type Target = Entry;

    #[inline]
    fn deref(&self) -> &Entry {
        &self.0
    }
}

impl fmt::Debug for Alias {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

#[inline]
fn checked(allocation: *mut u8, layout: Layout) -> NonNull<u8> {
    NonNull::new(allocation).unwrap_or_else(|| alloc::handle_alloc_error(layout))
}
