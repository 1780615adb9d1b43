//! Consecutive elements of a list in one allocation, which can be read from either end.
//!
//! Each string has its length before and after it: one byte, or for a long string a marker and four bytes. Room is
//! kept before the first string as well as after the last, so that pushing and popping at the front move nothing.

use std::ops::Range;

use super::End;
use crate::value::{Relocator, allocated, prefetch_ends, same};

const LONG: u8 = u8::MAX;
const HEADER: usize = size_of::<[u32; 3]>();

/// A [`Header`], unused bytes, the strings, and more unused bytes. A new chunk has no bytes at all.
#[derive(Clone, Debug, Default)]
pub(crate) struct Chunk(Box<[u8]>);

/// Where the strings start and end in the allocation, and how many they are.
#[derive(Clone, Copy)]
struct Header {
    start: usize,
    end: usize,
    len: usize,
}

/// The bytes that a string takes in a chunk.
#[inline]
pub(super) fn stored_size(string: &[u8]) -> usize {
    string.len() + if string.len() < LONG.into() { 2 } else { 10 }
}

impl Chunk {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.header().len
    }

    /// The bytes of the strings. Offsets run from zero to this.
    #[inline]
    pub(super) fn size(&self) -> usize {
        self.iter().0.len()
    }

    #[inline]
    pub(super) fn bytes(&self) -> usize {
        allocated(self.0.len())
    }

    pub(super) fn prefetch(&self) {
        prefetch_ends(&self.0);
    }

    pub(super) fn relocate(&mut self, relocator: &mut Relocator) {
        relocator.slice(&mut self.0);
    }

    #[inline]
    pub(super) fn iter(&self) -> Strings<'_> {
        self.iter_from(0)
    }

    #[inline]
    pub(super) fn iter_from(&self, offset: usize) -> Strings<'_> {
        let Header { start, end, .. } = self.header();
        Strings(&self.0[start + offset..end])
    }

    /// The offset of the string at `index`, reached from the nearer end.
    pub(super) fn offset_of(&self, index: usize) -> usize {
        if index <= self.len() / 2 {
            self.iter().take(index).map(stored_size).sum()
        } else {
            self.size() - self.iter().rev().take(self.len() - index).map(stored_size).sum::<usize>()
        }
    }

    #[inline]
    pub(super) fn push(&mut self, at: End, string: &[u8]) {
        let size = stored_size(string);
        let Header { start, end, len } = self.reserve(at, size);
        let (span, header) = match at {
            End::Front => (start - size..start, Header { start: start - size, end, len: len + 1 }),
            End::Back => (end..end + size, Header { start, end: end + size, len: len + 1 }),
        };
        write(&mut self.0[span], string);
        self.set_header(header);
    }

    pub(super) fn insert(&mut self, offset: usize, string: &[u8]) {
        write(self.splice(offset..offset, stored_size(string), self.len() + 1), string);
    }

    pub(super) fn replace(&mut self, offset: usize, string: &[u8]) {
        let end = offset + self.iter_from(offset).next().map_or(0, stored_size);
        write(self.splice(offset..end, stored_size(string), self.len()), string);
    }

    /// Adds the strings of another chunk from `offset` on, which are `count`.
    pub(super) fn append(&mut self, other: &Self, offset: usize, count: usize) {
        let (strings, end) = (other.iter_from(offset).0, self.size());
        self.splice(end..end, strings.len(), self.len() + count).copy_from_slice(strings);
    }

    /// Removes the `count` strings that fill `span`. It moves those before them or those after, whichever are fewer.
    #[inline]
    pub(super) fn cut(&mut self, span: Range<usize>, count: usize) {
        let Header { mut start, mut end, len } = self.header();
        if span.start <= end - start - span.end {
            self.0.copy_within(start..start + span.start, start + span.len());
            start += span.len();
        } else {
            self.0.copy_within(start + span.end..end, start + span.start);
            end -= span.len();
        }
        self.set_header(Header { start, end, len: len - count });
        if self.0.len() > 256 + (end - start) * 8 && len > count {
            self.shrink();
        }
    }

    /// Removes up to `limit` strings equal to `unwanted`, those nearest to one end. Returns how many.
    pub(super) fn remove_matching(&mut self, unwanted: &[u8], from: End, limit: usize) -> usize {
        let (size, mut strings) = (stored_size(unwanted), self.iter());
        let first = match from {
            End::Front => strings.any(|string| same(string, unwanted)).then(|| self.size() - strings.0.len() - size),
            End::Back => {
                let previous = || strings.rfind(|string| same(string, unwanted)).map(|_| strings.0.len());
                std::iter::from_fn(previous).take(limit).last()
            }
        };
        let Some(mut kept) = first else { return 0 };
        // The bytes from `kept` to `read` are those removed so far. They move towards the back, to be cut at once.
        let (start, mut read, mut count) = (self.header().start, kept + size, 1);
        while count < limit {
            let mut strings = self.iter_from(read);
            if !strings.any(|string| same(string, unwanted)) {
                break;
            }
            let next = self.size() - strings.0.len() - size;
            self.0.copy_within(start + read..start + next, start + kept);
            (kept, read, count) = (kept + next - read, next + size, count + 1);
        }
        self.cut(kept..read, count);
        count
    }

    /// Gives up the spare room.
    pub(super) fn shrink(&mut self) {
        let capacity = allocated(HEADER + self.size());
        if self.bytes() > capacity {
            self.reallocate(HEADER, capacity);
        }
    }

    /// Replaces `span` with `size` bytes, which the caller must fill, after which there are `len` strings.
    fn splice(&mut self, span: Range<usize>, size: usize, len: usize) -> &mut [u8] {
        let Header { start, end, .. } = self.reserve(End::Back, size.saturating_sub(span.len()));
        self.0.copy_within(start + span.end..end, start + span.start + size);
        self.set_header(Header { start, end: end + size - span.len(), len });
        &mut self.0[start + span.start..][..size]
    }

    #[inline]
    fn reserve(&mut self, at: End, more: usize) -> Header {
        let header = self.header();
        let room = if at == End::Front { header.start.saturating_sub(HEADER) } else { self.0.len() - header.end };
        if room >= more {
            return header;
        }
        self.make_room(at, more);
        self.header()
    }

    /// Frees `more` bytes at one end, and gives that end most of the spare room too.
    fn make_room(&mut self, at: End, more: usize) {
        let (Header { start, end, len }, size) = (self.header(), self.size());
        let slides = self.0.len() >= HEADER + size + more + size / 8;
        let capacity = if slides { self.0.len() } else { allocated(HEADER + size + more.max(size / 4)) };
        let spare = capacity - HEADER - size - more;
        let gap = if at == End::Front { more + spare - spare / 4 } else { start.saturating_sub(HEADER).min(spare / 4) };
        if !slides {
            return self.reallocate(HEADER + gap, capacity);
        }
        self.0.copy_within(start..end, HEADER + gap);
        self.set_header(Header { start: HEADER + gap, end: HEADER + gap + size, len });
    }

    fn reallocate(&mut self, start: usize, capacity: usize) {
        let header = Header { start, end: start + self.size(), len: self.len() };
        let mut bytes = Vec::with_capacity(capacity);
        bytes.resize(start, 0);
        bytes.extend_from_slice(self.iter().0);
        bytes.resize(capacity, 0);
        self.0 = bytes.into();
        self.set_header(header);
    }

    #[inline]
    fn header(&self) -> Header {
        let (words, _) = self.0.first_chunk::<HEADER>().unwrap_or(&[0; HEADER]).as_chunks();
        let [start, end, len] = [0, 1, 2].map(|index| u32::from_ne_bytes(words[index]) as usize);
        Header { start, end, len }
    }

    #[inline]
    fn set_header(&mut self, Header { start, end, len }: Header) {
        let words = [start, end, len].map(|word| u32::try_from(word).expect("a chunk is under 4 GiB").to_ne_bytes());
        self.0[..HEADER].copy_from_slice(words.as_flattened());
    }
}

