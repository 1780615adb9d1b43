//! The one allocation of a small hash, set or sorted set: a count, a flag, and a body whose layout is the owner's.
//!
//! It keeps no spare room of its own. The allocator rounds sizes up, so most growth still moves nothing.

use std::mem;
use std::ops::Range;

use super::element::{Element, Elements};
use super::{Relocator, allocated, prefetch_ends};

const HEADER: usize = 2;
const FLAG: u16 = 1 << 15;
pub(super) const MAX_LEN: usize = FLAG as usize - 1;
pub(super) const MAX_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, Default)]
pub(crate) struct Packed(Box<[u8]>);

impl Packed {
    /// `len` members, whose body `write` appends.
    pub(super) fn build(len: usize, flag: bool, write: impl FnOnce(&mut Vec<u8>)) -> Self {
        let mut bytes = header(len, flag).to_vec();
        write(&mut bytes);
        Self(bytes.as_slice().into())
    }

    /// `len` members, with this body.
    pub(super) fn of(len: usize, flag: bool, body: &[u8]) -> Self {
        Self([&header(len, flag), body].concat().into())
    }

    /// The number of members.
    #[inline]
    pub(super) fn len(&self) -> usize {
        usize::from(self.header() & !FLAG)
    }

    /// One bit, by which the owner tells two layouts apart.
    #[inline]
    pub(super) fn flag(&self) -> bool {
        self.header() & FLAG != 0
    }

    /// Offsets count from the start of this.
    #[inline]
    pub(super) fn body(&self) -> &[u8] {
        self.0.get(HEADER..).unwrap_or_default()
    }

    #[inline]
    pub(super) fn body_mut(&mut self) -> &mut [u8] {
        self.0.get_mut(HEADER..).unwrap_or_default()
    }

    #[inline]
    pub(super) fn elements(&self) -> Elements<'_> {
        Elements(self.body())
    }

    /// Whether another member fits under `max_len`, and under bounds that hold however high that is set.
    #[inline]
    pub(super) fn has_room(&self, max_len: usize) -> bool {
        self.len() < max_len.min(MAX_LEN) && self.0.len() < MAX_BYTES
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

    /// In a body where each member is an element followed by what `skip` passes over, the span of `wanted`.
    #[inline]
    pub(super) fn find(&self, wanted: &[u8], skip: impl Fn(&mut &[u8])) -> Option<Range<usize>> {
        let (wanted, body) = (Element::new(wanted), self.body());
        let mut rest = body;
        while !rest.is_empty() {
            let start = body.len() - rest.len();
            let is_wanted = Element::read(&mut rest) == wanted;
            skip(&mut rest);
            if is_wanted {
                return Some(start..body.len() - rest.len());
            }
        }
        None
    }

    /// Replaces `span` with elements, after which there are `len` members.
    #[inline]
    pub(super) fn write(&mut self, span: Range<usize>, elements: &[Element<'_>], len: usize) {
        let mut gap = self.splice(span, elements.iter().map(|element| element.size()).sum(), len);
        elements.iter().for_each(|element| element.write(&mut gap));
    }

    /// Replaces `span` with `size` bytes, which the caller must fill, after which there are `len` members.
    #[inline]
    pub(super) fn splice(&mut self, span: Range<usize>, size: usize, len: usize) -> &mut [u8] {
        let (header, start) = (header(len, self.flag()), HEADER + span.start);
        if self.0.is_empty() {
            self.0 = vec![0; HEADER + size].into();
        } else if size != span.len() {
            self.resize(start..HEADER + span.end, size);
        }
        self.0[..HEADER].copy_from_slice(&header);
        &mut self.0[start..start + size]
    }

    fn resize(&mut self, span: Range<usize>, size: usize) {
        let (old_total, new_total) = (self.0.len(), self.0.len() + size - span.len());
        let mut bytes;
        if allocated(new_total) == allocated(old_total) {
            bytes = Vec::from(mem::take(&mut self.0));
            bytes.reserve_exact(new_total.saturating_sub(old_total));
            bytes.resize(old_total.max(new_total), 0);
            bytes.copy_within(span.end..old_total, span.start + size);
            bytes.truncate(new_total);
        } else {
            // An allocator that is asked to shrink a block may keep all of it.
            bytes = Vec::with_capacity(new_total);
            bytes.extend_from_slice(&self.0[..span.start]);
            bytes.resize(span.start + size, 0);
            bytes.extend_from_slice(&self.0[span.end..]);
        }
        self.0 = bytes.into();
    }

    #[inline]
    fn header(&self) -> u16 {
        self.0.first_chunk().map_or(0, |header| u16::from_le_bytes(*header))
    }
}

#[inline]
fn header(len: usize, flag: bool) -> [u8; HEADER] {
    debug_assert!(len <= MAX_LEN);
    (len as u16 | if flag { FLAG } else { 0 }).to_le_bytes()
}
