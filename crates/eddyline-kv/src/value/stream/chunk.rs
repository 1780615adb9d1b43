//! Consecutive entries of a stream, in one allocation.
//!
//! ```text
//! chunk    fields record...
//! fields   count size element...
//! record   size-and-flag ms seq [fields] element...
//! ```
//!
//! The numbers are varints. A record's ID counts from the chunk's base ID. Its flag says whether it has fields of its
//! own; most have those at the start of the chunk, and store only their values.

use std::ops::Range;

use super::Id;
use crate::value::element::{Element, Elements, Text};
use crate::value::{Relocator, allocated, vec_bytes};

#[derive(Clone, Debug, Default)]
pub(super) struct Chunk {
    bytes: Vec<u8>,
    /// The IDs of the first and last entries that were ever appended, either of which may have been removed since.
    pub(super) base: Id,
    pub(super) last: Id,
    /// Where the first record starts. Trimming moves this, and copies nothing.
    start: u32,
    len: u32,
    /// The entries that were ever appended.
    appended: u32,
}

/// An entry of a stream: an ID, and fields with their values.
#[derive(Clone, Debug)]
pub(crate) struct StreamEntry<'a> {
    pub(crate) id: Id,
    /// The field list that the entry uses, and maybe more bytes after it.
    fields: &'a [u8],
    body: &'a [u8],
    has_own_fields: bool,
}

impl<'a> StreamEntry<'a> {
    /// The number of fields, and each with its value.
    #[inline]
    pub(crate) fn pairs(&self) -> (usize, impl Iterator<Item = (Text<'a>, Text<'a>)> + use<'a>) {
        let (count, fields, rest) = read_fields(self.fields);
        let values = Elements(if self.has_own_fields { rest } else { self.body });
        (count, fields.zip(values).map(|(field, value)| (field.text(), value.text())))
    }
}

impl Chunk {
    /// An empty chunk for an entry that is about to be appended.
    pub(super) fn new(id: Id, pairs: &[[&[u8]; 2]], capacity: usize) -> Self {
        let mut bytes = Vec::with_capacity(capacity);
        write_fields(&mut bytes, pairs);
        Self { start: bytes.len() as u32, bytes, base: id, last: id, len: 0, appended: 0 }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len as usize
    }

    #[inline]
    pub(super) fn appended(&self) -> usize {
        self.appended as usize
    }

    /// The bytes in use.
    #[inline]
    pub(super) fn size(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub(super) fn bytes(&self) -> usize {
        vec_bytes(&self.bytes)
    }

    #[inline]
    pub(super) fn entries(&self) -> Records<'_> {
        Records { chunk: self, rest: &self.bytes[self.start as usize..] }
    }

    /// Adds an entry whose ID is above all others.
    pub(super) fn append(&mut self, id: Id, pairs: &[[&[u8]; 2]]) {
        let (count, fields, _) = read_fields(&self.bytes);
        let has_own_fields = count != pairs.len() || !fields.eq(column(pairs, 0));
        let mut size: usize = column(pairs, 1).map(Element::size).sum();
        if has_own_fields {
            let fields_size = column(pairs, 0).map(Element::size).sum::<usize>();
            size += varint_size(pairs.len() as u64) + varint_size(fields_size as u64) + fields_size;
        }
        let seq = if id.ms == self.base.ms { id.seq - self.base.seq } else { id.seq };
        let head = [(size as u64) << 1 | u64::from(has_own_fields), id.ms - self.base.ms, seq];
        let needed = self.size() + head.map(varint_size).iter().sum::<usize>() + size;
        if needed > self.bytes.capacity() {
            self.bytes.reserve_exact(allocated(needed.max(self.size() * 3 / 2)) - self.size());
        }
        head.into_iter().for_each(|number| write_varint(&mut self.bytes, number));
        if has_own_fields {
            write_fields(&mut self.bytes, pairs);
        }
        column(pairs, 1).for_each(|value| value.write(&mut self.bytes));
        (self.last, self.len, self.appended) = (id, self.len + 1, self.appended + 1);
    }

