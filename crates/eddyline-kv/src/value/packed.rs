//! A short sequence of strings in one allocation, which can be read from either end.
//!
//! Each string has its length before and after it: one byte, or for a long string a marker and four bytes. Room is
//! kept before the first string as well as after the last, so that pushing and popping at the front move nothing.

use std::ops::Range;

use super::{End, allocated, prefetch_ends, same, vec_bytes};

const LONG: u8 = u8::MAX;

#[derive(Clone, Debug, Default)]
pub(crate) struct Packed {
    bytes: Vec<u8>,
    /// The unused bytes at the front.
    gap: u32,
    len: u32,
}

/// The bytes that a string takes once packed.
#[inline]
pub(super) fn packed_size(string: &[u8]) -> usize {
    string.len() + if string.len() < LONG.into() { 2 } else { 10 }
}

impl Packed {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len as usize
    }

    /// The bytes in use. Offsets run from zero to this.
    #[inline]
    pub(super) fn size(&self) -> usize {
        self.bytes.len() - self.gap as usize
    }

    /// Whether more may be added, however high the packing limits are set.
    #[inline]
    pub(super) fn is_small(&self) -> bool {
        self.size() < 1 << 20
    }

    #[inline]
    pub(super) fn bytes(&self) -> usize {
        vec_bytes(&self.bytes)
    }

    pub(super) fn prefetch(&self) {
        prefetch_ends(self.iter().0);
    }

    #[inline]
    pub(super) fn iter(&self) -> Strings<'_> {
        self.iter_from(0)
    }

    #[inline]
    pub(super) fn iter_from(&self, offset: usize) -> Strings<'_> {
        Strings(&self.bytes[self.gap as usize + offset..])
    }

    /// The offset of the string at `index`, reached from the nearer end.
    pub(super) fn offset_of(&self, index: usize) -> usize {
        if index <= self.len() / 2 {
            self.iter().take(index).map(packed_size).sum()
        } else {
            self.size() - self.iter().rev().take(self.len() - index).map(packed_size).sum::<usize>()
        }
    }

    /// The offset of `wanted` among every `stride`-th string.
    #[inline]
    pub(super) fn find(&self, wanted: &[u8], stride: usize) -> Option<usize> {
        let mut strings = self.iter();
        loop {
            let offset = self.size() - strings.0.len();
            if same(strings.next()?, wanted) {
                return Some(offset);
            }
            for _ in 1..stride {
                strings.next();
            }
        }
    }

    #[inline]
    pub(super) fn push_back(&mut self, string: &[u8]) {
        self.reserve(packed_size(string));
        match u8::try_from(string.len()) {
            Ok(len) if len != LONG => {
                self.bytes.push(len);
                self.bytes.extend_from_slice(string);
                self.bytes.push(len);
            }
            _ => {
                let [a, b, c, d] = long_length(string);
                self.bytes.extend_from_slice(&[LONG, a, b, c, d]);
                self.bytes.extend_from_slice(string);
                self.bytes.extend_from_slice(&[a, b, c, d, LONG]);
            }
        }
        self.len += 1;
    }

    #[inline]
    pub(super) fn push_front(&mut self, string: &[u8]) {
        let size = packed_size(string);
        if self.len == 0 {
            return self.push_back(string);
        }
        if size > self.gap as usize {
            self.make_room(End::Front, size);
        }
        self.gap -= size as u32;
        self.write(0, string);
        self.len += 1;
    }

    pub(super) fn insert(&mut self, offset: usize, string: &[u8]) {
        self.resize(offset..offset, packed_size(string));
        self.write(offset, string);
        self.len += 1;
    }

    pub(super) fn replace(&mut self, offset: usize, string: &[u8]) {
        self.resize(self.span(offset, 1), packed_size(string));
        self.write(offset, string);
    }

    /// Removes `count` strings from `offset` on.
    pub(super) fn remove(&mut self, offset: usize, count: usize) {
        self.cut(self.span(offset, count), count);
    }

    /// Removes the `count` strings that fill `span`.
    #[inline]
    pub(super) fn cut(&mut self, span: Range<usize>, count: usize) {
        if span.start == 0 {
            self.gap += span.end as u32;
        } else {
            self.resize(span, 0);
        }
        self.len -= count as u32;
        if self.bytes.capacity() > 256 + self.size() * 8 && self.len > 0 {
            self.shrink();
        }
    }

    /// Gives up the spare room.
    pub(super) fn shrink(&mut self) {
        if self.bytes() > allocated(self.size()) {
            self.reallocate(0, self.size());
        }
    }

    fn span(&self, offset: usize, count: usize) -> Range<usize> {
        offset..offset + self.iter_from(offset).take(count).map(packed_size).sum::<usize>()
    }

    /// Makes `span` `size` bytes long, moving what follows.
    fn resize(&mut self, span: Range<usize>, size: usize) {
        if size == span.len() {
            return;
        }
        self.reserve(size.saturating_sub(span.len()));
        let (gap, old_end) = (self.gap as usize, self.bytes.len());
        let new_end = old_end + size - span.len();
        self.bytes.resize(old_end.max(new_end), 0);
        self.bytes.copy_within(gap + span.end..old_end, gap + span.start + size);
        self.bytes.truncate(new_end);
    }

    #[inline]
    fn write(&mut self, offset: usize, string: &[u8]) {
        let target = &mut self.bytes[self.gap as usize + offset..][..packed_size(string)];
        let end = target.len() - 1;
        if let Ok(len) = u8::try_from(string.len())
            && len != LONG
        {
            (target[0], target[end]) = (len, len);
            target[1..end].copy_from_slice(string);
        } else {
            (target[0], target[end]) = (LONG, LONG);
            target[1..5].copy_from_slice(&long_length(string));
            target[5..end - 4].copy_from_slice(string);
            target[end - 4..end].copy_from_slice(&long_length(string));
        }
    }

    #[inline]
    fn reserve(&mut self, more: usize) {
        if self.bytes.capacity() - self.bytes.len() < more {
            self.make_room(End::Back, more);
        }
    }

    /// Frees `more` bytes at one end, and gives that end most of the spare room too.
    fn make_room(&mut self, end: End, more: usize) {
        let (size, old_gap) = (self.size(), self.gap as usize);
        let slides = self.bytes.capacity() >= size + more + size / 8;
        let capacity = if slides { self.bytes.capacity() } else { allocated(size + more.max(size / 4)) };
        let spare = capacity - size - more;
        let gap = if end == End::Front { more + spare - spare / 4 } else { old_gap.min(spare / 4) };
        if !slides {
            return self.reallocate(gap, capacity);
        }
        self.bytes.resize(gap.max(old_gap) + size, 0);
        self.bytes.copy_within(old_gap..old_gap + size, gap);
        self.bytes.truncate(gap + size);
        self.gap = gap as u32;
    }

    fn reallocate(&mut self, gap: usize, capacity: usize) {
        let mut bytes = Vec::with_capacity(capacity);
        bytes.resize(gap, 0);
        bytes.extend_from_slice(self.iter().0);
        (self.bytes, self.gap) = (bytes, gap as u32);
    }
}

impl<'a> FromIterator<&'a [u8]> for Packed {
    fn from_iter<I: IntoIterator<Item = &'a [u8]>>(strings: I) -> Self {
        let mut packed = Self::default();
        strings.into_iter().for_each(|string| packed.push_back(string));
        packed
    }
}

fn long_length(string: &[u8]) -> [u8; 4] {
    u32::try_from(string.len()).expect("arguments are under 4 GiB").to_le_bytes()
}

/// The strings of a [`Packed`].
#[derive(Clone, Debug)]
pub(super) struct Strings<'a>(&'a [u8]);

impl<'a> Strings<'a> {
    /// The strings two at a time.
    pub(super) fn pairs(mut self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        std::iter::from_fn(move || self.next().zip(self.next()))
    }
}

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