/// Fills `target`, which is of the string's [`stored_size`].
#[inline]
fn write(target: &mut [u8], string: &[u8]) {
    let last = target.len() - 1;
    if let Ok(len) = u8::try_from(string.len())
        && len != LONG
    {
        (target[0], target[last]) = (len, len);
        target[1..last].copy_from_slice(string);
    } else {
        let len = u32::try_from(string.len()).expect("arguments are under 4 GiB").to_le_bytes();
        (target[0], target[last]) = (LONG, LONG);
        target[1..5].copy_from_slice(&len);
        target[5..last - 4].copy_from_slice(string);
        target[last - 4..last].copy_from_slice(&len);
    }
}

/// The strings of a [`Chunk`].
#[derive(Clone, Debug)]
pub(super) struct Strings<'a>(&'a [u8]);

impl<'a> Iterator for Strings<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        let (len, frame, rest) = match *self.0 {
            [] => return None,
            [LONG, a, b, c, d, ref rest @ ..] => (u32::from_le_bytes([a, b, c, d]) as usize, 5, rest),
            [len, ref rest @ ..] => (len.into(), 1, rest),
        };
        self.0 = &rest[len + frame..];
        Some(&rest[..len])
    }
}

impl DoubleEndedIterator for Strings<'_> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        let (len, frame, rest) = match *self.0 {
            [] => return None,
            [ref rest @ .., a, b, c, d, LONG] => (u32::from_le_bytes([a, b, c, d]) as usize, 5, rest),
            [ref rest @ .., len] => (len.into(), 1, rest),
        };
        let start = rest.len() - len;
        self.0 = &rest[..start - frame];
        Some(&rest[start..])
    }
}