    /// Removes entries from the front for as long as `is_unwanted` holds. Returns how many.
    pub(super) fn trim(&mut self, mut is_unwanted: impl FnMut(Id) -> bool) -> usize {
        let (mut records, mut start, mut count) = (self.entries(), self.start as usize, 0);
        while records.next().is_some_and(|entry| is_unwanted(entry.id)) {
            (start, count) = (records.offset(), count + 1);
        }
        (self.start, self.len) = (start as u32, self.len - count);
        count as usize
    }

    /// Returns whether the entry was there.
    pub(super) fn remove(&mut self, id: Id) -> bool {
        let Some(span) = self.span_of(id) else { return false };
        self.bytes.drain(span);
        self.len -= 1;
        if self.size() < self.bytes.capacity() / 2 {
            self.shrink();
        }
        true
    }

    /// Gives up the spare room. It copies, since an allocator may keep the whole block when it is asked to shrink one.
    pub(super) fn shrink(&mut self) {
        if allocated(self.size()) < self.bytes() {
            self.bytes = self.bytes.to_vec();
        }
    }

    pub(super) fn relocate(&mut self, relocator: &mut Relocator) {
        relocator.vec(&mut self.bytes);
    }

    fn span_of(&self, id: Id) -> Option<Range<usize>> {
        let mut records = self.entries();
        loop {
            let start = records.offset();
            let found = records.next()?.id;
            if found >= id {
                return (found == id).then(|| start..records.offset());
            }
        }
    }
}

/// The entries of a chunk, oldest first.
#[derive(Clone, Debug)]
pub(crate) struct Records<'a> {
    chunk: &'a Chunk,
    rest: &'a [u8],
}

impl Records<'_> {
    /// Where the next record starts.
    fn offset(&self) -> usize {
        self.chunk.size() - self.rest.len()
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = StreamEntry<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<StreamEntry<'a>> {
        if self.rest.is_empty() {
            return None;
        }
        let (head, ms, seq) = (read_varint(&mut self.rest), read_varint(&mut self.rest), read_varint(&mut self.rest));
        let (base, has_own_fields) = (self.chunk.base, head & 1 == 1);
        let id = Id { ms: base.ms + ms, seq: if ms == 0 { base.seq + seq } else { seq } };
        let body;
        (body, self.rest) = self.rest.split_at((head >> 1) as usize);
        Some(StreamEntry { id, fields: if has_own_fields { body } else { &self.chunk.bytes }, body, has_own_fields })
    }
}

/// The fields (0) or the values (1).
#[inline]
fn column<'a>(pairs: &'a [[&'a [u8]; 2]], index: usize) -> impl Iterator<Item = Element<'a>> {
    pairs.iter().map(move |pair| Element::new(pair[index]))
}

fn write_fields(buffer: &mut Vec<u8>, pairs: &[[&[u8]; 2]]) {
    write_varint(buffer, pairs.len() as u64);
    write_varint(buffer, column(pairs, 0).map(Element::size).sum::<usize>() as u64);
    column(pairs, 0).for_each(|field| field.write(buffer));
}

/// The number of fields, the fields, and the bytes after them.
#[inline]
fn read_fields(mut bytes: &[u8]) -> (usize, Elements<'_>, &[u8]) {
    let (count, size) = (read_varint(&mut bytes), read_varint(&mut bytes));
    let (fields, rest) = bytes.split_at(size as usize);
    (count as usize, Elements(fields), rest)
}

#[inline]
fn varint_size(number: u64) -> usize {
    (number | 1).ilog2() as usize / 7 + 1
}

/// Seven bits to a byte, lowest first. The high bit says that more follow.
#[inline]
fn write_varint(buffer: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        buffer.push(number as u8 | 0x80);
        number >>= 7;
    }
    buffer.push(number as u8);
}

#[inline(always)]
fn read_varint(bytes: &mut &[u8]) -> u64 {
    let (mut number, mut shift) = (0, 0);
    loop {
        let byte = *bytes.split_off_first().expect("a record is whole");
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return number;
        }
        shift += 7;
    }
}
