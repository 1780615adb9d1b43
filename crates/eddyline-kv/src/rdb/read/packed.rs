//! Redis's three encodings of many elements in one string.
//!
//! ```text
//! listpack   size:4 count:2        (encoding data trailer)...  0xff     Redis 7 and later, and all streams
//! ziplist    size:4 last:4 count:2 (previous encoding data)... 0xff     Redis 6 and earlier
//! intset     width:4 count:4       integer...
//! ```
//!
//! `trailer`, `last` and `previous` are for reading backwards, so they are passed over.

use super::error::{Result, Stop, ensure};
use crate::rdb::format::trailer_size;
use crate::value::{Element, Text, read_integer};

const MALFORMED: &str = "a listpack, a ziplist or an intset is malformed";
const END: u8 = 0xff;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Packing {
    Listpack,
    Ziplist,
    Intset,
}

/// The elements of one string.
#[derive(Debug)]
pub(super) struct Elements<'a> {
    rest: &'a [u8],
    packing: Packing,
    /// That of an intset's integers.
    width: usize,
    /// How many are left, unless the header says only that they are too many to count.
    left: Option<u32>,
}

impl<'a> Elements<'a> {
    pub(super) fn new(packing: Packing, bytes: &'a [u8]) -> Result<Self> {
        Ok(Self::open(packing, bytes).ok_or(MALFORMED)?)
    }

    /// Whether all have been read. It is an error if they were not as many as the header says.
    #[inline]
    pub(super) fn is_over(&self) -> Result<bool> {
        ensure(self.left.is_none_or(|left| (left == 0) == self.rest.is_empty()), MALFORMED)?;
        Ok(self.rest.is_empty())
    }

    #[inline]
    pub(super) fn text(&mut self) -> Result<Text<'a>> {
        self.element().map(Element::text)
    }

    #[inline]
    pub(super) fn integer(&mut self) -> Result<i64> {
        match self.element()? {
            Element::Integer(integer) => Ok(integer),
            Element::String(_) => Err("a listpack has a string where a number belongs".into()),
        }
    }

    #[inline]
    pub(super) fn element(&mut self) -> Result<Element<'a>> {
        self.left = self.left.map(|left| left.wrapping_sub(1));
        let element = match self.packing {
            Packing::Listpack => self.listpack_element(),
            Packing::Ziplist => self.ziplist_element(),
            Packing::Intset => self.signed(self.width),
        };
        element.ok_or_else(|| Stop::from(MALFORMED))
    }

    fn open(packing: Packing, bytes: &'a [u8]) -> Option<Self> {
        let mut elements = Self { rest: bytes, packing, width: 0, left: None };
        let first = elements.unsigned(4)?;
        if packing == Packing::Intset {
            (elements.width, elements.left) = (first, Some(elements.unsigned(4)? as u32));
            return matches!(first, 2 | 4 | 8).then_some(elements);
        }
        if packing == Packing::Ziplist {
            elements.unsigned(4)?;
        }
        elements.left = Some(elements.unsigned(2)? as u32).filter(|&count| count != 0xffff);
        elements.rest = elements.rest.strip_suffix(&[END])?;
        (first == bytes.len()).then_some(elements)
    }

    #[inline]
    fn listpack_element(&mut self) -> Option<Element<'a>> {
        let before = self.rest.len();
        let element = match self.byte()? {
            first @ ..0x80 => Element::Integer(first.into()),
            first @ 0x80..0xc0 => self.string(usize::from(first & 0x3f))?,
            first @ 0xc0..0xe0 => Element::Integer((i16::from_be_bytes([first, self.byte()?]) << 3 >> 3).into()),
            first @ 0xe0..0xf0 => {
                self.byte().and_then(|low| self.string(u16::from_be_bytes([first & 0xf, low]).into()))?
            }
            0xf0 => self.unsigned(4).and_then(|len| self.string(len))?,
            first @ 0xf1..=0xf3 => self.signed(usize::from(first - 0xf1) + 2)?,
            0xf4 => self.signed(8)?,
            _ => return None,
        };
        // At a size whose low bits are all ones, Redis 8.8 and Valkey 9 leave out the zero that the trailer starts with.
        let size = before - self.rest.len();
        let is_short = size >= 0x3fff && (size + 1).is_power_of_two() && self.rest.first() == Some(&0x7f);
        self.rest.split_off(..trailer_size(size) - usize::from(is_short))?;
        Some(element)
    }

    fn ziplist_element(&mut self) -> Option<Element<'a>> {
        if self.byte()? == 0xfe {
            self.unsigned(4)?;
        }
        match self.byte()? {
            first @ ..0x40 => self.string(first.into()),
            first @ 0x40..0x80 => {
                self.byte().and_then(|low| self.string(u16::from_be_bytes([first & 0x3f, low]).into()))
            }
            0x80 => self.unsigned(4).and_then(|len| self.string((len as u32).swap_bytes() as usize)),
            0xfe => self.signed(1),
            0xc0 => self.signed(2),
            0xf0 => self.signed(3),
            0xd0 => self.signed(4),
            0xe0 => self.signed(8),
            first @ 0xf1..0xfe => Some(Element::Integer((first - 0xf1).into())),
            _ => None,
        }
    }

    #[inline]
    fn byte(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }

    #[inline]
    fn string(&mut self, len: usize) -> Option<Element<'a>> {
        self.rest.split_off(..len).map(Element::String)
    }

    fn unsigned(&mut self, width: usize) -> Option<usize> {
        Some(self.rest.split_off(..width)?.iter().rfold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    #[inline]
    fn signed(&mut self, width: usize) -> Option<Element<'a>> {
        self.rest.split_off(..width).map(|bytes| Element::Integer(read_integer(bytes, width)))
    }
}
